// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The layout's ID sees offsets and constants, but not what the code does with them. No tool can
//! tell whether a change of behaviour is compatible, so this test makes its author decide.

use std::fs;
use std::path::{Path, PathBuf};

use pvio_core::abi::{LAYOUT, REVISION};
use pvio_core::{BODY_ID, GATE_CODE};

/// The revision, and the fingerprint of the code that was last judged to belong to it.
const REVIEWED: (u32, u64) = (3, 0xc6f89102fb5c532a);

/// FNV-1a, which unlike the standard library's hasher is the same in every release of Rust.
fn hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, step)
}

pub fn sources_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources_under(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|end| end == "c" || end == "h") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// Hashes a file without its comments, white space and includes.
fn code_hash(file: &Path) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    let code = text.lines().filter(|line| !line.starts_with("#include") && !line.starts_with("//"));
    let code = String::from_iter(code);
    let mut parts = code.split("/*");
    let first = parts.next().into_iter();
    let uncommented = first.chain(parts.map(|part| part.split_once("*/").unwrap().1));
    hash(uncommented.flat_map(str::bytes).filter(|byte| !byte.is_ascii_whitespace()))
}

#[test]
fn each_change_of_the_code_is_judged_against_the_revision() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["body", "host", "include"].map(|folder| sources_under(&root.join(folder)));
    // A sum, so that neither the files' names nor their order matter.
    let fingerprint = files.concat().iter().map(|file| code_hash(file)).fold(0, u64::wrapping_add);
    assert!(
        (REVISION, fingerprint) == REVIEWED,
        "The C has changed. If it must not share switch state with the previous code, raise \
         PVIO_REVISION; body/state.h says when. Run `make bindings`. Then record your decision: \
         set REVIEWED in {} to ({REVISION}, {fingerprint:#x}).",
        file!()
    );
}

#[test]
fn the_body_id_covers_the_layout_and_all_of_the_code() {
    assert_eq!(BODY_ID, hash([&LAYOUT.to_le_bytes(), GATE_CODE].concat()));
}
