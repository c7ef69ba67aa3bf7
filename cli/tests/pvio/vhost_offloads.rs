// SPDX-License-Identifier: MIT
//! Frames that are legal in virtio and awkward for the switch, from and to `vhost-user` guests.

use crate::front_end::*;
use crate::rig::*;

const HOST_SEGMENTS: u64 = 7 << 11 | 1 << 56;
const TAKES_ALL: u64 = GUEST_CSUM | GUEST_SEGMENTS;

/// The ones' complement sum (RFC 1071).
fn sum(bytes: &[u8]) -> u16 {
    let words =
        bytes.chunks(2).map(|it| u64::from(it[0]) << 8 | u64::from(*it.get(1).unwrap_or(&0)));
    ((words.sum::<u64>() + 0xfffe) % 0xffff + 1) as u16
}

/// A header that asks for a checksum, and for segments of that type and size.
fn header(kind: u8, size: u16, start: usize, offset: usize) -> Vec<u8> {
    let words = [u16::from_le_bytes([1, kind]), 0, size, start as u16, offset as u16, 0];
    words.map(u16::to_le_bytes).concat()
}

#[derive(Clone, Copy, Debug)]
enum Network {
    Ipv4,
    Ipv6,
    Ipv6WithOptions,
}

/// A header and a frame with `len` bytes of payload, to be cut into segments of 1,000.
fn large(network: Network, tcp: bool, len: usize) -> Vec<u8> {
    let (protocol, mut l4) = match tcp {
        true => {
            (6, [&[0, 1, 0, 2, 0xff, 0xff, 0xf0, 0, 0, 0, 0, 1, 0x80, 0x99][..], &[1; 18]].concat())
        }
        false => (17, [[0, 1], [0, 2], (8 + len as u16).to_be_bytes(), [0, 0]].concat()),
    };
    l4.extend((0..len).map(|at| (at % 251) as u8));
    let length = |more: usize| ((l4.len() + more) as u16).to_be_bytes();
    let (addresses, ip) = match network {
        Network::Ipv4 => (
            vec![10; 8],
            [&[8, 0, 0x45, 0], &length(20)[..], &[0xff, 0xfe, 0, 0, 64, protocol, 0, 0]].concat(),
        ),
        Network::Ipv6 => {
            (vec![32; 32], [&[0x86, 0xdd, 0x60, 0, 0, 0], &length(0)[..], &[protocol, 64]].concat())
        }
        Network::Ipv6WithOptions => {
            (vec![32; 32], [&[0x86, 0xdd, 0x60, 0, 0, 0], &length(8)[..], &[60, 64]].concat())
        }
    };
    let (options, kind) = match network {
        Network::Ipv4 => (vec![], 1),
        Network::Ipv6 => (vec![], 4),
        Network::Ipv6WithOptions => (vec![protocol, 0, 1, 4, 0, 0, 0, 0], 4),
    };
    let pseudo = sum(&[&addresses[..], &[0, protocol], &length(0)].concat());
    let offset = if tcp { 16 } else { 6 };
    l4[offset..offset + 2].copy_from_slice(&pseudo.to_be_bytes());
    let start = 12 + ip.len() + addresses.len() + options.len();
    let header = header(if tcp { kind | 0x80 } else { 5 }, 1000, start, offset);
    [header, frame("a", ALL, 14)[..12].into(), ip, addresses, options, l4].concat()
}

fn with_header(guest: &mut FrontEnd) -> Vec<u8> {
    pvio_rig::await_some("a frame", || Ok(guest.try_receive_with_header(0))).unwrap()
}

/// The switch knows a guest's offloads once the leader has been to its port. This frame has no
/// valid source, so it reaches nobody.
fn await_leader(guest: &mut FrontEnd) {
    guest.send(0, &[0; 60], 2048, false);
}

#[test]
fn a_frame_in_as_many_pieces_as_virtio_allows_crosses_in_its_turn() {
    let daemon = switch("--port vhost-user:a");
    let mut app = daemon.open("app", Mode::Served);
    for layout in LAYOUTS {
        let mut a = guest(&daemon, "a", layout);
        // The last has 1,024 descriptors.
        let shapes = [(60, 2048), (64, 1), (65, 1), (60, 2048), (9000, 50), (1012, 1)];
        a.ask(GET_VRING_BASE, &[1], &[]);
        for (len, cut) in shapes {
            a.post(0, &[vec![0; 12], frame("a", ALL, len)].concat(), cut, true);
        }
        a.set_up_ring(1);
        for (len, _) in shapes {
            assert_eq!(next_frame(&mut app), frame("a", ALL, len), "{layout:x}");
            a.await_used(1);
        }
    }
}

#[test]
fn a_checksum_may_lie_anywhere_in_a_frame() {
    let daemon = switch("--port vhost-user:a");
    let (mut a, mut app) = (guest(&daemon, "a", CSUM), daemon.open("app", Mode::Served));
    for (start, offset) in [(34, 256), (100, 1298), (14, 2), (33, 0)] {
        let mut sent = frame("a", ALL, 1400);
        a.post(0, &[&header(0, 0, start, offset)[..], &sent].concat(), 500, false);
        let checksum = !sum(&sent[start..]);
        sent[start + offset..][..2].copy_from_slice(&checksum.to_be_bytes());
        assert_eq!(next_frame(&mut app), sent, "{start} {offset}");
    }
    a.post(0, &[header(0, 0, 100, 1299), frame("a", ALL, 1400)].concat(), 2048, false);
    until("one beyond the end to be dropped", || {
        daemon.port("a").counters.drops["bad_offload"] == 1
    });
}

#[test]
fn a_large_frames_header_length_covers_its_transport_header() {
    let daemon = switch("--port vhost-user:a --port vhost-user:b");
    let mut a = guest(&daemon, "a", CSUM | HOST_SEGMENTS);
    let mut b = guest(&daemon, "b", TAKES_ALL | MERGEABLE | MTU);
    assert!(b.agrees(NET_SET_MTU, &[1500], &[]));
    await_leader(&mut b);
    for (tcp, len, headers) in [(true, 5000, 66), (true, 1, 66), (false, 5000, 42)] {
        let sent = large(Network::Ipv4, tcp, len);
        a.post(0, &sent, 2048, false);
        let got = with_header(&mut b);
        let hdr_len = usize::from(u16::from_le_bytes([got[2], got[3]]));
        assert!((headers..=headers + len).contains(&hdr_len), "{hdr_len}");
        assert_eq!((&got[..2], &got[4..10], &got[12..]), (&sent[..2], &sent[4..10], &sent[12..]));
    }
}

#[test]
fn a_guest_that_cannot_take_a_large_frame_gets_the_segments_that_one_without_offloads_gets() {
    let daemon = switch("--spin 0 --port vhost-user:a --port vhost-user:b --port vhost-user:plain");
    let (mut a, mut plain) =
        (guest(&daemon, "a", CSUM | HOST_SEGMENTS), guest(&daemon, "plain", 0));
    for (why, features, buffers) in [
        ("each buffer is too small", TAKES_ALL, 32),
        ("it never offers enough buffers", TAKES_ALL | MERGEABLE | PACKED, 3),
        ("it has left out a prerequisite", GUEST_SEGMENTS | MERGEABLE, 32),
        ("its driver changes while the frame waits", TAKES_ALL | MERGEABLE, 0),
    ] {
        for network in [Network::Ipv4, Network::Ipv6, Network::Ipv6WithOptions] {
            for tcp in [true, false] {
                let mut b = FrontEnd::new(connect(&daemon, "b"), features, 1);
                b.make_room(0, buffers, 1);
                await_leader(&mut b);
                a.post(0, &large(network, tcp, 40_001), 2048, true);
                a.await_used(1);
                a.send(0, &frame("a", ALL, 60), 2048, false);
                if buffers == 0 {
                    assert!(b.agrees(SET_FEATURES, &[b.features & !TAKES_ALL], &[]));
                    b.make_room(0, 32, 1);
                }
                for _ in 0..41 + 1 {
                    assert_eq!(
                        with_header(&mut b),
                        with_header(&mut plain),
                        "{why} {network:?} {tcp}"
                    );
                }
            }
        }
    }
    let drops = daemon.port("b").counters.drops;
    assert!(drops.iter().all(|(why, &frames)| frames == 0 || why == "bad_source"), "{drops:?}");
}

#[test]
fn a_queued_frame_has_its_checksum_done_for_a_driver_that_no_longer_does_it() {
    let daemon = switch("--port vhost-user:a --port vhost-user:b");
    let (mut a, mut b) =
        (guest(&daemon, "a", CSUM), FrontEnd::new(connect(&daemon, "b"), GUEST_CSUM, 1));
    await_leader(&mut b);
    a.post(0, &[header(0, 0, 34, 16), frame("a", ALL, 101)].concat(), 2048, false);
    until("it to wait", || daemon.port("b").counters.rx_queued == 1);
    assert!(b.agrees(SET_FEATURES, &[b.features & !GUEST_CSUM], &[]));
    b.make_room(0, 1, 1);
    let (got, checksum) = (with_header(&mut b), !sum(&frame("a", ALL, 101)[34..]));
    assert_eq!((got[0], &got[12 + 50..][..2]), (0, &checksum.to_be_bytes()[..]));
}
