// SPDX-License-Identifier: GPL-2.0-only OR MIT

use std::os::fd::AsFd;

use pvio_core::abi::{BUF_SIZE, FRAME_MAX, RING_SLOTS, SLAB_SIZE};
use pvio_core::{Reason, SendError, Slot};

use crate::rig::*;

#[test]
fn every_length_arrives_unchanged_in_both_builds() {
    for build in BUILDS {
        let [mut a, mut b] = Switch::of(build).known_ports();
        for len in (14..=300).chain([1500, 2047, 2048, 2049, 9018, FRAME_MAX - 1, FRAME_MAX]) {
            // Alone, and in a batch that is long enough to be streamed.
            for count in [1, 30, 32].into_iter().cycle().take(7) {
                let frames: Vec<_> = (0..count).map(|n| frame(a.mac, b.mac, n, len)).collect();
                frames.iter().for_each(|frame| a.push(frame));
                a.txsync();
                assert!(b.drain() == frames, "{count} frames of {len} bytes, {build:?}");
            }
        }
    }
}

#[test]
fn a_frame_of_several_slots_that_crosses_the_rings_end_arrives_whole() {
    let [mut a, mut b] = Switch::new().known_ports();
    for before_end in 1..32 {
        while a.tx.head().wrapping_add(before_end) % RING_SLOTS != 0 {
            a.send_numbers(b.mac, 0..1, 60);
        }
        b.drain();
        let large = frame(a.mac, b.mac, before_end, 32 * BUF_SIZE);
        a.send(&large);
        assert!(b.drain() == [large]);
    }
}

#[test]
fn numbered_frames_arrive_once_and_in_order_over_three_laps_and_the_wrap() {
    let [mut a, mut b] = Switch::new().known_ports();
    assert!(a.tx.head() > u32::MAX - RING_SLOTS && b.rx.head() > u32::MAX - RING_SLOTS);
    let mut received = Vec::new();
    for first in (0..3 * RING_SLOTS + 100).step_by(97) {
        a.send_numbers(b.mac, first..first + 97, 60 + first as usize % 200);
        received.extend(b.take(90).iter().map(|frame| number(frame)));
    }
    received.extend(b.drain_numbers());
    assert_eq!(received, (0..33 * 97).collect::<Vec<_>>());
    assert!(a.tx.head() < 4 * RING_SLOTS && b.rx.head() < 4 * RING_SLOTS);
}

#[test]
fn batches_around_the_rings_size_neither_stall_nor_lose() {
    for len in [60, BUF_SIZE] {
        let [mut a, mut b] = Switch::new().known_ports();
        for batch in [RING_SLOTS - 1, RING_SLOTS, RING_SLOTS + 1] {
            let refused: Vec<_> = (0..batch)
                .filter_map(|n| {
                    a.tx.push_frame(&frame(a.mac, b.mac, n, len), Slot::default()).err()
                })
                .collect();
            assert_eq!(refused, vec![SendError::Full; batch.saturating_sub(RING_SLOTS) as usize]);
            a.txsync();
            a.send_numbers(b.mac, batch.min(RING_SLOTS)..batch, len);
            assert_eq!(b.drain_numbers(), (0..batch).collect::<Vec<_>>());
        }
    }
}

#[test]
fn with_a_slow_receiver_sent_is_received_plus_drops() {
    let [mut a, mut b] = Switch::new().known_ports();
    let mut received = Vec::new();
    for first in (0..20_000).step_by(200) {
        a.send_numbers(b.mac, first..first + 200, 1500);
        received.extend(b.take(50));
    }
    received.extend(b.drain());
    assert!(received.is_sorted_by(|x, y| number(x) < number(y)));
    assert!(received.iter().all(|got| *got == frame(a.mac, b.mac, number(got), 1500)));
    let counters = b.counters();
    assert!(counters.dropped(Reason::RxFull) > 10_000);
    assert_eq!(received.len() as u64 + counters.dropped(Reason::RxFull), 20_000);
    assert_eq!(
        (counters.rx_frames, counters.rx_bytes, counters.rx_queued),
        (received.len() as u64, 1500 * counters.rx_frames, 0)
    );
}

#[test]
fn a_frame_stays_as_it_is_until_the_port_gives_it_back() {
    let [mut a, mut b] = Switch::new().known_ports();
    a.send_numbers(b.mac, 0..1, 1500);
    for _ in 0..20 {
        b.rxsync();
        a.send_numbers(b.mac, 1..1000, 1500);
    }
    assert!(b.rx.peek(0).unwrap().data == frame(a.mac, b.mac, 0, 1500));
}

#[test]
fn nothing_from_beyond_a_frames_end_reaches_the_receivers_slab() {
    const SECRET: u8 = 0xee;
    for build in BUILDS {
        let [mut a, b] = Switch::of(build).known_ports();
        // The epoch depends on which tests ran first, and may look like the secret.
        b.mapped.slab().header().epoch.store(0, std::sync::atomic::Ordering::Relaxed);
        let header = frame(a.mac, b.mac, 0, 14);
        for (len, to) in (14..200).chain([3000]).flat_map(|len| [(len, b.mac), (len, BROADCAST)]) {
            a.tx.buffers().1.fill(SECRET);
            a.push(&[&to[..], &header[6..], &vec![1; len - 14]].concat());
            a.txsync();
        }
        let mut slab = vec![0; SLAB_SIZE];
        nix::sys::uio::pread(b.memory.slab.as_fd(), &mut slab, 0).unwrap();
        assert_eq!(b.counters().rx_queued, 2 * 187);
        // Only the notes at the start of a chunk may have such a byte, as a length or a place.
        assert!(
            !slab.windows(2).any(|pair| pair == [1, SECRET] || pair == [SECRET; 2]),
            "{build:?}"
        );
    }
}

#[test]
fn a_received_frame_can_be_sent_from_where_it_lies() {
    let [mut a, mut b] = Switch::new().known_ports();
    let sent = frame(mac(99), BROADCAST, 5, 9000);
    a.send(&sent);
    b.rxsync();
    b.tx.push_slot(b.rx.peek(0).unwrap().slot);
    b.txsync();
    assert!(a.drain() == [sent]);
}

#[test]
fn a_slab_is_resident_only_where_it_was_touched() {
    let [mut a, mut b] = Switch::new().ports();
    let untouched = b.resident();
    for number in 0..20_000 {
        a.send_numbers(BROADCAST, number..number + 1, 1500);
        assert_eq!(b.drain().len(), 1);
    }
    // Where the kernel uses huge pages, the first touch takes 2 MiB.
    let most = if untouched == 2 << 20 { 4 << 20 } else { 256 << 10 };
    assert!(b.resident() <= most, "30 MB of broadcasts left {} bytes", b.resident());
}
