// SPDX-License-Identifier: MIT
//! `xdp` ports, on a veth with four queues:
//!
//! ```text
//! the switch's namespace                the far namespace
//! app:a   pvio switch   xdp:nic ------- eth0 198.18.0.2
//! ```

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::Command;

use nix::sys::socket::{setsockopt, sockopt};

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
        for end in [&near, &far] {
            end.run("sysctl -qw net.ipv6.conf.default.disable_ipv6=1").unwrap();
        }
        far.wire_for_xdp(&near, "nic", "198.18.0.2/24").unwrap();
        far.run(&format!("ip neighbour add 198.18.0.1 lladdr {} dev eth0", Mac::of_name("a")))
            .unwrap();
        near.run("ethtool -K nic rxvlan on").unwrap();
        let daemon = Daemon::start(Path::new(PVIO), &words(args), Some(&near)).unwrap();
        Some(Self { daemon, near, far })
    }

    /// A veth with that many queues and all its default settings.
    fn untouched(queues: u32, args: &str) -> Option<Self> {
        if !has_root() {
            return None;
        }
        let [near, far] = [(); 2].map(|()| Namespace::new().unwrap());
        let queues = format!("numrxqueues {queues} numtxqueues {queues}");
        near.run(&format!("ip link add name nic up {queues} type veth peer name far {queues}"))
            .unwrap();
        far.adopt(&near, "far", "198.18.0.2/24").unwrap();
        let daemon = Daemon::start(Path::new(PVIO), &words(args), Some(&near)).unwrap();
        Some(Self { daemon, near, far })
    }

    /// A second switch at the far end, to send and receive raw frames there.
    fn far_switch(&self) -> Daemon {
        let other =
            Daemon::start(Path::new(PVIO), &["--port", "xdp:eth0"], Some(&self.far)).unwrap();
        until("both links", || {
            [self.daemon.port("nic"), other.port("eth0")].iter().all(|it| it.link == Link::Up)
        });
        other
    }

    fn settings(&self) -> [bool; 4] {
        let said = self.near.run("ip -d link show nic").unwrap()
            + &self.near.run("ethtool -k nic").unwrap();
        ["xdp", "promiscuity 1", "rx-vlan-offload: off", "rx-vlan-stag-hw-parse: off"]
            .map(|it| said.contains(it))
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
    let cpus = pvio_rig::allowed_cpus().unwrap();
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
    let other = wire.far_switch();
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
    until("the port to wait", || wire.daemon.port("nic").note.unwrap().contains("No such device"));
}

#[test]
fn the_nic_is_left_as_it_was_and_a_crash_leaves_no_program() {
    let Some(mut wire) = Wire::new("") else { return };
    wire.daemon.run("port add xdp:nic");
    assert_eq!(wire.settings(), [true; 4]);
    wire.daemon.run("port del nic");
    assert_eq!(wire.settings(), [false; 4]);

    wire.daemon.run("port add xdp:nic");
    wire.daemon.process.signal(Signal::SIGKILL).unwrap();
    until("the program to go", || wire.settings()[..2] == [false; 2]);
    wire.daemon.start_again(&[], Some(&wire.near)).unwrap();
    wire.hears_all_queues(&mut wire.daemon.open("a", Mode::Served));
}

#[test]
fn a_nic_that_cannot_serve_is_refused_with_the_fix() {
    let Some(wire) = Wire::new("") else { return };
    wire.daemon.refuses("port add xdp:lo", "no Ethernet interface");
    wire.near.run("ip link add br0 type bridge").unwrap();
    wire.daemon.refuses("port add xdp:br0", "hides VLAN tags from XDP; add a tap port");
    wire.near.run("ip link add mv0 link nic type macvlan").unwrap();
    wire.daemon.refuses("port add xdp:mv0", "use the interface below it");
    wire.near.run("ip link add vx0 numrxqueues 4 type vxlan id 1 dstport 4789").unwrap();
    wire.daemon.refuses("port add xdp:vx0", "does not say which of its queues receive");
    wire.near.run("ip link set nic mtu 9000").unwrap();
    wire.daemon.refuses("port add xdp:nic", "carries at most 3818");
    assert_eq!((wire.settings(), wire.daemon.status().unwrap().ports.len()), ([false; 4], 0));
}

/// Sends a megabyte over TCP and a datagram over UDP, to a kernel that checks their checksums.
fn tcp_and_udp_cross(from: &Namespace, to: &Namespace, address: &str) {
    let sent: Vec<u8> = (0..1_000_001u32).map(|i| (i % 251) as u8).collect();
    let listener = to.enter(|| Ok(TcpListener::bind(format!("{address}:0"))?)).unwrap();
    let there = listener.local_addr().unwrap();
    let mut out = from.enter(|| Ok(TcpStream::connect_timeout(&there, PATIENCE)?)).unwrap();
    let (mut stream, mut got) = (listener.accept().unwrap().0, vec![0; sent.len()]);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    out.set_write_timeout(Some(PATIENCE)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| out.write_all(&sent).unwrap());
        stream.read_exact(&mut got).unwrap();
    });
    assert!(got == sent);

    let receiver = to.enter(|| Ok(UdpSocket::bind(there)?)).unwrap();
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    from.enter(|| Ok(UdpSocket::bind("[::]:0")?.send_to(&sent[..999], there)?)).unwrap();
    assert_eq!(receiver.recv(&mut got).unwrap(), 999);
    let counts = to.run("nstat -asz *CsumErrors").unwrap();
    assert!(counts.lines().skip(1).all(|line| words(line)[1] == "0"), "{counts}");
}

#[test]
fn tcp_and_udp_come_in_from_a_veth_with_default_settings_plain_and_in_a_tunnel() {
    for offload in ["on", "off"] {
        let args = format!("--port xdp:nic --port tap:t0,offload={offload}");
        let Some(wire) = Wire::untouched(1, &args) else { return };
        let end = Namespace::new().unwrap();
        end.adopt(&wire.near, "t0", "198.18.0.1/24").unwrap();
        for (at, own, other) in [(&end, 1, 2), (&wire.far, 2, 1)] {
            for line in [
                format!("address add fd00::{own}/64 dev eth0 nodad"),
                format!(
                    "link add vx up type vxlan id 1 remote 198.18.0.{other} dstport 999 udpcsum dev eth0"
                ),
                format!("address add 198.18.1.{own}/24 dev vx"),
            ] {
                at.run(&format!("ip {line}")).unwrap();
            }
        }
        for address in ["198.18.0.1", "[fd00::1]", "198.18.1.1"] {
            tcp_and_udp_cross(&wire.far, &end, address);
        }
        assert_eq!(wire.daemon.port("nic").note, None);
    }
}

#[test]
fn a_veth_that_may_lose_tags_or_sends_unfinished_sctp_stays_up_and_gives_the_command() {
    let Some(wire) = Wire::new("--port xdp:nic") else { return };
    let other = wire.far_switch();
    assert_eq!(wire.daemon.port("nic").note, None);
    let mut sctp = frame("b", Mac::BROADCAST, 14 + 20 + 32);
    sctp[12..].fill(0);
    sctp[12..24].copy_from_slice(&[8, 0, 0x45, 0, 0, 52, 0, 0, 0, 0, 64, 132]);
    other.open("b", Mode::Served).send(&sctp).unwrap();
    until("the note", || wire.daemon.port("nic").note.is_some());
    assert_says(&wire.daemon.port("nic").note.unwrap(), "`ethtool -K eth0 tx off`");

    wire.far.run("ip link add br0 type bridge").unwrap();
    wire.far.run("ip link set eth0 master br0").unwrap();
    let port = wire.daemon.port("nic");
    assert_says(&port.note.unwrap(), "`ethtool -K eth0 txvlan off tx-vlan-stag-hw-insert off");
    assert_eq!(port.link, Link::Up);
}

#[test]
fn a_tunnel_that_is_handed_unsegmented_frames_gives_the_command() {
    let Some(wire) = Wire::untouched(1, "") else { return };
    wire.near.run("ip address add 198.18.0.1/24 dev nic").unwrap();
    for (at, other) in [(&wire.near, 2), (&wire.far, 1)] {
        at.run(&format!("ip link add vx up type vxlan id 1 remote 198.18.0.{other} dstport 4789"))
            .unwrap();
    }
    wire.far.run("ip address add 198.18.1.2/24 dev vx").unwrap();
    wire.far.run("ip neighbour add 198.18.1.1 lladdr 02:00:00:00:00:01 dev vx").unwrap();
    wire.daemon.run("port add xdp:vx");
    assert_eq!(wire.daemon.port("vx").note, None);
    let socket = wire.far.enter(|| Ok(UdpSocket::bind("198.18.1.2:0")?)).unwrap();
    setsockopt(&socket, sockopt::UdpGsoSegment, &1000).unwrap();
    socket.send_to(&[0; 10_000], "198.18.1.1:9").unwrap();
    until("the note", || {
        wire.daemon.port("vx").note.is_some_and(|it| it.contains("tso off gso off"))
    });
}

#[test]
fn bursts_of_200_into_16_queues_lose_nothing_even_while_the_switch_is_paused() {
    let Some(mut wire) = Wire::untouched(16, "--port xdp:nic") else { return };
    wire.far
        .run(&format!("ip neighbour add 198.18.0.1 lladdr {} dev eth0", Mac::of_name("a")))
        .unwrap();
    let mut a = wire.daemon.open("a", Mode::Served);
    until("the link", || wire.daemon.port("nic").link == Link::Up);
    assert_eq!(wire.daemon.port("nic").queues, 16);
    let socket = wire.far.enter(|| Ok(UdpSocket::bind("198.18.0.2:0")?)).unwrap();
    for flow in 1..=16 {
        wire.daemon.process.signal(Signal::SIGSTOP).unwrap();
        for n in 0..200 {
            socket.send_to(&[n], ("198.18.0.1", flow)).unwrap();
        }
        wire.daemon.process.signal(Signal::SIGCONT).unwrap();
        for n in 0..200 {
            let mut frames = std::iter::repeat_with(|| next_frame(&mut a));
            assert_eq!(frames.find(|frame| frame.len() == 43).unwrap()[42], n);
        }
    }
}

#[test]
fn a_short_frame_is_padded_with_zeros_and_not_with_the_frame_before() {
    let Some(wire) = Wire::new("--port xdp:nic") else { return };
    let other = wire.far_switch();
    let (mut a, mut b) = (wire.daemon.open("a", Mode::Served), other.open("b", Mode::Served));
    for len in [14, 15, 16, 42, 48, 59, 60, 61].into_iter().flat_map(|len| [1000, len]) {
        let mut sent = frame("a", Mac::BROADCAST, len);
        a.send(&sent).unwrap();
        sent.resize(len.max(60), 0);
        assert_eq!(next_frame(&mut b), sent);
    }
}

#[test]
fn frames_that_the_kernel_drops_on_their_way_out_are_counted_as_refused() {
    let Some(wire) = Wire::new("--port xdp:nic") else { return };
    wire.far.run("ip link set eth0 mtu 1000").unwrap();
    until("the link", || wire.daemon.port("nic").link == Link::Up);
    let mut a = wire.daemon.open("a", Mode::Served);
    for len in [1400, 100].repeat(50) {
        a.tx().push_frame(&frame("a", Mac::BROADCAST, len), pvio::Slot::default()).unwrap();
    }
    await_event(&mut a, Events::SENT);
    until("the short ones", || words(&wire.far.run("grep eth0 /proc/net/dev").unwrap())[2] == "50");
    assert_eq!(wire.daemon.port("nic").counters.drops["refused"], 50);
}

#[test]
fn a_nic_that_cannot_stop_stripping_tags_is_refused() {
    let Some(wire) = Wire::new("") else { return };
    let dir = tempfile::tempdir().unwrap();
    let library = dir.path().join("fixed_features.so");
    let mut cc = Command::new("cc");
    cc.args(words("-shared -fPIC -Wall -Werror cli/tests/pvio/fixed_features.c -o")).arg(&library);
    Process::run(cc.current_dir(REPOSITORY)).unwrap();
    let mut daemon = wire.near.command(PVIO);
    daemon.args(words("switch --keep 0 --dir")).arg(dir.path()).env("LD_PRELOAD", library);
    let daemon = Process::start(&mut daemon).unwrap();
    until("the switch", || daemon.errors().contains("ready"));
    let mut add = Command::new(PVIO);
    add.args(words("port add xdp:nic --dir")).arg(dir.path());
    assert_says(&refusal(&mut add, 1), "cannot be kept from stripping VLAN tags");
    assert_eq!(wire.settings(), [false; 4]);
}

#[test]
fn while_a_nic_strips_tags_its_link_is_down_and_none_of_its_frames_is_taken() {
    let Some(wire) = Wire::new("--port xdp:nic") else { return };
    let mut a = wire.daemon.open("a", Mode::Served);
    let socket = wire.far.enter(|| Ok(UdpSocket::bind("198.18.0.2:0")?)).unwrap();
    for feature in ["rxvlan", "rx-vlan-stag-hw-parse"] {
        wire.hears_all_queues(&mut a);
        wire.near.run(&format!("ethtool -K nic {feature} on")).unwrap();
        until("the link", || wire.daemon.port("nic").link == Link::Down);
        assert_says(&wire.daemon.port("nic").note.unwrap(), "now strips VLAN tags");
        for _ in 0..10 {
            socket.send_to(b"stripped", "198.18.0.1:9").unwrap();
        }
        wire.near.run(&format!("ethtool -K nic {feature} off")).unwrap();
        until("the link", || wire.daemon.port("nic").link == Link::Up);
        socket.send_to(b"whole", "198.18.0.1:9").unwrap();
        assert_eq!(&next_frame(&mut a)[42..], b"whole");
    }
}
