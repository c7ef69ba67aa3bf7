// SPDX-License-Identifier: MIT
//! Runs `fastio/kvm/tests/headers.c`.

use std::process::Command;

use crate::rig::*;

#[test]
fn views_have_four_or_five_levels_and_new_cpu_features_are_not_taken_for_safe() {
    let dir = tempfile::tempdir().unwrap();
    let (mut cc, program) = (Command::new("cc"), dir.path().join("headers"));
    cc.args(["-Ifastio/core/include", "fastio/kvm/tests/headers.c", "-o"]).arg(&program);
    Process::run(cc.current_dir(REPOSITORY)).unwrap();
    Process::run(&mut Command::new(program)).unwrap();
}
