// SPDX-License-Identifier: MIT
//! Ports whose far side has rings of its own: `vhost-user` and `xdp`.
//!
//! A leader copies frames straight into those rings. Only what finds no room there, needs
//! offloads done, or comes from a direct port, waits in the port's slab and is copied again.

use std::sync::Arc;

use pvio_core::abi::PORTS;
use pvio_core::{
    Frame, Leading, MappedPort, Packet, Piece, Plain, PortId, Reason, RxRing, Sink, SlabError,
};

use crate::poller::{Bell, Poller};

/// The most queues, or pairs of them, that a device may have.
pub const QUEUES_MAX: usize = 64;
/// The most frames that a device sends in one turn, so that other ports get theirs.
pub const BURST: usize = 64;
/// And about the most bytes, which then still are in the cache when they are copied.
pub const BURST_BYTES: usize = 128 << 10;
/// After a turn that cost more lines than this, as a flood does, the next is shorter.
const BUDGET: usize = 16384;
/// The slab is emptied faster than one sender fills it, so that the short way opens again.
const DRAIN_BURSTS: usize = 4;

/// How a device stands, for `pvio status`.
#[derive(Default)]
pub struct Condition {
    /// Why its link is down.
    pub down: Option<String>,
    /// What its operator should change, although its link is up.
    pub advice: Option<String>,
    pub queues: u16,
    pub pid: Option<u32>,
}

/// Sets of queues are bits. Each queue sends on one leader, and any leader may fill any.
pub trait Device: Send + Sync {
    /// Sends what the guest or NIC has on those queues. Returns whether there was anything.
    fn transmit(&self, queues: u64, to: &mut Sending) -> bool;
    /// Takes, or drops and counts, the frames in `which`. Returns those that must wait.
    fn receive_plain(&self, life: &MappedPort, frames: &[Plain], which: u64) -> u64;
    /// Returns false if it must wait.
    fn receive_one(&self, life: &MappedPort, frame: &dyn Packet) -> bool;
    /// As `receive_one`, for the oldest frame in the port's slab. After false, the next call
    /// brings the same frame.
    fn receive_queued(&self, life: &MappedPort, frame: Frame) -> bool {
        self.receive_one(life, &frame)
    }
    /// Whether a frame may find room while an earlier one waits.
    fn has_several_queues(&self) -> bool {
        false
    }
    fn offloads(&self) -> u32;
    /// Asks to be rung for frames on those queues and, with `room`, for room on any.
    /// Returns false if it cannot be.
    fn fall_asleep(&self, queues: u64, room: bool) -> bool;
    fn stay_awake(&self, queues: u64);
    /// One of the descriptors that it has a leader watch is ready.
    fn rung(&self, doorbell: usize);
    fn condition(&self) -> Condition;
    /// For the control thread, whenever some port reports: what there is to log.
    fn review(&self) -> Vec<String>;
    /// For the control thread: how many frames the far side has sent since the last call that were
    /// lost before the switch could take them.
    fn take_overruns(&self) -> u64 {
        0
    }
    /// The port is going.
    fn close(&self) {}
}

/// What a device needs to reach the leaders and the control thread.
#[derive(Clone)]
pub struct Wiring {
    pub id: PortId,
    /// Each leader's.
    pub pollers: Arc<[Poller]>,
    /// Wakes the leader of its first queue.
    pub bell: Bell,
    pub trouble: Bell,
}

/// Which of that many leaders serves a queue. That of queue 0 is the port's *home*.
pub fn leader_of(id: PortId, queue: usize, leaders: usize) -> usize {
    (id.index() + queue) % leaders
}

impl Wiring {
    pub fn poller(&self, queue: usize) -> &Poller {
        &self.pollers[leader_of(self.id, queue, self.pollers.len())]
    }
}

/// A device's way into the switch, for one turn.
pub struct Sending<'a, 'b> {
    leading: &'a mut Leading<'b>,
    life: &'a MappedPort,
    lane: PortId,
    /// The most frames to send at once.
    pub burst: &'a mut usize,
}

impl Sending<'_, '_> {
    /// Counts frames that were taken from the device and will not be sent. The reason must be a
    /// sender's: those of a receiver are subtracted from what the port has received.
    pub fn discard(&mut self, why: Reason, frames: u32) {
        self.life.count_unsent(why, frames.into());
    }

    /// The device's own port.
    pub fn life(&self) -> &MappedPort {
        self.life
    }

    /// # Safety
    /// Each piece, and the 63 bytes after it, must be readable.
    #[inline]
    pub unsafe fn send(&mut self, pieces: &[Piece]) {
        // SAFETY: the caller's promise.
        let cost = unsafe { self.leading.send(self.life, self.lane, pieces) } as usize;
        *self.burst = if cost > BUDGET {
            (*self.burst * BUDGET / cost).max(1)
        } else {
            BURST.min(*self.burst * 2)
        };
    }
}

/// The devices that one leader knows, by port.
pub struct Sinks(Box<[Option<Attached>]>);
type Attached = (Arc<MappedPort>, Arc<dyn Device>);

impl Sinks {
    pub fn new() -> Self {
        Self((0..PORTS).map(|_| None).collect())
    }

    pub fn set(&mut self, id: PortId, device: Option<Attached>) {
        self.0[id.index()] = device;
    }
}

impl Sink for Sinks {
    fn take_plain(&self, receiver: PortId, frames: &[Plain], which: u64) -> u64 {
        self.0[receiver.index()]
            .as_ref()
            .map_or(which, |(life, device)| device.receive_plain(life, frames, which))
    }

    fn take_one(&self, receiver: PortId, frame: &dyn Packet) -> bool {
        self.0[receiver.index()]
            .as_ref()
            .is_some_and(|(life, device)| device.receive_one(life, frame))
    }
}

/// The frames that wait in a device's slab. Its home leader passes them on.
struct Backlog {
    rx: RxRing,
    /// Of the frames from head on, those that went to another queue while an earlier one waited.
    gone: u64,
    offloads: Option<u32>,
    waiting: bool,
}

impl Backlog {
    /// Returns how many frames it is done with.
    fn pass_on(&mut self, life: &MappedPort, device: &dyn Device) -> u32 {
        let (mut plain, mut count) = ([Plain::NONE; BURST], 0);
        for (to, frame) in plain.iter_mut().zip(self.rx.frames()) {
            // SAFETY: the frames are given back only below.
            let Some(frame) = (unsafe { Plain::of(frame) }) else { break };
            (*to, count) = (frame, count + 1);
        }
        if count > 0 {
            let which = u64::MAX >> (BURST - count) & !self.gone;
            self.gone |= which & !device.receive_plain(life, &plain[..count], which);
        } else if let Some(frame) = self.rx.peek(0) {
            self.gone = device.receive_queued(life, frame).into();
        }
        let done = self.gone.trailing_ones();
        self.gone = self.gone.checked_shr(done).unwrap_or(0);
        self.rx.release(done);
        done
    }

    fn sync(&mut self, life: &MappedPort) {
        self.rx.ring_mut().publish_head();
        life.rxsync();
        self.rx.ring_mut().fetch_tail();
    }

    #[inline]
    fn serve(&mut self, life: &MappedPort, device: &dyn Device) -> bool {
        let offloads = device.offloads();
        if self.offloads.replace(offloads) != Some(offloads) {
            life.accept(offloads);
        }
        let new = !self.waiting;
        if new {
            if !life.has_queued() {
                return false;
            }
            life.set_bypass(false);
        }
        self.sync(life);
        let bursts = (0..DRAIN_BURSTS).take_while(|_| self.pass_on(life, device) > 0).count();
        self.sync(life);
        self.waiting = self.rx.space() > 0;
        if !self.waiting {
            life.set_bypass(true);
        }
        new || bursts > 0
    }
}

/// One leader's part of a device.
pub struct DeviceEnd {
    pub device: Arc<dyn Device>,
    queues: u64,
    lane: PortId,
    burst: usize,
    backlog: Option<Backlog>,
}

impl DeviceEnd {
    /// Away from home, it sends in the lanes of `spare_id`, which is that leader's own.
    pub fn new(
        device: Arc<dyn Device>,
        life: &Arc<MappedPort>,
        (leader, leaders): (usize, usize),
        spare_id: PortId,
    ) -> Result<Self, SlabError> {
        let mine = (0..QUEUES_MAX).filter(|&queue| leader_of(life.id(), queue, leaders) == leader);
        let queues = mine.fold(0, |queues, queue| queues | 1 << queue);
        let mut end = Self { device, queues, lane: spare_id, burst: BURST, backlog: None };
        if queues & 1 != 0 {
            life.set_bypass(false);
            // SAFETY: such a port has no client, and only one home.
            let (_, rx) = unsafe { life.slab().rings() }?;
            end.backlog = Some(Backlog { rx, gone: 0, offloads: None, waiting: true });
            end.lane = life.id();
        }
        Ok(end)
    }

    /// Returns whether anything moved.
    #[inline]
    pub fn serve(&mut self, life: &MappedPort, leading: &mut Leading) -> bool {
        let drained = self.backlog.as_mut().is_some_and(|it| it.serve(life, &*self.device));
        let mut to = Sending { leading, life, lane: self.lane, burst: &mut self.burst };
        self.device.transmit(self.queues, &mut to) | drained
    }

    /// Whether frames wait for the device to make room.
    pub fn is_blocked(&self) -> bool {
        self.backlog.as_ref().is_some_and(|it| it.waiting)
    }

    pub fn fall_asleep(&self) -> bool {
        self.device.fall_asleep(self.queues, self.is_blocked())
    }

    pub fn stay_awake(&self) {
        self.device.stay_awake(self.queues);
    }
}
