// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The functions and structs of `pvio_core::sys`.

use anyhow::Result;
use bindgen::FieldVisibilityKind;
use bindgen::callbacks::{DeriveInfo, FieldInfo, ItemInfo, ParseCallbacks};
use syn::{Item, ItemStruct, Type, parse_quote};

/// The structs that pvio-core exports as they are, with their Rust names.
const EXPORTED: [(&str, &str); 8] = [
    ("plain", "Plain"),
    ("pvio_counters", "Counters"),
    ("pvio_piece", "Piece"),
    ("pvio_rules", "Rules"),
    ("pvio_slab_header", "SlabHeader"),
    ("pvio_slab_queue", "SlabQueue"),
    ("pvio_slab_ring", "SlabRing"),
    ("pvio_slot", "Slot"),
];

/// Other processes write these structs at any time, so Rust must see their fields as atomics.
const SHARED: &str = "pvio_slab_(header|queue|ring)";

#[derive(Debug)]
struct Exports;

impl ParseCallbacks for Exports {
    fn item_name(&self, item: ItemInfo) -> Option<String> {
        EXPORTED.iter().find(|(c, _)| *c == item.name).map(|(_, rust)| (*rust).to_owned())
    }

    fn add_derives(&self, item: &DeriveInfo<'_>) -> Vec<String> {
        let is_value = matches!(item.name, "Counters" | "Slot");
        if is_value { vec!["PartialEq".into(), "Eq".into()] } else { Vec::new() }
    }

    fn field_visibility(&self, field: FieldInfo<'_>) -> Option<FieldVisibilityKind> {
        // Safe code outside the crate must not forge a pointer, or a rule that the body trusts.
        let is_hidden = matches!(field.type_name, "Plain" | "Rules")
            || field.field_name == "drops"
            || field.field_name.starts_with("reserved");
        is_hidden.then_some(FieldVisibilityKind::PublicCrate)
    }
}

fn make_atomic(ty: &mut Type) {
    match ty {
        Type::Array(array) => make_atomic(&mut array.elem),
        Type::Path(named) => match named.path.segments.last().map(|last| last.ident.to_string()) {
            Some(name) if name == "u32" => *ty = parse_quote!(::std::sync::atomic::AtomicU32),
            Some(name) if name == "u8" || name == "c_char" => {
                *ty = parse_quote!(::std::sync::atomic::AtomicU8);
            }
            name => assert_eq!(name.as_deref(), Some("SlabRing"), "it has no atomic form"),
        },
        _ => panic!("a shared struct may hold only integers, arrays and shared structs"),
    }
}

/// Returns every `fastio_` function, and the structs of the kernel interfaces.
pub fn generate() -> Result<Vec<Item>> {
    let mut items = crate::translate(|builder| {
        builder
            .allowlist_function("fastio_.*")
            .allowlist_type(
                "pvio_(drop_record|gate_(cpu|port)|host_.*|image|nic_.*|ring|slab_header)",
            )
            // Rust only passes pointers to these, and sys.rs declares them as opaque.
            .blocklist_type("chain|pvio_switch")
            .no_copy(SHARED)
            // A plain frame finds its guarded bytes from its own address.
            .no_copy("plain|pvio_rules")
            .no_default("plain|pvio_(builder|monitor|piece|ring|rules|sink|view)")
            .no_default(SHARED)
            .derive_default(true)
            .array_pointers_in_arguments(true)
            .merge_extern_blocks(true)
            .parse_callbacks(Box::new(Exports))
    })?;
    items.retain(|item| !matches!(item, Item::Const(constant) if constant.ident != "_"));
    for item in &mut items {
        if let Item::Struct(ItemStruct { ident, fields, .. }) = item
            && ident.to_string().starts_with("Slab")
        {
            fields.iter_mut().for_each(|field| make_atomic(&mut field.ty));
        }
    }
    Ok(items)
}
