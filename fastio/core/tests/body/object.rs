// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The rules that let a guest run the body, checked on the object code that we ship.
//! The sanitizers add calls and data of their own.
#![cfg(not(feature = "sanitize"))]

use std::path::Path;
use std::process::Command;

use crate::revision::sources_under;

const PLAIN: &str = concat!(env!("OUT_DIR"), "/libpvio_body.a");
const AVX2: &str = concat!(env!("OUT_DIR"), "/avx2/libpvio_body_avx2.a");
const IMAGE: &str = concat!(env!("OUT_DIR"), "/gate.bin");

fn tool(program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).output().expect("binutils");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_body_is_code_and_constants_and_needs_no_outside_symbol() {
    let symbols = tool("nm", &["--portability", PLAIN, AVX2]);
    let symbols: Vec<Vec<&str>> = symbols
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>())
        .filter(|words| words.len() > 1)
        .collect();
    assert!(symbols.iter().any(|words| words[0] == "fastio_txsync_plain"));
    let is_own = |name: &str| symbols.iter().any(|words| words[..2] == [name, "T"]);
    let is_allowed = |words: &&Vec<&str>| matches!(words[1], "t" | "r") || is_own(words[0]);
    assert_eq!(symbols.iter().find(|words| !is_allowed(words)), None);
}

#[test]
fn the_guest_build_has_no_vector_register_absolute_address_or_indirect_branch() {
    let code = tool("objdump", &["--disassemble", "--reloc", "--no-show-raw-insn", PLAIN]);
    assert!(code.contains("<fastio_rxsync>:"));
    let forbidden =
        ["%xmm", "%ymm", "%mm", "%st", "R_X86_64_32", "R_X86_64_64", "GOT", "*%", "*0x", "*("];
    assert_eq!(code.lines().find(|line| forbidden.iter().any(|word| line.contains(word))), None);
}

#[test]
fn the_gates_image_has_no_indirect_call_or_jump() {
    // Its first word is data.
    let code = tool("objdump", &["-D", "-bbinary", "-mi386:x86-64", "--start-address=8", IMAGE]);
    assert!(code.contains("vmfunc") && code.contains("cmovae"));
    // In this syntax an indirect target starts with a star.
    assert_eq!(code.lines().find(|line| line.contains(" *")), None);
}

/// `tests/speculation.rs` misses a mask that matters only after a second misprediction.
#[test]
fn no_mask_has_left_the_source() {
    let masks = [
        "masked(",
        "masked_len(",
        "masked_head(",
        "masked_pair(",
        "__asm__(\"and ",
        "__asm__(\"cmp ",
        "at_most(",
        "confined(",
        "frame_at(",
        "train_run(",
    ];
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["body", "host"].map(|folder| sources_under(&root.join(folder))).concat();
    let text = String::from_iter(files.iter().map(|file| std::fs::read_to_string(file).unwrap()));
    let count: usize = masks.iter().map(|mask| text.matches(mask).count()).sum();
    assert_eq!(count, 100, "change this number only if each access is still bounded: see mask.h");
}
