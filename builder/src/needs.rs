// SPDX-License-Identifier: MIT
//! What the host must have installed. Each line of a list is a program or file, and its package.

use std::env::{split_paths, var_os};
use std::path::PathBuf;

use anyhow::{Result, ensure};

/// What any build needs.
pub const BUILD: &str = include_str!("../packages/build");
pub(crate) const KERNEL_DEB: &str = include_str!("../packages/kernel-deb");
const QEMU: &str = include_str!("../packages/qemu");
const BOCHS: &str = include_str!("../packages/bochs");
/// The programs that test the lab's model of an X540.
pub const X540: &str = include_str!("../packages/x540");

/// The lists for a lab under QEMU.
pub const QEMU_LAB: &[&str] = &[BUILD, QEMU];
/// The lists for a lab under Bochs.
pub const BOCHS_LAB: &[&str] = &[BUILD, QEMU, BOCHS];

/// A program on the path, or a file by its whole name.
pub fn find(file: &str) -> Option<PathBuf> {
    split_paths(&var_os("PATH").unwrap_or_default())
        .map(|dir| dir.join(file))
        .find(|it| it.exists())
}

fn missing(lists: &[&'static str]) -> Vec<&'static str> {
    lists
        .iter()
        .flat_map(|list| list.lines().filter_map(|line| line.split_once(':')))
        .filter(|(file, _)| find(file).is_none())
        .map(|(_, package)| package)
        .collect()
}

/// Debian's packages that the labs need, and this host lacks.
pub fn missing_packages() -> Vec<&'static str> {
    missing(&[BUILD, KERNEL_DEB, QEMU, BOCHS, X540])
}

/// Fails, with the command that helps, unless all of it is installed.
pub fn check(lists: &[&'static str]) -> Result<()> {
    let missing = missing(lists).join(" ");
    ensure!(missing.is_empty(), "this needs more packages: sudo apt-get install {missing}");
    Ok(())
}
