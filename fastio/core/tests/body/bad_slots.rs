// SPDX-License-Identifier: GPL-2.0-only OR MIT

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use pvio_core::abi::*;
use pvio_core::{Mapping, PortId, Reason, Slot};

use crate::rig::*;

/// Sends the slots between two good frames, which must arrive, and nothing else.
fn assert_dropped(why: Reason, make: impl Fn(Slot) -> Vec<Slot>) {
    for (build, len) in BUILDS.into_iter().flat_map(|build| [(build, 60), (build, 100)]) {
        let [mut a, mut b] = Switch::of(build).known_ports();
        let (start, area) = a.tx.buffers();
        area[1 << 20..][..len].copy_from_slice(&frame(mac(2), b.mac, 9, len));
        let slots = make(Slot { offset: start + (1 << 20), len: len as u32, ..Slot::default() });
        a.push(&frame(a.mac, b.mac, 0, len));
        assert!(slots.iter().all(|&slot| a.tx.push_slot(slot)));
        a.send_numbers(b.mac, 1..2, len);
        assert_eq!(
            (b.drain_numbers(), a.dropped(why), a.tx.pending()),
            (vec![0, 1], 1, 0),
            "{slots:?}"
        );
    }
}

fn more(slot: Slot) -> Slot {
    Slot { flags: SLOT_MORE, ..slot }
}

#[test]
fn a_slot_outside_the_buffers_is_dropped() {
    let end = SLAB_SIZE as u32;
    for offset in [
        0,
        4096,
        end - 59,
        end,
        end + (1 << 20),
        2 * end + (1 << 20),
        1 << 31,
        u32::MAX - 30,
        u32::MAX,
    ] {
        assert_dropped(Reason::BadOffset, |good| vec![Slot { offset, ..good }]);
        assert_dropped(Reason::BadOffset, |good| {
            vec![more(good), more(Slot { offset, ..good }), good]
        });
    }
}

#[test]
fn a_slot_cannot_send_a_neighbours_memory() {
    let switch = Switch::new();
    let [mut thief, mut victim, mut accomplice] = [1, 2, 3].map(|id| switch.known_port(id, 0));
    // The same header as the frame before it, so that it would pass for one of a streak.
    let secret = frame(thief.mac, accomplice.mac, 42, 60);
    let (start, area) = victim.tx.buffers();
    area[..60].copy_from_slice(&secret);
    thief.push(&frame(thief.mac, accomplice.mac, 0, 60));
    thief.tx.push_slot(Slot { offset: SLAB_SIZE as u32 + start, len: 60, ..Slot::default() });
    thief.txsync();
    assert_eq!(accomplice.drain_numbers(), [0]);
}

#[test]
fn a_bad_length_is_dropped() {
    for len in [0, 1, 13, FRAME_MAX as u32 + 1, 1 << 24, u32::MAX] {
        assert_dropped(Reason::BadLength, |good| vec![Slot { len, ..good }]);
    }
    assert_dropped(Reason::BadLength, |good| {
        vec![more(Slot { len: FRAME_MAX as u32, ..good }), good]
    });
    assert_dropped(Reason::BadLength, |good| vec![more(good), Slot { len: 0, ..good }]);
    assert_dropped(Reason::BadLength, |good| {
        vec![Slot { len: FRAME_MAX as u32 - 3, flags: SLOT_VLAN, ..good }]
    });
}

#[test]
fn an_unknown_flag_is_dropped() {
    for flags in [0x08, 0x80] {
        assert_dropped(Reason::BadFlags, |good| vec![Slot { flags, ..good }]);
    }
}

#[test]
fn a_chain_that_is_too_long_is_dropped_whole() {
    for slots in [CHAIN_MAX, 1000] {
        assert_dropped(Reason::BadChain, |good| [vec![more(good); slots], vec![good]].concat());
    }
}

#[test]
fn a_chain_with_no_end_is_dropped_and_the_ring_goes_on() {
    let [mut a, mut b] = Switch::new().known_ports();
    for slots in [1, RING_SLOTS] {
        let start = frame(a.mac, b.mac, 0, 60);
        (0..slots).for_each(|_| {
            a.tx.push_with(60, more(Slot::default())).unwrap().copy_from_slice(&start)
        });
        a.txsync();
        a.send_numbers(b.mac, 1..2, 60);
        assert_eq!(b.drain_numbers(), [1]);
    }
    assert_eq!(a.dropped(Reason::BadChain), 2);
}

#[test]
fn a_multicast_or_zero_source_is_dropped_and_not_learned() {
    let switch = Switch::new();
    let [mut a, mut b] = switch.ports();
    a.send(&frame(BROADCAST, b.mac, 0, 60));
    a.send(&frame([0; 6], b.mac, 0, 60));
    assert_eq!(
        (b.drain().len(), a.dropped(Reason::BadSource), switch.0.addresses().count()),
        (0, 2, 0)
    );
}

#[test]
fn a_nonsense_index_is_counted_once_and_moves_nothing() {
    let [mut a, mut b] = Switch::new().known_ports();
    for (round, jump) in [RING_SLOTS + 1, 1 << 31, u32::MAX].into_iter().enumerate() {
        a.send_numbers(b.mac, 0..3, 60);
        b.rxsync();
        a.tx.shared().head.store(a.tx.head().wrapping_add(jump), Relaxed);
        b.rx.shared()
            .head
            .store(b.rx.head().wrapping_add(if round == 0 { 4 } else { jump }), Relaxed);
        for _ in 0..3 {
            assert!(!a.mapped.txsync(&mut a.wakes).moved() && !b.mapped.rxsync().moved());
        }
        assert_eq!([&a, &b].map(|port| port.dropped(Reason::BadIndex)), [round as u64 + 1; 2]);
        assert_eq!(b.drain_numbers(), [0, 1, 2]);
    }
}

/// Runs `test` while another thread calls `meddle` with the words of a port's slab.
pub fn with_meddler(
    port_slab: Mapping,
    mut meddle: impl FnMut(&[AtomicU64]) + Send,
    test: impl FnOnce(),
) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    // SAFETY: the whole slab is mapped, and any bits make an atomic.
    let words = unsafe {
        std::slice::from_raw_parts(port_slab.at(0).cast::<AtomicU64>().as_ptr(), SLAB_SIZE / 8)
    };
    let (stop, started) = (AtomicBool::new(false), std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            started.wait();
            while !stop.load(Relaxed) {
                meddle(words);
            }
        });
        let _stop = Stop(&stop);
        started.wait();
        test();
    });
}

#[test]
fn a_port_that_scribbles_over_its_slab_during_syncs_harms_no_other() {
    for build in BUILDS {
        let switch = Switch::of(build);
        let [mut a, mut b] = switch.known_ports();
        let mut bad = switch.port_with(20, OFFLOAD_ALL);
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let scribble = |words: &[AtomicU64]| {
            let (place, value) = (random.next_u64() as usize, random.next_u64());
            // Often in the rings, and often nearly a valid slot.
            let (words_in_reach, mask) = [
                (5000, !0),
                (5000, 0x1ff_007f_ffff),
                (5000, 0x00ff_00ff_003f_0073),
                (words.len(), !0),
            ][place >> 62];
            words[place % words_in_reach].store(value & mask, Relaxed);
        };
        let mut head = bad.tx.head();
        with_meddler(Mapping::of(bad.memory.slab.as_fd(), SLAB_SIZE).unwrap(), scribble, || {
            for round in 0..3000 {
                a.send_numbers(BROADCAST, round..round + 1, 200);
                head = head.wrapping_add(50);
                loop {
                    bad.mapped.queue().tx.head.store(head, Relaxed);
                    if !bad.mapped.txsync(&mut bad.wakes).again() {
                        break;
                    }
                }
                bad.mapped.queue().rx.head.store(bad.mapped.queue().rx.tail.load(Relaxed), Relaxed);
                bad.mapped.rxsync();
                a.drain();
                let honest: Vec<_> =
                    b.drain().into_iter().filter(|frame| frame[6..12] == a.mac).collect();
                assert_eq!(honest, [frame(a.mac, BROADCAST, round, 200)]);
            }
        });
        assert!(bad.counters().tx_frames > 10_000);
    }
}

#[test]
fn the_header_that_arrives_is_the_one_that_was_classified() {
    // As a streak, as a run, which any monitor forces, and as a chain.
    let ways = [(0, None), (0, PortId::new(99)), (SLOT_VLAN, None)];
    for (build, (flags, monitor)) in
        BUILDS.into_iter().flat_map(|build| ways.map(|way| (build, way)))
    {
        let switch = Switch::of(build);
        let [mut a, mut b, mut c] = switch.known_ports();
        switch.0.monitor(0, monitor.map(pvio_core::Monitor::of_all).as_ref());
        let firsts = [b.mac, c.mac]
            .map(|to| u64::from_le_bytes(frame(a.mac, to, 0, 60)[..8].try_into().unwrap()));
        let (start, area) = a.tx.buffers();
        area[..60].copy_from_slice(&frame(mac(2), b.mac, 0, 60));
        let flip = |words: &[AtomicU64]| {
            firsts.iter().for_each(|&first| {
                words[start as usize / 8].store(std::hint::black_box(first), Relaxed)
            })
        };
        with_meddler(Mapping::of(a.memory.slab.as_fd(), SLAB_SIZE).unwrap(), flip, || {
            for _ in 0..2000 {
                (0..100).for_each(|_| {
                    assert!(a.tx.push_slot(Slot {
                        offset: start,
                        len: 60,
                        flags,
                        ..Slot::default()
                    }))
                });
                a.txsync();
                for port in [&mut b, &mut c] {
                    assert!(port.drain().iter().all(|frame| frame[..6] == port.mac));
                }
            }
        });
        assert_eq!(b.counters().rx_frames + c.counters().rx_frames, 200_000);
    }
}
