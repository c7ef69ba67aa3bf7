// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `layout.c`: the size of each shared struct, the offset of each of its fields and the value of
//! each constant, as C assertions.
//!
//! pvio-core's build script compiles the file, so the build fails if the headers have changed
//! since the bindings were generated. It also hashes the assertions into `abi::LAYOUT`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use syn::{Expr, ExprLit, ExprUnary, Field, Item, Lit, Stmt, Type};

/// The structs that lie in shared memory or that Rust uses, besides those named `pvio_`.
const UNPREFIXED: [&str; 9] = [
    "card_ring",
    "header",
    "loan",
    "nic",
    "nic_counters",
    "nic_lender",
    "nic_lock",
    "pieces",
    "plain",
];

const PREAMBLE: &str = r#"#include <stddef.h>

#include "../../bindgen/headers.h"

#define STALE "the C headers have changed: run make bindings"
#define CONSTANT(name, value) _Static_assert((long long)(name) == value##ll, STALE);
#define OFFSET(type, field, value) _Static_assert(offsetof(type, field) == value, STALE);
#define SIZE(type, value) _Static_assert(sizeof(type) == value, STALE);

"#;

fn integer(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => Some(number.base10_digits().into()),
        Expr::Unary(ExprUnary { expr, .. }) => Some(format!("-{}", integer(expr)?)),
        _ => None,
    }
}

/// Reads one of bindgen's checks, which have the form `["Size of x"][size_of::<x>() - 8usize]`.
fn measurement(statement: &Stmt) -> Option<(String, usize)> {
    let Stmt::Expr(Expr::Index(check), _) = statement else { return None };
    let (Expr::Array(labels), Expr::Binary(difference)) = (&*check.expr, &*check.index) else {
        return None;
    };
    let Expr::Lit(ExprLit { lit: Lit::Str(label), .. }) = labels.elems.first()? else {
        return None;
    };
    Some((label.value(), integer(&difference.right)?.parse().ok()?))
}

/// Returns the name of a type or of its innermost element, and the subscripts that lead there.
fn element(ty: &Type) -> (String, String) {
    match ty {
        Type::Array(array) => {
            let (name, subscripts) = element(&array.elem);
            (name, subscripts + "[0]")
        }
        Type::Path(named) => (named.path.segments[0].ident.to_string(), String::new()),
        _ => Default::default(),
    }
}

/// The structs and unions that Clang found.
#[derive(Default)]
struct Types {
    /// Each type's keyword and fields.
    fields: BTreeMap<String, (&'static str, Vec<Field>)>,
    /// Sizes and offsets, by the label of bindgen's check.
    measured: BTreeMap<String, usize>,
}

impl Types {
    /// Returns each field's path and offset. The fields of unnamed inner types are among them.
    fn offsets(&self, ty: &str) -> Result<Vec<(String, usize)>> {
        let (keyword, fields) = &self.fields[ty];
        let mut offsets = Vec::new();
        for field in fields {
            let name = field.ident.as_ref().context("a field has no name")?.to_string();
            let (inner, subscripts) = element(&field.ty);
            if name.starts_with("__bindgen_padding") {
                continue;
            } else if name.starts_with("__bindgen_anon") && *keyword == "union" {
                offsets.extend(self.offsets(&inner)?);
                continue;
            }
            let label = format!("Offset of field: {ty}::{name}");
            let offset = *self.measured.get(&label).context(label)?;
            // bindgen adds an underscore to a name that is a keyword in Rust.
            let name = name.trim_end_matches('_').to_owned();
            if inner.contains("__bindgen_ty") {
                let nested = |(path, at)| (format!("{name}{subscripts}.{path}"), offset + at);
                offsets.extend(self.offsets(&inner)?.into_iter().map(nested));
            }
            offsets.push((name, offset));
        }
        Ok(offsets)
    }
}

/// Returns the file's text. Its lines are sorted, so moving a declaration changes nothing.
pub fn generate() -> Result<String> {
    let items = crate::translate(|builder| {
        builder
            .allowlist_file("(bindgen/.*(body|host)|include/pvio)/.*")
            .allowlist_recursively(false)
    })?;
    let (mut types, mut lines) = (Types::default(), BTreeSet::new());
    for item in items {
        match item {
            Item::Struct(it) => {
                types.fields.insert(it.ident.to_string(), ("struct", Vec::from_iter(it.fields)));
            }
            Item::Union(it) => {
                let fields = Vec::from_iter(it.fields.named);
                types.fields.insert(it.ident.to_string(), ("union", fields));
            }
            Item::Const(it) => {
                if let Expr::Block(checks) = &*it.expr {
                    types.measured.extend(checks.block.stmts.iter().filter_map(measurement));
                } else if let Some(value) = integer(&it.expr) {
                    lines.insert(format!("CONSTANT({}, {value})\n", it.ident));
                }
            }
            _ => {}
        }
    }
    for (name, (keyword, _)) in &types.fields {
        let is_listed = name.starts_with("pvio_") || UNPREFIXED.contains(&name.as_str());
        if is_listed && !name.contains("__bindgen_ty") {
            let size = types.measured[&format!("Size of {name}")];
            lines.insert(format!("SIZE({keyword} {name}, {size})\n"));
            for (field, offset) in types.offsets(name)? {
                lines.insert(format!("OFFSET({keyword} {name}, {field}, {offset})\n"));
            }
        }
    }
    Ok(PREAMBLE.to_owned() + &String::from_iter(lines))
}
