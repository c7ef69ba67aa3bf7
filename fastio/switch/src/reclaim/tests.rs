// SPDX-License-Identifier: MIT
//! The policy on real slabs. Each sync and each look is called by the test.

use std::sync::Arc;

use pvio_core::abi::{POOL_CHUNKS, ROTATION};
use pvio_core::{Build, PortMemory, Reason, Route, RxRing, Slot, TxRing, View, Wakes};

use super::*;

const CHUNK: usize = 72 << 10;

/// A sender that is wired to a receiver.
struct Pair {
    ports: [Arc<MappedPort>; 2],
    tx: TxRing,
    rx: RxRing,
    memory: PortMemory,
    history: History,
}

impl Pair {
    fn new() -> Self {
        let view = View::create(Build::Best).unwrap().0;
        let [(from, _), (to, memory)] = [1, 2].map(|number| {
            let (id, memory) = (PortId::new(number).unwrap(), PortMemory::create().unwrap());
            // SAFETY: only this thread runs the body.
            let port = unsafe { MappedPort::map(&view, id, 1, &memory) }.unwrap();
            port.init(1, 0);
            view.route(id, Route::Wired(PortId::new(3 - number)));
            view.publish(id, 1);
            (port, memory)
        });
        // SAFETY: the only pairs.
        let (tx, rx) = unsafe { (from.slab().rings().unwrap().0, to.slab().rings().unwrap().1) };
        Self { ports: [from, to], tx, rx, memory, history: History::default() }
    }

    fn send(&mut self, batches: usize, frames: usize) {
        for _ in 0..batches {
            (0..frames).for_each(|_| self.tx.push_frame(&[2; 1500], Slot::default()).unwrap());
            self.tx.ring_mut().publish_head();
            while self.ports[0].txsync(&mut Wakes::default()).again() {}
            self.tx.ring_mut().fetch_tail();
        }
    }

    /// Returns how many frames there were.
    fn receive(&mut self) -> usize {
        let mut frames = 0;
        loop {
            self.rx.ring_mut().publish_head();
            self.ports[1].rxsync();
            self.rx.ring_mut().fetch_tail();
            if self.rx.space() == 0 {
                return frames;
            }
            assert!(self.rx.frames().all(|frame| frame.data == [2; 1500]));
            frames += self.rx.space() as usize;
            self.rx.release(u32::MAX);
        }
    }

    fn pass(&mut self, batches: usize, frames: usize) {
        for _ in 0..batches {
            self.send(1, frames);
            assert_eq!(self.receive(), frames);
        }
    }

    fn burst(&mut self) {
        self.send(40, 100);
        self.receive();
        assert!(self.resident() > 60 * CHUNK);
    }

    /// Returns how many bytes it has given back.
    fn look(&mut self) -> usize {
        let (port, mut bytes) = (&self.ports[1], 0);
        let mut unused = self.history.look(port).0.into_iter();
        while let holes @ [_, ..] = &hold_some(port, &mut self.history, &mut unused)[..] {
            holes.iter().for_each(|hole| self.memory.punch(hole.clone()).unwrap());
            bytes += holes.iter().map(Range::len).sum::<usize>();
            port.release_chunks();
        }
        bytes
    }

    fn resident(&self) -> usize {
        nix::sys::stat::fstat(&self.memory.slab).unwrap().st_blocks as usize * 512
    }
}

#[test]
fn all_of_a_burst_comes_back_at_the_second_look_and_then_the_port_needs_none() {
    let mut pair = Pair::new();
    pair.burst();
    assert_eq!(pair.look(), 0);
    assert!(pair.history.needs_look(&pair.ports[1]));
    assert_eq!(pair.look(), 64 * CHUNK);
    assert!(pair.resident() < CHUNK / 2);
    assert!(!pair.history.needs_look(&pair.ports[1]));
    pair.burst();
    assert!(pair.history.needs_look(&pair.ports[1]));
}

#[test]
fn steady_traffic_has_nothing_taken_from_it_at_any_rate() {
    for (batches, frames) in [(1, 1), (10, 1), (200, 1), (12, 4), (3, 64), (100, 64)] {
        let mut pair = Pair::new();
        for look in 0..60 {
            pair.pass(batches, frames);
            assert_eq!(pair.look(), 0, "{batches} batches of {frames}, look {look}");
        }
    }
}

#[test]
fn a_burst_comes_back_under_the_traffic_that_follows_it() {
    for (batches, frames, kept) in [(1, 1, 3), (100, 1, 2), (20, 64, ROTATION as usize)] {
        let mut pair = Pair::new();
        pair.burst();
        for _ in 0..5 {
            pair.pass(batches, frames);
            pair.look();
        }
        // Under traffic, the lane's last chunk comes back only once the lane has left it.
        assert!(pair.resident() < (kept + 1) * CHUNK, "{frames}: {}", pair.resident());
    }
}

#[test]
fn a_rare_frame_does_not_cost_its_lane_a_chunk_each_time() {
    let mut pair = Pair::new();
    for _ in 0..5 {
        pair.pass(1, 1);
        assert_eq!([pair.look(), pair.look(), pair.look()], [0; 3]);
    }
}

#[test]
fn a_sender_keeps_nearly_all_of_its_share_while_chunks_are_held() {
    let (mut held, mut free) = (Pair::new(), Pair::new());
    assert!(!hold_some(&held.ports[1], &mut held.history, &mut Chunk::all()).is_empty());
    let [with, without] = [&mut held, &mut free].map(|pair| {
        pair.send(40, 100);
        assert!(pair.ports[1].counters().dropped(Reason::RxFull) > 0);
        pair.receive()
    });
    assert_eq!(with, without / (POOL_CHUNKS as usize / 2) * 62);
}
