// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Frames that a direct program builds in their receiver's slab.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pvio_core::{Reason, Route, Rules};

use crate::rig::*;
use crate::tenants::{access, tagged};

/// Sends frames like `model`, numbered from 0, whose `fill` spoils the header. Returns how many.
fn send_like(port: &mut Port, model: &[u8], count: u32) -> u32 {
    let mut next = 0u32;
    let frames = (count, model.len());
    port.mapped.send_in_place(&mut port.wakes, model.first_chunk().unwrap(), frames, |buffer| {
        buffer.copy_from_slice(&frame([0xee; 6], [0xee; 6], next, buffer.len()));
        next += 1;
    })
}

#[test]
fn frames_arrive_whole_and_in_order_and_never_lie_in_the_senders_slab() {
    for (len, count) in [(20, 3000), (1500, 200), (65_536, 20)] {
        let [mut a, mut b] = Switch::new().known_ports();
        let (model, before) = (frame(a.mac, b.mac, 0, len), (a.resident(), a.counters()));
        assert_eq!(send_like(&mut a, &model, count), count);
        assert_eq!(b.drain(), Vec::from_iter((0..count).map(|n| frame(a.mac, b.mac, n, len))));
        assert_eq!(a.resident(), before.0);
        assert_eq!(a.counters().tx_frames - before.1.tx_frames, count.into());
        assert_eq!(a.counters().tx_bytes - before.1.tx_bytes, u64::from(count) * len as u64);
    }
}

#[test]
fn what_needs_more_than_one_unchanged_copy_is_left_to_txsync() {
    let switch = Switch::new();
    let [mut a, mut b, c] = switch.known_ports();
    c.mapped.set_rules(&access(10));
    let (from, to) = (a.mac, b.mac);
    let usual = frame(from, to, 0, 1500);
    let others = [BROADCAST, mac(99), from, c.mac].map(|to| frame(from, to, 0, 1500));
    for model in others.into_iter().chain([tagged(&usual, 0), frame(BROADCAST, to, 0, 1500)]) {
        assert_eq!(send_like(&mut a, &model, 10), 0);
    }
    switch.0.route(a.id(), Route::Wired(Some(c.id())));
    assert_eq!(send_like(&mut a, &usual, 10), 0);
    switch.0.route(a.id(), Route::Switched);
    a.mapped.set_rules(&Rules::NONE.rate(10, 0));
    assert_eq!(send_like(&mut a, &usual, 10), 0);
    a.mapped.set_rules(&Rules::NONE.allow_ip(pvio_reference::PREFIXES));
    assert_eq!(send_like(&mut a, &usual, 10), 0);
    a.mapped.set_rules(&Rules::NONE);
    switch.0.monitor(0, Some(&pvio_core::Monitor::of_all(c.id())));
    assert_eq!(send_like(&mut a, &usual, 10), 0);
    switch.0.monitor(0, None);
    a.push(&usual);
    a.tx.ring_mut().publish_head();
    assert_eq!(send_like(&mut a, &usual, 10), 0);
    a.txsync();
    assert_eq!((send_like(&mut a, &usual, 10), b.drain().len()), (10, 11));
}

#[test]
fn it_stops_at_its_share_of_a_full_receiver_and_drops_nothing() {
    let [mut a, mut b] = Switch::new().known_ports();
    let model = frame(a.mac, b.mac, 0, 9000);
    let sent = send_like(&mut a, &model, 10_000);
    assert!((400..600).contains(&sent), "{sent}");
    assert_eq!((b.drain().len(), b.dropped(Reason::RxFull)), (sent as usize, 0));
}

#[test]
fn a_panic_while_filling_sends_the_frames_before_it_and_leaves_the_lane_usable() {
    let [mut a, mut b] = Switch::new().known_ports();
    let (model, mut left) = (frame(a.mac, b.mac, 7, 1500), 3);
    let fill = |buffer: &mut [u8]| {
        left = u32::checked_sub(left, 1).expect("the test's own panic");
        buffer.copy_from_slice(&model);
    };
    let header = model.first_chunk().unwrap();
    let send = || a.mapped.send_in_place(&mut a.wakes, header, (10, 1500), fill);
    assert!(catch_unwind(AssertUnwindSafe(send)).is_err());
    a.send_numbers(b.mac, 8..9, 60);
    assert_eq!(b.drain_numbers(), [7, 7, 7, 8]);
}
