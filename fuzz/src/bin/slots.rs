// SPDX-License-Identifier: MIT
//! A port that writes what it likes into its slab, beside three honest ones.
//!
//! An input is the ports' settings, and then a list of steps.
#![no_main]

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pvio_core::abi::{
    CHAIN_MAX, FRAME_MAX, RING_SLOTS, SLAB_END, SLAB_POOL, SLAB_SIZE, SLAB_TX_BUFFERS, SLOT_MORE,
    SLOT_VLAN,
};
use pvio_core::{Reason, Slot};
use pvio_fuzz::{
    Frame, Network, SLOT_FLAGS, Tape, Tenant, any_receiver, any_sender, frame, longest,
};

const HOSTILE: usize = 0;
const HONEST: [usize; 3] = [1, 2, 3];
const EDGES: [u64; 6] =
    [SLAB_TX_BUFFERS as u64, SLAB_POOL as u64, SLAB_END as u64, SLAB_SIZE as u64, 1 << 31, 0];

/// The hostile port's program.
struct Program<'a> {
    network: &'a mut Network,
    /// As its slab said before it wrote there.
    slots_at: usize,
    /// The first slot that the switch has not read, and the first that is not filled.
    sent: u32,
    head: u32,
    /// Where the next frame's bytes go.
    free: usize,
    last: Vec<Slot>,
    clock: Duration,
    led: bool,
}

impl Program<'_> {
    fn slab(&mut self) -> &mut [u8] {
        self.network.ports[HOSTILE].slab.bytes()
    }

    fn slot(&mut self, index: u32) -> &mut Slot {
        let at = self.slots_at + (index % RING_SLOTS) as usize * size_of::<Slot>();
        // SAFETY: it lies in the slab and is aligned, and any bits make a slot.
        unsafe { &mut *self.slab()[at..].as_mut_ptr().cast() }
    }

    /// Queues the last slots that many times, or until the ring is full.
    fn push_last(&mut self, times: usize) {
        for slot in self.last.repeat(times) {
            if self.head.wrapping_sub(self.sent) == RING_SLOTS {
                return;
            }
            *self.slot(self.head) = slot;
            self.head = self.head.wrapping_add(1);
        }
    }

    fn push_frame(&mut self, tape: &mut Tape) {
        let Frame { bytes, mut slot } = frame(tape, HOSTILE);
        if tape.below(4) == 3 {
            (slot.flags, slot.vlan_tci) = (slot.flags | SLOT_VLAN, tape.near(&[0, 0xf000]) as u16);
        }
        let at = match tape.below(8) {
            7 => (tape.near(&[(SLAB_END - bytes.len()) as u64]) as usize).min(SLAB_END),
            gap => self.free + gap,
        };
        self.free += bytes.len() % (SLAB_POOL / 64);
        self.network.ports[HOSTILE].slab.put(at, &bytes);
        let part = if tape.flag() { usize::from(tape.u8()).max(bytes.len() / 100) } else { 0 };
        let part = if part == 0 { bytes.len().max(1) } else { part };
        let slot_from = |start: usize| {
            let more = if start + part < bytes.len() { SLOT_MORE } else { 0 };
            let (offset, len) = ((at + start) as u32, part.min(bytes.len() - start) as u32);
            Slot { offset, len, flags: slot.flags | more, ..slot }
        };
        self.last = (0..bytes.len()).step_by(part).map(slot_from).collect();
        self.push_last(1);
    }

    /// Changes a slot that is queued, or a frame, a note, a head or anything else.
    fn scribble(&mut self, tape: &mut Tape) {
        let index = self.head.wrapping_sub(1 + u32::from(tape.u8()));
        let at = match tape.below(8) {
            0 => return self.slot(index).offset = tape.near(&EDGES) as u32,
            1 => return self.slot(index).len = tape.near(&[0, FRAME_MAX as u64, 1 << 31]) as u32,
            2 => return self.slot(index).flags = tape.u8(),
            3 => self.slots_at + (index % RING_SLOTS) as usize * size_of::<Slot>() + tape.below(16),
            4 => self.slot(index).offset as usize + tape.below(32),
            5 => SLAB_POOL + usize::from(tape.u8()),
            6 => tape.u16().into(),
            _ => tape.u32() as usize,
        };
        let len = 1 + tape.below(8);
        self.network.ports[HOSTILE].slab.put(at % (SLAB_SIZE - 8), tape.bytes(len));
    }

    /// The next frame on the ring, as `pvio/slab.h` describes it.
    fn read_frame(&mut self) -> Result<Frame, Reason> {
        let mut slots: Vec<Slot> = Vec::new();
        while slots.last().is_none_or(|it| it.flags & SLOT_MORE != 0) {
            if self.sent == self.head {
                return Err(Reason::BadChain);
            }
            slots.push(*self.slot(self.sent));
            self.sent = self.sent.wrapping_add(1);
        }
        if slots.len() > CHAIN_MAX {
            return Err(Reason::BadChain);
        }
        let mut bytes = Vec::new();
        for slot in &slots {
            let (start, len) = (slot.offset as usize, slot.len as usize);
            if slot.flags & !SLOT_FLAGS != 0 {
                return Err(Reason::BadFlags);
            } else if !(1..=longest(slots[0].flags)).contains(&len) {
                return Err(Reason::BadLength);
            } else if start < SLAB_TX_BUFFERS || start + len > SLAB_END {
                return Err(Reason::BadOffset);
            } else if bytes.len() <= longest(slots[0].flags) {
                bytes.extend(&self.slab()[start..start + len]);
            }
        }
        Frame::checked(bytes, slots[0])
    }

    /// Tells the reference what is on the ring, and takes back what there is no time for.
    fn publish(&mut self) {
        while self.sent != self.head && !self.network.reference.is_tired() {
            let frame = self.read_frame();
            self.network.reference.send(HOSTILE, frame);
        }
        self.head = self.sent;
        self.network.ports[HOSTILE].mapped.queue().tx.head.store(self.head, Relaxed);
    }

    fn finish_sync(&mut self, port: usize) {
        let done = (0..8 * RING_SLOTS).any(|_| {
            let synced = self.network.txsync(port, self.led);
            if let Some(due) = self.network.ports[port].mapped.due() {
                self.clock = self.clock.max(due);
                self.network.view.set_clock(self.clock);
            }
            !synced.again() && !synced.delayed()
        });
        assert!(done, "txsync makes no progress");
    }

    fn sync(&mut self, port: usize) {
        if port == HOSTILE {
            self.publish();
        }
        self.finish_sync(port);
        HONEST.into_iter().for_each(|it| drop(self.network.check_receiver(it, port)));
        self.network.reference.ports[HOSTILE].frames.clear();
    }

    /// Any head is either a number of slots to send, or leaves the ring where it is.
    fn sync_with_head(&mut self, ahead: u32) {
        let head = self.sent.wrapping_add(ahead);
        if ahead <= RING_SLOTS {
            self.head = head;
            return self.sync(HOSTILE);
        }
        self.network.ports[HOSTILE].mapped.queue().tx.head.store(head, Relaxed);
        assert!(!self.network.txsync(HOSTILE, self.led).moved(), "a bad head moved the ring");
    }

    fn receive(&mut self, tape: &mut Tape) {
        let port = &self.network.ports[HOSTILE].mapped;
        let ring = &port.queue().rx;
        let edges = [&ring.tail, &ring.head].map(|it| it.load(Relaxed).into());
        ring.head.store(tape.near(&edges) as u32, Relaxed);
        port.rxsync();
    }

    /// A flood that is cut short reads its slots again. The reference cannot follow, but the
    /// tenant's rules must hold whatever has changed.
    fn meddle_in_a_flood(&mut self, tape: &mut Tape) {
        self.publish();
        while self.network.txsync(HOSTILE, self.led).again() && !tape.is_over() {
            let index = self.sent.wrapping_sub(tape.u16().into());
            self.head = index;
            self.scribble(tape);
        }
        self.finish_sync(HOSTILE);
        for port in HONEST {
            let frames = self.network.drain(port);
            let [sender, receiver] =
                [HOSTILE, port].map(|it| &self.network.reference.ports[it].tenant);
            for frame in frames.iter().filter(|_| !receiver.monitor) {
                let vlan = frame.vlan_or(receiver.vlan);
                let is_apart = sender.has_vlan_setting() != receiver.has_vlan_setting();
                let kept = sender.has(vlan)
                    && receiver.has(vlan)
                    && (vlan == 0 || !is_apart || sender.peer.is_some())
                    && !(sender.isolated && receiver.isolated)
                    && sender.allows_packet(frame);
                assert!(kept && sender.allows(&frame.bytes[6..12]), "port {port} got {frame:?}");
            }
        }
    }

    fn check_rate(&self) {
        let expected = &self.network.reference.ports[HOSTILE];
        let dropped = self.network.ports[HOSTILE].mapped.counters().dropped(Reason::OverRate);
        // It may run 100 ms or one frame ahead of the clock, which is rounded down here.
        let most = expected.tenant.rate.0 * (self.clock.as_millis() as u64 + 101) / 1000 + 1;
        let passed = expected.readable - dropped;
        assert!(expected.tenant.rate.0 == 0 || passed <= most, "{passed} passed, of {most}");
    }

    fn run(&mut self, tape: &mut Tape) {
        while !tape.is_over() && !self.network.reference.is_tired() {
            match tape.below(16) {
                0..3 => self.push_frame(tape),
                3 => self.push_last(tape.pick(&[1, 2, 15, 17, 63, 65, 300, 1024])),
                4..7 => self.scribble(tape),
                7 | 8 => self.sync(HOSTILE),
                9 => self.sync_with_head(tape.near(&[0, RING_SLOTS.into()]) as u32),
                10 | 11 => self.receive(tape),
                12 | 13 => {
                    let port = tape.pick(&HONEST[..2]);
                    let frame = frame(tape, port);
                    for _ in 0..tape.pick(&[1, 1, 1, 2, 20, 70]) {
                        self.network.push(port, &frame);
                    }
                    self.sync(port);
                }
                14 => {
                    self.clock += Duration::from_millis(tape.u8().into());
                    self.network.view.set_clock(self.clock);
                    self.led = tape.flag();
                }
                _ => return self.meddle_in_a_flood(tape),
            }
        }
        self.sync(HOSTILE);
        (0..3).for_each(|port| self.network.check_sender(port));
        self.check_rate();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let tape = &mut Tape(input);
    let mut tenants = vec![any_sender(tape)];
    tenants.extend(HONEST.map(|_| any_receiver(tape)));
    match tape.below(8) {
        6 => tenants[HOSTILE].peer = Some(1),
        7 => tenants[3] = Tenant { monitor: true, ..Tenant::default() },
        _ => {}
    }
    Network::with(tape.flag(), tenants, |network| {
        network.ports[2].mapped.set_bypass(true);
        let ring = &network.ports[HOSTILE].mapped.queue().tx;
        let (slots_at, head) = (ring.slots_offset.load(Relaxed) as usize, ring.head.load(Relaxed));
        let (free, last, clock) = (SLAB_TX_BUFFERS, Vec::new(), Duration::ZERO);
        Program { network, slots_at, sent: head, head, free, last, clock, led: false }.run(tape);
    });
});
