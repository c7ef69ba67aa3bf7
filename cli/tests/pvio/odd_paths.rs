// SPDX-License-Identifier: MIT
//! Paths with control characters, bytes that are not UTF-8, or too many bytes for QEMU.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::*;

/// Directories with odd names, each with a word from the reason why QEMU cannot have it.
fn odd_directories(home: &Path) -> [(PathBuf, &'static str); 4] {
    let names: [(&[u8], _); 4] = [
        (b"new\nline", "control character"),
        (b"\x1b[31mred", "control character"),
        (b"caf\xe9", "UTF-8"),
        (&[b'x'; 120], "107 bytes"),
    ];
    let all = names.map(|(name, why)| (home.join(OsStr::from_bytes(name)), why));
    all.iter().for_each(|(dir, _)| fs::create_dir(dir).unwrap());
    all
}

fn assert_harmless(text: &str) {
    assert!(!text.contains('\x1b') && !text.contains("new\nline"), "{text:?}");
}

/// The command's output, or else its one line of refusal. Neither may upset a terminal.
fn outcome(command: &mut Command) -> Result<String, String> {
    let mut process = Process::start(command).unwrap();
    let (has_succeeded, said) = (process.wait().unwrap().success(), process.errors());
    assert_harmless(&(process.output() + &said));
    assert_eq!(said.lines().count(), usize::from(!has_succeeded), "{said}");
    if has_succeeded { Ok(process.output()) } else { Err(said) }
}

#[test]
fn an_odd_path_for_a_port_works_or_is_refused_with_the_reason() {
    let (daemon, home) = (switch("--port vm:set"), tempfile::tempdir().unwrap());
    for (dir, why) in odd_directories(home.path()) {
        let with_path = |line: &str, last: &str| {
            let mut last = OsString::from(last);
            last.push(dir.join("socket"));
            outcome(daemon.command(&words(line)).arg(last))
        };
        for (line, last) in [
            ("port add", "vm:a,path="),
            ("port add", "vhost-user:a,path="),
            ("port set set", "path="),
        ] {
            assert_says(&with_path(line, last).unwrap_err(), why);
        }
        if let Err(said) = with_path("port add", "app:a,path=") {
            assert!(why != "107 bytes" && said.contains(why), "{said}");
            continue;
        }
        pvio::Options::new().open(dir.join("socket").to_str().unwrap()).unwrap();
        for line in ["status", "status --json", "port list", "port show a", "port del a"] {
            outcome(&mut daemon.command(&words(line))).unwrap();
        }
    }
    assert_harmless(&daemon.process.errors());
}

#[test]
fn a_switch_in_an_odd_directory_works_or_is_refused_with_the_reason() {
    let home = tempfile::tempdir().unwrap();
    for (dir, why) in odd_directories(home.path()) {
        let pvio = |line| {
            let mut command = Command::new(PVIO);
            command.args(words(line)).arg("--dir").arg(&dir);
            command
        };
        let mut start = pvio("switch --keep 5 --port app:a --port vhost-user:guest");
        if dir.to_str().is_none() {
            assert_says(&outcome(&mut start).unwrap_err(), why);
            continue;
        }
        let mut daemon = Process::start(&mut start).unwrap();
        until("the switch", || outcome(&mut pvio("status")).is_ok());
        for line in ["gen tx --name a --count 1", "port show a", "port list", "port add app:b"] {
            outcome(&mut pvio(line)).unwrap();
        }
        assert!(!outcome(&mut pvio("status --json")).unwrap().contains(r#""keeper_pid":null"#));
        assert_says(&outcome(&mut pvio("port show guest")).unwrap(), why);
        assert_says(&outcome(&mut pvio("port add vm:vm")).unwrap_err(), why);
        daemon.signal(Signal::SIGTERM).unwrap();
        daemon.finish().unwrap();
        assert_harmless(&daemon.errors());
    }
}
