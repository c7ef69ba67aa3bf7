// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The NIC's driver.

use std::os::unix::fs::FileExt;

use pvio_core::abi::{DMA_PAGE, RING_SLOTS, SLAB_END, SLAB_POOL, SLAB_SIZE, SLAB_TX_BUFFERS};
use pvio_core::{Claim, PortId, Reason, Rules, Slot, Wakes};

use crate::card::*;
use crate::rig::*;

#[test]
fn a_tenant_cannot_edit_a_frame_on_its_way_to_the_card() {
    let (_switch, mut card, [mut a]) = rig(false);
    a.mapped.set_rules(&Rules::NONE.allow([a.mac]));
    a.send_numbers(FAR, 0..1, 60);
    a.tx.buffers().1.fill(0xee);
    assert_eq!(card.send(1), [frame(a.mac, FAR, 0, 60)]);
}

#[test]
fn nor_can_a_port_with_no_vlan_setting_add_a_tag_on_the_way_to_a_trunk() {
    let (_switch, mut card, [mut a]) = rig(false);
    card.port.mapped.set_rules(&Rules::NONE.all_vlans());
    a.send_numbers(FAR, 0..1, 60);
    a.tx.buffers().1.fill(0x81);
    assert_eq!(card.send(1), [frame(a.mac, FAR, 0, 60)]);
}

#[test]
fn each_card_is_told_to_pad_and_what_it_misses_or_garbles_is_counted_as_sent_and_dropped() {
    for (kind, (control, pad_short)) in
        CARDS.into_iter().zip([(0x400, 3), (0x400, 3), (0x4240, 10)])
    {
        let (_switch, mut card, [_a]) = rig_of(kind, false);
        assert_ne!(*card.register(control) & 1 << pad_short, 0);
        let before = card.port.counters().tx_frames;
        card.receive(&[0; 10]);
        card.drive();
        *card.register(card.map.missed) = 7;
        card.nic.review();
        assert_eq!([Reason::BadLength, Reason::TxFull].map(|why| card.port.dropped(why)), [1, 7]);
        assert_eq!(card.port.counters().tx_frames, before + 8);
    }
}

#[test]
fn each_card_carries_jumbo_frames_wherever_they_lie_in_its_rings() {
    for (kind, borrows) in CARDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let (_switch, mut card, [mut a]) = rig_of(kind, borrows);
        // Over a thousand buffers, so that some frame lies across the end of the ring, and of the buffers.
        for (n, len) in (0..).zip([9238, 2048, 2049, 4097, 9238, 60, 9018].repeat(150)) {
            let [out, back] = [frame(a.mac, FAR, n, len), frame(FAR, a.mac, n, len)];
            a.send(&out);
            card.receive(&back);
            assert!(card.send(2) == [out] && a.drain() == [back], "frame {n}");
        }
        card.receive(&frame(FAR, a.mac, 0, 9239));
        a.send(&frame(a.mac, FAR, 0, 9239));
        assert!(card.send(1).is_empty() && a.drain().is_empty());
        assert_eq!([Reason::BadLength, Reason::TooLong].map(|why| card.port.dropped(why)), [1, 1]);
    }
}

#[test]
fn no_driver_spins_on_a_frame_of_which_only_a_part_has_come() {
    let (_switch, mut card, [_a]) = rig(false);
    card.write_back(2048, 1, 0);
    let idle = card.nic.drive(None, &mut Wakes::default());
    assert!(!idle.moved() && !idle.again());
}

#[test]
fn frames_that_wait_for_room_on_the_card_call_for_the_leader() {
    let (_switch, mut card, [mut a]) = rig(false);
    card.nic.is_leader_wanted();
    for (frames, wait) in [(400, false), (400, true)] {
        *card.register(card.map.unmask) = 0;
        a.send_numbers(FAR, 0..frames, 60);
        while card.nic.drive(Some(a.id()), &mut Wakes::default()).again() {}
        assert_eq!(
            (*card.register(card.map.unmask) != 0, card.nic.is_leader_wanted()),
            (wait, wait)
        );
    }
}

#[test]
fn each_card_carries_frames_that_cross_a_page_and_its_nonsense_reaches_no_port() {
    for (kind, borrows) in CARDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let (_switch, mut card, [mut a]) = rig_of(kind, borrows);
        a.send_numbers(FAR, 0..9, 1514);
        assert_eq!(card.send(9), Vec::from_iter((0..9).map(|n| frame(a.mac, FAR, n, 1514))));
        let lone = [(0xffff, 3, 0), (4, 3, 0), (64, 3, 0x01), (64, 3, 0x10)];
        // Two frames whose last buffers look sound: one begins with a short buffer, and one is too long.
        let chained = [&[(64, 1, 0), (64, 3, 0)][..], &[(2048, 1, 0); 9], &[(64, 3, 0)]].concat();
        for (len, status, errors) in lone.into_iter().chain(chained) {
            card.write_back(len, status, errors);
        }
        card.receive(&frame(FAR, a.mac, 1, 1514));
        card.drive();
        assert_eq!(a.drain(), [frame(FAR, a.mac, 1, 1514)]);
        assert_eq!(card.port.dropped(Reason::BadLength), lone.len() as u64 + 2);
    }
}

#[test]
fn an_igb_gets_no_frame_that_is_too_short_for_it_to_pad() {
    let (_switch, mut card, [mut a]) = rig_of(CARDS[1], false);
    let whole = frame(a.mac, FAR, 0, 60);
    [14, 16, 17].into_iter().for_each(|len| a.send(&whole[..len]));
    assert_eq!(card.send(9), [&whole[..17]]);
    a.txsync();
    assert_eq!((card.port.dropped(Reason::Refused), a.tx.pending()), (2, 0));
}

#[test]
fn a_card_that_has_left_the_bus_has_no_link_and_invents_no_drops() {
    let (_switch, mut card, [mut a]) = rig(false);
    [card.map.link, card.map.missed].into_iter().for_each(|at| *card.register(at) = u32::MAX);
    assert!(!card.nic.review());
    a.send_numbers(FAR, 0..5, 60);
    assert!(card.send(5).is_empty());
    assert_eq!([Reason::TxFull, Reason::LinkDown].map(|why| card.port.dropped(why)), [0, 5]);
}

#[test]
fn a_buffer_comes_back_only_when_the_card_has_sent_it() {
    let (_switch, mut card, [mut a]) = rig(false);
    a.send_numbers(FAR, 0..300, 1514);
    card.drive();
    a.txsync();
    assert_eq!(a.tx.pending(), 300);
    assert_eq!(card.send(4), Vec::from_iter((0..4).map(|n| frame(a.mac, FAR, n, 1514))));
    card.drive();
    a.txsync();
    // It reports a group of frames at a time.
    assert_eq!(a.tx.pending(), 300);
    assert_eq!(card.send(146).len(), 146);
    a.txsync();
    assert!((150..250).contains(&a.tx.pending()));
    assert_eq!(card.send(999).len(), 150);
    a.txsync();
    assert_eq!(
        (a.tx.pending(), card.count("sent_in_place"), card.count("sent_from_copies")),
        (0, 300, 0)
    );
}

#[test]
fn lent_and_copied_frames_keep_their_order_and_their_bytes() {
    let (_switch, mut card, [mut a]) = rig(false);
    for round in 0..40 {
        let to = |n: u32| if n % 7 == 3 { BROADCAST } else { FAR };
        let frames =
            (0..100).map(|n| frame(a.mac, to(n), n, 20 + (n as usize * 97 + round) % 1499));
        let frames: Vec<_> = frames.collect();
        frames.iter().for_each(|frame| a.push(frame));
        a.txsync();
        assert_eq!(card.send(999), frames);
        a.txsync();
    }
    assert_eq!((a.tx.pending(), card.count("sent_from_copies")), (0, 40 * 14));
}

#[test]
fn no_slot_takes_the_card_beyond_the_pages_that_are_pinned_for_its_port() {
    let (_switch, mut card, [mut a]) = rig(false);
    // As when an earlier NIC had the whole slab.
    [SLAB_END, SLAB_POOL].into_iter().for_each(|end| card.pin(&a, end));
    let whole = frame(a.mac, FAR, 1, 1000);
    for offset in
        [SLAB_POOL - 500, SLAB_POOL + DMA_PAGE, SLAB_END - 500, SLAB_SIZE + SLAB_TX_BUFFERS]
    {
        if offset < SLAB_END - 1000 {
            let slab = std::fs::File::from(a.memory.slab.try_clone().unwrap());
            slab.write_all_at(&whole, offset as u64).unwrap();
        }
        a.tx.push_slot(Slot { offset: offset as u32, len: 1000, ..Slot::default() });
    }
    a.txsync();
    assert_eq!(card.send(9), [whole.clone(), whole]);
    assert_eq!((card.count("sent_in_place"), a.dropped(Reason::BadOffset)), (0, 2));
}

#[test]
fn four_senders_with_unequal_batches_get_equal_shares_of_a_slow_card() {
    let (_switch, mut card, mut ports) = rig::<4>(false);
    let mut shares = [0.0f64; 4];
    for _ in 0..2000 {
        for (port, batch) in ports.iter_mut().zip([16, 64, 256, 1000]) {
            port.txsync();
            if RING_SLOTS - port.tx.pending() >= batch.min(256) {
                port.send_numbers(FAR, 0..batch.min(RING_SLOTS - port.tx.pending()), 60);
            }
        }
        for frame in card.send(32) {
            shares[ports.iter().position(|it| it.mac == frame[6..12]).unwrap()] += 1.0;
        }
    }
    let [least, most] = [f64::min, f64::max].map(|pick| shares.into_iter().reduce(pick).unwrap());
    assert!(most < 1.05 * least, "{shares:?}");
}

#[test]
fn a_port_that_has_left_is_done_with_only_after_its_last_frame() {
    let (switch, mut card, [mut a]) = rig(false);
    a.send_numbers(FAR, 0..600, 60);
    switch.0.publish(a.id(), 0);
    let mut departure = card.nic.departure(a.id());
    drop(a);
    let mut is_done =
        |card: &Card| card.nic.seize(card.nic.lock()).unwrap().is_done_with(&mut departure);
    assert!(!is_done(&card));
    assert_eq!(card.send(599).len(), 599);
    card.drive();
    assert!(!is_done(&card));
    assert_eq!(card.send(9).len(), 1);
    assert!(is_done(&card));
}

#[test]
fn a_reset_counts_what_the_card_had_and_gives_its_buffers_back() {
    let (_switch, mut card, [mut a]) = rig(false);
    a.send_numbers(FAR, 0..10, 60);
    card.drive();
    assert!(card.nic.unsent().is_some());
    card.nic.seize(card.nic.lock()).unwrap().start(true);
    a.send_numbers(FAR, 10..11, 60);
    assert_eq!((a.tx.pending(), card.port.dropped(Reason::Refused)), (1, 10));
    assert_eq!(card.send(9), [frame(a.mac, FAR, 10, 60)]);
}

#[test]
fn only_one_drives_at_a_time() {
    let (_switch, card, [mut a]) = rig(false);
    a.send_numbers(FAR, 0..1, 60);
    let driving = card.nic.seize(card.nic.lock()).unwrap();
    assert!(
        card.nic.drive(PortId::new(2), &mut Wakes::default()).busy() && card.nic.unsent().is_none()
    );
    drop(driving);
    assert!(
        card.nic.drive(PortId::new(2), &mut Wakes::default()).moved()
            && card.nic.unsent().is_some()
    );
}

#[test]
fn received_frames_arrive_whole_whether_or_not_their_buffer_is_the_receivers() {
    for borrows in [false, true] {
        let (_switch, mut card, mut ports) = rig::<2>(borrows);
        // First all for one port, and then for either and for both.
        let to = |n: u32| match n.wrapping_mul(0x9e37_79b9) >> 28 {
            _ if n < 2000 => mac(2),
            0 => BROADCAST,
            some => mac(2 + 2 * (some as usize % 2)),
        };
        for first in (0..4000).step_by(50) {
            let frames = (first..first + 50).map(|n| frame(FAR, to(n), n, 60 + n as usize % 1400));
            let frames: Vec<_> = frames.collect();
            frames.iter().for_each(|frame| card.receive(frame));
            card.drive();
            for port in &mut ports {
                let mac = port.mac;
                let its = frames.iter().filter(|it| it[..6] == mac || it[..6] == BROADCAST);
                assert!(port.drain().iter().eq(its), "from frame {first}");
            }
            if first == 1950 {
                assert_eq!(card.count("received_in_place") > 1800, borrows);
            }
        }
    }
}

#[test]
fn a_borrowed_buffer_is_not_used_again_while_its_port_has_the_frame() {
    let (_switch, mut card, [mut a]) = rig(true);
    for number in 0..1000 {
        card.receive(&frame(FAR, a.mac, number, 60));
        card.drive();
    }
    assert_eq!(a.drain_numbers(), Vec::from_iter(0..1000));
    assert_eq!(card.count("received_in_place"), 256);
}

#[test]
fn a_guest_that_never_calls_loses_its_frames_and_no_other_port_does() {
    let switch = Switch::new();
    let (mut ports, mut earlier) = (switch.known_ports::<2>(), switch.port_with(1, 0));
    // What an earlier port with the NIC's ID has sent does not count.
    (0..5).for_each(|_| earlier.send_numbers(ports[0].mac, 0..1000, 60));
    ports[0].drain();
    drop(earlier);
    let mut card = Card::new(&switch, CARDS[0], false);
    ports[0].mapped.set_claim(Claim::Gated);
    for number in 0..5000 {
        ports.iter().for_each(|port| card.receive(&frame(FAR, port.mac, number, 60)));
        card.drive();
    }
    let fared = ports.each_mut().map(|port| (port.drain().len(), port.dropped(Reason::Selfish)));
    assert_eq!(fared, [(4096, 904), (5000, 0)]);
}

#[test]
fn frames_from_the_wire_wait_for_the_nics_rate_and_no_driver_spins_meanwhile() {
    let (switch, mut card, [mut a]) = rig(false);
    card.port.mapped.set_rules(&Rules::NONE.rate(100, 0));
    let mut receive = |numbers: std::ops::Range<u32>| {
        numbers.for_each(|n| card.receive(&frame(FAR, a.mac, n, 60)));
        card.drive();
        let idle = card.nic.drive(None, &mut Wakes::default());
        assert!(!idle.moved() && !idle.again());
        a.drain_numbers()
    };
    assert_eq!([receive(0..15), receive(15..18)], [Vec::from_iter(0..10), Vec::new()]);
    switch.0.set_clock(std::time::Duration::from_millis(80));
    assert_eq!(receive(0..0), Vec::from_iter(10..18));
}

#[test]
fn a_reset_spares_the_frames_that_wait_for_the_nics_rate_and_counts_those_left_on_the_card() {
    let (switch, mut card, [mut a]) = rig(false);
    card.port.mapped.set_rules(&Rules::NONE.rate(100, 0));
    let tail = card.map.receive + 0x18;
    (0..18).for_each(|n| card.receive(&frame(FAR, a.mac, n, 60)));
    card.drive();
    (0..3).for_each(|n| card.receive(&frame(FAR, a.mac, n, 60)));
    card.nic.seize(card.nic.lock()).unwrap().start(true);
    card.drive();
    assert_eq!((*card.register(tail), card.port.dropped(Reason::TxFull)), (0, 3));
    switch.0.set_clock(std::time::Duration::from_millis(80));
    card.drive();
    assert_eq!(a.drain_numbers(), Vec::from_iter(0..18));
    assert_eq!(*card.register(tail), 511);
}

#[test]
fn a_receiver_counts_as_stalled_only_while_it_misses_frames_and_has_a_buffer() {
    let (_switch, mut card, [a]) = rig(false);
    let after_missing = |card: &mut Card, frames| {
        *card.register(card.map.missed) = frames;
        card.nic.review();
        card.nic.unfilled()
    };
    assert_eq!(after_missing(&mut card, 0), None);
    let stalled = after_missing(&mut card, 5).unwrap();
    card.receive(&frame(FAR, a.mac, 0, 60));
    assert_eq!(after_missing(&mut card, 5), None);
    card.drive();
    assert_eq!(after_missing(&mut card, 5), Some(stalled + 1));
}
