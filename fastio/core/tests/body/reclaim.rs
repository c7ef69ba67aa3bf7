// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The daemon's holding of chunks, whose pages it gives back to the kernel.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use pvio_core::{Chunk, MappedPort, PortMemory, Reason};

use crate::rig::*;

/// Clears every chunk that can be had, and returns how many of those were a lane's.
fn reclaim(port: &MappedPort, memory: &PortMemory, chunks: usize) -> u32 {
    let mut from_lanes = 0;
    for chunk in Chunk::all().take(chunks) {
        let is_lanes = port.filled_by_lane(chunk) > 0;
        if port.hold_chunk(chunk, true) {
            from_lanes += u32::from(is_lanes);
            memory.punch(chunk.bytes()).unwrap();
            port.release_chunks();
        }
    }
    from_lanes
}

fn reclaim_all(port: &Port) -> u32 {
    reclaim(&port.mapped, &port.memory, usize::MAX)
}

#[test]
fn a_lane_loses_its_chunk_only_once_an_rxsync_has_seen_its_frames_come_back() {
    let [mut tx, mut rx] = Switch::new().known_ports();
    for round in 0..3 {
        let sent = frame(tx.mac, rx.mac, round, 1500);
        tx.send(&sent);
        assert_eq!(reclaim_all(&rx), 0, "queued");
        rx.rxsync();
        assert_eq!(reclaim_all(&rx), 0, "shown");
        rx.rx.release(1);
        rx.rx.ring_mut().publish_head();
        // A tap port reads a frame after it has moved its head.
        assert_eq!(reclaim_all(&rx), 0, "released");
        rx.rxsync();
        assert!(!rx.mapped.hold_chunk(Chunk::all().next().unwrap(), false));
        assert_eq!(reclaim_all(&rx), 1);
    }
    tx.send_numbers(rx.mac, 0..200, 1500);
    assert_eq!(reclaim_all(&rx), 0);
    assert_eq!(rx.drain(), Vec::from_iter((0..200).map(|n| frame(tx.mac, rx.mac, n, 1500))));
}

#[test]
fn no_sender_writes_into_a_chunk_that_is_held_even_if_its_lane_had_it() {
    let [mut tx, mut rx] = Switch::new().known_ports();
    tx.send_numbers(rx.mac, 0..1, 60);
    rx.drain();
    let held = Vec::from_iter(Chunk::all().take(3));
    assert!(held.iter().all(|&chunk| rx.mapped.hold_chunk(chunk, true)));
    for _ in 0..3 {
        tx.send_numbers(rx.mac, 0..200, 1500);
        rx.rxsync();
        held.iter().for_each(|chunk| rx.memory.punch(chunk.bytes()).unwrap());
        assert_eq!(rx.drain(), Vec::from_iter((0..200).map(|n| frame(tx.mac, rx.mac, n, 1500))));
    }
}

#[test]
fn no_chunk_is_taken_from_a_pool_that_senders_are_filling() {
    let [mut tx, mut rx] = Switch::new().known_ports();
    while rx.dropped(Reason::RxFull) == 0 {
        tx.send_numbers(rx.mac, 0..500, 1500);
    }
    assert!(!Chunk::all().any(|chunk| rx.mapped.hold_chunk(chunk, true)));
    rx.drain();
    assert!(rx.mapped.hold_chunk(Chunk::all().last().unwrap(), false));
}

#[test]
fn frames_stay_whole_and_in_order_while_another_thread_takes_all_that_it_can() {
    let [mut tx, mut rx] = Switch::new().known_ports();
    let (port, is_done, closed) = (rx.mapped.clone(), AtomicBool::new(false), AtomicU32::new(0));
    let [slab, state] = [&rx.memory.slab, &rx.memory.state].map(|it| it.try_clone().unwrap());
    let memory = PortMemory { slab, state };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                closed.fetch_add(reclaim(&port, &memory, 3), Relaxed);
                std::thread::yield_now();
            }
        });
        let passed = (0..).step_by(3).take_while(|_| closed.load(Relaxed) < 500).all(|first| {
            let numbers = first..first + 1 + first % 2;
            tx.send_numbers(rx.mac, numbers.clone(), 200);
            let got = rx.drain();
            std::thread::yield_now();
            got == Vec::from_iter(numbers.map(|n| frame(tx.mac, rx.mac, n, 200)))
        });
        is_done.store(true, Relaxed);
        assert!(passed);
    });
}
