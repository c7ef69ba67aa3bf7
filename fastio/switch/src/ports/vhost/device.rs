// SPDX-License-Identifier: MIT
//! A `vhost-user` port's queues, which its session thread and the leaders share. Only those threads
//! take a queue's lock, and none waits for the front end while it holds one.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use nix::sys::socket::SockType;
use pvio_control::Mac;
use pvio_core::{Frame, MappedPort, Packet, Plain};

use super::rings::memory::{REMOVED, RingError};
use super::rings::queue::{Queue, State};
use crate::fabric::Notifier;
use crate::frame::flow::bits;
use crate::leader::Wiring;
use crate::leader::device::{Device, QUEUES_MAX, Sending};
use crate::ports::LinkReport;
use crate::ports::fault::Fault;
use crate::ports::peer_socket::{PeerSocket, SocketRole};
use crate::sys::{eventfd, lock};

/// The offsets of a pair's two queues: virtio-net numbers them `2 * pair + RX` and `2 * pair + TX`.
pub const RX: usize = 0;
const TX: usize = 1;

/// How many kicks a healthy RX and TX queue may get before it has any buffer. We send one as we
/// start a queue, and DPDK's driver sends another on a TX queue.
const STARTING_KICKS: [u64; 2] = [1, 2];
const UNSHARED: &str =
    "its guest kicks, but its rings stay empty; give QEMU a memory backend with share=on";
const SENT_FROM_UNMAPPED: &str = "frames are dropped as bad_offset, because its guest sends them \
    straight from an NVDIMM or other memory whose file could stall the switch; put that file on \
    tmpfs, or turn off sendfile in the guest";

/// The virtio-net device of one port. It outlives the front ends that connect to it.
pub struct Vhost {
    pub(super) queues: [Mutex<Option<Box<Queue>>>; 2 * QUEUES_MAX],
    /// For `RX` and for `TX`, a bitmask of the pairs whose queue is running.
    pub(super) running: [AtomicU64; 2],
    pub(super) offloads: AtomicU32,
    /// The home leader has asked for kicks on the RX queues, because frames wait for buffers.
    pub(super) wants_room: AtomicBool,
    /// The MAC address that SEND_RARP has asked us to announce, or 0.
    pub(super) mac_to_announce: AtomicU64,
    /// How many segments of the slab's oldest frame the guest already has.
    pub(super) segments_delivered: AtomicUsize,
    /// Bitmasks like `running`, of the queues that need a memory region which has been removed. A
    /// queue's bit changes only under its lock.
    pub(super) awaits_memory: [AtomicU64; 2],
    /// The guest or its front end broke the protocol. No queue is served while this is raised.
    pub(super) fault: Fault,
    /// The guest kicks but its rings read as zeros, so its memory is probably not shared with us.
    pub(super) unshared_memory: Fault,
    /// The guest has sent frames from a region that we do not map. The link stays up.
    pub(super) unmapped_buffers: Fault,
    /// Frames may have been lost when the previous daemon ended. This is only logged.
    pub(super) lost_in_crash: Fault,
    pub(super) socket: PeerSocket,
    pub(super) wiring: Wiring,
    pub(super) notifier: Notifier,
}

/// Builds the RARP request (RFC 903) that QEMU sends for a guest that has migrated.
fn rarp_request(Mac(mac): Mac) -> [u8; 60] {
    let mut frame = [0; 60];
    frame[..6].fill(0xff);
    frame[12..22].copy_from_slice(&[0x80, 0x35, 0, 1, 8, 0, 6, 4, 0, 3]);
    [6, 22, 32].into_iter().for_each(|at| frame[at..at + 6].copy_from_slice(&mac));
    frame
}

impl Vhost {
    /// Creates a device with no running queues. No front end is served until `session::start`.
    pub fn new(role: SocketRole, wiring: Wiring, notifier: Notifier) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            queues: [const { Mutex::new(None) }; _],
            running: Default::default(),
            offloads: 0.into(),
            wants_room: false.into(),
            mac_to_announce: 0.into(),
            segments_delivered: 0.into(),
            awaits_memory: Default::default(),
            unmapped_buffers: Fault::new(&notifier),
            lost_in_crash: Fault::new(&notifier),
            fault: Fault::new(&notifier),
            unshared_memory: Fault::new(&notifier),
            socket: PeerSocket::new(role, SockType::Stream, &notifier)?,
            wiring,
            notifier,
        }))
    }

    /// Returns how many queue pairs have a running receive queue.
    pub fn queue_pairs(&self) -> u16 {
        self.pairs(RX).count_ones() as u16
    }

    /// Reports why the link is down, if it is, and any advice for the operator.
    pub fn link(&self) -> LinkReport {
        let waiting = || match self.socket.peer() {
            None => self.socket.why_unconnected("QEMU or other front end"),
            Some(_) => "its guest has not started the device".to_owned(),
        };
        let awaits_memory = self.awaits_memory.iter().any(|pairs| pairs.load(Relaxed) != 0);
        let down = self
            .fault
            .reason()
            .or(self.unshared_memory.reason())
            .or_else(|| awaits_memory.then(|| REMOVED.to_owned()))
            .or_else(|| (self.queue_pairs() == 0).then(waiting));
        LinkReport { down, advice: self.unmapped_buffers.reason(), ..LinkReport::default() }
    }

    /// Logs what has gone wrong since the last call, under that port's name.
    pub fn log_faults(&self, port: &str) {
        let all = [
            &self.fault,
            &self.unshared_memory,
            &self.unmapped_buffers,
            &self.lost_in_crash,
            &self.socket.unreachable,
        ];
        all.into_iter().for_each(|fault| fault.log(port));
    }

    /// Returns a bitmask of the pairs whose `RX` or `TX` queue is running, or 0 after a fault.
    #[inline]
    pub(super) fn pairs(&self, direction: usize) -> u64 {
        if self.fault.is_raised() { 0 } else { self.running[direction].load(SeqCst) }
    }

    #[cold]
    fn disable(&self, queue: &Queue, error: RingError) {
        if !self.fault.is_raised() {
            queue.error.iter().for_each(|fd| eventfd::ring(fd));
        }
        self.fault.raise(format_args!(
            "it is disabled, because {error}; reset its device, or restart its guest"
        ));
        // Wake the home leader to drop the frames that wait for room, which will now never come.
        self.wiring.bell.ring();
    }

    /// Records whether a queue is waiting for a removed memory region. Returns the previous value.
    pub(super) fn set_awaits_memory(&self, index: usize, awaits: bool) -> bool {
        let (word, bit) = (&self.awaits_memory[index % 2], 1 << (index / 2));
        let old = if awaits { word.fetch_or(bit, Relaxed) } else { word.fetch_and(!bit, Relaxed) };
        old & bit != 0
    }

    /// Runs `work` under the queue's lock and returns its result. Returns false if the queue is
    /// stopped, the device is disabled, or `work` fails. A failure disables the device, except for
    /// `REMOVED`, after which the queue waits for the region to come back.
    #[inline]
    pub(super) fn with_queue(
        &self,
        index: usize,
        work: impl FnOnce(&mut Queue) -> Result<bool, RingError>,
    ) -> bool {
        let mut queue = lock(&self.queues[index]);
        let Some(queue) = queue.as_mut().filter(|_| !self.fault.is_raised()) else { return false };
        work(queue).unwrap_or_else(|error| {
            match error {
                REMOVED => _ = self.set_awaits_memory(index, true),
                _ => self.disable(queue, error),
            }
            false
        })
    }

    fn ask_for_kicks(&self, direction: usize, pairs: u64, on: bool) {
        for pair in bits(pairs & self.pairs(direction)) {
            lock(&self.queues[2 * pair + direction])
                .iter_mut()
                .for_each(|queue| queue.ask_for_kicks(on));
        }
    }
}

impl Device for Vhost {
    fn queues(&self) -> u64 {
        self.pairs(TX) | u64::from(self.mac_to_announce.load(Relaxed) != 0)
    }

    fn transmit(&self, pair: usize, to: &mut Sending) -> bool {
        if pair == 0 && self.mac_to_announce.load(Relaxed) != 0 {
            let [mac @ .., _, _] = self.mac_to_announce.swap(0, Relaxed).to_le_bytes();
            to.send_own(rarp_request(Mac(mac)));
            return true;
        }
        let moved = self.with_queue(2 * pair + TX, |queue| {
            let moved = queue.transmit(to);
            if queue.has_sent_from_unmapped() && !self.unmapped_buffers.is_raised() {
                self.unmapped_buffers.raise(SENT_FROM_UNMAPPED);
            }
            moved
        });
        if moved && self.unshared_memory.is_raised() {
            self.unshared_memory.clear();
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
        if queue.flood.is_flooded(&queue.kick) {
            self.disable(queue, "its guest floods the doorbell");
        }
        if queue.state == State::AwaitsKick && queue.flood.signals > 0 {
            queue.state = State::Disabled;
        }
        if self.fault.is_raised() {
            queue.watch = None;
        } else if queue.flood.signals > STARTING_KICKS[index % 2] && queue.is_blank() {
            self.unshared_memory.raise(UNSHARED);
        }
    }
}
