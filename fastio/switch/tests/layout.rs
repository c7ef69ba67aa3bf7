// SPDX-License-Identifier: MIT
//! The rules that the daemon's source keeps.

use std::fs;
use std::path::{Path, PathBuf};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// Outside `sys`, only these may hold `unsafe`. Each works on rings in shared memory.
const RING_CODE: &[&str] = &[
    "fabric/attachment.rs",
    "frame/flow.rs",
    "frame/mtu.rs",
    "leader/device.rs",
    "leader/device/tests.rs",
    "leader/held.rs",
    "leader/thread/tests.rs",
    "ports/memif/rings",
    "ports/nic/card.rs",
    "ports/nic/pins.rs",
    "ports/span.rs",
    "ports/stream/read.rs",
    "ports/stream/write.rs",
    "ports/vhost/rings",
    "ports/xdp/rings.rs",
    "reclaim/tests.rs",
    "tap_device/read.rs",
    "tap_device/write.rs",
];

/// Each source file's path below `src`, and its text.
fn files(below: &Path) -> Vec<(PathBuf, String)> {
    let path = Path::new(SOURCE).join(below);
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|it| files(&below.join(it.unwrap().file_name()))).collect(),
        Err(_) => vec![(below.to_owned(), fs::read_to_string(path).unwrap())],
    }
}

fn top_module(file: &Path) -> &str {
    file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs")
}

#[test]
fn each_module_uses_only_those_that_lib_rs_names_before_it() {
    let lib = fs::read_to_string(format!("{SOURCE}/lib.rs")).unwrap();
    let declared =
        lib.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
    let order: Vec<_> = declared.map(|name| name.trim_end_matches(';')).collect();
    let mut uses = 0;
    for (file, text) in files(Path::new("")).iter().filter(|(file, _)| top_module(file) != "lib") {
        let own = order.iter().position(|name| *name == top_module(file)).unwrap();
        let code: String =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        for path in code.split("crate::").skip(1) {
            let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            assert!(order[..=own].contains(&used), "{file:?} may not use crate::{used}");
            uses += 1;
        }
    }
    assert!(uses > 100, "the search has missed the imports");
}

#[test]
fn only_the_kernels_wrappers_and_the_ring_code_are_unsafe() {
    for (file, text) in files(Path::new("")) {
        let is_allowed = ["sys"].iter().chain(RING_CODE).any(|place| file.starts_with(place));
        assert!(is_allowed || !text.contains("unsafe "), "{file:?} has unsafe code");
    }
}

#[test]
fn no_kind_of_port_is_named_outside_its_folder_and_the_list() {
    let folders = fs::read_dir(format!("{SOURCE}/ports")).unwrap().map(|it| it.unwrap().path());
    let kinds: Vec<_> = folders.filter(|path| path.is_dir()).collect();
    assert!(kinds.len() >= 6);
    for (file, text) in files(Path::new("")) {
        for kind in kinds.iter().map(|folder| folder.file_name().unwrap().to_str().unwrap()) {
            let is_own =
                file.starts_with(format!("ports/{kind}")) || file == Path::new("ports/mod.rs");
            let is_named =
                ["ports", "super"].iter().any(|it| text.contains(&format!("{it}::{kind}::")));
            assert!(is_own || !is_named, "{file:?} uses the kind {kind}");
        }
    }
}
