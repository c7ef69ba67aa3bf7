// SPDX-License-Identifier: MIT
//! `netdev` ports, on veths with their default settings. The differential test sends TCP, UDP and
//! tunnels through them, and a guest tests bonds and the host's VLAN interfaces.

use std::net::UdpSocket;
use std::path::Path;

use serde_json::Value;

use crate::hosts::*;
use crate::rig::*;

/// A switch whose port `v` is a veth to host 2. A frame to 198.18.0.1 goes to the port `a`.
fn site(options: &str) -> Option<(Site, Namespace)> {
    let site = Site::new("--keep 1")?;
    let host = site.veth("v", 2);
    host.run(&format!("ip neighbour add 198.18.0.1 lladdr {} dev eth0", Mac::of_name("a")))
        .unwrap();
    site.daemon.run(&format!("port add netdev:v{options}"));
    site.await_link("v", Link::Up);
    Some((site, host))
}

fn send_datagrams(host: &Namespace, count: u32) {
    let socket = host.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?)).unwrap();
    (0..count).for_each(|n| _ = socket.send_to(&n.to_le_bytes(), "198.18.0.1:9").unwrap());
}

fn shown(namespace: &Namespace, interface: &str) -> Value {
    let text = namespace.run(&format!("ip -j -d -s link show dev {interface}")).unwrap();
    serde_json::from_str::<Value>(&text).unwrap()[0].take()
}

fn received(host: &Namespace) -> u64 {
    shown(host, "eth0")["stats64"]["rx"]["packets"].as_u64().unwrap()
}

fn shadow(site: &Site) -> String {
    format!("pvio.{}", shown(&site.namespace, "v")["ifindex"])
}

fn drops(site: &Site, why: &str) -> u64 {
    site.daemon.port("v").counters.drops[why]
}

#[test]
fn the_host_gets_nothing_from_the_interface_and_finds_it_as_it_was_however_the_port_ends() {
    for ending in ["port del", "stop", "crash", "crash of both"] {
        let Some(mut site) = Site::new("--keep 1") else { return };
        let (host, _other) = (site.veth("v", 2), site.host("t", 3));
        site.run(&["ip address add 198.18.0.9/24 dev v"]);
        ping(&host, 9);
        let settings = |site: &Site| {
            let tools = ["ip -d link show", "ethtool -k v", "nft list ruleset", "ip address"];
            tools.map(|line| site.namespace.run(line).unwrap())
        };
        until("the carrier", || settings(&site)[0].contains("state UP"));
        let before = settings(&site);

        assert_says(&site.daemon.run("port add netdev:v"), "All that v receives");
        site.run(&["nft flush ruleset"]);
        ping(&host, 3);
        assert_eq!(shown(&site.namespace, "v")["promiscuity"], 1);
        assert!(host.run("ping -c 1 -W 0.2 198.18.0.9").is_err());
        match ending {
            "port del" => drop(site.daemon.run("port del v")),
            "stop" => site.daemon.process.signal(Signal::SIGTERM).unwrap(),
            "crash" => site.daemon.process.signal(Signal::SIGKILL).unwrap(),
            _ => {
                let keeper = crate::restart::keeper(&site.daemon);
                pause(site.daemon.process.pid());
                kill(keeper);
                site.daemon.process.signal(Signal::SIGKILL).unwrap();
            }
        }
        until(ending, || settings(&site) == before);
        ping(&host, 9);
    }
}

#[test]
fn frames_that_come_while_the_daemon_is_away_wait_for_the_next_or_are_counted() {
    let Some(mut site) = Site::new("") else { return };
    let host = site.veth("v", 2);
    host.run(&format!("ip neighbour add 198.18.0.1 lladdr {} dev eth0", Mac::of_name("a")))
        .unwrap();
    site.daemon.run("port add netdev:uplink,ifname=v");
    site.await_link("uplink", Link::Up);
    let mut a = site.daemon.open("a", Mode::Served);
    for (round, signal) in (1..).zip([Signal::SIGKILL, Signal::SIGUSR2]) {
        site.daemon.process.signal(signal).unwrap();
        site.daemon.process.wait().unwrap();
        send_datagrams(&host, 3000);
        site.daemon.start_again(&[], Some(&site.namespace)).unwrap();
        (0..500u32).for_each(|n| assert_eq!(next_frame(&mut a)[42..], n.to_le_bytes()));
        until("all to be counted", || {
            site.daemon.port("uplink").counters.tx_frames == round * 3000
        });
        let lost = site.daemon.port("uplink").counters.drops["tx_full"];
        assert_eq!(given(&site.daemon, "a") + lost, round * 3000);
        (500..3000 - lost / round).for_each(|_| drop(next_frame(&mut a)));
    }
}

#[test]
fn rules_and_dumps_apply() {
    let Some((site, host)) = site(",vlan=10") else { return };
    site.daemon.run("port add app:trunk,trunk=10");
    let mut trunk = site.daemon.open("trunk", Mode::Served);
    let file = site.daemon.dir().join("dump");
    let mut dump = site.daemon.start(&format!("dump v --count 1 -w {}", file.display()));
    until("a frame in the dump", || {
        send_datagrams(&host, 1);
        dump.check_alive().is_err()
    });
    dump.finish().unwrap();
    assert_eq!(next_frame(&mut trunk)[12..18], [0x81, 0, 0, 10, 8, 0]);

    site.daemon.run("port set v allow=02:00:00:00:00:01");
    send_datagrams(&host, 7);
    until("the drops", || drops(&site, "not_allowed") == 7);
}

#[test]
fn what_exceeds_the_mtu_or_the_kernel_drops_on_the_way_out_is_counted() {
    let Some((site, host)) = site("") else { return };
    let mut a = site.daemon.open("a", Mode::Served);
    host.run("ip link set eth0 mtu 9000").unwrap();
    let tagged = |len| {
        let mut frame = frame("a", Mac::BROADCAST, len);
        frame[12..16].copy_from_slice(&[0x81, 0, 0, 5]);
        frame
    };
    for frame in [
        frame("a", Mac::BROADCAST, 1514),
        frame("a", Mac::BROADCAST, 1515),
        tagged(1518),
        tagged(1523),
    ] {
        send(&mut a, &frame);
    }
    until("two of four", || (received(&host), drops(&site, "too_long")) == (2, 2));
    site.run(&["ip link set v mtu 9000"]);
    until("a jumbo frame", || {
        send(&mut a, &frame("a", Mac::BROADCAST, 9014));
        received(&host) > 2
    });

    // By the driver, and then by a queueing discipline.
    host.run("ip link set eth0 mtu 1500").unwrap();
    for (step, lost) in [("true", 5), ("tc qdisc add dev v root pfifo limit 0", 10)] {
        site.run(&[step]);
        (0..5).for_each(|_| send(&mut a, &frame("a", Mac::BROADCAST, 3000)));
        until("the drops", || drops(&site, "refused") == lost);
    }
    assert_eq!(site.daemon.port("v").counters.rx_frames, received(&host));
}

#[test]
fn the_host_cannot_send_into_the_port_through_its_shadow() {
    let Some((site, host)) = site("") else { return };
    let (mut a, shadow) = (site.daemon.open("a", Mode::Served), shadow(&site));
    site.run(&[&format!("ip address add 198.19.0.1/24 dev {shadow}")]);
    assert!(site.namespace.run("ping -c 1 -W 0.1 198.19.0.2").is_err());
    send_datagrams(&host, 1);
    assert_eq!(next_frame(&mut a)[..6], Mac::of_name("a").0);
}

#[test]
fn the_port_follows_its_interface_and_comes_back_with_it() {
    let Some((site, host)) = site("") else { return };
    let _other = site.host("t", 3);
    let says =
        |part: &str| until(part, || site.daemon.port("v").note.is_some_and(|it| it.contains(part)));
    host.run("ip link set eth0 down").unwrap();
    says("bring up the veth's other end");
    send(&mut site.daemon.open("a", Mode::Served), &frame("a", Mac::BROADCAST, 60));
    assert_eq!([drops(&site, "link_down"), drops(&site, "refused")], [1, 0]);
    site.run(&["ip link set v down"]);
    says("its interface is down");
    assert_eq!(site.daemon.port("v").link, Link::Down);
    host.run("ip link set eth0 up").unwrap();
    site.run(&["ip link set v up"]);
    for harm in ["set SHADOW down", "del SHADOW"] {
        ping(&host, 3);
        site.run(&[&format!("ip link {}", harm.replace("SHADOW", &shadow(&site)))]);
    }
    ping(&host, 3);

    site.run(&["ip link add name span type bridge", "ip link set v master span"]);
    says("v is a member of span");
    // Made again with the same index, before the daemon can look.
    let index = &shown(&site.namespace, "v")["ifindex"];
    pause(site.daemon.process.pid());
    site.run(&[
        "ip link del v",
        &format!("ip link add name v index {index} up type veth peer name far"),
    ]);
    host.adopt(&site.namespace, "far", "198.18.0.2/24").unwrap();
    signal(site.daemon.process.pid(), Signal::SIGCONT);
    ping(&host, 3);

    site.run(&["ip link set v down", "ip link set v name renamed"]);
    says("No such device");
    assert_eq!(site.namespace.run("nft list ruleset").unwrap(), "");
    ping(&site.veth("v", 4), 3);
}

#[test]
fn an_interface_that_cannot_be_a_port_is_refused_with_the_fix() {
    let Some((site, _host)) = site("") else { return };
    site.daemon.refuses("port add netdev:lo", "no Ethernet interface");
    site.daemon.refuses("port add netdev:again,ifname=v", "the interface v");
    let second = Daemon::start(Path::new(PVIO), &[], Some(&site.namespace)).unwrap();
    second.refuses("port add netdev:v", "another switch");
    site.run(&[
        "ip link add name span type bridge",
        "ip link add name m master span type veth peer name n",
    ]);
    second.refuses("port add netdev:m", "`ip link set m nomaster`");
    site.run(&["ip link add name mv link n type macvlan"]);
    second.refuses("port add netdev:mv", "attach the interface below it");
    let shadow = site.namespace.run("ip -brief link show type tun").unwrap();
    second.refuses(&format!("port add netdev:s,ifname={}", words(&shadow)[0]), "is the shadow");
    assert_eq!(site.namespace.run("ip -o link show type tun").unwrap().lines().count(), 1);
}

#[test]
fn a_tap_that_another_program_holds_carries_frames() {
    let Some(site) = Site::new("") else { return };
    let holder =
        Daemon::start(Path::new(PVIO), &["--port=tap:held"], Some(&site.namespace)).unwrap();
    site.run(&["ip link set held up"]);
    site.daemon.run("port add netdev:held");
    site.await_link("held", Link::Up);
    until("the TAP", || holder.port("held").link == Link::Up);
    let (mut a, mut b) = (site.daemon.open("a", Mode::Served), holder.open("b", Mode::Served));
    for len in [14, 60, 1514] {
        send(&mut a, &frame("a", Mac::of_name("b"), len));
        assert_eq!(next_frame(&mut b), frame("a", Mac::of_name("b"), len));
        send(&mut b, &frame("b", Mac::of_name("a"), len));
        assert_eq!(next_frame(&mut a), frame("b", Mac::of_name("a"), len));
    }
}

#[test]
fn the_guides_commands_attach_a_veth() {
    if has_root() {
        let said = follow_apart("docs/interfaces.md", "Attach a container's veth", "");
        assert_says(&said, " 0% packet loss");
    }
}
