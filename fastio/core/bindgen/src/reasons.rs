// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `pvio_core::Reason`, from the list `PVIO_DROP_REASONS`.

use std::fmt::Write;

use anyhow::{Context, Result, bail};
use syn::{Expr, ExprLit, Item, Lit};

/// Removes the list from the constants, and returns the enum with its names and meanings.
pub fn generate(constants: &mut Vec<Item>) -> Result<Vec<Item>> {
    let is_list =
        |item: &mut Item| matches!(item, Item::Const(it) if it.ident == "DROP_REASON_LINES");
    let Some(Item::Const(list)) = constants.extract_if(.., is_list).next() else {
        bail!("the list of drop reasons is missing")
    };
    let Expr::Lit(ExprLit { lit: Lit::Str(lines), .. }) = *list.expr else {
        bail!("the list of drop reasons is no string")
    };
    let [mut variants, mut all, mut names, mut meanings] = [const { String::new() }; 4];
    for line in lines.value().lines() {
        let (constant, meaning) = line.split_once(' ').context("a drop reason has no meaning")?;
        let capitalised = |word: &str| word[..1].to_owned() + &word[1..].to_lowercase();
        let variant: String = constant.split('_').map(capitalised).collect();
        write!(variants, "#[doc = {meaning:?}] {variant} = crate::abi::DROP_{constant},")?;
        write!(all, "Self::{variant},")?;
        write!(names, "Self::{variant} => {:?},", constant.to_lowercase())?;
        write!(meanings, "Self::{variant} => {meaning:?},")?;
    }
    let code = format!(
        "/// Why a frame was dropped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum Reason {{ {variants} }}

        impl Reason {{
            /// Every reason, in the order of their numbers.
            pub const ALL: [Self; crate::abi::DROPS] = [{all}];
            /// Returns the name that the status and the metrics give this reason.
            pub fn name(self) -> &'static str {{ match self {{ {names} }} }}
            /// Returns an explanation for operators, in which \"it\" is the port.
            pub fn meaning(self) -> &'static str {{ match self {{ {meanings} }} }}
        }}"
    );
    Ok(syn::parse_file(&code)?.items)
}
