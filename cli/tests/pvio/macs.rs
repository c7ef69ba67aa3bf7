// SPDX-License-Identifier: MIT
//! `pvio macs`, by port and VLAN, and `pvio macs flush`.

use std::process::Command;

use crate::rig::*;

/// A switch that has learned one address on each of a and b in VLAN 10, c in 20, and d in none.
fn populated() -> (Daemon, [Port; 4]) {
    let daemon =
        switch("--port app:a,vlan=10 --port app:b,vlan=10 --port app:c,vlan=20 --port app:d");
    let mut ports = ["a", "b", "c", "d"].map(|name| daemon.open(name, Mode::Served));
    ports.iter_mut().for_each(|port| announce(&daemon, port));
    (daemon, ports)
}

fn announce(daemon: &Daemon, port: &mut Port) {
    let name = port.name().to_owned();
    port.send(&frame(&name, Mac([0xff; 6]), 60)).unwrap();
    daemon.await_address(&name).unwrap();
}

/// The port of each address that is listed.
fn owners(daemon: &Daemon, options: &str) -> String {
    let report = daemon.json(&format!("macs {options}"));
    report["macs"].as_array().unwrap().iter().map(|entry| entry["port"].as_str().unwrap()).collect()
}

#[test]
fn addresses_are_listed_by_port_and_by_vlan() {
    let (daemon, _ports) = populated();
    for (options, wanted) in [
        ("", "abcd"),
        ("b", "b"),
        ("--port c", "c"),
        ("--vlan 10", "ab"),
        ("--vlan 0", "d"),
        ("a --vlan 10", "a"),
        ("--port a --vlan 20", ""),
    ] {
        assert_eq!(owners(&daemon, options), wanted, "{options}");
    }
    assert_eq!(daemon.run("macs --vlan 10").lines().count(), 3);
    daemon.refuses("macs e", "there is no port \"e\"");
    assert_says(&refusal(&mut daemon.command(&words("macs --vlan 4095")), 2), "1 to 4094");
}

#[test]
fn a_flush_removes_one_ports_addresses_or_all_and_they_are_learned_again() {
    let (daemon, mut ports) = populated();
    daemon.refuses("macs flush e", "there is no port \"e\"");
    for line in ["macs --vlan 10 flush", "macs --port a flush"] {
        assert_says(&refusal(&mut daemon.command(&words(line)), 2), "pvio macs flush [NAME]");
    }
    assert_eq!(daemon.run("macs flush b"), "Flushed 1 address.\n");
    assert_eq!(owners(&daemon, ""), "acd");
    let mut dir_first = Command::new(PVIO);
    dir_first.env("PVIO_DIR", daemon.dir().join("none"));
    dir_first.args(["macs", "--json", "--dir"]).arg(daemon.dir()).arg("flush");
    assert_eq!(Process::run(&mut dir_first).unwrap(), "{\"flushed\":3}\n");
    assert_eq!(owners(&daemon, ""), "");
    announce(&daemon, &mut ports[0]);
    assert_eq!((owners(&daemon, ""), daemon.status().unwrap().addresses), ("a".to_owned(), 1));
}
