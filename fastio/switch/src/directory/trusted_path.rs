// SPDX-License-Identifier: MIT
//! Whether another user could remove or replace what the daemon keeps in a directory.
//!
//! A user who may write a directory may rename anything in it, so every directory and symbolic link
//! in the path matters as much as the last.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use nix::libc::{S_ISVTX, S_IWGRP, S_IWOTH};
use nix::unistd::{Group, User, geteuid};

/// The most nested symbolic links to follow, which is the kernel's own limit.
const LINKS_MAX: u32 = 40;

fn is_ours_or_roots(uid: u32) -> bool {
    [0, geteuid().as_raw()].contains(&uid)
}

/// Returns whether that user started us as root through sudo, and so already has all our rights.
fn has_run_sudo(uid: u32) -> bool {
    geteuid().is_root() && std::env::var("SUDO_UID").is_ok_and(|value| value.parse() == Ok(uid))
}

/// Returns whether that user ID is unmapped in our user namespace, as the owner of the host's own
/// directories is when we run in a container.
fn is_outside_our_user_namespace(uid: u32) -> bool {
    let covers = |line: &str| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&uid.into()))
    };
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.lines().any(covers))
}

/// Returns whether the file's group is its owner's private group. Many systems give each user such
/// a group, and make the user's files writable by it.
fn has_private_group(path: &Path, file: &Metadata) -> bool {
    let (user, group) = (User::from_uid(file.uid().into()), Group::from_gid(file.gid().into()));
    let (Ok(Some(user)), Ok(Some(group))) = (user, group) else { return false };
    // With an ACL, the group's bits are the mask for every user and group on the list.
    let has_acl = rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
    group.name == user.name && group.mem.iter().all(|member| *member == user.name) && !has_acl
}

fn check_writers(path: &Path, file: &Metadata) -> Result<()> {
    let is_set = |bit| file.mode() & bit != 0;
    let is_shared = is_set(S_IWOTH) || (is_set(S_IWGRP) && !has_private_group(path, file));
    ensure!(
        !is_shared || is_set(S_ISVTX),
        "other users may write {path:?}, and so could replace the switch's files; run `chmod go-w` on it"
    );
    Ok(())
}

fn foreign_owner_error(path: &Path, uid: u32) -> String {
    format!(
        "{path:?} belongs to another user ({uid}), who could replace the switch's files; give it to root or the switch's user"
    )
}

fn check_ancestors(path: &Path, links: u32) -> Result<()> {
    ensure!(links <= LINKS_MAX, "its symbolic links form a loop; mend them");
    for step in Vec::from_iter(path.ancestors()).into_iter().rev() {
        let file = match fs::symlink_metadata(step) {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            file => file.map_err(|error| anyhow!("{error}; check the way to {step:?}"))?,
        };
        let uid = file.uid();
        let trusted =
            is_ours_or_roots(uid) || has_run_sudo(uid) || is_outside_our_user_namespace(uid);
        ensure!(trusted, foreign_owner_error(step, uid));
        if file.is_symlink() {
            check_ancestors(&step.parent().unwrap_or(step).join(fs::read_link(step)?), links + 1)?;
        } else if file.is_dir() {
            check_writers(step, &file)?;
        }
    }
    Ok(())
}

/// Checks that no other user can replace a directory or any part of its path, as far as these
/// exist. The error says how to fix the problem.
pub fn check(dir: &Path) -> Result<()> {
    check_ancestors(&std::path::absolute(dir)?, 0)?;
    let owner = dir.metadata().map_or(0, |file| file.uid());
    ensure!(
        is_ours_or_roots(owner) || is_outside_our_user_namespace(owner),
        foreign_owner_error(dir, owner)
    );
    Ok(())
}
