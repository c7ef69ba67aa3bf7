// SPDX-License-Identifier: MIT
//! `xdp` ports, on a veth with four queues:
//!
//! ```text
//! the switch's namespace                the far namespace
//! app:a   pvio switch   xdp:nic ------- eth0 198.18.0.2
//! ```

use std::net::UdpSocket;
use std::path::Path;

use crate::rig::*;

struct Wire {
    daemon: Daemon,
    near: Namespace,
    far: Namespace,
}

impl Wire {
    fn new(args: &str) -> Option<Self> {
        if !has_root() {
            return None;
        }
        let [near, far] = [(); 2].map(|()| Namespace::new().unwrap());
        far.run("sysctl -qw net.ipv6.conf.default.disable_ipv6=1").unwrap();
        far.wire_for_xdp(&near, "nic", "198.18.0.2/24").unwrap();
        far.run(&format!("ip neighbour add 198.18.0.1 lladdr {} dev eth0", Mac::of_name("a")))
            .unwrap();
        near.run("ethtool -K nic rxvlan on").unwrap();
        let daemon = Daemon::start(Path::new(PVIO), &words(args), Some(&near)).unwrap();
        Some(Self { daemon, near, far })
    }

    fn settings(&self) -> [bool; 3] {
        let said = self.near.run("ip -d link show nic").unwrap()
            + &self.near.run("ethtool -k nic").unwrap();
        ["xdp", "promiscuity 1", "rx-vlan-offload: off"].map(|it| said.contains(it))
    }

    /// Sends 64 flows, which the veth spreads over its queues, and waits for them all.
    fn hears_all_queues(&self, a: &mut Port) {
        until("the link", || self.daemon.port("nic").link == Link::Up);
        let socket = self.far.enter(|| Ok(UdpSocket::bind("198.18.0.2:0")?)).unwrap();
        for flow in 1..=64 {
            socket.send_to(&[flow], ("198.18.0.1", flow.into())).unwrap();
            until("its frame", || next_frame(a).get(42) == Some(&flow));
        }
    }
}

#[test]
fn every_queue_of_the_nic_is_heard_with_one_leader_or_two() {
    let cpus = pvio_bench::rig::allowed_cpus().unwrap();
    for args in [String::new(), format!("--cpu {},{}", cpus[0], cpus[cpus.len() - 1])] {
        let Some(wire) = Wire::new(&format!("{args} --port xdp:nic")) else { return };
        wire.hears_all_queues(&mut wire.daemon.open("a", Mode::Served));
        let counts = wire.near.run("ethtool -S nic").unwrap();
        let used = counts.lines().filter(|it| {
            it.contains("rx_queue") && it.contains("xdp_redirect") && !it.ends_with(" 0")
        });
        assert_eq!((used.count(), wire.daemon.port("nic").queues), (4, 4));
    }
}

#[test]
fn vlan_tags_cross_both_ways_and_a_frame_over_the_mtu_is_counted() {
    let Some(wire) = Wire::new("--port xdp:nic") else { return };
    // A second switch at the far end sends and receives raw frames there.
    let other = Daemon::start(Path::new(PVIO), &["--port", "xdp:eth0"], Some(&wire.far)).unwrap();
    until("both links", || {
        [wire.daemon.port("nic"), other.port("eth0")].iter().all(|it| it.link == Link::Up)
    });
    let mut ports = [wire.daemon.open("a", Mode::Served), other.open("b", Mode::Served)];
    ports[0].send(&frame("a", Mac([0xff; 6]), 1523)).unwrap();
    for (name, len) in [("a", 1518), ("b", 64)] {
        let mut tagged = frame(name, Mac([0xff; 6]), len);
        tagged[12..18].copy_from_slice(&[0x81, 0, 0xa0, 42, 0x88, 0xb6]);
        ports[0].send(&tagged).unwrap();
        until("the tagged frame", || next_frame(&mut ports[1]) == tagged);
        ports.reverse();
    }
    assert_eq!(wire.daemon.port("nic").counters.drops["too_long"], 1);
}

#[test]
fn the_link_follows_the_carrier_and_addresses_go_with_it() {
    let Some(wire) = Wire::new("--port xdp:nic") else { return };
    let mut a = wire.daemon.open("a", Mode::Served);
    wire.hears_all_queues(&mut a);
    wire.far.run("ip link set eth0 down").unwrap();
    until("its addresses to go", || !wire.daemon.run("macs").contains("nic"));
    assert_says(&wire.daemon.port("nic").note.unwrap(), "no carrier");
    a.send(&frame("a", Mac([0xff; 6]), 60)).unwrap();
    until("the drop", || wire.daemon.port("nic").counters.drops["link_down"] == 1);
    wire.far.run("ip link set eth0 up").unwrap();
    wire.far
        .run(&format!("ip neighbour replace 198.18.0.1 lladdr {} dev eth0", Mac::of_name("a")))
        .unwrap();
    wire.hears_all_queues(&mut a);
    wire.near.run("ip link del nic").unwrap();
    assert_says(&wire.daemon.port("nic").note.unwrap(), "deleted");
}

#[test]
fn the_nic_is_left_as_it_was_and_a_crash_leaves_no_program() {
    let Some(mut wire) = Wire::new("") else { return };
    wire.daemon.run("port add xdp:nic");
    assert_eq!(wire.settings(), [true; 3]);
    wire.daemon.run("port del nic");
    assert_eq!(wire.settings(), [false; 3]);

    wire.daemon.run("port add xdp:nic");
    wire.daemon.process.signal(Signal::SIGKILL).unwrap();
    until("the program to go", || wire.settings()[..2] == [false; 2]);
    wire.daemon.start_again(&[], Some(&wire.near)).unwrap();
    wire.hears_all_queues(&mut wire.daemon.open("a", Mode::Served));
}

#[test]
fn a_nic_that_cannot_serve_is_refused_with_the_fix() {
    let Some(wire) = Wire::new("") else { return };
    wire.daemon.refuses("port add xdp:none", "`ip link` lists");
    wire.daemon.refuses("port add xdp:lo", "no Ethernet interface");
    wire.near.run("ip link set nic mtu 9000").unwrap();
    wire.daemon.refuses("port add xdp:nic", "carries at most 3818");
    assert_eq!((wire.settings(), wire.daemon.status().unwrap().ports.len()), ([false; 3], 0));
}
