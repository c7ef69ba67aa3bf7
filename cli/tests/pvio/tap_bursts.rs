// SPDX-License-Identifier: MIT
//! Bursts between `tap` ports: frames that share a write, and interfaces with several queues. The
//! daemon is paused while a burst is sent, so that it finds all of it in the kernel's queues.

use std::net::UdpSocket;

use nix::sys::socket::{setsockopt, sockopt};
use serde_json::Value;

use crate::hosts::*;
use crate::rig::*;

fn socket(host: &Namespace, address: &str) -> UdpSocket {
    let socket = host.enter(|| Ok(UdpSocket::bind(address)?)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    setsockopt(&socket, sockopt::RcvBufForce, &(8 << 20)).unwrap();
    socket
}

/// Two sockets that are connected to each other, on hosts 1 and 2.
fn flow(hosts: &[Namespace; 2]) -> [UdpSocket; 2] {
    let [near, far] = [0, 1].map(|n| socket(&hosts[n], &format!("198.18.0.{}:0", n + 1)));
    near.connect(far.local_addr().unwrap()).unwrap();
    far.connect(near.local_addr().unwrap()).unwrap();
    [near, far]
}

fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut got = vec![0; 65536];
    let len = socket.recv(&mut got).unwrap();
    got[..len].to_vec()
}

fn while_paused(daemon: &Daemon, send: impl FnOnce()) {
    pause(daemon.process.pid());
    send();
    signal(daemon.process.pid(), Signal::SIGCONT);
}

fn packets_received(host: &Namespace) -> u64 {
    let shown: Value = serde_json::from_str(&host.run("ip -s -j link show eth0").unwrap()).unwrap();
    shown[0]["stats64"]["rx"]["packets"].as_u64().unwrap()
}

/// The switch joins no datagrams before Linux 6.9.
fn kernel_takes_joined_datagrams() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split(['.', '-']).map_while(|it| it.parse::<u32>().ok()).ge([6, 9])
}

#[test]
fn a_burst_of_datagrams_arrives_as_it_was_sent_in_fewer_writes_if_the_receiver_has_offloads() {
    for (from, to) in [("on", "on"), ("off", "on"), ("on", "off")] {
        let Some(site) = Site::new("") else { return };
        let hosts =
            [site.host(&format!("a,offload={from}"), 1), site.host(&format!("b,offload={to}"), 2)];
        ping(&hosts[0], 2);
        let ([near, far], before) = (flow(&hosts), packets_received(&hosts[1]));
        // Among them are a short one, a long one, and one that is too long to be copied.
        hosts.iter().for_each(|host| _ = host.run("ip link set eth0 mtu 9000").unwrap());
        let len =
            |n| [(100, 20), (200, 900), (300, 5000)].iter().find(|it| it.0 == n).map(|it| it.1);
        let datagrams = Vec::from_iter((0..400).map(|n| vec![n as u8; len(n).unwrap_or(64)]));
        while_paused(&site.daemon, || datagrams.iter().for_each(|it| _ = near.send(it).unwrap()));
        datagrams.iter().for_each(|sent| assert_eq!(receive(&far), *sent));

        until("each frame to be counted", || {
            site.daemon.port("b").counters.rx_frames == site.daemon.port("a").counters.tx_frames
        });
        let writes = packets_received(&hosts[1]) - before;
        assert_eq!(writes < 100, to == "on" && kernel_takes_joined_datagrams(), "{writes}");
    }
}

#[test]
fn each_frame_of_a_shared_write_is_counted_if_the_interface_has_gone_down() {
    let Some(site) = Site::new("") else { return };
    let hosts = [site.host("a,peer=b", 1), site.host("b", 2)];
    ping(&hosts[0], 2);
    let [near, _far] = flow(&hosts);
    let lost = |name| site.daemon.port(name).counters.drops.values().sum::<u64>();
    let before = lost("a") + lost("b");
    while_paused(&site.daemon, || {
        (0..200).for_each(|_| _ = near.send(b"x").unwrap());
        hosts[1].run("ip link set eth0 down").unwrap();
    });
    until("the drops", || lost("a") + lost("b") >= before + 200);
}

/// Each flow gets its first answer between its first datagrams and its last. Linux would move the
/// flow to the queue that the answer was written to, if it could.
fn assert_flows_stay_in_order(daemon: &Daemon, hosts: &[Namespace; 2]) {
    let flows = Vec::from_iter((0..24).map(|_| flow(hosts)));
    let send = |numbers: std::ops::Range<u8>, end: usize| {
        numbers.for_each(|n| flows.iter().for_each(|flow| _ = flow[end].send(&[n]).unwrap()));
    };
    while_paused(daemon, || {
        send(0..1, 1);
        send(0..15, 0);
    });
    flows.iter().for_each(|[near, _]| assert_eq!(receive(near), [0]));
    send(15..20, 0);
    for [_, far] in &flows {
        (0..20).for_each(|n| assert_eq!(receive(far), [n]));
    }
}

/// How many frames the host has put on each of its interface's queues.
fn frames_by_queue(host: &Namespace) -> Vec<u64> {
    let shown = host.run("tc -s -j qdisc show dev eth0").unwrap();
    let qdiscs: Vec<Value> = serde_json::from_str(&shown).unwrap();
    let queues = qdiscs.iter().filter(|qdisc| qdisc["parent"].is_string());
    queues.map(|qdisc| qdisc["packets"].as_u64().unwrap()).collect()
}

#[test]
fn an_answer_does_not_move_a_flow_to_another_queue() {
    let Some(site) = Site::new("") else { return };
    let hosts = [site.host("a,queues=4", 1), site.host("b", 2)];
    ping(&hosts[0], 2);
    let flows = Vec::from_iter((0..64).map(|_| flow(&hosts)));
    let exchange = || {
        let before = frames_by_queue(&hosts[0]);
        for [near, far] in &flows {
            for _ in 0..10 {
                near.send(b"?").unwrap();
                receive(far);
            }
            far.send(b"!").unwrap();
            receive(near);
        }
        // The odd ARP frame is left out.
        let after = frames_by_queue(&hosts[0]).into_iter().zip(before);
        Vec::from_iter(after.map(|(after, before)| (after - before) / 10))
    };
    let first = exchange();
    assert!(first.len() == 4 && !first.contains(&0), "{first:?}");
    assert_eq!(exchange(), first);
}

#[test]
fn a_port_has_a_queue_for_each_leader_and_keeps_them_under_a_daemon_with_fewer() {
    let Some(cpus) = two_cpus() else { return };
    let Some(mut site) = Site::new(&format!("--cpu {cpus}")) else { return };
    let hosts = [site.host("a", 1), site.host("b,queues=3", 2)];
    ping(&hosts[0], 2);
    for args in [vec![], vec!["--cpu", &cpus]] {
        assert_flows_stay_in_order(&site.daemon, &hosts);
        site.daemon.process.signal(Signal::SIGKILL).unwrap();
        site.daemon.start_again(&args, Some(&site.namespace)).unwrap();
        assert_eq!(["a", "b"].map(|name| site.daemon.port(name).queues), [2, 3]);
    }
    assert_flows_stay_in_order(&site.daemon, &hosts);

    let ([near, _far], sent) = (flow(&hosts), || site.daemon.port("a").counters.tx_frames);
    let before = sent();
    while_paused(&site.daemon, || (0..5000).for_each(|_| _ = near.send(b"x")));
    until("the kernel's drops to be counted", || sent() >= before + 5000);
    assert!(site.daemon.port("a").counters.drops["tx_full"] > 0);

    hosts[0].run("ip link delete eth0").unwrap();
    until("it to be made again", || site.namespace.run("ip link show dev a").is_ok());
    site.daemon.run("port del b");
    assert!(hosts[1].run("ip link show eth0").is_err());
}

#[test]
fn only_sixteen_ports_get_several_queues_unasked_and_only_a_new_number_remakes_one() {
    let Some(cpus) = two_cpus() else { return };
    let Some(Site { daemon, namespace, .. }) = &Site::new(&format!("--cpu {cpus}")) else { return };
    let add = |spec: &str| {
        let added = daemon.json(&format!("port add tap:{spec}"));
        daemon.port(added["name"].as_str().unwrap()).queues
    };
    assert_eq!(add("single,queues=1"), 1);
    (0..16).for_each(|n| assert_eq!(add(&format!("t{n}")), 2));
    assert_eq!(add("late"), 1);
    daemon.run("port del t0");
    assert_eq!([add("next"), add("asks,queues=2")], [2, 2]);
    let index = || namespace.run("ip -o link show next").unwrap();
    let before = index();
    daemon.run("port set next queues=2");
    assert_eq!(index(), before);
    daemon.run("port set next queues=3");
    assert!(index() != before && daemon.port("next").queues == 3);
    assert_says(&refusal(&mut daemon.command(&words("port add tap:x,queues=65")), 2), "1 to 64");
}

/// Two CPUs that this process may use, as `--cpu` takes them.
fn two_cpus() -> Option<String> {
    let cpus = pvio_rig::allowed_cpus().unwrap();
    Some(format!("{},{}", cpus.first()?, cpus.get(1)?))
}
