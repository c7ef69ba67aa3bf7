// SPDX-License-Identifier: MIT
//! Who may change the switch's directory, and who may enter it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::*;

fn make(parent: &Path, name: &str, mode: u32) -> PathBuf {
    let dir = parent.join(name);
    fs::create_dir(&dir).unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(mode)).unwrap();
    dir
}

fn switch_in(dir: &Path) -> Command {
    let mut command = Command::new(PVIO);
    command.args(words("switch --keep 0 --dir")).arg(dir).env_remove("SUDO_UID");
    command
}

fn start(command: &mut Command) -> Process {
    let mut daemon = Process::start(command).unwrap();
    until("the switch", || {
        daemon.check_alive().unwrap();
        daemon.errors().contains("ready")
    });
    daemon
}

/// It is refused as the switch's directory, above that, behind a link, and for the saved ports.
fn assert_refused(home: &Path, dir: &Path, why: &str) {
    let link = home.join("link");
    symlink(dir.file_name().unwrap(), &link).unwrap();
    let mut saving = switch_in(&home.join("run"));
    saving.arg("--state").arg(dir.join("added.json"));
    for mut command in [switch_in(dir), switch_in(&dir.join("a/b")), switch_in(&link), saving] {
        let said = refusal(&mut command, 1);
        assert_says(&said, why);
        assert_says(&said, &format!("{dir:?}"));
    }
    assert_eq!(dir.read_dir().unwrap().count(), 0);
    fs::remove_file(link).unwrap();
}

#[test]
fn a_directory_that_others_may_write_is_refused_unless_it_is_sticky() {
    let home = tempfile::tempdir().unwrap();
    assert_refused(home.path(), &make(home.path(), "open", 0o777), "chmod go-w");
    let sticky = make(home.path(), "sticky", 0o1777);
    start(switch_in(&sticky).arg("--state").arg(sticky.join("ports.json")));
}

#[test]
fn a_directory_or_link_of_another_user_or_a_shared_group_is_refused() {
    if !has_root() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    let [theirs, shared, ours] = [("theirs", 0o755), ("shared", 0o775), ("ours", 0o775)]
        .map(|(name, mode)| make(home.path(), name, mode));
    lchown(&theirs, Some(NOBODY), None).unwrap();
    assert_refused(home.path(), &theirs, "belongs to another user (65534)");
    lchown(&shared, None, Some(NOBODY)).unwrap();
    assert_refused(home.path(), &shared, "chmod go-w");

    let link = home.path().join("link");
    symlink(&ours, &link).unwrap();
    start(&mut switch_in(&link));
    lchown(&link, Some(NOBODY), None).unwrap();
    assert_says(&refusal(&mut switch_in(&link), 1), "belongs to another user");

    // Under sudo, the caller's own directories may lie on the way.
    assert_says(&refusal(switch_in(&theirs).env("SUDO_UID", "65534"), 1), "another user");
    start(switch_in(&theirs.join("run")).env("SUDO_UID", "65534"));
}

#[test]
fn under_umask_077_a_ports_owner_still_reaches_its_socket() {
    if !has_root() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(home.path(), Permissions::from_mode(0o711)).unwrap();
    Process::run(Command::new("install").arg(PVIO).arg(home.path())).unwrap();
    let dir = home.path().join("new/run");
    let mut daemon = Command::new("sh");
    daemon.args(["-c", r#"umask 077 && exec "$0" "$@""#, PVIO]);
    let _daemon = start(daemon.args(switch_in(&dir).get_args()).arg("--port=app:a,owner=65534"));

    let mut owner = Command::new(home.path().join("pvio"));
    owner.uid(NOBODY).gid(NOBODY).current_dir("/").args(words("gen tx --name a --count 1 --dir"));
    assert_says(&Process::run(owner.arg(&dir)).unwrap(), "sent 1 frames");
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    assert_eq!([home.path(), &dir, &dir.join("switch.ctl")].map(mode), [0o711, 0o755, 0o600]);
}
