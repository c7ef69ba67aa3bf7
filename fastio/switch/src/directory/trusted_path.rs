// SPDX-License-Identifier: MIT
//! Whether another user could remove or replace what the daemon keeps in a directory.
//!
//! Whoever may write a directory may rename all that is in it, so every directory and link on the
//! way there matters as much as the last.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use nix::libc::{S_ISVTX, S_IWGRP, S_IWOTH};
use nix::unistd::{Group, User, geteuid};

/// As many as the kernel follows.
const LINKS_MAX: u32 = 40;

fn is_ours_or_roots(uid: u32) -> bool {
    [0, geteuid().as_raw()].contains(&uid)
}

/// Whoever started us through sudo may already do all that we can.
fn has_run_sudo(uid: u32) -> bool {
    geteuid().is_root() && std::env::var("SUDO_UID").is_ok_and(|it| it.parse() == Ok(uid))
}

/// In a user namespace, the host's own directories have an owner with no number there.
fn is_outside_our_user_namespace(uid: u32) -> bool {
    let covers = |line: &str| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&uid.into()))
    };
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.lines().any(covers))
}

/// Many systems give each user a group of its own, and let that group write whatever the user makes.
fn group_is_the_owner_alone(path: &Path, file: &Metadata) -> bool {
    let (user, group) = (User::from_uid(file.uid().into()), Group::from_gid(file.gid().into()));
    let (Ok(Some(user)), Ok(Some(group))) = (user, group) else { return false };
    // With an access control list, the group's bits stand for everybody on the list.
    let has_list = rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
    group.name == user.name && group.mem.iter().all(|member| *member == user.name) && !has_list
}

fn check_writers(path: &Path, file: &Metadata) -> Result<()> {
    let is_set = |bit| file.mode() & bit != 0;
    let is_shared = is_set(S_IWOTH) || (is_set(S_IWGRP) && !group_is_the_owner_alone(path, file));
    ensure!(
        !is_shared || is_set(S_ISVTX),
        "other users may write {path:?}, and so could replace the switch's files; run `chmod go-w` on it"
    );
    Ok(())
}

fn another_users(path: &Path, uid: u32) -> String {
    format!(
        "{path:?} belongs to another user ({uid}), who could replace the switch's files; give it to root or the switch's user"
    )
}

fn check_way(path: &Path, links: u32) -> Result<()> {
    ensure!(links <= LINKS_MAX, "its symbolic links form a loop; mend them");
    for step in Vec::from_iter(path.ancestors()).into_iter().rev() {
        let file = match fs::symlink_metadata(step) {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            file => file.map_err(|error| anyhow!("{error}; check the way to {step:?}"))?,
        };
        let uid = file.uid();
        let trusted =
            is_ours_or_roots(uid) || has_run_sudo(uid) || is_outside_our_user_namespace(uid);
        ensure!(trusted, another_users(step, uid));
        if file.is_symlink() {
            check_way(&step.parent().unwrap_or(step).join(fs::read_link(step)?), links + 1)?;
        } else if file.is_dir() {
            check_writers(step, &file)?;
        }
    }
    Ok(())
}

/// Checks a directory, and the way to it, as far as they exist. The error gives the fix.
pub fn check(dir: &Path) -> Result<()> {
    check_way(&std::path::absolute(dir)?, 0)?;
    let owner = dir.metadata().map_or(0, |it| it.uid());
    ensure!(
        is_ours_or_roots(owner) || is_outside_our_user_namespace(owner),
        another_users(dir, owner)
    );
    Ok(())
}
