// SPDX-License-Identifier: MIT
//! A `vhost-user` port's queues, which its session thread and the leaders share. Only those threads
//! of ours ever hold a queue's lock, and none waits for the front end meanwhile.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use pvio_control::Mac;
use pvio_core::{Frame, MappedPort, Packet, Plain};

use super::rings::memory::{Offence, REMOVED};
use super::rings::queue::{Queue, State};
use super::session::{Session, SocketRole};
use crate::fabric::Notifier;
use crate::frame::flow::bits;
use crate::leader::Wiring;
use crate::leader::device::{Device, QUEUES_MAX, Sending};
use crate::ports::LinkReport;
use crate::ports::fault::Fault;
use crate::sys::{eventfd, lock};

/// A pair's two queues, as virtio-net numbers them.
pub const RX: usize = 0;
const TX: usize = 1;

/// The kicks of a receive and of a transmit queue that has no buffer yet: ours, and DPDK's.
const STARTING_KICKS: [u64; 2] = [1, 2];
const UNSHARED: &str =
    "its guest kicks, but its rings stay empty; give QEMU a memory backend with share=on";
const SENT_FROM_LEFT_OUT: &str = "frames are dropped as bad_offset, because its guest sends them \
    straight from an NVDIMM or other memory whose file could stall the switch; put that file on \
    tmpfs, or turn off sendfile in the guest";

pub struct Vhost {
    pub(super) queues: [Mutex<Option<Box<Queue>>>; 2 * QUEUES_MAX],
    /// The pairs whose RX queue, and whose TX queue, runs.
    pub(super) running: [AtomicU64; 2],
    pub(super) offloads: AtomicU32,
    pub(super) wants_room: AtomicBool,
    /// An address to announce, or 0.
    pub(super) arrived: AtomicU64,
    /// Of the oldest frame in the slab, if it is being cut.
    pub(super) segments_delivered: AtomicUsize,
    /// As `running`, the queues that need a region which has been removed. A queue's bit changes
    /// only under its lock.
    pub(super) awaits_memory: [AtomicU64; 2],
    pub(super) fault: Fault,
    /// A guess at why nothing moves.
    pub(super) hint: Fault,
    /// The link stays up after these two: frames from a region that is left out, and frames that a
    /// crash left on their way.
    pub(super) left_out: Fault,
    pub(super) crash: Fault,
    pub(super) session: Session,
    pub(super) wiring: Wiring,
    pub(super) notifier: Notifier,
}

/// A RARP request, as QEMU sends for a guest that has migrated (RFC 903).
fn announcement(Mac(mac): Mac) -> [u8; 60] {
    let mut frame = [0; 60];
    frame[..6].fill(0xff);
    frame[12..22].copy_from_slice(&[0x80, 0x35, 0, 1, 8, 0, 6, 4, 0, 3]);
    [6, 22, 32].into_iter().for_each(|at| frame[at..at + 6].copy_from_slice(&mac));
    frame
}

impl Vhost {
    /// No front end is served until `session::start`.
    pub fn new(role: SocketRole, wiring: Wiring, notifier: Notifier) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            queues: [const { Mutex::new(None) }; _],
            running: Default::default(),
            offloads: 0.into(),
            wants_room: false.into(),
            arrived: 0.into(),
            segments_delivered: 0.into(),
            awaits_memory: Default::default(),
            left_out: Fault::new(&notifier),
            crash: Fault::new(&notifier),
            fault: Fault::new(&notifier),
            hint: Fault::new(&notifier),
            session: Session::new(role, &notifier)?,
            wiring,
            notifier,
        }))
    }

    /// How many pairs of queues receive.
    pub fn queue_pairs(&self) -> u16 {
        self.pairs(RX).count_ones() as u16
    }

    pub fn link(&self) -> LinkReport {
        let waiting = || match self.session.peer() {
            None => self.session.why_unconnected(),
            Some(_) => "its guest has not started the device".to_owned(),
        };
        let awaits_memory = self.awaits_memory.iter().any(|pairs| pairs.load(Relaxed) != 0);
        let down = self
            .fault
            .reason()
            .or(self.hint.reason())
            .or_else(|| awaits_memory.then(|| REMOVED.to_owned()))
            .or_else(|| (self.queue_pairs() == 0).then(waiting));
        LinkReport { down, advice: self.left_out.reason(), ..LinkReport::default() }
    }

    /// Logs what has gone wrong since the last call, under that port's name.
    pub fn log_faults(&self, port: &str) {
        let all = [&self.fault, &self.hint, &self.left_out, &self.crash, &self.session.unreachable];
        all.into_iter().for_each(|fault| fault.log(port));
    }

    #[inline]
    pub(super) fn pairs(&self, direction: usize) -> u64 {
        if self.fault.is_raised() { 0 } else { self.running[direction].load(SeqCst) }
    }

    #[cold]
    fn disable(&self, queue: &Queue, offence: Offence) {
        if !self.fault.is_raised() {
            queue.error.iter().for_each(|error| eventfd::ring(error));
        }
        self.fault.raise(format_args!(
            "it is disabled, because {offence}; reset its device, or restart its guest"
        ));
        // Frames may be waiting for room that will never come.
        self.wiring.bell.ring();
    }

    /// Returns whether it did before.
    pub(super) fn set_awaits_memory(&self, index: usize, awaits: bool) -> bool {
        let (word, bit) = (&self.awaits_memory[index % 2], 1 << (index / 2));
        let old = if awaits { word.fetch_or(bit, Relaxed) } else { word.fetch_and(!bit, Relaxed) };
        old & bit != 0
    }

    /// Works on a queue, unless it has stopped.
    #[inline]
    pub(super) fn with_queue(
        &self,
        index: usize,
        work: impl FnOnce(&mut Queue) -> Result<bool, Offence>,
    ) -> bool {
        let mut queue = lock(&self.queues[index]);
        let Some(queue) = queue.as_mut().filter(|_| !self.fault.is_raised()) else { return false };
        work(queue).unwrap_or_else(|offence| {
            match offence {
                REMOVED => _ = self.set_awaits_memory(index, true),
                _ => self.disable(queue, offence),
            }
            false
        })
    }

    fn ask_for_kicks(&self, direction: usize, pairs: u64, on: bool) {
        for pair in bits(pairs & self.pairs(direction)) {
            lock(&self.queues[2 * pair + direction]).iter_mut().for_each(|it| it.ask_for_kicks(on));
        }
    }
}

impl Device for Vhost {
    fn transmit(&self, pairs: u64, to: &mut Sending) -> bool {
        let mut moved = false;
        if pairs & 1 != 0 && self.arrived.load(Relaxed) != 0 {
            let [mac @ .., _, _] = self.arrived.swap(0, Relaxed).to_le_bytes();
            to.send_own(announcement(Mac(mac)));
            moved = true;
        }
        for pair in bits(pairs & self.pairs(TX)) {
            moved |= self.with_queue(2 * pair + TX, |queue| {
                let moved = queue.transmit(to);
                if queue.has_sent_from_left_out() && !self.left_out.is_raised() {
                    self.left_out.raise(SENT_FROM_LEFT_OUT);
                }
                moved
            });
        }
        if moved && self.hint.is_raised() {
            self.hint.clear();
        }
        moved
    }

    fn receive_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        self.deliver_plain(port, frames, which)
    }

    fn receive_one(&self, port: &MappedPort, frame: &dyn Packet) -> bool {
        self.deliver_direct(port, frame)
    }

    fn receive_queued(&self, port: &MappedPort, frame: Frame) -> bool {
        self.deliver_queued(port, frame)
    }

    fn has_several_queues(&self) -> bool {
        self.pairs(RX).count_ones() > 1
    }

    fn offloads(&self) -> u32 {
        self.offloads.load(Relaxed)
    }

    fn fall_asleep(&self, pairs: u64, room: bool) -> bool {
        self.ask_for_kicks(TX, pairs, true);
        if room {
            self.wants_room.store(true, Relaxed);
            self.ask_for_kicks(RX, u64::MAX, true);
        }
        true
    }

    fn stay_awake(&self, pairs: u64) {
        self.ask_for_kicks(TX, pairs, false);
        if pairs & 1 != 0 && self.wants_room.swap(false, Relaxed) {
            self.ask_for_kicks(RX, u64::MAX, false);
        }
    }

    fn on_doorbell(&self, index: usize) {
        let mut queue = lock(&self.queues[index % self.queues.len()]);
        let Some(queue) = queue.as_mut() else { return };
        if queue.meter.is_flooded(&queue.kick) {
            self.disable(queue, "its guest floods the doorbell");
        }
        if queue.state == State::AwaitsKick && queue.meter.rings > 0 {
            queue.state = State::Disabled;
        }
        if self.fault.is_raised() {
            queue.watch = None;
        } else if queue.meter.rings > STARTING_KICKS[index % 2] && queue.is_blank() {
            self.hint.raise(UNSHARED);
        }
    }
}
