// SPDX-License-Identifier: MIT
//! Ports whose far side has rings or queues of its own, such as `vhost-user`, `tap` and `xdp`.
//!
//! A leader copies frames straight into those rings. Only what finds no room there, needs
//! offloads done, or comes from a direct port, waits in the port's slab and is copied again.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use pvio_core::abi::PORTS;
use pvio_core::{
    Frame, Leading, MappedPort, Packet, Piece, Plain, PortId, Reason, RxRing, Sink, SlabError,
    Slot, Wakes,
};

use super::held::Held;
use super::{Datapath, Turn, leader_of, set_sleep_ticket};
use crate::frame::flow::bits;
use crate::rules;

/// The most queues, or pairs of them, that a device may have.
pub const QUEUES_MAX: usize = 64;
/// The most frames that a device sends in one turn, so that other ports get theirs.
pub const BURST: usize = 64;
/// Roughly the most bytes in one turn, so that they are still in the cache when they are copied.
pub const BURST_BYTES: usize = 128 << 10;
/// The most bursts taken from the slab in one turn. Draining it faster than one sender fills it
/// lets frames bypass it again soon.
const DRAIN_BURSTS: usize = 4;
/// No further burst is taken from the slab once a turn has spent this long on them.
const DRAIN_TIME: Duration = Duration::from_micros(50);

/// A port whose far side has rings of its own. Several leaders call it at once, and no call may
/// wait for the far side. Sets of queues and of frames are bitmasks. Only one leader transmits from
/// each queue, but any leader may deliver to any queue.
pub trait Device: Send + Sync {
    /// Returns the queues on which the far side may have put frames. A leader asks in each turn.
    fn queues(&self) -> u64;

    /// Sends into the switch at most one burst of the frames that the far side has put on that
    /// queue. Returns whether there were any.
    fn transmit(&self, queue: usize, to: &mut Sending) -> bool;

    /// Delivers the frames in `which` to the far side, or drops and counts them. Returns those that
    /// found no room, which then wait in the port's slab.
    fn receive_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64;

    /// Delivers one frame that is in several pieces or has offloads, or drops and counts it.
    /// Returns false if the frame must wait in the port's slab instead.
    fn receive_one(&self, port: &MappedPort, frame: &dyn Packet) -> bool;

    /// As `receive_one`, for the oldest frame in the port's slab. If it returns false, the next
    /// call brings the same frame, so a device may deliver a frame's segments over several calls.
    fn receive_queued(&self, port: &MappedPort, frame: Frame) -> bool {
        self.receive_one(port, &frame)
    }

    /// Delivers the frames that the device has taken on this thread and kept back. It follows each
    /// burst of `receive_` calls, before the thread turns to another device.
    fn flush(&self, _port: &MappedPort) {}

    /// Returns whether no thread has any frames kept back.
    fn is_flushed(&self) -> bool {
        true
    }

    /// Returns whether the device takes or drops every frame at once, and never makes one wait.
    fn always_has_room(&self) -> bool {
        false
    }

    /// Returns whether a frame may find room in one queue while an earlier frame waits for another.
    /// If so, new frames still wake the leader while some are waiting.
    fn has_several_queues(&self) -> bool {
        false
    }

    /// Returns the `OFFLOAD_` flags that the far side accepts now. The home leader asks in each
    /// turn.
    fn offloads(&self) -> u32;

    /// Called before a leader sleeps. Asks the far side to ring the doorbell when it puts frames
    /// on `queues` and, if `room` is true, when it makes room on any queue. Returns false if the
    /// device cannot ask for that, and must therefore be polled.
    fn fall_asleep(&self, queues: u64, room: bool) -> bool;

    /// Asked after `fall_asleep`, with the same arguments. Returns when to serve the device again even
    /// if nobody rings, for a far side that may not.
    fn wake_after(&self, _queues: u64, _room: bool) -> Option<Duration> {
        None
    }

    /// Tells the far side that it need not ring the doorbell for `queues`, which are being polled.
    fn stay_awake(&self, _queues: u64) {}

    /// Called when a file descriptor that the device has registered with a leader's poller is
    /// ready. `number` is the doorbell number in its token.
    fn on_doorbell(&self, _number: usize) {}
}

/// The handle through which a device sends frames into the switch during one turn.
pub struct Sending<'a, 'b> {
    leading: &'a mut Leading<'b>,
    port: &'a MappedPort,
    held: &'a mut Held,
}

impl Sending<'_, '_> {
    /// Counts frames that were taken from the device and will not be sent. `why` must be one of a
    /// sender's drop reasons, because a receiver's are subtracted from the port's received frames.
    pub fn discard(&mut self, why: Reason, frames: u32) {
        self.port.count_unsent(why, frames.into());
    }

    /// The device's own port.
    pub fn port(&self) -> &MappedPort {
        self.port
    }

    /// Sends a minimum-size frame that the daemon has built, as if the device had sent it.
    pub fn send_own(&mut self, frame: [u8; 60]) {
        let mut padded = [0; 128];
        padded[..60].copy_from_slice(&frame);
        let piece = Piece { at: padded.as_ptr(), slot: Slot { len: 60, ..Slot::default() } };
        // SAFETY: the array goes on for 68 bytes.
        unsafe { self.send(&[piece]) }
    }

    /// Sends frames. Those that cannot go in this turn are copied, so their buffers are free when
    /// this returns.
    ///
    /// # Safety
    /// Each piece, and the 63 bytes after it, must be readable.
    #[inline]
    pub unsafe fn send(&mut self, pieces: &[Piece]) {
        // SAFETY: the caller's promise.
        unsafe { self.held.send(self.leading, pieces) }
    }
}

/// The devices that one leader knows, by port.
pub struct Sinks {
    devices: Box<[Option<DevicePort>]>,
    /// The device that has got frames since the last flush.
    unflushed: Cell<Option<PortId>>,
}
type DevicePort = (Arc<MappedPort>, Arc<dyn Device>);

impl Sinks {
    pub fn new() -> Self {
        Self { devices: (0..PORTS).map(|_| None).collect(), unflushed: Cell::new(None) }
    }

    pub fn set(&mut self, id: PortId, device: Option<DevicePort>) {
        self.devices[id.index()] = device;
    }

    #[inline]
    fn turn_to(&self, receiver: PortId) -> Option<&DevicePort> {
        if self.unflushed.get() != Some(receiver) {
            self.flush();
            self.unflushed.set(Some(receiver));
        }
        self.devices[receiver.index()].as_ref()
    }
}

impl Sink for Sinks {
    fn take_plain(&self, receiver: PortId, frames: &[Plain], which: u64) -> u64 {
        self.turn_to(receiver)
            .map_or(which, |(port, device)| device.receive_plain(port, frames, which))
    }

    fn take_one(&self, receiver: PortId, frame: &dyn Packet) -> bool {
        self.turn_to(receiver).is_some_and(|(port, device)| device.receive_one(port, frame))
    }

    fn flush(&self) {
        let last = self.unflushed.take().and_then(|id| self.devices[id.index()].as_ref());
        last.inspect(|(port, device)| device.flush(port));
    }
}

/// The frames that wait in a device's slab. Its home leader passes them on.
struct Backlog {
    rx: RxRing,
    /// A bitmask of the frames from the ring's head on that are done with, but cannot be released
    /// while an earlier frame waits for another queue.
    handled: u64,
    offloads: Option<u32>,
    waiting: bool,
}

impl Backlog {
    /// Prepares up to `count` of the oldest frames for a device that is sure to take them.
    fn commit(&mut self, port: &MappedPort, count: usize) {
        // Release them before they are delivered, so that a daemon killed here repeats none. Their
        // memory stays ours until our next rxsync, whose checked_head() this store pairs with.
        let count = self.rx.space().min(count as u32);
        self.rx.shared().head.store(self.rx.head().wrapping_add(count), Release);
        // Apply new blocks to queued frames too: a broadcast storm can leave a hundred thousand
        // frames here, and each would go round the loop once more.
        if port.has_blocks() {
            for (i, frame) in (0..count).zip(self.rx.frames()) {
                self.handled |= u64::from(port.withhold(frame.data)) << i;
            }
        }
    }

    /// Offers the oldest frames to the device. Returns how many frames it released from the slab.
    fn deliver_burst(&mut self, port: &MappedPort, device: &dyn Device) -> u32 {
        let (mut plain, mut count) = ([Plain::NONE; BURST], 0);
        for (to, frame) in plain.iter_mut().zip(self.rx.frames()) {
            // SAFETY: the frames are given back only below.
            let Some(frame) = (unsafe { Plain::of(frame) }) else { break };
            (*to, count) = (frame, count + 1);
        }
        if device.always_has_room() {
            self.commit(port, count.max(1));
        }
        if count > 0 {
            let which = u64::MAX >> (BURST - count) & !self.handled;
            self.handled |= which & !device.receive_plain(port, &plain[..count], which);
        } else if let Some(frame) = self.rx.peek(0) {
            self.handled = (self.handled != 0 || device.receive_queued(port, frame)).into();
        }
        let done = self.handled.trailing_ones();
        self.handled = self.handled.checked_shr(done).unwrap_or(0);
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
        // Another leader may have kept back frames that are earlier than those in the slab.
        if !device.is_flushed() {
            self.waiting = true;
            return true;
        }
        let start = Instant::now();
        let has_time = |&burst: &usize| burst == 0 || start.elapsed() < DRAIN_TIME;
        let bursts = (0..DRAIN_BURSTS).take_while(has_time);
        let bursts = bursts.take_while(|_| self.deliver_burst(port, device) > 0).count();
        device.flush(port);
        self.sync(port);
        self.waiting = self.rx.space() > 0;
        if !self.waiting {
            port.set_bypass(true);
        }
        new || bursts > 0
    }
}

/// One leader's share of a device: the queues that this leader serves.
pub struct DeviceDatapath {
    device: Arc<dyn Device>,
    queues: u64,
    /// The queue to try first in the next turn.
    next_queue: usize,
    held: Held,
    /// Only the port's home leader has this.
    backlog: Option<Backlog>,
}

impl DeviceDatapath {
    /// Creates the share of leader number `leader`, out of `leaders`. A lane has only one writer,
    /// so the home leader sends in the port's lanes, and any other in those of its own `leader_id`.
    pub fn new(
        device: Arc<dyn Device>,
        port: &Arc<MappedPort>,
        (leader, leaders): (usize, usize),
        leader_id: PortId,
    ) -> Result<Self, SlabError> {
        let mine = (0..QUEUES_MAX).filter(|&queue| leader_of(port.id(), queue, leaders) == leader);
        let queues = mine.fold(0, |queues, queue| queues | 1 << queue);
        let is_home = queues & 1 != 0;
        let held = Held::new(port, if is_home { port.id() } else { leader_id });
        let mut datapath = Self { device, queues, next_queue: 0, held, backlog: None };
        if is_home {
            port.set_bypass(false);
            // SAFETY: such a port has no client, and only one home.
            let (_, rx) = unsafe { port.slab().rings() }?;
            datapath.backlog = Some(Backlog { rx, handled: 0, offloads: None, waiting: true });
        }
        Ok(datapath)
    }

    /// Sends one burst, from the next queue that has any frames.
    #[inline]
    fn transmit(&mut self, port: &MappedPort, leading: &mut Leading) -> bool {
        let (first, mut to) = (self.next_queue, Sending { leading, port, held: &mut self.held });
        let queues = (self.queues & self.device.queues()).rotate_right(first as u32);
        let mut in_turn = bits(queues).map(|ahead| (first + ahead) % QUEUES_MAX);
        let served = in_turn.find(|&queue| self.device.transmit(queue, &mut to));
        self.next_queue = served.map_or(first, |queue| queue + 1);
        served.is_some()
    }
}

impl Datapath for DeviceDatapath {
    fn serve(&mut self, port: &MappedPort, leading: &mut Leading) -> Turn {
        let drained =
            self.backlog.as_mut().is_some_and(|backlog| backlog.serve(port, &*self.device));
        rules::advance_clock(port);
        self.held.drop_stale(rules::now);
        let resumed = self.held.resume(leading);
        // Frames are taken from the device while others wait for a rate limit. Its own queue could
        // otherwise hold them for seconds.
        let took = !self.held.has_work() && self.transmit(port, leading);
        (drained | resumed | took).into()
    }

    fn flush(&mut self, port: &MappedPort, leading: &mut Leading) -> bool {
        rules::advance_clock(port);
        port.without_delay(|| self.held.resume(leading));
        !self.held.is_empty()
    }

    fn wake_after(&self, _: &MappedPort) -> Option<Duration> {
        let is_blocked = self.backlog.as_ref().is_some_and(|backlog| backlog.waiting);
        let for_device = self.device.wake_after(self.queues, is_blocked);
        self.held.due().map(rules::time_until).into_iter().chain(for_device).min()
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
        // With one queue, new frames could only wait behind the backlog, so their senders need not
        // wake the leader.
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

#[cfg(test)]
mod tests;
