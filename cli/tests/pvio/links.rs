// SPDX-License-Identifier: MIT
//! Links that behave as a veth's do, and counters that add up with the kernel's queues included.

use std::net::UdpSocket;
use std::path::Path;

use crate::front_end::{FrontEnd, connect};
use crate::hosts::*;
use crate::rig::*;

fn await_state(host: &Namespace, state: &str) {
    until(state, || host.run("ip link show eth0").unwrap().contains(&format!("state {state}")));
}

/// Sends datagrams to the address of the port `sink`, with no ARP.
fn send_to_sink(host: &Namespace, count: u64) {
    let sink = Mac::of_name("sink");
    host.run(&format!("ip neighbour replace 198.18.0.99 lladdr {sink} dev eth0")).unwrap();
    let socket = host.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?)).unwrap();
    (0..count).for_each(|_| _ = socket.send_to(b"x", "198.18.0.99:9"));
}

fn assert_all_counted(site: &Site, name: &str, sent: u64) {
    let lost = |name| site.daemon.port(name).counters.drops.values().sum::<u64>();
    until("all to be counted", || given(&site.daemon, "sink") + lost("sink") + lost(name) >= sent);
    assert_eq!(given(&site.daemon, "sink") + lost("sink") + lost(name), sent);
    assert_eq!(site.daemon.port(name).counters.tx_frames, sent);
}

#[test]
fn what_a_taps_queue_loses_while_the_daemon_is_paused_or_gone_is_counted_once() {
    let Some(mut site) = Site::new("--port app:sink") else { return };
    let (host, _sink) = (site.host("t", 1), site.daemon.open("sink", Mode::Served));
    site.daemon.process.signal(Signal::SIGSTOP).unwrap();
    send_to_sink(&host, 20_000);
    site.daemon.process.signal(Signal::SIGCONT).unwrap();
    assert_all_counted(&site, "t", 20_000);
    assert_says(&site.daemon.run("status"), "tx_full");

    site.daemon.process.signal(Signal::SIGUSR2).unwrap();
    site.daemon.process.wait().unwrap();
    host.run("ip link set eth0 alias moved").unwrap();
    send_to_sink(&host, 5000);
    site.daemon.start_again(&[], Some(&site.namespace)).unwrap();
    assert_all_counted(&site, "t", 25_000);
}

#[test]
fn so_is_what_an_xdp_ports_rings_lose() {
    let Some(mut site) = Site::new("--port app:sink") else { return };
    let (far, _sink) = (quiet_namespace(), site.daemon.open("sink", Mode::Served));
    far.wire_for_xdp(&site.namespace, "nic", "198.18.0.1/24").unwrap();
    site.daemon.run("port add xdp:nic");
    await_state(&far, "UP");
    site.daemon.process.signal(Signal::SIGSTOP).unwrap();
    send_to_sink(&far, 20_000);
    site.daemon.process.signal(Signal::SIGCONT).unwrap();
    assert_all_counted(&site, "nic", 20_000);
    assert!(site.daemon.port("nic").counters.drops["tx_full"] > 0);
}

#[test]
fn a_taps_addresses_go_as_soon_as_it_does_in_whichever_namespace_it_has_got_to() {
    let Some(site) = Site::new("") else { return };
    let (shared, client) = (Mac([2, 0, 0, 0, 0, 7]), site.host("client", 9));
    let first_home = site.host(&format!("active,mac={shared}"), 1);
    let (active, _standby) = (quiet_namespace(), site.daemon.open("standby", Mode::Served));
    active.adopt(&first_home, "eth0", "198.18.0.1/24").unwrap();
    ping(&client, 1);
    assert_eq!(owners(&site.daemon, shared), ["active"]);

    // No frame is sent meanwhile, so only an event can tell the switch.
    active.run("ip link set eth0 down").unwrap();
    until("the address to go", || owners(&site.daemon, shared).is_empty());
    let (before, mut sender) =
        (given(&site.daemon, "standby"), site.daemon.open("s", Mode::Served));
    send(&mut sender, &frame("s", shared, 60));
    assert_eq!(given(&site.daemon, "standby"), before + 1);
}

#[test]
fn without_the_right_to_hear_other_namespaces_a_refused_frame_tells_of_a_tap_that_is_down() {
    if !has_root() {
        return;
    }
    let (namespace, dir) = (quiet_namespace(), tempfile::tempdir().unwrap());
    let limited = dir.path().join("pvio");
    let script = format!("#!/bin/sh\nexec setpriv --bounding-set -net_broadcast {PVIO} \"$@\"\n");
    std::fs::write(dir.path().join("script"), script).unwrap();
    // A file that we have had open for writing could still be so in another test's child.
    namespace.run(&format!("install {0}/script {0}/pvio", dir.path().display())).unwrap();
    let daemon = Daemon::start(Path::new(&limited), &[], Some(&namespace)).unwrap();
    let site = Site { daemon, namespace };
    let (mac, mut sender) = (Mac([2, 0, 0, 0, 0, 7]), site.daemon.open("s", Mode::Served));
    let (host, other) = (site.host(&format!("t,mac={mac}"), 1), site.host("other", 2));
    for _ in 0..2 {
        ping(&other, 1);
        host.run("ip link set eth0 down").unwrap();
        send(&mut sender, &frame("s", mac, 60));
        until("the address to go", || owners(&site.daemon, mac).is_empty());
        host.run("ip link set eth0 up").unwrap();
    }
    let ends = [site.host("left,peer=right", 3), site.host("right", 4)];
    ping(&ends[0], 4);
}

#[test]
fn a_tap_has_a_carrier_while_the_far_end_of_its_wire_is_up_whatever_its_kind() {
    let Some(mut site) = Site::new("--allow-direct") else { return };
    await_state(&site.host("switched", 9), "UP");
    let host = site.host("near,peer=far", 1);
    let follows = |site: &Site, bring_up: &dyn Fn() -> Box<dyn std::any::Any>| {
        await_state(&host, "DOWN");
        let far = bring_up();
        await_state(&host, "UP");
        assert_eq!(site.daemon.port("near").link, Link::Up);
        drop(far);
        await_state(&host, "DOWN");
        assert_says(&host.run("ip link show eth0").unwrap(), "NO-CARRIER");
        let near = site.daemon.port("near");
        assert!(near.link == Link::Down && near.note.unwrap().starts_with("its peer far"));
    };
    for mode in MODES {
        follows(&site, &|| Box::new(site.daemon.open("far", mode)));
    }
    site.daemon.run("port add vhost-user:far");
    follows(&site, &|| Box::new(FrontEnd::new(connect(&site.daemon, "far"), 0, 1)));
    site.daemon.run("port del far");
    follows(&site, &|| {
        let wire = quiet_namespace();
        site.run(&[&format!("ip link add far up type veth peer name eth0 netns {}", wire.path())]);
        wire.run("ip link set eth0 up").unwrap();
        site.daemon.run("port add xdp:far");
        Box::new(wire)
    });
    site.daemon.run("port del far");

    let far = site.host("far", 2);
    for (down, other) in [(&far, &host), (&host, &far)] {
        ping(&host, 2);
        down.run("ip link set eth0 down").unwrap();
        await_state(other, "DOWN");
        down.run("ip link set eth0 up").unwrap();
        await_state(other, "UP");
    }
    assert_eq!(site.daemon.port("near").counters.drops["tx_full"], 0);

    // A restart is no reason to lose it.
    let changes = || {
        host.run("ip -s -s -j link show eth0").map(|it| {
        serde_json::from_str::<serde_json::Value>(&it).unwrap()[0]["stats64"]["tx"]["carrier_changes"].as_u64()
    })
    };
    let before = changes().unwrap().unwrap();
    site.daemon.process.signal(Signal::SIGKILL).unwrap();
    site.daemon.start_again(&["--allow-direct"], Some(&site.namespace)).unwrap();
    ping(&host, 2);
    assert_eq!(changes().unwrap(), Some(before));
}

#[test]
fn a_program_is_told_whether_its_peer_is_up() {
    let daemon = switch("--allow-direct --port app:a,peer=b");
    for mode in MODES {
        let a = daemon.open("a", Mode::Served);
        until("no carrier", || !a.has_carrier());
        let b = daemon.open("b", mode);
        until("a carrier", || a.has_carrier() && b.has_carrier());
        drop(b);
        until("no carrier", || !a.has_carrier());
    }
}
