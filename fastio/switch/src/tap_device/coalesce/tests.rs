// SPDX-License-Identifier: MIT

use pvio_core::abi::{OFFLOAD_ALL, OFFLOAD_UDP};
use pvio_reference::Frame;

use super::*;
use crate::frame::transport::tests::{ethernet, ipv4, ipv6};

const TCP: u8 = 6;
/// Whether it is IPv4, and the transport.
const FLOWS: [(bool, u8); 4] = [(true, UDP), (false, UDP), (true, TCP), (false, TCP)];
const SIZE: usize = 31;

fn packet(slot: Slot, frame: &[u8]) -> Vec<u8> {
    [&header_from(Slot { len: frame.len() as u32, ..slot }), frame].concat()
}

/// The frames that the reference switch makes of packets, for a port without offloads.
fn on_the_wire(packets: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let finish = |packet: &Vec<u8>| {
        let (header, frame) = packet.split_first_chunk().unwrap();
        Frame::from_virtio(*header, frame.to_vec()).unwrap().finished()
    };
    packets.iter().flat_map(finish).map(|frame| frame.bytes).collect()
}

/// The segments of `len` bytes of a flow, with whole checksums. TCP's numbers wrap among them.
fn segments((is_ipv4, protocol): (bool, u8), size: usize, len: usize) -> Vec<Vec<u8>> {
    let mut transport = vec![0, 1, 0, 2, 0xff, 0xff, 0xff, 0xc0];
    if protocol == TCP {
        transport.extend([0, 0, 0, 9, 0x60, TCP_ACK | TCP_PSH, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1]);
    }
    transport.extend((0..len).map(|at| at as u8));
    let (mut frame, tcp) = match is_ipv4 {
        true => (ethernet(&[8, 0], &ipv4(protocol, &[], &transport)), SLOT_GSO_TCP4),
        false => (ethernet(&[0x86, 0xdd], &ipv6(protocol, &transport)), SLOT_GSO_TCP6),
    };
    let checksum = Checksum::of(&frame).unwrap();
    put(&mut frame, checksum.field(), checksum.pseudo_sum);
    let flags = SLOT_CSUM | if protocol == TCP { tcp } else { SLOT_GSO_UDP };
    on_the_wire(&[packet(Slot { flags, gso_size: size as u16, ..checksum.slot() }, &frame)])
}

fn whole(frame: Vec<u8>) -> Vec<u8> {
    packet(Slot::default(), &frame)
}

/// As a sender with checksum offload gives it.
fn partial(mut frame: Vec<u8>) -> Vec<u8> {
    let checksum = Checksum::of(&frame).unwrap();
    put(&mut frame, checksum.field(), checksum.pseudo_sum);
    packet(checksum.slot(), &frame)
}

/// What an interface with those offloads is given for a burst.
fn writes(packets: &[Vec<u8>], offloads: u32) -> Vec<Vec<u8>> {
    let (mut run, mut out) = (Run::default(), Vec::new());
    for packet in packets.iter().map(Some).chain([None]) {
        let segment = packet.and_then(|packet| Segment::of(packet, offloads));
        if segment.is_some_and(|segment| run.push(segment)) {
            continue;
        }
        let mut headers = Headers::EMPTY;
        match run.joined(&mut headers) {
            Some(parts) => out.push(Vec::from_iter(parts).concat()),
            None => out.extend(run.packets().map(Vec::from)),
        }
        run.clear();
        if !segment.is_some_and(|segment| run.push(segment)) {
            out.extend(packet.cloned());
        }
    }
    out
}

/// Returns the number of writes.
fn assert_unchanged(packets: &[Vec<u8>]) -> usize {
    let written = writes(packets, OFFLOAD_ALL);
    assert_eq!(on_the_wire(&written), on_the_wire(packets));
    written.len()
}

#[test]
fn a_flows_frames_share_a_write_if_there_are_enough_and_the_port_has_that_offload() {
    for (flow, form) in FLOWS.into_iter().flat_map(|flow| [whole, partial].map(|it| (flow, it))) {
        let burst = |len| Vec::from_iter(segments(flow, SIZE, len).into_iter().map(form));
        let lens = [3 * SIZE, 3 * SIZE + 1, 64 * SIZE, 65 * SIZE, 70 * SIZE];
        assert_eq!(lens.map(|len| assert_unchanged(&burst(len))), [3, 1, 1, 2, 2]);
        let packets = burst(8 * SIZE);
        assert_eq!(writes(&packets, 0), packets);
        assert_eq!(writes(&packets, OFFLOAD_ALL & !OFFLOAD_UDP) == packets, flow.1 == UDP);
    }
}

#[test]
fn a_run_ends_at_another_size_and_before_64_kib() {
    let datagram = |&len: &usize| partial(segments((false, UDP), len, len).remove(0));
    let count = |sizes: &[usize]| assert_unchanged(&Vec::from_iter(sizes.iter().map(datagram)));
    assert_eq!(count(&[9, 9, 9, 8, 8]), 2);
    assert_eq!(count(&[9, 9, 9, 9, 10]), 2);
    assert_eq!(count(&[2000; 64]), 2);
}

#[test]
fn whatever_bit_differs_the_same_frames_arrive_and_a_bad_checksum_stays_bad() {
    for (flow, form) in FLOWS.into_iter().flat_map(|flow| [whole, partial].map(|it| (flow, it))) {
        let good = Vec::from_iter(segments(flow, SIZE, 6 * SIZE).into_iter().map(form));
        let changes = (NET_HEADER..good[0].len()).flat_map(|at| (0..8).map(move |bit| (at, bit)));
        for (at, bit) in changes {
            for which in [0..1, 4..5, 5..6, 0..6] {
                let mut packets = good.clone();
                packets[which].iter_mut().for_each(|packet| packet[at] ^= 1 << bit);
                assert_unchanged(&packets);
                if flow.0 {
                    // Again with IPv4's checksum mended, so that the field itself is compared.
                    for frame in packets.iter_mut().map(|packet| &mut packet[NET_HEADER..]) {
                        put(frame, IP + 10, 0);
                        let checksum = !fold(sum_words(&frame[IP..IP + 20]));
                        put(frame, IP + 10, checksum);
                    }
                    assert_unchanged(&packets);
                }
            }
        }
    }
}

#[test]
fn padded_and_group_frames_and_checksums_with_two_forms_are_left_alone() {
    let good = segments((true, UDP), SIZE, SIZE).remove(0);
    let may_join = |frame| Segment::of(&whole(frame), OFFLOAD_ALL).is_some();
    // Moves a checksum into another word that it covers, so that the sum stays right.
    let with_checksum = |field: usize, other: usize, value: u16| {
        let mut frame = good.clone();
        let sum = fold([field, other].map(|at| u64::from(word(&good, at).unwrap())).iter().sum());
        put(&mut frame, other, sum);
        put(&mut frame, field, value);
        frame
    };
    assert!(may_join(good.clone()) && may_join(with_checksum(IP + 10, IP + 4, 0)));
    assert!(!may_join(with_checksum(IP + 10, IP + 4, 0xffff)));
    assert!(!may_join(with_checksum(IP + 26, IP + 28, 0)));
    for flow in FLOWS {
        assert!(!may_join([&segments(flow, SIZE, SIZE)[0][..], &[0]].concat()));
    }
    assert!(!may_join([&[3], &good[1..]].concat()));
}
