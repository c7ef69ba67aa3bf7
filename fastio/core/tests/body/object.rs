// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The rules that let a guest run the body, checked on the object code that we ship.
//! The sanitizers add calls and data of their own.
#![cfg(not(feature = "sanitize"))]

use std::process::Command;

const PLAIN: &str = concat!(env!("OUT_DIR"), "/libpvio_body.a");
const AVX2: &str = concat!(env!("OUT_DIR"), "/avx2/libpvio_body_avx2.a");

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
