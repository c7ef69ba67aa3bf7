// SPDX-License-Identifier: MIT
//! An `xdp` port's queues, as the leaders see them.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use nix::errno::Errno;
use pvio_core::{MappedPort, Packet, Plain, Reason};

use super::advice::{self, Symptoms};
use super::overruns::Overruns;
use super::rings::{Incoming, Outgoing};
use crate::frame::flow::{bits, queue_for, spread};
use crate::leader::device::{Device, Sending};
use crate::leader::{Wiring, token};
use crate::ports::{LinkReport, Side};
use crate::sys::ethtool::Interface;
use crate::sys::lock;
use crate::sys::netlink::{Link, LinkId};
use crate::sys::poller::{Bell, Watch};

/// The bytes that a frame may have beyond the MTU: an Ethernet header and two VLAN tags.
pub const HEADERS: usize = 22;

pub struct Xdp {
    /// Declared first, so that the program is detached before the sockets are closed.
    _program: [OwnedFd; 2],
    incoming: Vec<Mutex<Incoming>>,
    outgoing: Vec<Mutex<Outgoing>>,
    /// A bitmask of the queues whose TX ring still holds frames that the kernel has not taken.
    unsent: AtomicU64,
    /// The longest frame that a buffer holds.
    room: usize,
    /// The longest frame that fits both a buffer and the interface's current MTU.
    longest: AtomicUsize,
    up: AtomicBool,
    /// While the NIC strips VLAN tags, we discard all its frames: they could join the wrong VLAN.
    strips_vlans: AtomicBool,
    /// Whether an SCTP packet has come without its CRC. It is `None` for a physical NIC, because
    /// only a software interface delivers partial checksums.
    unfinished_sctp: Option<AtomicBool>,
    overruns: Overruns,
    interface: Interface,
    /// Wakes the port's home leader, once it has one.
    bell: OnceLock<Bell>,
}

impl Xdp {
    /// `room` is the longest frame that a buffer holds.
    pub fn new(
        (interface, link): (Interface, &Link),
        program: [OwnedFd; 2],
        (incoming, outgoing): (Vec<Incoming>, Vec<Outgoing>),
        overruns: Overruns,
        room: usize,
    ) -> Self {
        Self {
            _program: program,
            incoming: incoming.into_iter().map(Mutex::new).collect(),
            outgoing: outgoing.into_iter().map(Mutex::new).collect(),
            unsent: 0.into(),
            room,
            longest: 0.into(),
            up: false.into(),
            strips_vlans: false.into(),
            unfinished_sctp: link.kind.is_some().then(AtomicBool::default),
            overruns,
            interface,
            bell: OnceLock::new(),
        }
    }

    /// Registers each queue's socket with its leader's poller, until the returned watches are
    /// dropped.
    pub fn connect(&self, wiring: &Wiring) -> nix::Result<Vec<Watch>> {
        self.bell.get_or_init(|| wiring.bell.clone());
        let watch = |(queue, incoming)| {
            let incoming: &Incoming = &lock(incoming);
            wiring.poller(queue).watch(&incoming.fd, token(wiring.id, Some(queue)))
        };
        self.incoming.iter().enumerate().map(watch).collect()
    }

    fn wake_leader(&self) {
        self.bell.get().inspect(|bell| bell.ring());
    }

    pub fn link_id(&self) -> LinkId {
        LinkId { nsid: None, index: self.interface.index }
    }

    /// Returns why the sockets no longer match the interface, if the port must be opened again.
    pub fn why_stale(&self) -> Option<&'static str> {
        match self.interface.mtu() {
            Err(Errno::ENODEV | Errno::ENXIO) => {
                Some("its interface has been deleted, or moved away")
            }
            Ok(mtu) if mtu + HEADERS > self.room => Some("its interface's MTU has grown"),
            Ok(_) if self.interface.queues().0 != self.incoming.len() => {
                Some("its interface's queues have changed")
            }
            // An interface that left the namespace and came back keeps its index, but loses our
            // sockets.
            _ => self.overruns.is_unbound().then_some("its interface has been made again"),
        }
    }

    /// Reports why the link is down, if it is, and any advice for the operator.
    pub fn link(&self) -> LinkReport {
        let advise = |unfinished_sctp: &AtomicBool| {
            let seen = Symptoms {
                too_long: self.overruns.any_too_long(),
                unfinished_sctp: unfinished_sctp.load(Relaxed),
            };
            advice::advice(&self.interface.describe().ok()?, seen)
        };
        LinkReport {
            down: self.why_down().map(str::to_owned),
            advice: self.unfinished_sctp.as_ref().and_then(advise),
            side: Side::Uplink,
        }
    }

    /// Returns how many incoming frames were lost before they reached the switch, since the last
    /// call.
    pub fn take_overruns(&self) -> u64 {
        self.overruns.take(&self.interface)
    }

    fn why_down(&self) -> Option<&'static str> {
        match self.interface.link() {
            Err(_) => Some("its interface has been deleted, or moved away"),
            _ if self.strips_vlans.load(Relaxed) => Some(
                "its interface now strips VLAN tags, so tagged frames would join the wrong VLAN; turn that off with `ethtool -K INTERFACE rxvlan off rx-vlan-stag-hw-parse off`",
            ),
            Ok((false, _)) => Some("its interface is down; bring it up with `ip link set`"),
            Ok((_, false)) => {
                Some("its interface has no carrier; check the cable and its other end")
            }
            _ => None,
        }
    }

    /// Reads the interface's link state, MTU and VLAN stripping again, for the leaders to act on.
    pub fn follow_link(&self) {
        let strips_vlans = self.interface.strips_vlans();
        if !strips_vlans && self.strips_vlans.load(Relaxed) {
            // Stripping has just ended, but the RX rings may still hold frames that lost their
            // tags.
            self.overruns.add(self.incoming.iter().map(|socket| lock(socket).discard()).sum());
        }
        self.strips_vlans.store(strips_vlans, Relaxed);
        self.longest.store(self.room.min(self.interface.mtu().unwrap_or(0) + HEADERS), Relaxed);
        let up = self.why_down().is_none();
        if self.up.swap(up, Relaxed) != up {
            self.wake_leader();
        }
    }

    fn flush(&self, port: &MappedPort, queue: usize, outgoing: &mut Outgoing) {
        let sent = outgoing.flush(port);
        if sent == (self.unsent.load(Relaxed) & 1 << queue != 0) {
            self.unsent.fetch_xor(1 << queue, Relaxed);
            // Only the home leader retries unsent frames, and this may be running on another.
            self.wake_leader();
        }
    }

    /// Sends the frames in the bitmask `left` on one of the NIC's queues, or drops and counts them.
    /// Returns those that must wait for a free buffer.
    fn fill<'a, P: Packet + ?Sized + 'a>(
        &self,
        port: &MappedPort,
        queue: usize,
        frame: impl Fn(usize) -> &'a P,
        mut left: u64,
    ) -> u64 {
        if !self.up.load(Relaxed) {
            port.drop_frames(Reason::LinkDown, frame, left);
            return 0;
        }
        let (mut outgoing, longest) = (lock(&self.outgoing[queue]), self.longest.load(Relaxed));
        for i in bits(left) {
            if frame(i).slot().len as usize > longest {
                port.drop_frame(Reason::TooLong, frame(i));
            } else if !outgoing.push(frame(i)) {
                break;
            }
            left &= !(1 << i);
        }
        self.flush(port, queue, &mut outgoing);
        left
    }

    fn sending_queues(&self) -> u64 {
        u64::MAX >> (64 - self.outgoing.len())
    }
}

impl Device for Xdp {
    fn queues(&self) -> u64 {
        u64::MAX >> (64 - self.incoming.len())
    }

    fn transmit(&self, queue: usize, to: &mut Sending) -> bool {
        if queue == 0 && self.up.load(Relaxed) {
            bits(self.unsent.load(Relaxed))
                .for_each(|queue| self.flush(to.port(), queue, &mut lock(&self.outgoing[queue])));
        }
        let mut socket = lock(&self.incoming[queue]);
        if self.strips_vlans.load(Relaxed) {
            let discarded = socket.discard();
            self.overruns.add(discarded);
            return discarded > 0;
        }
        socket.transmit(to, self.unfinished_sctp.as_ref())
    }

    fn receive_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        spread(frames, which, self.sending_queues(), |queue, which| {
            self.fill(port, queue, |i| &frames[i], which)
        })
    }

    fn receive_one(&self, port: &MappedPort, frame: &dyn Packet) -> bool {
        self.fill(port, queue_for(frame, self.sending_queues()), |_| frame, 1) == 0
    }

    fn offloads(&self) -> u32 {
        0
    }

    /// The kernel does not tell us when a busy NIC has room again, so the leader must poll while
    /// frames are waiting or unsent.
    fn fall_asleep(&self, queues: u64, room: bool) -> bool {
        !room && (queues & 1 == 0 || self.unsent.load(Relaxed) == 0 || !self.up.load(Relaxed))
    }
}
