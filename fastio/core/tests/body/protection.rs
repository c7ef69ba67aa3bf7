// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Protection inside a VLAN: `allow-ip=` and `isolated=`.

use std::net::Ipv6Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use etherparse::{Icmpv6Type, PacketBuilder};
use pvio_core::abi::SLOT_CSUM;
use pvio_core::{Reason, Rules, Slot};
use pvio_reference::{Frame, PREFIXES, Reference, TAGS, Tenant, any_packet, link_local_of};

use crate::rig::*;
use crate::tenants::tagged;

const OWN: [u8; 4] = [10, 0, 0, 1];
const NEIGHBOUR: [u8; 4] = [10, 0, 0, 2];
const FORGED: Result<(), Reason> = Err(Reason::IpNotAllowed);
const SERVING: Result<(), Reason> = Err(Reason::ServerNotAllowed);

fn guarded() -> Rules {
    Rules::NONE.allow_ip(PREFIXES)
}

fn v6(text: &str) -> [u8; 16] {
    text.parse::<Ipv6Addr>().unwrap().octets()
}

fn udp4(from: [u8; 4], ports: (u16, u16), payload: &[u8]) -> Vec<u8> {
    let (mut out, ethernet) = (Vec::new(), PacketBuilder::ethernet2(mac(2), mac(4)));
    ethernet.ipv4(from, [10, 0, 0, 9], 64).udp(ports.0, ports.1).write(&mut out, payload).unwrap();
    out
}

fn udp6(from: [u8; 16], ports: (u16, u16), payload: &[u8]) -> Vec<u8> {
    let (mut out, ethernet) = (Vec::new(), PacketBuilder::ethernet2(mac(2), mac(4)));
    ethernet.ipv6(from, v6("ff02::1"), 64).udp(ports.0, ports.1).write(&mut out, payload).unwrap();
    out
}

/// With a target, and an option that gives a link-layer address.
fn icmp6(from: [u8; 16], type_u8: u8, target: [u8; 16]) -> Vec<u8> {
    let (mut out, ethernet) = (Vec::new(), PacketBuilder::ethernet2(mac(2), mac(4)));
    let kind = Icmpv6Type::Unknown { type_u8, code_u8: 0, bytes5to8: [0; 4] };
    let target = if type_u8 == 133 { &[][..] } else { &target };
    let payload = [target, &[1, 1], &mac(2)].concat();
    ethernet.ipv6(from, v6("ff02::1"), 255).icmpv6(kind).write(&mut out, &payload).unwrap();
    out
}

/// Its target is the port's own address.
fn arp(operation: u8, sender: [u8; 4]) -> Vec<u8> {
    [&mac(4)[..], &mac(2), &[8, 6, 0, 1, 8, 0, 6, 4, 0, operation], &mac(2), &sender, &[0; 6], &OWN]
        .concat()
}

/// Puts an extension header first. `rest` follows its field for the next header.
fn extended(frame: &[u8], kind: u8, rest: &[u8]) -> Vec<u8> {
    let mut out = [&frame[..54], &[frame[20]], rest, &frame[54..]].concat();
    let length = out.len() as u16 - 54;
    out[18..21].copy_from_slice(&[(length >> 8) as u8, length as u8, kind]);
    out
}

fn edited(mut frame: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[at..at + bytes.len()].copy_from_slice(bytes);
    frame
}

fn outcome(sender: &mut Port, receiver: &mut Port, frame: &[u8], slot: Slot) -> Result<(), Reason> {
    let before = Reason::ALL.map(|why| sender.dropped(why));
    sender.tx.push_frame(frame, slot).unwrap();
    sender.txsync();
    let why = Reason::ALL.into_iter().find(|&why| sender.dropped(why) > before[why as usize]);
    assert_eq!(receiver.drain().is_empty(), why.is_some());
    why.map_or(Ok(()), Err)
}

#[test]
fn a_port_may_join_a_network_with_its_own_addresses_and_no_others_whatever_its_tags() {
    let (own, neighbour, none) = (v6("2001:db8::1"), v6("2001:db8::2"), [0; 16]);
    let (link_local, router) = (link_local_of(mac(2)).octets(), v6("fe80::1"));
    let (advert, options) = (icmp6(own, 134, none), [0; 7]);
    let first_fragment = [0, 0, 1, 0, 0, 0, 7];
    let snap =
        [&mac(4)[..], &mac(2), &[0, 99, 0xaa, 0xaa, 3, 0, 0, 0], &arp(2, NEIGHBOUR)[12..]].concat();
    let cases = [
        ("its address", udp4(OWN, (9, 9), b""), Ok(())),
        ("one of its prefix", udp4([10, 0, 3, 255], (9, 9), &[0; 900]), Ok(())),
        ("one beyond it", udp4([10, 0, 4, 0], (9, 9), b""), FORGED),
        ("a neighbour's", udp4(NEIGHBOUR, (9, 9), b""), FORGED),
        ("no address", udp4([0; 4], (9, 9), b""), FORGED),
        ("a DHCP request", udp4([0; 4], (68, 67), &[1; 300]), Ok(())),
        ("a DHCP offer", udp4(OWN, (67, 68), &[2; 300]), SERVING),
        ("one from another port", udp4(OWN, (9, 68), &[2; 300]), SERVING),
        ("one by way of a relay", udp4(OWN, (9, 67), &[2; 300]), SERVING),
        ("a first fragment", edited(udp4(OWN, (9, 9), &[0; 8]), 20, &[0x20, 0]), Ok(())),
        ("a later one", edited(udp4(OWN, (67, 68), b""), 20, &[0, 1]), Ok(())),
        ("a forged one", edited(udp4(NEIGHBOUR, (9, 9), b""), 20, &[0, 1]), FORGED),
        (
            "one whose ports are padding",
            edited(udp4(OWN, (9, 9), b""), 16, &[0, 20, 0, 0, 0x20, 0]),
            FORGED,
        ),
        ("ARP for its address", arp(2, OWN), Ok(())),
        ("ARP for a neighbour's", arp(2, NEIGHBOUR), FORGED),
        ("an ARP probe", arp(1, [0; 4]), Ok(())),
        ("one for a neighbour's address", edited(arp(1, [0; 4]), 38, &NEIGHBOUR), FORGED),
        ("ARP with a neighbour's MAC", edited(arp(2, OWN), 22, &mac(9)), FORGED),
        ("ARP inside SNAP", snap, FORGED),
        ("no IP at all", frame(mac(2), mac(4), 0, 60), Ok(())),
        ("its IPv6 address", udp6(own, (9, 9), b""), Ok(())),
        ("a neighbour's IPv6 address", udp6(neighbour, (9, 9), b""), FORGED),
        ("data from a link-local one", udp6(link_local, (9, 9), b""), FORGED),
        ("a DHCPv6 request", udp6(v6("fe80::abc"), (546, 547), &[1]), Ok(())),
        ("a DHCPv6 reply", udp6(link_local, (547, 546), &[7]), SERVING),
        ("a router solicitation", icmp6(v6("fe80::abc"), 133, none), Ok(())),
        ("duplicate detection", icmp6(none, 135, own), Ok(())),
        ("the same for a neighbour's address", icmp6(none, 135, neighbour), FORGED),
        (
            "a router solicitation as a neighbour",
            icmp6(link_local_of(mac(9)).octets(), 133, none),
            FORGED,
        ),
        (
            "a solicitation with a neighbour's MAC",
            edited(icmp6(own, 135, router), 80, &mac(9)),
            FORGED,
        ),
        (
            "one as the router, of no length",
            edited(extended(&icmp6(router, 135, own), 0, &options), 18, &[0, 0]),
            FORGED,
        ),
        ("a multicast report", extended(&icmp6(none, 143, none), 0, &options), Ok(())),
        ("a solicitation", icmp6(link_local, 135, router), Ok(())),
        ("one as the router", icmp6(router, 135, neighbour), FORGED),
        ("an advertisement", icmp6(link_local, 136, own), Ok(())),
        ("one for a neighbour", icmp6(own, 136, neighbour), FORGED),
        ("one for the router", icmp6(link_local, 136, router), FORGED),
        ("a redirect", icmp6(link_local, 137, own), SERVING),
        ("a router advertisement", advert.clone(), SERVING),
        ("one behind options", extended(&advert, 60, &options), SERVING),
        (
            "one behind many options",
            extended(&advert, 60, &[&[40][..], &[0; 326]].concat()),
            FORGED,
        ),
        ("one in a fragment", extended(&advert, 44, &first_fragment), SERVING),
        (
            "one behind options in a fragment",
            extended(&extended(&advert, 60, &options), 44, &first_fragment),
            FORGED,
        ),
    ];
    for build in BUILDS {
        let switch = Switch::of(build);
        let [mut sender, mut receiver] = switch.known_ports();
        sender.mapped.set_rules(&guarded().allow([mac(2)]));
        for (name, frame, expected) in &cases {
            for frame in [frame.clone(), tagged(frame, 0), tagged(&tagged(frame, 5), 6)] {
                let got = outcome(&mut sender, &mut receiver, &frame, Slot::default());
                assert_eq!(got, *expected, "{name}: {frame:02x?}");
            }
        }
        // The checksum would be written over the source, and over the ports.
        for (frame, csum_start, csum_offset) in
            [(udp6(own, (9, 9), b""), 36, 0), (udp4(OWN, (9, 9), b""), 34, 2)]
        {
            let slot = Slot { flags: SLOT_CSUM, csum_start, csum_offset, ..Slot::default() };
            assert_eq!(outcome(&mut sender, &mut receiver, &frame, slot), FORGED);
        }
    }
}

#[test]
fn the_body_judges_packets_as_the_reference_does() {
    let mut random = fastrand::Rng::with_seed(18);
    for (build, allowed) in BUILDS.into_iter().flat_map(|it| [(it, vec![]), (it, vec![mac(2)])]) {
        let switch = Switch::of(build);
        let [mut sender, mut receiver] = switch.ports();
        let tenant = Tenant { allowed, allowed_ip: PREFIXES.to_vec(), ..Tenant::default() };
        sender.mapped.set_rules(&tenant.rules());
        let mut reference = Reference::new(vec![tenant, Tenant::default()]);
        for _ in 0..3000 {
            for _ in 0..random.usize(1..30) {
                let mut bytes = [mac(4), mac(2)].concat();
                for _ in 0..*random.choice(&[0, 0, 0, 0, 1, 2, 8, 9]).unwrap() {
                    bytes.extend([TAGS[random.usize(..3)], 0].map(u16::to_be_bytes).as_flattened());
                }
                let slot = any_packet(&mut bytes, &mut |below| random.usize(..below));
                bytes.extend([0x55; 60]);
                bytes.truncate(if random.usize(..4) == 0 {
                    random.usize(14..100)
                } else {
                    usize::MAX
                });
                sender.tx.push_frame(&bytes, slot).unwrap();
                reference.send(0, Frame::checked(bytes, slot));
            }
            sender.txsync();
            let expected = Vec::from_iter(reference.ports[1].frames.drain(..).map(|it| it.bytes));
            assert_eq!(receiver.drain(), expected);
            assert_eq!(Reason::ALL.map(|why| sender.dropped(why)), reference.ports[0].drops);
        }
        let seen = [Reason::IpNotAllowed, Reason::ServerNotAllowed].map(|why| sender.dropped(why));
        assert!(seen.iter().all(|&count| count > 1000) && receiver.counters().rx_frames > 1000);
    }
}

#[test]
fn one_bad_frame_among_many_with_its_header_is_dropped_alone() {
    let bad = [udp4(NEIGHBOUR, (9, 9), &[0; 18]), udp4(OWN, (67, 68), &[0; 300])];
    for (build, bad) in BUILDS.into_iter().flat_map(|build| bad.iter().map(move |it| (build, it))) {
        let switch = Switch::of(build);
        let [mut sender, mut receiver] = switch.ports();
        sender.mapped.set_rules(&guarded());
        receiver.send(&frame(mac(4), mac(4), 0, 60));
        let good = udp4(OWN, (9, 9), &[0; 18]);
        for number in 0..100 {
            sender.tx.push_frame(if number == 40 { bad } else { &good }, Slot::default()).unwrap();
        }
        sender.txsync();
        assert_eq!(receiver.drain(), vec![good; 99]);
    }
}

#[test]
fn a_source_that_is_changed_while_it_is_sent_is_never_delivered() {
    for (build, receivers_vlan) in BUILDS.into_iter().flat_map(|build| [(build, 0), (build, 5)]) {
        let switch = Switch::of(build);
        let [mut sender, mut receiver] = switch.ports();
        sender.mapped.set_rules(&guarded().vlans(5, []));
        receiver.mapped.set_rules(&Rules::NONE.vlans(receivers_vlan, [5]));
        receiver.send(&tagged(&frame(mac(4), mac(4), 0, 60), 5));
        let (honest, is_over) = (udp4(OWN, (9, 9), &[0; 100]), AtomicBool::new(false));
        let slot = Slot { offset: 1 << 17, len: honest.len() as u32, ..Slot::default() };
        let buffer = &raw const *sender.mapped.slab().header() as usize + slot.offset as usize;
        // SAFETY: it lies among the port's transmit buffers.
        unsafe { (buffer as *mut u8).copy_from(honest.as_ptr(), honest.len()) };
        let last_bytes = std::thread::scope(|scope| {
            scope.spawn(|| {
                for last in [1, 2].into_iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
                    // SAFETY: as above.
                    unsafe { ((buffer + 29) as *mut u8).write_volatile(last) };
                }
            });
            let mut last_bytes = std::collections::BTreeSet::new();
            while receiver.counters().rx_frames < 20_000
                || sender.dropped(Reason::IpNotAllowed) < 20_000
            {
                (0..100).for_each(|_| _ = sender.tx.push_slot(slot));
                sender.txsync();
                last_bytes.extend(receiver.drain().iter().map(|frame| frame[frame.len() - 113]));
            }
            is_over.store(true, Relaxed);
            last_bytes
        });
        assert_eq!(Vec::from_iter(last_bytes), [1]);
    }
}

#[test]
fn a_list_can_change_any_number_of_times() {
    let switch = Switch::new();
    let [mut sender, mut receiver] = switch.known_ports();
    let address = |n: u8| [10, 0, 0, n];
    for first in (1..150).step_by(7) {
        let list = (first..first + 64).map(|n| (address(n).into(), 32));
        sender.mapped.set_rules(&Rules::NONE.allow_ip(list));
        for n in 0..=255 {
            let got = outcome(
                &mut sender,
                &mut receiver,
                &udp4(address(n), (9, 9), b""),
                Slot::default(),
            );
            assert_eq!(got.is_ok(), (first..first + 64).contains(&n), "{n} from {first}");
        }
    }
}

#[test]
fn isolated_ports_reach_only_the_others_on_every_path() {
    for (build, frames) in BUILDS.into_iter().flat_map(|build| [(build, 1), (build, 200)]) {
        let switch = Switch::of(build);
        let [mut a, mut b, mut uplink] = switch.known_ports();
        [&a, &b].iter().for_each(|port| port.mapped.set_rules(&Rules::NONE.isolated(true)));
        a.send_numbers(b.mac, 0..frames, 60);
        (0..2 * frames)
            .for_each(|n| a.push(&frame(a.mac, [b.mac, uplink.mac][n as usize % 2], n, 60)));
        a.send_numbers(BROADCAST, 0..frames, 60);
        a.send_numbers(mac(99), 0..frames, 60);
        assert_eq!((b.drain().len(), uplink.drain().len() as u32), (0, 3 * frames));
        assert_eq!(a.dropped(Reason::Isolated), u64::from(2 * frames));
        uplink.send_numbers(BROADCAST, 0..1, 60);
        assert_eq!([a.drain().len(), b.drain().len()], [1, 1]);
    }
}
