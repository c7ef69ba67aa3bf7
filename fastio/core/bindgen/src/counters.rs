// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The macro `pvio_core::for_port_counters!`, from `struct pvio_counters`.

use anyhow::{Context, Result};
use syn::{Expr, ExprLit, Field, Item, Lit, Meta};

/// The status reports these in other ways: by reason, and with the gate's counters.
const LEFT_OUT: [&str; 2] = ["drops", "calls"];

fn comment(field: &Field) -> Option<String> {
    let Meta::NameValue(doc) = &field.attrs.first()?.meta else { return None };
    let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = &doc.value else { return None };
    Some(text.value().trim().to_owned())
}

/// Returns the macro's text.
pub fn generate(declarations: &[Item]) -> Result<String> {
    let counters = declarations.iter().find_map(|item| match item {
        Item::Struct(counters) if counters.ident == "Counters" => Some(counters),
        _ => None,
    });
    let mut rows = String::new();
    for field in &counters.context("struct pvio_counters is missing")?.fields {
        let name = field.ident.as_ref().context("a counter has no name")?.to_string();
        if !LEFT_OUT.contains(&name.as_str()) {
            let help = comment(field).with_context(|| format!("{name} has no comment"))?;
            rows += &format!("            {name} {help:?}\n");
        }
    }
    Ok(format!(
        "/// Calls another macro with the name and the description of each of a port's counters.\n\
         #[macro_export]\n\
         macro_rules! for_port_counters {{\n    ($then:ident) => {{\n        $then! {{\n{rows}        }}\n    }};\n}}\n"
    ))
}
