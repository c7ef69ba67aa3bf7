// SPDX-License-Identifier: MIT
//! Keys and signed bodies, and a port that offers a gate on a host that has none.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::rig::*;

/// A directory with a key and a body that it has signed.
struct Signed(TempDir);

impl Signed {
    fn new() -> Self {
        let signed = Self(tempfile::tempdir().unwrap());
        signed.json("keygen");
        signed.json("sign --body-version 7");
        signed
    }

    fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words(line)).current_dir(&self.0);
        command
    }

    fn json(&self, line: &str) -> Value {
        Process::start(self.command(PVIO, line).arg("--json")).unwrap().report().unwrap()
    }

    fn refuses(&self, line: &str, part: &str) {
        assert_says(&refusal(&mut self.command(PVIO, line), 1), part);
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }
}

#[test]
fn a_body_verifies_with_its_key_and_with_no_other() {
    let it = Signed::new();
    let other = it.json("keygen other");
    let body = it.json("verify --key other.pub --key pvio.pub");
    assert!(
        body["version"] == 7 && body["fits_this_release"] == true && body["key"] != other["key"]
    );
    it.refuses("verify --key other.pub", "another key");
    it.write("both.pub", &[it.read("pvio.pub"), it.read("other.pub")].concat());
    it.refuses("verify --key both.pub", "several keys");
    it.refuses("verify --key pvio.key", "no P-256 public key");
    it.refuses("sign --key pvio.pub", "no unencrypted P-256 private key");
}

#[test]
fn a_body_that_is_changed_anywhere_is_refused() {
    let it = Signed::new();
    let good = it.read("pvio.body");
    for at in [0, 8, 12, 16, 24, 63, 64, 5000, good.len() - 80, good.len() - 1] {
        let mut bytes = good.clone();
        bytes[at] ^= 1;
        it.write("bad", &bytes);
        it.refuses("verify bad", "\"bad\"");
    }
    it.write("bad", &good[..good.len() / 2]);
    it.refuses("verify bad", "cut off");
}

#[test]
fn a_key_is_private_and_is_never_overwritten() {
    let it = Signed::new();
    let key = it.read("pvio.key");
    assert_eq!(it.0.path().join("pvio.key").metadata().unwrap().permissions().mode() & 0o77, 0);
    it.refuses("keygen", "never overwritten");
    it.refuses("sign pvio.key", "not overwritten");
    assert_eq!(it.read("pvio.key"), key);
}

#[test]
fn a_key_reads_the_same_however_it_was_saved() {
    let it = Signed::new();
    let text = String::from_utf8(it.read("pvio.pub")).unwrap();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [format!("\u{feff}{}", text.replace('\n', "\r\n")), text.replace('\n', " ")];
    for bytes in saved.map(String::into_bytes).into_iter().chain([utf16]) {
        it.write("pvio.pub", &bytes);
        assert_eq!(it.json("verify")["version"], 7);
    }
}

#[test]
fn openssl_reads_our_keys_and_signatures_and_we_read_its_keys() {
    let it = Signed::new();
    let openssl =
        |line| Process::start(&mut it.command("openssl", line)).unwrap().finish().unwrap();
    let body = it.read("pvio.body");
    let (signed, signature) =
        body.split_at(64 + it.json("verify")["code_bytes"].as_u64().unwrap() as usize);
    it.write("signed", signed);
    it.write("signature", signature);
    assert_says(
        &openssl("dgst -sha256 -verify pvio.pub -signature signature signed"),
        "Verified OK",
    );

    openssl("ecparam -name prime256v1 -genkey -out its.key");
    openssl("pkey -in its.key -pubout -out its.pub");
    assert_eq!(it.json("sign --key its.key")["key"], it.json("verify --key its.pub")["key"]);
}

#[test]
fn a_switch_does_not_start_with_a_body_that_kvm_would_refuse() {
    let it = Signed::new();
    it.json("keygen other");
    let start = "switch --dir run --gate-body pvio.body --gate-key";
    it.refuses(&format!("{start} other.pub"), "another key");
    it.refuses(&format!("{start} pvio.pub --gate-lowest-version 8"), "--body-version 8");
}

#[test]
fn a_port_whose_gate_is_not_open_says_why() {
    let switch = switch("--port vm:a,gate=cr3 --port vm:b,gate=vmfunc --port vm:c");
    for (name, kind) in [("a", "cr3"), ("b", "vmfunc")] {
        let gate = switch.port(name).gate.unwrap();
        assert!(gate.kind == kind && !gate.open);
        assert_says(&gate.why.unwrap(), "KVM");
    }
    assert!(switch.port("c").gate.is_none());
}
