// SPDX-License-Identifier: MIT
//! `pvio scan`, beside objdump.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::rig::*;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pvio/opcodes.S");
const ALL: &str = "--opcode=mov-to-cr3,mov-to-cr4,lgdt,vmfunc";

fn output(program: &str, args: &[&str], file: &Path) -> String {
    Process::start(Command::new(program).args(args).arg(file)).unwrap().finish().unwrap()
}

fn build(dir: &Path, name: &str, flags: &str) -> PathBuf {
    let file = dir.join(name);
    output("cc", &[&words(flags)[..], &[SOURCE, "-nostdlib", "-o"]].concat(), &file);
    file
}

fn matches(file: &Path, args: &[&str]) -> Vec<Value> {
    let report = output(PVIO, &[&["scan", "--json"], args].concat(), file);
    serde_json::from_str::<Value>(&report).unwrap()["files"][0]["matches"]
        .as_array()
        .unwrap()
        .clone()
}

/// The address and text of each instruction.
fn objdump(file: &Path) -> Vec<(u64, String)> {
    let listing = output("objdump", &["--disassemble", "--no-show-raw-insn"], file);
    let parse = |line: &str| {
        let (address, text) = line.split_once(":\t")?;
        Some((u64::from_str_radix(address.trim(), 16).ok()?, text.to_owned()))
    };
    listing.lines().filter_map(parse).collect()
}

/// Returns how many matches it has compared.
fn assert_agrees_with_objdump(file: &Path) -> usize {
    let (listing, bytes) = (objdump(file), std::fs::read(file).unwrap());
    let is_wanted = |text: &str| {
        text.ends_with(",%cr3")
            || text.ends_with(",%cr4")
            || text.starts_with("lgdt")
            || text == "vmfunc"
    };
    let (mut real, mut compared) = (Vec::new(), 0);
    for found in matches(file, &[ALL]).iter().filter(|it| it["kind"] != "data") {
        let [address, offset, start] =
            ["address", "offset", "instruction_offset"].map(|it| found[it].as_u64().unwrap());
        let holder = &listing[listing.partition_point(|it| it.0 <= address) - 1];
        assert_eq!(
            (bytes[offset as usize], holder.0),
            (0x0f, address - (offset - start)),
            "{found}"
        );
        real.extend((found["kind"] == "instruction").then_some(holder));
        compared += 1;
    }
    assert_eq!(real, listing.iter().filter(|it| is_wanted(it.1.trim())).collect::<Vec<_>>());
    compared
}

#[test]
fn it_agrees_with_objdump_on_programs_libraries_and_objects() {
    let dir = tempfile::tempdir().unwrap();
    for flags in ["-static", "-shared", "-c"] {
        assert_eq!(assert_agrees_with_objdump(&build(dir.path(), "it", flags)), 10, "{flags}");
    }
    let libc = output("cc", &[], "-print-file-name=libc.so.6".as_ref());
    assert_agrees_with_objdump(libc.trim().as_ref());
}

#[test]
fn each_match_has_its_symbol_and_its_kind() {
    let dir = tempfile::tempdir().unwrap();
    let found = matches(&build(dir.path(), "it", "-static"), &[]);
    let found: Vec<_> = found
        .iter()
        .map(|it| ["symbol", "kind"].map(|field| it[field].as_str().unwrap()))
        .collect();
    let (real, hidden) = (["real", "instruction"], ["hidden", "hidden"]);
    assert_eq!(found, [real, real, hidden, hidden, hidden]);
}

#[test]
fn a_compressed_module_reads_like_a_plain_one() {
    let dir = tempfile::tempdir().unwrap();
    let module = build(dir.path(), "it.ko", "-c");
    output("gzip", &["--keep"], &module);
    assert_eq!(matches(&dir.path().join("it.ko.gz"), &[ALL]), matches(&module, &[ALL]));
}

#[test]
fn raw_scans_every_byte_and_takes_any_mod_bits() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("raw");
    std::fs::write(&file, b"\x0f\x22\x18\x0f\x20\xd8\x0f\x0f\x22\x9f\x0f\x22").unwrap();
    let offsets: Vec<_> =
        matches(&file, &["--raw"]).iter().map(|it| it["offset"].clone()).collect();
    assert_eq!(offsets, [0, 7]);
}

#[test]
fn a_file_that_cannot_be_scanned_gets_one_clear_line() {
    let dir = tempfile::tempdir().unwrap();
    let program = std::fs::read(build(dir.path(), "it", "-static")).unwrap();
    let file = dir.path().join("bad");
    let said = || refusal(Command::new(PVIO).arg("scan").arg(&file), 1);
    assert_says(&said(), "No such file");
    for (bytes, part) in
        [(&b"text"[..], "--raw"), (&program[..200], "--raw"), (b"\x1f\x8b\x08", "cut off")]
    {
        std::fs::write(&file, bytes).unwrap();
        assert_says(&said(), part);
    }
}
