// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Writes `fastio/core/src/generated` from the C headers. With `--check` it writes nothing, and
//! fails if a file there is out of date.
//!
//! The output is committed, so that building pvio needs a C compiler but no libclang.
#![forbid(unsafe_code)]

mod constants;
mod counters;
mod declarations;
mod layout;
mod reasons;

use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

const BANNER: &str = "// SPDX-License-Identifier: GPL-2.0-only OR MIT\n\
                      // Generated from the C headers by `make bindings`. Do not edit.\n";

/// Runs bindgen on the headers, with the options that `configure` adds.
fn translate(
    configure: impl FnOnce(bindgen::Builder) -> bindgen::Builder,
) -> Result<Vec<syn::Item>> {
    let scratch = env::current_exe()?.with_file_name("");
    let builder = bindgen::builder()
        .header("bindgen/lists.h")
        .clang_args(["-Iinclude", "-fparse-all-comments"])
        // Only Clang itself can evaluate the ioctl numbers.
        .clang_macro_fallback()
        .clang_macro_fallback_build_dir(scratch)
        .prepend_enum_name(false)
        .formatter(bindgen::Formatter::None);
    Ok(syn::parse_file(&configure(builder).generate()?.to_string())?.items)
}

fn pretty(items: Vec<syn::Item>) -> String {
    prettyplease::unparse(&syn::File { shebang: None, attrs: Vec::new(), items })
}

fn main() -> Result<()> {
    let only_check = match env::args().nth(1).as_deref() {
        None => false,
        Some("--check") => true,
        Some(_) => bail!("usage: pvio-bindgen [--check]"),
    };
    env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    let mut constants = constants::generate()?;
    let reasons = reasons::generate(&mut constants)?;
    let declarations = declarations::generate()?;
    for (name, text) in [
        ("counters.rs", counters::generate(&declarations)?),
        ("constants.rs", pretty(constants)),
        ("declarations.rs", pretty(declarations)),
        ("layout.c", layout::generate()?),
        ("reason.rs", pretty(reasons)),
    ] {
        let (path, text) = (format!("src/generated/{name}"), format!("{BANNER}{text}"));
        // A file that is right keeps its time, so that nothing is rebuilt.
        if fs::read_to_string(&path).is_ok_and(|old| old == text) {
            continue;
        }
        ensure!(!only_check, "fastio/core/{path} is out of date; run `make bindings`");
        fs::write(&path, text).with_context(|| format!("cannot write fastio/core/{path}"))?;
    }
    Ok(())
}
