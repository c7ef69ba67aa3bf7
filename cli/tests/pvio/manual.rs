// SPDX-License-Identifier: MIT
//! The README's commands, and the manual's links.

use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::*;

fn pages() -> impl Iterator<Item = PathBuf> {
    let docs = read_dir(format!("{REPOSITORY}/docs")).unwrap().map(|it| it.unwrap().path());
    let top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"];
    docs.filter(|it| it.extension().is_some_and(|it| it == "md"))
        .chain(top.map(|it| Path::new(REPOSITORY).join(it)))
}

#[test]
fn the_readmes_example_moves_frames_and_stops_its_switch() {
    let said = follow("README.md", "Use it");
    assert_says(&said, "sent 1000000 frames");
    assert_says(&said, " lost, 0 corrupt, 0 reordered");
    assert!(!said.contains("received 0 frames"), "{said}");
}

#[test]
fn the_tenants_example_keeps_vlans_apart_and_explains_a_drop() {
    let said = follow("docs/tenants.md", "Keep two tenants apart");
    assert_says(&said, "received 100 frames");
    assert_says(&said, "alice: 8 not_allowed");
    assert_says(&said, &Mac::of_name("alice").to_string());
}

#[test]
fn the_mirrors_example_shows_tagged_frames() {
    if has_root() {
        assert_says(&follow_apart("docs/mirrors.md", "Watch a tenant", ""), "vlan 10");
    }
}

/// These take minutes each, and `.ci/run` runs most of them.
#[test]
fn the_readmes_other_commands_exist_with_their_options() {
    let text = read_to_string(format!("{REPOSITORY}/README.md")).unwrap();
    let quoted = text.split('`').skip(1).step_by(2).flat_map(str::lines);
    let mut tried = 0;
    for line in quoted.map(|it| it.split(['#', '&']).next().unwrap()) {
        let mut command = match words(line)[..] {
            ["pvio", ..] => Command::new(PVIO),
            ["make", ..] => Command::new("make"),
            _ => continue,
        };
        let only_look = if line.starts_with("make") { "--dry-run" } else { "--help" };
        command.args(&words(line)[1..]).arg(only_look).current_dir(REPOSITORY);
        let done = command.output().unwrap();
        assert!(done.status.success(), "{line}: {done:?}");
        tried += 1;
    }
    assert!(tried > 20);
}

#[test]
fn each_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect()
    };
    for page in pages() {
        let text = read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|it| it.split(')').next().unwrap());
        for link in links.filter(|it| !it.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = read_to_string(&target).unwrap();
                text.lines().any(|it| it.starts_with('#') && anchor(it) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
