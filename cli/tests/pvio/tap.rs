// SPDX-License-Identifier: MIT
//! Real TCP and UDP:
//!
//! ```text
//! namespace 0           the switch's namespace           namespace 1
//! eth0 198.18.0.1 ---- tap:t0   pvio switch   tap:t1 ---- eth0 198.18.0.2
//! ```

use std::hash::{DefaultHasher, Hasher};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::Path;

use nix::sys::socket::{setsockopt, sockopt};

use crate::rig::*;

const FAR: [&str; 2] = ["198.18.0.2", "[fd00::2]"];

struct Network {
    daemon: Daemon,
    ends: [Namespace; 2],
    middle: Namespace,
}

impl Network {
    /// `None` without root.
    fn new(args: &str) -> Option<Self> {
        if !has_root() {
            return None;
        }
        let [middle, ends @ ..] = [(); 3].map(|()| Namespace::new().unwrap());
        let daemon = Daemon::start(Path::new(PVIO), &words(args), Some(&middle)).unwrap();
        for (n, end) in ends.iter().enumerate() {
            end.adopt(&middle, &format!("t{n}"), &format!("198.18.0.{}/24", n + 1)).unwrap();
            end.run(&format!("ip address add fd00::{}/64 dev eth0 nodad", n + 1)).unwrap();
        }
        Some(Self { daemon, ends, middle })
    }

    /// With a deadline, ping fails unless it gets at least that many answers.
    fn ping(&self, options: &str) {
        self.ends[0].run(&format!("ping -c 3 -i 0.01 -w 30 {options}")).unwrap();
    }

    /// Sends that many megabytes over TCP, calling `meanwhile` with each, and compares hashes.
    fn transfer(ends: &[Namespace; 2], far: &str, megabytes: u64, mut meanwhile: impl FnMut(u64)) {
        let listener = ends[1].enter(|| Ok(TcpListener::bind(format!("{far}:0"))?)).unwrap();
        let mut out = ends[0]
            .enter(|| Ok(TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?))
            .unwrap();
        out.set_write_timeout(Some(PATIENCE)).unwrap();
        let receiver = std::thread::spawn(move || {
            let (mut stream, mut hash, mut block) =
                (listener.accept().unwrap().0, DefaultHasher::new(), vec![0; 1_000_000]);
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            while stream.read_exact(&mut block).is_ok() {
                hash.write(&block);
            }
            hash.finish()
        });
        let mut hash = DefaultHasher::new();
        for megabyte in 0..megabytes {
            let block: Vec<u8> = (0..125_000)
                .flat_map(|i| {
                    (megabyte * 125_000 + i).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()
                })
                .collect();
            hash.write(&block);
            out.write_all(&block).unwrap();
            meanwhile(megabyte);
        }
        drop(out);
        assert_eq!(receiver.join().unwrap(), hash.finish());
    }

    /// The receiving kernels have seen no wrong checksum or length, which TCP would have hidden.
    fn assert_no_errors(&self) {
        for end in &self.ends {
            let counts =
                end.run("nstat -asz *CsumErrors TcpInErrs *InHdrErrors *InTruncatedPkts").unwrap();
            assert!(
                counts.lines().count() > 6
                    && counts.lines().skip(1).all(|line| words(line)[1] == "0"),
                "{counts}"
            );
        }
        for name in ["t0", "t1"] {
            let drops = self.daemon.port(name).counters.drops;
            assert!(
                drops.iter().all(|(why, frames)| *frames == 0
                    || ["link_down", "no_receiver", "rx_full", "tx_full"].contains(&why.as_str())),
                "{drops:?}"
            );
        }
    }

    /// Bytes in the average frame that a port sent, and that the other got.
    fn frame_sizes(&self) -> (u64, u64) {
        let (from, to) = (self.daemon.port("t0").counters, self.daemon.port("t1").counters);
        (from.tx_bytes / from.tx_frames, to.rx_bytes / to.rx_frames)
    }
}

#[test]
fn a_hundred_megabytes_of_tcp_cross_whole_with_or_without_offloads_at_either_end() {
    for (from, to) in [("on", "on"), ("on", "off"), ("off", "on")] {
        let Some(network) =
            Network::new(&format!("--port tap:t0,offload={from} --port tap:t1,offload={to}"))
        else {
            return;
        };
        FAR.iter().for_each(|far| Network::transfer(&network.ends, far, 100, drop));
        network.assert_no_errors();
        let (sent, received) = network.frame_sizes();
        assert_eq!(
            (sent > 5000, received > 5000),
            (from == "on", from == "on" && to == "on"),
            "{sent} and {received} bytes"
        );
    }
}

#[test]
fn a_hundred_megabytes_of_udp_cross_whole_in_fragments_and_segments() {
    for to in ["on", "off"] {
        let Some(network) = Network::new(&format!("--port tap:t0 --port tap:t1,offload={to}"))
        else {
            return;
        };
        for (far, len, segment) in
            FAR.iter().flat_map(|far| [(far, 1001, 0), (far, 20_001, 0), (far, 40_001, 1200)])
        {
            let receiver =
                network.ends[1].enter(|| Ok(UdpSocket::bind(format!("{far}:0"))?)).unwrap();
            let sender = network.ends[0].enter(|| Ok(UdpSocket::bind("[::]:0")?)).unwrap();
            receiver.set_read_timeout(Some(PATIENCE)).unwrap();
            setsockopt(&sender, sockopt::UdpGsoSegment, &segment).unwrap();
            let (noise, mut got): (Vec<u8>, _) = (
                (0..1 << 17).map(|i: u32| (i.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect(),
                [0; 65536],
            );
            for n in 0..if len < 2000 { 2000 } else { 25_000_000 / len } {
                let sent = &noise[n..n + len];
                sender.send_to(sent, receiver.local_addr().unwrap()).unwrap();
                for part in sent.chunks(if segment == 0 { len } else { segment as usize }) {
                    let len = receiver.recv(&mut got).unwrap();
                    assert!(got[..len] == *part);
                }
            }
        }
        network.assert_no_errors();
    }
}

#[test]
fn iperf3_runs_on_large_segments_and_not_on_one_frame_for_each_mtu() {
    let Some(network) = Network::new("--port tap:t0 --port tap:t1") else { return };
    assert_says(
        &network.ends[0].run("ethtool --show-offload eth0").unwrap(),
        "tcp-segmentation-offload: on",
    );
    let server =
        Process::start(network.ends[1].command("iperf3").args(["--server", "--forceflush"]))
            .unwrap();
    until("iperf3", || server.output().contains("listening"));
    network.ends[0].run("iperf3 --client 198.18.0.2 --bytes 500M").unwrap();
    let (sent, received) = network.frame_sizes();
    assert!(sent > 15_000 && received > 15_000, "{sent} and {received} bytes");
    network.assert_no_errors();
}

#[test]
fn jumbo_frames_cross_unfragmented() {
    for mtu in [9000, 65521] {
        let Some(network) = Network::new(&format!(
            "--port tap:t0,mtu={mtu},mac=02:00:00:00:00:0A --port tap:t1,mtu={mtu},offload=off"
        )) else {
            return;
        };
        network.ping(&format!("-M do -s {} 198.18.0.2", mtu - 28));
        Network::transfer(&network.ends, FAR[0], 10, drop);
        network.assert_no_errors();
        assert_says(&network.daemon.run("macs"), "02:00:00:00:00:0a  0     t0");
    }
}

#[test]
fn tcp_crosses_a_program_between_two_wires() {
    for (mode, offloads) in [
        (Mode::Served, 0),
        (Mode::Direct, 0),
        (Mode::Served, pvio::OFFLOAD_ALL),
        (Mode::Direct, pvio::OFFLOAD_ALL),
    ] {
        let Some(network) =
            Network::new("--allow-direct --port tap:t0,peer=left --port tap:t1,peer=right")
        else {
            return;
        };
        let mut ports = ["left", "right"]
            .map(|name| network.daemon.options().mode(mode).offloads(offloads).open(name).unwrap());
        let mut largest = 0;
        std::thread::scope(|scope| {
            let transfer = scope.spawn(|| Network::transfer(&network.ends, FAR[0], 20, drop));
            while !transfer.is_finished() {
                ports.swap(0, 1);
                let [from, to] = &mut ports;
                from.wait(Events::READ, Some(std::time::Duration::from_millis(1))).unwrap();
                while let Some(frame) = from
                    .rx()
                    .peek(0)
                    .filter(|frame| to.tx().push_frame(frame.data, frame.slot).is_ok())
                {
                    largest = largest.max(frame.data.len());
                    from.rx().release(1);
                }
            }
        });
        assert_eq!(largest > 1514, offloads != 0);
        network.assert_no_errors();
    }
}

#[test]
fn tcp_survives_restarts_with_the_interfaces_in_their_namespaces() {
    let Some(Network { mut daemon, ends, middle }) =
        Network::new("--allow-direct --port tap:t0 --port tap:t1")
    else {
        return;
    };
    Network::transfer(&ends, FAR[0], 60, |megabyte| {
        if megabyte % 10 == 5 {
            // Leaving --allow-direct out makes it start on fresh state, as after an upgrade.
            let args =
                if megabyte < 30 { "--allow-direct --port tap:t0 --port tap:t1" } else { "" };
            daemon.process.signal(Signal::SIGKILL).unwrap();
            daemon.start_again(&words(args), Some(&middle)).unwrap();
        }
    });
    daemon.process.signal(Signal::SIGTERM).unwrap();
    daemon.process.finish().unwrap();
    assert!(ends[0].run("ip link show eth0").is_err());
}

#[test]
fn status_follows_an_interface_that_goes_down_and_away() {
    let Some(network) = Network::new("--port tap:t0 --port tap:t1") else { return };
    let daemon = &network.daemon;
    network.ping("198.18.0.2");
    daemon.refuses("port add tap:lo", "another interface has that name");
    daemon.refuses("gen tx --name t0", "programs attach to app ports");

    network.ends[1].run("ip link set eth0 down").unwrap();
    let before = daemon.port("t1").counters.drops["link_down"];
    daemon.run("gen tx --name a --count 10");
    until("the drops", || daemon.port("t1").counters.drops["link_down"] >= before + 10);
    assert_eq!((daemon.port("t0").link, daemon.port("t1").link), (Link::Up, Link::Down));

    network.ends[1].run("ip link delete eth0").unwrap();
    until("it to be made again", || network.middle.run("ip link show dev t1").is_ok());
    assert_eq!(daemon.port("t1").link, Link::Down);
    for _ in 0..2 {
        daemon.run("port del t1");
        daemon.run("port add tap:t1");
    }
    network.ends[1].adopt(&network.middle, "t1", "198.18.0.3/24").unwrap();
    network.ping("198.18.0.3");
}

#[test]
fn neither_a_mistaken_restart_nor_a_new_peer_costs_a_kept_interface() {
    let Some(mut network) = Network::new("--port tap:t0,peer=gone --port tap:t1") else { return };
    network.daemon.process.signal(Signal::SIGUSR2).unwrap();
    let mut restart = |args| network.daemon.start_again(&words(args), Some(&network.middle));
    assert!(restart("--port tap:t0,mtu=9000 --port app:x,path=/dev/null/x").is_err());
    restart("--port tap:t0,peer=t1").unwrap();
    assert_eq!(network.daemon.port("t1").peer.as_deref(), Some("t0"));
    network.ping("198.18.0.2");
}
