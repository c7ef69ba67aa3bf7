// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Rate limits, on a clock that the test sets.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use pvio_core::abi::{RING_SLOTS, SLAB_SIZE};
use pvio_core::{Mapping, PortId, Reason, Rules, Slot};

use crate::bad_slots::with_meddler;
use crate::rig::*;

/// Late enough that 64-bit arithmetic is needed.
const START: Duration = Duration::from_secs(400 * 86_400);
const MS: Duration = Duration::from_millis(1);

/// A switch whose clock is at `START`, a sender with that limit, and a receiver.
fn limited(frames: u64, bits: u64) -> (Switch, Port, Port) {
    let switch = Switch::new();
    let [a, b] = switch.known_ports();
    a.mapped.set_rules(&Rules::NONE.rate(frames, bits));
    switch.0.set_clock(START);
    (switch, a, b)
}

/// How many arrive in ten seconds, of 200 that are offered each 10 ms.
fn passed((frames, bits): (u64, u64), to: Option<[u8; 6]>, len: usize) -> u64 {
    let (switch, mut a, mut b) = limited(frames, bits);
    let mut got = 0;
    for step in 0..1000 {
        switch.0.set_clock(START + step * 10 * MS);
        a.send_numbers(to.unwrap_or(b.mac), 0..200, len);
        got += b.drain().len() as u64;
    }
    assert_eq!(got + a.dropped(Reason::OverRate) + u64::from(a.tx.pending()), 200_000);
    got
}

#[test]
fn a_rate_limit_passes_its_rate_and_one_burst() {
    // The clock moves by 9.99 s, and a burst is 0.1 s or one frame.
    assert_eq!(passed((1000, 0), None, 60), 10_090);
    assert_eq!(passed((1000, 0), Some(BROADCAST), 15), 10_090);
    assert_eq!(passed((0, 8_000_000), None, 1000), 10_090);
    assert_eq!(passed((100, 8_000_000), None, 1000), 1009);
    assert_eq!(passed((0, 1000), None, 1500), 1);
}

#[test]
fn frames_far_below_a_high_limit_are_paid_for_too() {
    for limit in [(100_000, 0), (0, 800_000_000)] {
        let (_switch, mut a, mut b) = limited(limit.0, limit.1);
        let mut got = 0;
        for _ in 0..105 {
            a.send_numbers(b.mac, 0..100, 1000);
            got += b.drain().len();
        }
        assert_eq!(got, 10_000, "{limit:?}");
    }
}

#[test]
fn frames_over_the_rate_wait_in_order_and_only_those_beyond_100_ms_are_dropped() {
    for len in [60, 5000] {
        let (switch, mut a, mut b) = limited(1000, 0);
        a.send_numbers(b.mac, 0..250, len);
        assert_eq!(b.drain_numbers(), Vec::from_iter(0..100));
        assert_eq!(a.dropped(Reason::OverRate), 50);
        for number in 150..250 {
            let due = a.mapped.due().unwrap();
            assert_eq!(due, START + (number - 149) * MS);
            switch.0.set_clock(due - Duration::from_nanos(1));
            assert!(a.txsync_once().delayed() && b.drain().is_empty());
            switch.0.set_clock(due);
            a.txsync();
            assert_eq!(b.drain_numbers(), [number]);
        }
        assert_eq!((a.mapped.due(), a.dropped(Reason::OverRate)), (None, 50));
    }
}

#[test]
fn a_frame_that_costs_more_than_a_burst_waits_until_nothing_is_owed() {
    let (switch, mut a, mut b) = limited(0, 2_000_000);
    a.send_numbers(b.mac, 0..2, 50_000);
    assert_eq!((b.drain_numbers(), a.mapped.due()), (vec![0], Some(START + 200 * MS)));
    switch.0.set_clock(START + 200 * MS);
    a.txsync();
    assert_eq!((b.drain_numbers(), a.dropped(Reason::OverRate)), (vec![1], 0));
}

#[test]
fn delayed_frames_are_not_classified_again_at_each_look() {
    let (_switch, mut a, b) = limited(10, 0);
    (0..2).for_each(|n| a.push(&frame(b.mac, mac(50), n, 60)));
    b.mapped.set_rules(&Rules::NONE.allow([b.mac]));
    (0..10).for_each(|_| assert!(a.txsync_once().delayed()));
    assert_eq!(a.counters().address_conflicts, 1);
}

#[test]
fn a_port_that_leaves_sends_what_waits_and_its_next_attachment_pays_for_it() {
    let (switch, _, mut b) = limited(100, 0);
    let mut visit = || {
        let mut a = switch.port_with(2, 0);
        a.mapped.set_rules(&Rules::NONE.rate(100, 0));
        a.send_numbers(b.mac, 0..50, 60);
        let at_once = b.drain().len();
        a.mapped.clone().without_delay(|| a.txsync());
        assert_eq!(a.tx.pending(), 0);
        [at_once, b.drain().len()]
    };
    assert_eq!([visit(), visit(), visit()], [[10, 10], [0, 1], [0, 0]]);
    switch.0.reset_rate_limit(PortId::new(2).unwrap());
    assert_eq!(visit(), [10, 10]);
}

#[test]
fn a_flood_that_takes_several_syncs_is_paid_for_once() {
    let (switch, mut a, _) = limited(0, 12_800_000);
    let receivers = Vec::from_iter((10..50).map(|id| switch.port_with(id, 0)));
    // Together they are one burst.
    (0..80).for_each(|n| a.push(&frame(a.mac, BROADCAST, n, 2000)));
    assert!(a.txsync_once().again());
    a.txsync();
    assert!(receivers.into_iter().all(|mut it| it.drain().len() == 80));
}

#[test]
fn a_flood_that_grows_while_it_is_paused_pays_the_difference() {
    let (switch, mut a, _) = limited(0, 8_000_000);
    let _receivers = Vec::from_iter((10..300).map(|id| switch.port_with(id, 0)));
    let (offset, buffers) = a.tx.buffers();
    buffers[..60].copy_from_slice(&frame(mac(2), BROADCAST, 0, 60));
    let slot = Slot { offset, len: 60, ..Slot::default() };
    (0..64).for_each(|_| assert!(a.tx.push_slot(slot)));
    assert!(a.txsync_once().again());
    let slots_at = a.tx.shared().slots_offset.load(Relaxed) as usize;
    for index in 0..RING_SLOTS as usize {
        let at = slots_at + index * size_of::<Slot>() + 4;
        nix::sys::uio::pwrite(&a.memory.slab, &2000u32.to_le_bytes(), at as i64).unwrap();
    }
    a.txsync();
    a.send_numbers(BROADCAST, 0..1, 1000);
    assert_eq!(a.mapped.due(), Some(START + (128 + 1 - 100) * MS));
}

#[test]
fn lengths_that_change_after_they_were_weighed_gain_at_most_the_backlog() {
    let (switch, mut a, mut b) = limited(0, 80_000);
    let (offset, buffers) = a.tx.buffers();
    buffers[..60].copy_from_slice(&frame(mac(2), b.mac, 0, 60));
    let slots_at = a.tx.shared().slots_offset.load(Relaxed) as usize / 8;
    let edit = |words: &[AtomicU64]| {
        for len in [20, 1000] {
            let slots = words[slots_at..].iter().step_by(2).take(RING_SLOTS as usize);
            slots.for_each(|slot| slot.store(len << 32 | u64::from(offset), Relaxed));
        }
    };
    with_meddler(Mapping::of(a.memory.slab.as_fd(), SLAB_SIZE).unwrap(), edit, || {
        for second in 1..3000 {
            switch.0.set_clock(START + second * 1000 * MS);
            while a.tx.pending() < 64 && a.tx.push_slot(Slot { offset, len: 20, ..Slot::default() })
            {
            }
            a.txsync();
            // A burst, the backlog and one frame.
            assert!(b.drain().iter().map(Vec::len).sum::<usize>() <= 3000);
        }
    });
}
