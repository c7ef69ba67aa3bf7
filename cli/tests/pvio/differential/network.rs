// SPDX-License-Identifier: MIT
//! Two namespaces, each with an eth0 and the same interfaces stacked on it, and what joins them.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::Path;

use pvio_rig::await_some;

use crate::rig::*;

/// The most that a TAP interface takes.
const LINK_MTU: u32 = 65521;
/// The receiver has an address for each of these, and the sender a route with that MTU.
pub const PATH_MTUS: [u32; 4] = [1280, 1500, 9000, LINK_MTU];
/// Drops that a veth's queues would make too, or that come before all links are up.
const HARMLESS: [&str; 4] = ["link_down", "no_receiver", "rx_full", "tx_full"];

/// Interfaces on top of eth0.
pub struct Layer {
    /// What `ip link add` takes for each, from the lowest up. BELOW stands for the one before,
    /// OWN4 and OWN6 for the addresses of eth0, and OTHER4 and OTHER6 for those at the other end.
    pub links: &'static [&'static str],
    pub ipv4: bool,
    pub ipv6: bool,
}

impl Layer {
    pub const fn of(links: &'static [&'static str]) -> Self {
        Self { links, ipv4: true, ipv6: true }
    }

    fn is_tagged(&self) -> bool {
        self.links.iter().any(|link| link.contains("type vlan"))
    }
}

/// The first layer is always eth0 itself.
pub const PLAIN_AND_VXLAN: [Layer; 4] = [
    Layer::of(&[]),
    Layer::of(&["type vxlan id 1 remote OTHER4 dstport 4789 noudpcsum dev BELOW"]),
    Layer::of(&["type vxlan id 2 remote OTHER4 dstport 4790 udpcsum dev BELOW"]),
    Layer::of(&["type vxlan id 3 remote OTHER6 dstport 4791 dev BELOW"]),
];

fn address(layer: usize, ipv6: bool, host: usize) -> IpAddr {
    if ipv6 {
        Ipv6Addr::new(0xfd00, 0, 0, layer as u16, 0, 0, 0, host as u16).into()
    } else {
        Ipv4Addr::new(198, 18, layer as u8, host as u8).into()
    }
}

/// The receiver's address for that index into [`PATH_MTUS`].
pub fn destination(layer: usize, ipv6: bool, path: usize) -> IpAddr {
    address(layer, ipv6, 10 + path)
}

fn families(layer: &Layer) -> impl Iterator<Item = bool> {
    [(layer.ipv4, false), (layer.ipv6, true)]
        .into_iter()
        .filter_map(|(has, ipv6)| has.then_some(ipv6))
}

/// Runs many `ip` commands in one process, since starting one is slow in an emulator.
fn ip(namespace: &Namespace, lines: &[String]) {
    let mut ip = Process::start(namespace.command("ip").args(["-batch", "-"])).unwrap();
    writeln!(ip.child.stdin.take().unwrap(), "{}", lines.join("\n")).unwrap();
    ip.finish().unwrap_or_else(|error| panic!("{error}\n{lines:#?}"));
}

/// The commands for the end that is host 1, which sends, or host 2.
fn configuration<'a>(layers: impl Iterator<Item = (usize, &'a Layer)>, host: usize) -> Vec<String> {
    let mut lines = vec![format!("link set eth0 up mtu {LINK_MTU} txqueuelen 10000")];
    for (n, layer) in layers {
        let mut top = "eth0".to_owned();
        for (level, link) in layer.links.iter().enumerate() {
            let link = link
                .replace("BELOW", &top)
                .replace("OWN4", &address(0, false, host).to_string())
                .replace("OWN6", &address(0, true, host).to_string())
                .replace("OTHER4", &address(0, false, 3 - host).to_string())
                .replace("OTHER6", &address(0, true, 3 - host).to_string());
            top = format!("layer{n}-{level}");
            lines.push(format!("link add name {top} up mtu 65000 {link}"));
        }
        for ipv6 in families(layer) {
            let prefix = if ipv6 { 64 } else { 24 };
            lines.push(format!("address add {}/{prefix} dev {top}", address(n, ipv6, host)));
            // Wide windows, so that TCP's very first frames are as large as they get.
            let windows = "initcwnd 2000 initrwnd 2000";
            if host == 2 {
                lines.push(format!("route add {} dev {top} {windows}", address(n, ipv6, 1)));
            }
            for (path, mtu) in PATH_MTUS.into_iter().enumerate() {
                let (to, mtu) =
                    (destination(n, ipv6, path), if n > 0 { mtu.min(65000) } else { mtu });
                lines.push(match host {
                    1 => format!("route add {to} dev {top} mtu {mtu} {windows}"),
                    _ => format!("address add {to}/{prefix} dev {top}"),
                });
            }
        }
    }
    lines
}

fn namespace() -> Namespace {
    let namespace = Namespace::new().unwrap();
    namespace
        .enter(|| Ok(std::fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0")?))
        .unwrap();
    namespace
}

/// The receiving kernel's counts of damaged packets that are not 0. TCP would hide those.
fn damage(end: &Namespace) -> Vec<String> {
    let read = |name| std::fs::read_to_string(format!("/proc/thread-self/net/{name}"));
    let (tables, list) =
        end.enter(|| Ok((read("snmp")? + &read("netstat")?, read("snmp6")?))).unwrap();
    let rows: Vec<_> = tables.lines().map(words).collect();
    let counts =
        rows.chunks(2).flat_map(|pair| pair[0].iter().copied().zip(pair[1].iter().copied()));
    let counts = counts.chain(list.lines().map(words).map(|row| (row[0], row[1])));
    let is_damage = |name: &str| {
        ["CsumErrors", "HdrErrors", "TruncatedPkts", "InErrs"].iter().any(|it| name.ends_with(it))
    };
    let counts: Vec<_> = counts.filter(|(name, _)| is_damage(name)).collect();
    assert!(counts.len() > 6, "{counts:?}");
    counts
        .iter()
        .filter(|(_, count)| *count != "0")
        .map(|(name, count)| format!("{name} {count}"))
        .collect()
}

pub struct Network {
    pub name: String,
    /// The sender and the receiver.
    pub ends: [Namespace; 2],
    switches: Vec<Daemon>,
    _middle: Namespace,
}

impl Network {
    /// `middle` has the interfaces t0 and t1, which become the ends' eth0.
    fn new(name: String, layers: &[Layer], middle: Namespace, switches: Vec<Daemon>) -> Self {
        let ends = [namespace(), namespace()];
        ip(&middle, &[0, 1].map(|n| format!("link set t{n} netns {} name eth0", ends[n].path())));
        let network = Self { name, ends, switches, _middle: middle };
        for (end, host) in network.ends.iter().zip(1..) {
            ip(end, &configuration(network.carried(layers), host));
        }
        network
    }

    pub fn veth(layers: &[Layer]) -> Self {
        let middle = namespace();
        middle.run("ip link add name t0 type veth peer name t1").unwrap();
        Self::new("a veth".into(), layers, middle, Vec::new())
    }

    pub fn one_switch(layers: &[Layer], offload: &str) -> Self {
        let (middle, args) =
            (namespace(), format!("--keep 0 --port tap:t0 --port tap:t1,offload={offload}"));
        let switch = Daemon::start(Path::new(PVIO), &words(&args), Some(&middle)).unwrap();
        Self::new(args, layers, middle, vec![switch])
    }

    /// Two `netdev` ports, each on a veth with its default offloads.
    pub fn veths(layers: &[Layer]) -> Self {
        let middle = namespace();
        let veth = |n| format!("link add name v{n} up mtu {LINK_MTU} type veth peer name t{n}");
        ip(&middle, &[0, 1].map(veth));
        let args = "--keep 0 --port netdev:t0,ifname=v0 --port netdev:t1,ifname=v1";
        let switch = Daemon::start(Path::new(PVIO), &words(args), Some(&middle)).unwrap();
        Self::new(args.into(), layers, middle, vec![switch])
    }

    /// One switch adds a tag, a Linux bridge joins the two trunks, and another switch removes it.
    pub fn trunk(layers: &[Layer], trunk_offload: &str, offload: &str) -> Self {
        let middle = namespace();
        let args = [
            format!(
                "--keep 0 --port tap:t0,vlan=10 --port tap:trunk0,trunk=10,offload={trunk_offload}"
            ),
            format!("--keep 0 --port tap:trunk1,trunk=10 --port tap:t1,vlan=10,offload={offload}"),
        ];
        let start =
            |args: &String| Daemon::start(Path::new(PVIO), &words(args), Some(&middle)).unwrap();
        let switches = args.iter().map(start).collect();
        let join = |n| format!("link set trunk{n} up mtu {LINK_MTU} txqueuelen 10000 master span");
        // The bridge is only a cable, so it keeps its own frames to itself.
        middle
            .enter(|| Ok(std::fs::write("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1")?))
            .unwrap();
        ip(
            &middle,
            &["link add name span up type bridge mcast_snooping 0".into(), join(0), join(1)],
        );
        Self::new(args.join(" and "), layers, middle, switches)
    }

    /// An access port takes no tagged frames.
    pub fn carries(&self, layer: &Layer) -> bool {
        self.switches.len() < 2 || !layer.is_tagged()
    }

    fn carried<'a>(&self, layers: &'a [Layer]) -> impl Iterator<Item = (usize, &'a Layer)> {
        layers.iter().enumerate().filter(|(_, layer)| self.carries(layer))
    }

    /// Until a datagram has reached each address, so that no flow meets a link that is not yet up.
    pub fn await_neighbours(&self, layers: &[Layer]) {
        let [from, to] =
            self.ends.each_ref().map(|end| end.enter(|| Ok(UdpSocket::bind("[::]:9")?)).unwrap());
        to.set_nonblocking(true).unwrap();
        let mut waiting = Vec::new();
        for (n, layer) in self.carried(layers) {
            for ipv6 in families(layer) {
                waiting.extend((0..PATH_MTUS.len()).map(|path| destination(n, ipv6, path)));
            }
        }
        let reached = await_some("an answer", || {
            let mut got = [0; 64];
            while let Ok(len) = to.recv(&mut got) {
                waiting.retain(|address| address.to_string().as_bytes() != &got[..len]);
            }
            for &address in &waiting {
                let _ = from.send_to(address.to_string().as_bytes(), (address, 9));
            }
            Ok(waiting.is_empty().then_some(()))
        });
        assert!(reached.is_ok(), "{} carries nothing to {waiting:?}", self.name);
    }

    fn ports(&self) -> impl Iterator<Item = PortStatus> {
        self.switches.iter().flat_map(|switch| switch.status().unwrap().ports)
    }

    /// What a switch has dropped for cause, and what has arrived damaged.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = damage(&self.ends[1]);
        for port in self.ports() {
            let drops = port.counters.drops.iter();
            let drops =
                drops.filter(|(why, count)| **count > 0 && !HARMLESS.contains(&why.as_str()));
            faults.extend(drops.map(|(why, count)| format!("{} {why} {count}", port.name)));
        }
        faults
    }

    /// How many frames the sender has given the first switch, and the last has given the receiver.
    pub fn frames(&self) -> (u64, u64) {
        let port = |name| self.ports().find(|port| port.name == name).unwrap().counters;
        (port("t0").tx_frames, port("t1").rx_frames)
    }
}
