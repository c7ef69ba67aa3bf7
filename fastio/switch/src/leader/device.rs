// SPDX-License-Identifier: MIT
//! Ports whose far side has rings of its own: `vhost-user` and `xdp`.
//!
//! A leader copies frames straight into those rings. Only what finds no room there, needs
//! offloads done, or comes from a direct port, waits in the port's slab and is copied again.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use pvio_core::abi::PORTS;
use pvio_core::{
    Frame, Leading, MappedPort, Packet, Piece, Plain, PortId, Reason, RxRing, Sink, SlabError,
    Slot, Wakes,
};

use super::{Datapath, Turn, leader_of, set_sleep_ticket};

/// The most queues, or pairs of them, that a device may have.
pub const QUEUES_MAX: usize = 64;
/// The most frames that a device sends in one turn, so that other ports get theirs.
pub const BURST: usize = 64;
/// And about the most bytes, which then still are in the cache when they are copied.
pub const BURST_BYTES: usize = 128 << 10;
/// After a turn that cost more lines than this, as a flood does, the next is shorter.
const BUDGET: usize = 16384;
/// The slab is emptied faster than one sender fills it, so that frames can soon bypass it again.
const DRAIN_BURSTS: usize = 4;

/// A port whose far side has rings of its own. Leaders call it at the same time, and no call may
/// wait for the far side. A set of queues, or of frames, is a word with a bit for each. Each queue
/// sends on one leader, and any leader may fill any queue.
pub trait Device: Send + Sync {
    /// Sends a bounded batch of what the far side has put on those queues. Returns whether there
    /// was anything.
    fn transmit(&self, queues: u64, to: &mut Sending) -> bool;

    /// Takes the frames in `which`, or drops and counts them. Returns those that found no room,
    /// which then wait in the port's slab.
    fn receive_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64;

    /// Takes one frame that is in pieces or unfinished, or drops and counts it. Returns false if it
    /// found no room.
    fn receive_one(&self, port: &MappedPort, frame: &dyn Packet) -> bool;

    /// As `receive_one`, for the oldest frame in the port's slab. After false, the next call
    /// brings the same frame.
    fn receive_queued(&self, port: &MappedPort, frame: Frame) -> bool {
        self.receive_one(port, &frame)
    }

    /// Whether a frame may find room while an earlier one waits.
    fn has_several_queues(&self) -> bool {
        false
    }

    /// The `OFFLOAD_` flags of the unfinished frames that it takes now.
    fn offloads(&self) -> u32;

    /// Asks the far side to ring when it puts frames on those queues and, with `room`, when it makes
    /// room on any. Returns false if it cannot ask for that, and must therefore be polled.
    fn fall_asleep(&self, queues: u64, room: bool) -> bool;

    /// Tells the far side that it need not ring for those queues, because they are being polled.
    fn stay_awake(&self, _queues: u64) {}

    /// A descriptor that it has a leader watch, under that doorbell's token, is ready.
    fn on_doorbell(&self, _number: usize) {}
}

/// A device's way into the switch, for one turn.
pub struct Sending<'a, 'b> {
    leading: &'a mut Leading<'b>,
    port: &'a MappedPort,
    lane: PortId,
    /// The most frames to send at once.
    pub burst: &'a mut usize,
}

impl Sending<'_, '_> {
    /// Counts frames that were taken from the device and will not be sent. The reason must be a
    /// sender's: those of a receiver are subtracted from what the port has received.
    pub fn discard(&mut self, why: Reason, frames: u32) {
        self.port.count_unsent(why, frames.into());
    }

    /// The device's own port.
    pub fn port(&self) -> &MappedPort {
        self.port
    }

    /// Sends a frame of the smallest size that the daemon has made for the device.
    pub fn send_own(&mut self, frame: [u8; 60]) {
        let mut padded = [0; 128];
        padded[..60].copy_from_slice(&frame);
        let piece = Piece { at: padded.as_ptr(), slot: Slot { len: 60, ..Slot::default() } };
        // SAFETY: the array goes on for 68 bytes.
        unsafe { self.send(&[piece]) }
    }

    /// Sends frames, and shortens the next burst if they were costly.
    ///
    /// # Safety
    /// Each piece, and the 63 bytes after it, must be readable.
    #[inline]
    pub unsafe fn send(&mut self, pieces: &[Piece]) {
        // SAFETY: the caller's promise.
        let cost = unsafe { self.leading.send(self.port, self.lane, pieces) } as usize;
        *self.burst = if cost > BUDGET {
            (*self.burst * BUDGET / cost).max(1)
        } else {
            BURST.min(*self.burst * 2)
        };
    }
}

/// The devices that one leader knows, by port.
pub struct Sinks(Box<[Option<DevicePort>]>);
type DevicePort = (Arc<MappedPort>, Arc<dyn Device>);

impl Sinks {
    pub fn new() -> Self {
        Self((0..PORTS).map(|_| None).collect())
    }

    pub fn set(&mut self, id: PortId, device: Option<DevicePort>) {
        self.0[id.index()] = device;
    }
}

impl Sink for Sinks {
    fn take_plain(&self, receiver: PortId, frames: &[Plain], which: u64) -> u64 {
        self.0[receiver.index()]
            .as_ref()
            .map_or(which, |(port, device)| device.receive_plain(port, frames, which))
    }

    fn take_one(&self, receiver: PortId, frame: &dyn Packet) -> bool {
        self.0[receiver.index()]
            .as_ref()
            .is_some_and(|(port, device)| device.receive_one(port, frame))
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
    fn pass_on(&mut self, port: &MappedPort, device: &dyn Device) -> u32 {
        let (mut plain, mut count) = ([Plain::NONE; BURST], 0);
        for (to, frame) in plain.iter_mut().zip(self.rx.frames()) {
            // SAFETY: the frames are given back only below.
            let Some(frame) = (unsafe { Plain::of(frame) }) else { break };
            (*to, count) = (frame, count + 1);
        }
        if count > 0 {
            let which = u64::MAX >> (BURST - count) & !self.gone;
            self.gone |= which & !device.receive_plain(port, &plain[..count], which);
        } else if let Some(frame) = self.rx.peek(0) {
            self.gone = device.receive_queued(port, frame).into();
        }
        let done = self.gone.trailing_ones();
        self.gone = self.gone.checked_shr(done).unwrap_or(0);
        self.rx.release(done);
        done
    }

    fn sync(&mut self, port: &MappedPort) {
        self.rx.ring_mut().publish_head();
        port.rxsync();
        self.rx.ring_mut().fetch_tail();
    }

    #[inline]
    fn serve(&mut self, port: &MappedPort, device: &dyn Device) -> bool {
        let offloads = device.offloads();
        if self.offloads.replace(offloads) != Some(offloads) {
            port.accept(offloads);
        }
        let new = !self.waiting;
        if new {
            if !port.has_queued() {
                return false;
            }
            port.set_bypass(false);
        }
        self.sync(port);
        let bursts = (0..DRAIN_BURSTS).take_while(|_| self.pass_on(port, device) > 0).count();
        self.sync(port);
        self.waiting = self.rx.space() > 0;
        if !self.waiting {
            port.set_bypass(true);
        }
        new || bursts > 0
    }
}

/// One leader's part of a device.
pub struct DeviceDatapath {
    device: Arc<dyn Device>,
    queues: u64,
    lane: PortId,
    burst: usize,
    /// Only the port's home leader has this.
    backlog: Option<Backlog>,
}

impl DeviceDatapath {
    /// The part of that one of so many leaders. A lane has one writer, so any but the home leader
    /// sends in the lanes of its own `leader_id`.
    pub fn new(
        device: Arc<dyn Device>,
        port: &Arc<MappedPort>,
        (leader, leaders): (usize, usize),
        leader_id: PortId,
    ) -> Result<Self, SlabError> {
        let mine = (0..QUEUES_MAX).filter(|&queue| leader_of(port.id(), queue, leaders) == leader);
        let queues = mine.fold(0, |queues, queue| queues | 1 << queue);
        let mut end = Self { device, queues, lane: leader_id, burst: BURST, backlog: None };
        if queues & 1 != 0 {
            port.set_bypass(false);
            // SAFETY: such a port has no client, and only one home.
            let (_, rx) = unsafe { port.slab().rings() }?;
            end.backlog = Some(Backlog { rx, gone: 0, offloads: None, waiting: true });
            end.lane = port.id();
        }
        Ok(end)
    }
}

impl Datapath for DeviceDatapath {
    fn serve(&mut self, port: &MappedPort, leading: &mut Leading) -> Turn {
        let drained = self.backlog.as_mut().is_some_and(|it| it.serve(port, &*self.device));
        let mut to = Sending { leading, port, lane: self.lane, burst: &mut self.burst };
        (self.device.transmit(self.queues, &mut to) | drained).into()
    }

    fn stay_awake(&mut self, port: &MappedPort) {
        self.backlog.iter().for_each(|_| set_sleep_ticket(port, 0));
        self.device.stay_awake(self.queues);
    }

    fn fall_asleep(&mut self, port: &MappedPort, ticket: u32, leading: &mut Leading) -> bool {
        let is_blocked = self.backlog.as_ref().is_some_and(|backlog| backlog.waiting);
        if !self.device.fall_asleep(self.queues, is_blocked) {
            return false;
        }
        // With one queue, more frames would only join those that wait, so their senders need not ring.
        let ticket = if is_blocked && !self.device.has_several_queues() { 0 } else { ticket };
        self.backlog.iter().for_each(|_| set_sleep_ticket(port, ticket));
        // Pairs with the fences in writer_close() and in a virtio driver.
        fence(SeqCst);
        !self.serve(port, leading).moved
    }

    fn on_doorbell(&mut self, _: &MappedPort, number: usize, _: &mut Wakes) -> bool {
        self.device.on_doorbell(number);
        true
    }
}
