// SPDX-License-Identifier: MIT
//! A port, a name or a wire passes to somebody else, and nothing of its last use comes with it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::access::stranger;
use crate::config::{File, app};
use crate::restart::restart;
use crate::rig::*;

#[test]
fn a_port_that_is_given_to_another_user_is_taken_from_the_last_one() {
    if !has_root() {
        return;
    }
    let daemon = switch(&format!("--port app:a,owner={NOBODY},vlan=10"));
    fs::set_permissions(daemon.dir(), Permissions::from_mode(0o755)).unwrap();
    let as_nobody = stranger();
    let line = format!("gen rx --name {}/a.sock", daemon.dir().display());
    let _tenant = Process::start(&mut as_nobody(&line)).unwrap();
    until("the tenant to attach", || daemon.port("a").link == Link::Up);
    assert_eq!(daemon.json("port set a mode=660")["disconnected"], json!(null));
    assert_eq!(daemon.json("port set a owner=1234 vlan=20")["disconnected"], json!(["a"]));
    assert_eq!(daemon.port("a").pid, None);
}

#[test]
fn a_port_that_takes_a_dumps_name_gets_no_copies_of_frames() {
    let file = File::new("version = 1");
    let daemon = switch(&file.option());
    let _dump = daemon.start("dump -w /dev/null");
    until("the dump", || !daemon.status().unwrap().ports.is_empty());
    file.write(app("dump.0", ""));
    daemon.run("reload");
    assert_eq!(daemon.port("dump.0").kind, "app");
}

#[test]
fn the_peer_of_a_temporary_port_stays_wired_when_that_leaves() {
    let daemon = switch("--port app:a");
    let temporary = daemon.open("t", Mode::Served);
    daemon.run("port set t peer=a");
    drop(temporary);
    until("it to go", || daemon.status().unwrap().ports.len() == 1);
    assert_eq!(daemon.port("a").peer.as_deref(), Some("t"));
}

#[test]
fn an_added_port_that_has_taken_a_configured_wire_does_not_have_a_restart_refused() {
    let args = "--port app:b,peer=a";
    let mut daemon = switch(args);
    for line in ["port add app:a", "port add app:c", "port set a peer=c"] {
        daemon.run(line);
    }
    restart(&mut daemon, Signal::SIGKILL, args);
    assert_says(&daemon.port("a").note.unwrap(), "already wired to b");
    assert_eq!(daemon.port("b").peer.as_deref(), Some("a"));
}
