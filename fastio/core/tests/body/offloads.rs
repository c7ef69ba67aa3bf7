// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The expected frames are built by etherparse, which works out its own checksums.

use etherparse::checksum::Sum16BitWords;
use etherparse::{
    IpHeaders, IpNumber, Ipv4Header, Ipv6Extensions, Ipv6Header, Ipv6RawExtHeader, PacketBuilder,
    TcpHeader,
};
use proptest::prelude::*;
use pvio_core::abi::*;
use pvio_core::{Reason, Rules, Slot};

use crate::card::{CARDS, rig_of};
use crate::rig::*;
use crate::seed::seeded;
use crate::tenants::{access, tagged};

#[derive(Clone, Copy, Debug)]
struct Flow {
    ipv6: bool,
    udp: bool,
    /// Bytes of IPv4 options, or of an IPv6 extension header: a multiple of 8.
    options: usize,
}

const TCP4: Flow = Flow { ipv6: false, udp: false, options: 0 };

impl Flow {
    fn l4(self) -> usize {
        14 + if self.ipv6 { 40 } else { 20 } + self.options
    }

    /// Segment `n`, which starts `at` bytes into the payload.
    fn segment(self, payload: &[u8], n: usize, at: usize, last: bool) -> Vec<u8> {
        let ip = if self.ipv6 {
            let header = Ipv6Header {
                source: [0xfd; 16],
                destination: [0xfe; 16],
                hop_limit: 9,
                ..Default::default()
            };
            let destination_options = (self.options > 0).then(|| {
                Ipv6RawExtHeader::new_raw(IpNumber::TCP, &vec![0; self.options - 2]).unwrap()
            });
            IpHeaders::Ipv6(header, Ipv6Extensions { destination_options, ..Default::default() })
        } else {
            let mut header =
                Ipv4Header::new(0, 9, IpNumber::TCP, [198, 18, 0, 1], [198, 18, 0, 2]).unwrap();
            header.identification = 0xfffe_u16.wrapping_add(n as u16);
            header.options = [1; 40][..self.options].try_into().unwrap();
            IpHeaders::Ipv4(header, Default::default())
        };
        let (builder, mut frame) = (PacketBuilder::ethernet2(mac(2), BROADCAST).ip(ip), Vec::new());
        let mut tcp = TcpHeader::new(1, 2, 0xffff_ff00_u32.wrapping_add(at as u32), 100);
        (tcp.ack, tcp.cwr, tcp.fin, tcp.psh) = (true, n == 0, last, last);
        tcp.set_options_raw(&[1; 12]).unwrap();
        if self.udp {
            builder.udp(1, 2).write(&mut frame, payload)
        } else {
            builder.tcp_header(tcp).write(&mut frame, payload)
        }
        .unwrap();
        frame
    }

    /// As a kernel hands it over: the checksum field has the sum of the pseudo-header.
    fn unfinished(self, payload: &[u8], gso_size: u16) -> (Vec<u8>, Slot) {
        let mut frame = self.segment(payload, 0, 0, true);
        let (l4, csum_offset) = (self.l4(), if self.udp { 6 } else { 16 });
        let pseudo = Sum16BitWords::new()
            .add_slice(if self.ipv6 { &frame[22..54] } else { &frame[26..34] })
            .add_2bytes([0, if self.udp { 17 } else { 6 }])
            .add_2bytes(((frame.len() - l4) as u16).to_be_bytes());
        frame[l4 + csum_offset..][..2].copy_from_slice(&(!pseudo.ones_complement()).to_ne_bytes());
        let kind = match self {
            _ if gso_size == 0 => 0,
            Self { udp: true, .. } => SLOT_GSO_UDP,
            Self { ipv6, .. } => SLOT_GSO_ECN | if ipv6 { SLOT_GSO_TCP6 } else { SLOT_GSO_TCP4 },
        };
        (
            frame,
            Slot {
                flags: SLOT_CSUM | kind,
                csum_start: l4 as u16,
                csum_offset: csum_offset as u8,
                gso_size,
                ..Slot::default()
            },
        )
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_card_finishes_the_plainest_frames_and_its_wire_carries_what_a_port_without_offloads_gets(
        (ipv6, udp, tag) in any::<(bool, bool, bool)>(),
        (kind, options) in (0..CARDS.len(), prop_oneof![3 => Just(0), 1 => Just(8)]),
        len in prop_oneof![1..300usize, 1..9000usize, 1..65_400usize],
        gso_size in prop_oneof![Just(0u16), 40..80u16, 80..9000u16],
    ) {
        let len = if gso_size == 0 { len % 9000 + 1 } else { len };
        let (_switch, mut card, [mut a, mut without]) = rig_of(CARDS[kind], false);
        let flow = Flow { ipv6, udp, options };
        let (mut sent, mut slot) = flow.unfinished(&frame(mac(1), mac(1), 3, len + 20)[20..], gso_size);
        if !udp {
            // With CWR the switch would cut it up.
            sent[flow.l4() + 13] &= 0x7f;
        }
        slot.flags = slot.flags & !SLOT_GSO_ECN | if tag { SLOT_VLAN } else { 0 };
        a.tx.push_frame(&sent, Slot { vlan_tci: 5, ..slot }).unwrap();
        a.txsync();
        prop_assert!(card.send(9999) == without.drain());
        let is_plain = CARDS[kind] != CARD_E1000 && options == 0 && (gso_size == 0 || !udp && gso_size >= 64);
        prop_assert_eq!(card.offloaded, usize::from(is_plain));
    }

    #[test]
    fn a_port_without_offloads_gets_finished_segments_and_one_with_them_the_frame_itself(
        (ipv6, udp, tag, build) in any::<(bool, bool, bool, bool)>(),
        options in prop_oneof![Just(0), 1..=256usize],
        len in prop_oneof![1..300usize, 1..65_400usize],
        gso_size in prop_oneof![Just(0u16), 1..48u16, 48..9000u16],
    ) {
        let options = 8 * if ipv6 { options } else { options % 6 };
        // Within an IP packet's length, and a sender's share of the receiver's slab.
        let len = len.min(65_400 - options);
        let len = if gso_size == 0 { len } else { len.min(usize::from(gso_size) * (1 << 20) / (options + 200)) };
        let switch = Switch::of(BUILDS[usize::from(build)]);
        let [mut a, mut without, mut with] = [(2, 0), (4, 0), (6, OFFLOAD_ALL)].map(|(id, offloads)| switch.port_with(id, offloads));
        let (flow, payload) = (Flow { ipv6, udp, options }, &frame(mac(1), mac(1), 3, len + 20)[20..]);
        let (sent, slot) = flow.unfinished(payload, gso_size);
        a.tx.push_frame(&sent, Slot { flags: slot.flags | if tag { SLOT_VLAN } else { 0 }, vlan_tci: 5, ..slot }).unwrap();
        a.txsync();

        let tag: &[u8] = if tag { &[0x81, 0, 0, 5] } else { &[] };
        let tagged = |frame: &[u8]| [&frame[..12], tag, &frame[12..]].concat();
        let size = if gso_size == 0 { len } else { gso_size.into() };
        let segments = payload.chunks(size).enumerate().map(|(n, part)| tagged(&flow.segment(part, n, n * size, (n + 1) * size >= len)));
        prop_assert!(without.drain() == segments.collect::<Vec<_>>());

        with.rxsync();
        let got = with.rx.pop().unwrap();
        prop_assert!(got.data == tagged(&sent));
        prop_assert_eq!(Slot { offset: 0, len: 0, ..got.slot }, Slot { csum_start: slot.csum_start + tag.len() as u16, ..slot });
    }
}

#[test]
fn offloads_follow_a_tag_that_is_put_in_or_taken_out() {
    let (sent, slot) = TCP4.unfinished(&[7; 2000], 1000);
    let segments = [0, 1].map(|n| TCP4.segment(&[7; 1000], n, n * 1000, n == 1));
    let with_tag = (tagged(&sent, 10), Slot { csum_start: slot.csum_start + 4, ..slot });
    let forms = [(access(10), (sent, slot)), (Rules::NONE.all_vlans(), with_tag)];
    for (from, to) in [(0, 1), (1, 0)] {
        let switch = Switch::new();
        let [mut a, mut without, mut with] =
            [(2, 0), (4, 0), (6, OFFLOAD_ALL)].map(|(id, offloads)| switch.port_with(id, offloads));
        let ((ours, sent), (theirs, wanted)) = (&forms[from], &forms[to]);
        [(&a, ours), (&without, theirs), (&with, theirs)]
            .iter()
            .for_each(|it| it.0.mapped.set_rules(it.1));
        a.tx.push_frame(&sent.0, sent.1).unwrap();
        a.txsync();
        let formed = |it: &Vec<u8>| if to == 1 { tagged(it, 10) } else { it.clone() };
        assert_eq!(without.drain(), segments.each_ref().map(formed));
        with.rxsync();
        let got = with.rx.pop().unwrap();
        assert_eq!(&(got.data.to_vec(), Slot { offset: 0, len: 0, ..got.slot }), wanted);
    }
}

#[test]
fn each_segment_counts_toward_a_rate_limit() {
    let [mut a, mut b] = Switch::new().ports();
    a.mapped.set_rules(&Rules::NONE.rate(100, 0));
    let (sent, slot) = TCP4.unfinished(&[7; 6000], 1000);
    (0..5).for_each(|_| a.tx.push_frame(&sent, slot).unwrap());
    a.txsync();
    assert_eq!((b.drain().len(), a.dropped(Reason::OverRate), a.tx.pending()), (6, 3, 3));
}

#[test]
fn a_port_that_takes_only_checksums_gets_segments() {
    let switch = Switch::new();
    let [mut a, mut b] =
        [(2, 0), (4, OFFLOAD_CSUM)].map(|(id, offloads)| switch.port_with(id, offloads));
    let (sent, slot) = TCP4.unfinished(&[7; 3000], 1000);
    a.tx.push_frame(&sent, slot).unwrap();
    a.txsync();
    assert_eq!(b.drain().iter().map(Vec::len).collect::<Vec<_>>(), [1066; 3]);
}

/// Queues a frame as one slot, since it may be longer than the ring's own calls allow.
fn push_whole(port: &mut Port, (frame, slot): &(Vec<u8>, Slot)) {
    let (offset, area) = port.tx.buffers();
    area[..frame.len()].copy_from_slice(frame);
    port.tx.push_slot(Slot { offset, len: frame.len() as u32, ..*slot });
    port.txsync();
}

#[test]
fn the_longest_ip_packet_is_segmented_for_everybody_with_a_tag_put_in_too() {
    for (flow, headers) in [(TCP4, 52), (Flow { ipv6: true, ..TCP4 }, 32)] {
        let switch = Switch::new();
        let [mut a, mut b] = [2, 4].map(|id| switch.port_with(id, OFFLOAD_ALL));
        a.mapped.set_rules(&access(10));
        b.mapped.set_rules(&Rules::NONE.all_vlans());
        let payload = vec![7; 65_535 - headers];
        push_whole(&mut a, &flow.unfinished(&payload, 40_000));
        let segments = [(0, &payload[..40_000]), (1, &payload[40_000..])]
            .map(|(n, part)| tagged(&flow.segment(part, n, n * 40_000, n == 1), 10));
        assert!(b.drain() == segments);
        // One segment would be longer than any receiver takes.
        push_whole(&mut a, &flow.unfinished(&payload, u16::MAX));
        assert_eq!((b.drain().len(), a.dropped(Reason::BadLength)), (0, 1));
    }
}

#[test]
fn a_frame_of_linuxs_largest_mtu_crosses_with_tags_but_never_to_a_program() {
    let [mut a, mut kernel, mut program] = Switch::new().ports();
    [&a, &kernel].iter().for_each(|it| it.mapped.accept(OFFLOAD_ALL));
    let longest = tagged(&tagged(&frame(a.mac, BROADCAST, 0, 65_535), 1), 2);
    push_whole(&mut a, &(longest.clone(), Slot::default()));
    assert!(kernel.drain() == [longest] && program.drain().is_empty());
    assert_eq!(a.dropped(Reason::BadLength), 1);
}

#[test]
fn what_linux_would_refuse_is_segmented_for_it() {
    let udp = Flow { udp: true, ..TCP4 };
    let long_headers = Flow { ipv6: true, udp: false, options: 712 };
    let cases = [
        (udp, 6400, 100, 1),
        (udp, 6401, 100, 65),
        (TCP4, 6401, 100, 1),
        (long_headers, 1200 * 36, 36, 1),
        (long_headers, 1276 * 36, 36, 1276),
    ];
    for (flow, len, gso_size, frames) in cases {
        let [mut a, mut b] = Switch::new().ports();
        b.mapped.accept(OFFLOAD_ALL);
        push_whole(&mut a, &flow.unfinished(&vec![7; len], gso_size));
        assert_eq!(b.drain().len(), frames);
    }
    // Neither a size that Linux reserves nor headers with no payload reach it as segments.
    for (payload, gso_size, flags) in [(&[7; 100][..], u16::MAX, 0), (&[], 1000, SLOT_CSUM)] {
        let [mut a, mut b] = Switch::new().ports();
        b.mapped.accept(OFFLOAD_ALL);
        push_whole(&mut a, &TCP4.unfinished(payload, gso_size));
        b.rxsync();
        assert_eq!(b.rx.pop().unwrap().slot.flags, flags);
    }
}

#[test]
fn a_frame_may_have_any_number_of_segments_unless_it_is_flooded() {
    let [mut a, mut b] = Switch::new().known_ports();
    // The first is the most that Linux's TCP makes.
    for (len, gso_size, flooded) in [(65_400, 8, 8175), (20_000, 1, 0)] {
        let mut sent = TCP4.unfinished(&vec![7; len], gso_size);
        push_whole(&mut a, &sent);
        assert_eq!(b.drain().len(), flooded);
        sent.0[..6].copy_from_slice(&b.mac);
        push_whole(&mut a, &sent);
        assert_eq!(b.drain().len(), len / usize::from(gso_size));
    }
    assert_eq!(a.dropped(Reason::BadOffload), 1);
}

#[test]
fn offload_fields_that_do_not_fit_the_frame_are_dropped() {
    type Spoil = fn(&mut Vec<u8>, &mut Slot);
    let cases: [(&str, Spoil); 12] = [
        ("checksum past the end", |frame, slot| {
            (slot.flags, slot.csum_start) = (SLOT_CSUM, frame.len() as u16 - 17)
        }),
        ("checksum in the addresses", |_, slot| {
            (slot.flags, slot.csum_start, slot.csum_offset) = (SLOT_CSUM, 0, 6)
        }),
        ("segments with no checksum", |_, slot| slot.flags &= !SLOT_CSUM),
        ("ECN with no segments", |_, slot| slot.flags &= !SLOT_GSO_MASK),
        ("empty segments", |_, slot| slot.gso_size = 0),
        ("the wrong IP version", |_, slot| slot.flags ^= SLOT_GSO_TCP4 ^ SLOT_GSO_TCP6),
        ("the wrong checksum field", |_, slot| slot.csum_offset = 6),
        ("TCP not after IP", |_, slot| slot.csum_start += 4),
        ("TCP beyond the checked bytes", |_, slot| slot.csum_start = 2000),
        ("not IP", |frame, _| frame[13] = 6),
        ("a TCP header that is too short", |frame, _| frame[34 + 12] = 0x40),
        ("a TCP header longer than the frame", |frame, _| frame.truncate(60)),
    ];
    for (what, spoil) in cases {
        let [mut a, mut b] = Switch::new().ports();
        let (mut frame, mut slot) = TCP4.unfinished(&[0x55; 3000], 1000);
        spoil(&mut frame, &mut slot);
        a.tx.push_frame(&frame, slot).unwrap();
        a.txsync();
        assert_eq!((b.drain().len(), a.dropped(Reason::BadOffload)), (0, 1), "{what}");
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_offload_fields_on_any_headers_deliver_or_drop(
        cases in prop::collection::vec((any::<[bool; 3]>(), 14..700usize, prop::collection::vec((12..80usize, any::<u8>()), 0..3), any::<(u8, u8, u8)>(), 0..5u8), 500),
    ) {
        let [mut a, mut b] = Switch::new().ports();
        for ([ipv6, udp, options], len, edits, (flags, start, size), which) in cases {
            let (mut frame, mut slot) = Flow { ipv6, udp, options: 8 * usize::from(options) }.unfinished(&[0x55; 600], size.into());
            edits.into_iter().for_each(|(at, byte)| frame[at] = byte);
            match which {
                0 => slot.flags = flags & 0x76,
                1 => slot.csum_start = start.into(),
                2 => (slot.flags, slot.csum_offset) = (SLOT_CSUM, start),
                _ => {}
            }
            frame.truncate(len);
            let before = a.dropped(Reason::BadOffload);
            a.tx.push_frame(&frame, slot).unwrap();
            a.txsync();
            let got = b.drain();
            prop_assert_eq!(got.is_empty(), a.dropped(Reason::BadOffload) > before);
            prop_assert!(got.iter().all(|segment| segment[..12] == frame[..12] && segment.len() <= frame.len() + 4));
        }
    }
}
