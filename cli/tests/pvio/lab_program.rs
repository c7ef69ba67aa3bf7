// SPDX-License-Identifier: MIT
//! `pvio` has `pvio-lab` run the lab, the benchmark and the builds, and has none of their code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::rig::*;

const PVIO_LAB: &str = env!("CARGO_BIN_EXE_pvio-lab");

fn printed(program: impl AsRef<Path>, line: &str) -> String {
    Process::run(Command::new(program.as_ref()).args(words(line))).unwrap()
}

/// A directory that has only that program, and the program's path there.
fn alone(program: &str) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir_in(Path::new(program).parent().unwrap()).unwrap();
    let path = dir.path().join(Path::new(program).file_name().unwrap());
    fs::hard_link(program, &path).unwrap();
    (dir, path)
}

#[test]
fn only_pvio_lab_has_the_code_of_the_lab_the_benchmark_and_the_builds() {
    let symbols = |program| Process::run(Command::new("nm").args(["--demangle", program])).unwrap();
    let (in_pvio, in_lab) = (symbols(PVIO), symbols(PVIO_LAB));
    for path in ["pvio_lab::", "pvio_bench::", "pvio_builder::host::", "pvio_builder::ours::"] {
        assert_eq!([in_pvio.contains(path), in_lab.contains(path)], [false, true], "{path}");
    }
}

#[test]
fn each_way_to_ask_for_help_shows_the_options_under_pvios_name() {
    let commands = printed(PVIO, "--help");
    for (command, summary, option) in [
        ("lab", "Reproduce a paper", "--cache"),
        ("bench", "Measure pvio beside", "--rounds"),
        ("build", "Build patched Xen", "--mirror"),
    ] {
        assert_says(&commands, summary);
        let help = printed(PVIO, &format!("{command} --help"));
        for part in [summary, &format!("Usage: pvio {command} "), option] {
            assert_says(&help, part);
        }
        assert_eq!(printed(PVIO, &format!("help {command}")), help);
    }
    assert_says(&printed(PVIO, "help lab fastio"), "--gate");
}

#[test]
fn the_manual_and_the_completions_cover_both_programs() {
    let share = tempfile::tempdir().unwrap();
    Process::run(Command::new(PVIO).arg("manual").arg(share.path())).unwrap();
    for (file, part) in [
        ("man/man1/pvio-switch.1", "config"),
        ("man/man1/pvio-bench.1", "rounds"),
        ("man/man1/pvio-lab-iosup.1", "superpages"),
        ("man/man1/pvio-build-kvm.1", "headers"),
        ("bash-completion/completions/pvio", "--allow-direct"),
        ("bash-completion/completions/pvio", "--superpages"),
    ] {
        assert_says(&fs::read_to_string(share.path().join(file)).unwrap(), part);
    }
}

#[test]
fn pvio_lab_is_found_through_a_link_to_pvio_and_gives_its_own_status() {
    let dir = tempfile::tempdir().unwrap();
    let link = dir.path().join("pvio");
    std::os::unix::fs::symlink(PVIO, &link).unwrap();
    Process::run(Command::new(&link).args(words("build xen --patches")).current_dir(&dir)).unwrap();
    assert!(dir.path().join("xen-patches/0000-new-files.patch").exists());
    assert_says(&refusal(Command::new(&link).args(words("bench --seconds 0")), 2), "above 0");
}

#[test]
fn without_pvio_lab_its_commands_say_what_to_do_and_the_others_work() {
    let (dir, pvio) = alone(PVIO);
    for line in ["lab qemu --help", "bench --help", "build xen --help", "help lab"] {
        let said = refusal(Command::new(&pvio).args(words(line)), 1);
        assert_says(&said, &format!("{}/pvio-lab is missing", dir.path().display()));
        assert_says(&said, "make install");
    }
    assert_says(&printed(&pvio, "doctor --json"), "missing_packages");
    assert_says(&printed(&pvio, "help switch"), "--config");
}

#[test]
fn the_benchmark_runs_the_pvio_that_is_beside_it() {
    if pvio_rig::allowed_cpus().unwrap().len() < 2 {
        return assert_says(&refusal(Command::new(PVIO).arg("bench"), 1), "two different CPUs");
    }
    let line = "bench --only idle --rounds 1 --seconds 0.05 --strict";
    let (dir, lab) = alone(PVIO_LAB);
    assert_says(&refusal(Command::new(&lab).args(words(line)), 1), "/pvio is missing");
    fs::hard_link(PVIO, dir.path().join("pvio")).unwrap();
    assert_says(&printed(&lab, line), "pvio, served");
}

#[test]
fn the_benchmark_leaves_out_the_sections_that_it_is_told_to_skip() {
    if pvio_rig::allowed_cpus().unwrap().len() < 2 {
        return assert_says(&refusal(Command::new(PVIO).arg("bench"), 1), "two different CPUs");
    }
    let said = printed(PVIO, "bench --only idle,mixed --skip mixed --rounds 1 --seconds 0.05");
    assert!(said.contains("IDLE") && !said.contains("MIXED"), "{said}");
    let nothing = words("bench --only idle --skip idle");
    assert_says(&refusal(Command::new(PVIO).args(nothing), 1), "leaves no section");
}

#[test]
fn the_benchmark_gives_mixed_traffic_first_with_the_cache_state_of_each_round() {
    if pvio_rig::allowed_cpus().unwrap().len() < 2 {
        return;
    }
    let line = "bench --only spinning,mixed --rounds 2 --seconds 0.05 --strict --json";
    let results: serde_json::Value = serde_json::from_str(&printed(PVIO, line)).unwrap();
    let ratio = &results["ratios"][0];
    assert!(ratio["section"] == "mixed" && ratio["met"].is_boolean(), "{ratio}");
    let states = ratio["cache"].as_array().unwrap();
    assert_eq!(states.len(), 2);
    for state in ["shared", "apart"] {
        let rounds = ratio[state]["rounds"].as_array().map_or(0, Vec::len);
        assert_eq!(rounds, states.iter().filter(|&found| found == state).count(), "{ratio}");
    }
}
