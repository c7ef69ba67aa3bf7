// SPDX-License-Identifier: MIT
//! `pvio port show` and `pvio port list`.

use crate::config::{File, app};
use crate::rig::*;

#[test]
fn show_gives_a_ports_status_and_says_again_what_attaches_to_it() {
    let daemon = switch("");
    for kind in ["app", "vm", "vhost-user", "stream"] {
        let added = daemon.run(&format!("port add {kind}:a,vlan=5"));
        let shown = daemon.run("port show a");
        assert_says(&shown, added.strip_prefix("Added a.").unwrap().trim());
        assert_says(&shown, "From: added\nOptions: vlan=5\n");
        assert_eq!(words(shown.lines().nth(1).unwrap())[..3], ["a", kind, "down"]);
        daemon.run(&format!("port set a path={}/moved", daemon.dir().display()));
        assert!(!daemon.run("port show a").contains("a.sock"));
        assert_eq!(
            daemon.json("port show a")["qemu"].to_string().contains("/moved"),
            kind != "app"
        );
        daemon.run("port del a");
    }
    daemon.refuses("port show a", "there is no port");
}

#[test]
fn list_gives_each_port_with_its_link_origin_and_options() {
    let file = File::new(app("listed", "vlan = 5"));
    let daemon = switch(&format!("{} --port vm:given", file.option()));
    daemon.run("port add vhost-user:added,peer=given,rate=2k");
    daemon.run("port down added");
    let _program = daemon.open("program", Mode::Served);
    let listed = daemon.run("port list");
    let rows = [
        "PORT KIND LINK FROM OPTIONS",
        "given vm down command-line",
        "listed app down file vlan=5",
        "added vhost-user disabled added peer=given,rate=2000",
        "program app up client",
    ];
    assert_eq!(Vec::from_iter(listed.lines().map(words)), rows.map(words));
    assert_eq!(daemon.json("port list")["ports"], daemon.json("status")["ports"]);
}
