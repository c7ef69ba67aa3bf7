// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The constants of `pvio_core::abi`.

use anyhow::Result;
use syn::{Expr, ExprLit, Ident, Item, Lit, Type, parse_quote};

/// A C macro has no type of its own. Each of these patterns gives one to the names that it
/// matches, with `*` for any ending. The first match counts, and other names get `u32`.
const TYPES: [(&str, &str); 5] = [
    ("u32", "IMAGE_FORMAT"),
    ("u8", "SLOT_*"),
    ("u16", "APART"),
    ("u64", "CLOCK_SCALE LIST_BELOW STUB_*"),
    (
        "usize",
        "ALLOWED BUF_* CHAIN_MAX DMA_PAGE DOMAINS DROPS DUMPS FRAME_* GSO_MAX HEARD HOST_COUNTERS_MAX \
         HOST_KEY* IMAGE_* MIRRORS MONITORS MOVES NAME_WORDS OFFENDER_HEAD PORTS PORT_STATE_SIZE SLAB_END SLAB_POOL SLAB_SIZE \
         SLAB_SPARES SLAB_TX_BUFFERS SWITCH_SIZE VIEW_* VLANS",
    ),
];

fn type_of(name: &str) -> Result<Type> {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    };
    let row = TYPES.iter().find(|(_, patterns)| patterns.split(' ').any(matches));
    Ok(syn::parse_str(row.map_or("u32", |(rust, _)| rust))?)
}

/// Returns the constants without their `PVIO_` prefix. C strings become `&str`.
pub fn generate() -> Result<Vec<Item>> {
    let items = crate::translate(|builder| {
        builder
            .allowlist_var(
                "PVIO_.*|SLAB_(TX_BUFFERS|POOL|SPARES|END)|DMA_PAGE|(POOL_)?CHUNKS|ROTATION|FIRST_INDEX",
            )
            .allowlist_type("pvio_(claim|drop|role)")
            // bindgen reads it as a negative number, and only guests use it.
            .blocklist_item("PVIO_GATE_ADDRESS")
    })?;
    let mut constants = Vec::new();
    for item in items {
        let Item::Const(mut constant) = item else { continue };
        let name = constant.ident.to_string().replacen("PVIO_", "", 1);
        constant.ident = Ident::new(&name, constant.ident.span());
        if let Expr::Lit(ExprLit { lit: Lit::ByteStr(bytes), .. }) = &*constant.expr {
            let text = String::from_utf8(bytes.value())?;
            let text = text.trim_end_matches('\0').trim_end();
            (constant.ty, constant.expr) = (parse_quote!(&str), parse_quote!(#text));
        } else {
            *constant.ty = type_of(&name)?;
        }
        constants.push(constant.into());
    }
    Ok(constants)
}
