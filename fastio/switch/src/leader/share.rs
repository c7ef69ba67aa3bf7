// SPDX-License-Identifier: MIT
//! The part of a port that one leader serves.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::epoll::EpollFlags;
use pvio_core::abi::PORTS;
use pvio_core::{Leading, MappedPort, PortId, Ticket, Wakes};

use super::Nanos;
use super::datapath::{Datapath, Turn, token};
use super::moderation::{Moderation, Traffic};
use crate::sys::poller::{Bell, Watch, WatchGroup};

/// How many shares a leader can have. Once a device's home has moved, its new leader has two shares
/// of it.
pub const SHARES: usize = 2 * PORTS;

/// The shortest sleep of a port that has asked to be served again, which bounds its wake-ups.
const SHORTEST_SLEEP: Nanos = 1_000_000;

/// Where a leader keeps a port's home share.
pub fn home_slot(id: PortId) -> usize {
    2 * id.index()
}

/// Where a leader keeps its share of a device's other queues.
pub fn queues_slot(id: PortId) -> usize {
    home_slot(id) + 1
}

/// A port's *home share* runs its rxsync and sends in its lanes. All that it needs is in here, so it
/// can pass to another leader. Any other share sends in its leader's lanes, and must stay.
pub struct Share {
    pub port: Arc<MappedPort>,
    pub datapath: Box<dyn Datapath>,
    /// Only the home share has this.
    bell_watch: Option<Watch>,
    doorbell_watch: Option<Watch>,
    watches: WatchGroup,
    pub moderation: Moderation,
    /// It is not the leader's, or a port that moves could repeat a ticket that has been rung for.
    ticket: Ticket,
    pub is_polled: bool,
    /// Its last turn found no work, and nobody has rung since.
    pub is_quiet: bool,
    pub last_work: Nanos,
    /// When the leader should next check whether it is still worth polling.
    pub next_review: Nanos,
    /// The time of its turns with work, since its leader last measured its load.
    pub busy: Nanos,
    /// It may not pass to another leader before this.
    pub settled_at: Nanos,
}

impl Share {
    /// With the port's `bell`, it is the home share.
    pub fn new(
        port: &Arc<MappedPort>,
        datapath: Box<dyn Datapath>,
        bell: Option<&Bell>,
        watches: WatchGroup,
    ) -> nix::Result<Box<Self>> {
        let doorbell_watch =
            datapath.doorbell().map(|fd| watches.watch(fd, token(port.id(), Some(0))));
        let bell_watch = bell.map(|bell| watches.watch(&bell.0, token(port.id(), None)));
        Ok(Box::new(Self {
            port: port.clone(),
            datapath,
            bell_watch: bell_watch.transpose()?,
            doorbell_watch: doorbell_watch.transpose()?,
            watches,
            moderation: Moderation::default(),
            ticket: Ticket::fresh(),
            is_polled: false,
            is_quiet: false,
            last_work: 0,
            next_review: 0,
            busy: 0,
            settled_at: 0,
        }))
    }

    pub fn is_home(&self) -> bool {
        self.bell_watch.is_some()
    }

    pub fn slot(&self) -> usize {
        if self.is_home() { home_slot(self.port.id()) } else { queues_slot(self.port.id()) }
    }

    /// Spares the leader a read for each wake-up. It is done only once the leader has the share,
    /// because an edge that came earlier would be lost.
    pub fn switch_to_edges(&self) {
        for watch in self.doorbell_watch.iter().chain(&self.bell_watch) {
            // It is in the set, so this cannot fail.
            let _ = watch.change(EpollFlags::EPOLLIN | EpollFlags::EPOLLET);
        }
    }

    pub fn on_doorbell(&mut self, number: usize, wakes: &mut Wakes) {
        if !self.datapath.on_doorbell(&self.port, number, wakes) {
            self.doorbell_watch = None;
        }
    }

    /// Ends the polling, unless a last turn finds work. Returns that turn, and when to serve the
    /// share again even if nobody rings.
    pub fn rest(
        &mut self,
        now: Nanos,
        may_nap: bool,
        leading: &mut Leading,
    ) -> (Turn, Option<Nanos>) {
        let traffic = || {
            let counters = self.port.counters();
            Traffic {
                frames: counters.tx_frames.wrapping_add(counters.rx_frames),
                bytes: counters.tx_bytes.wrapping_add(counters.rx_bytes),
            }
        };
        let nap_end = if may_nap { self.moderation.nap_until(now, traffic) } else { None };
        // To its far side, a port that naps looks polled, so only the kernel still rings for it.
        self.watches.mute_levels(nap_end.is_some());
        self.is_polled = nap_end.is_none()
            && !self.datapath.fall_asleep(&self.port, self.ticket.issue(), leading);
        if self.is_polled {
            self.datapath.stay_awake(&self.port);
            return (true.into(), None);
        }
        let after = |time: Duration| now + SHORTEST_SLEEP.max(time.as_nanos() as Nanos);
        (false.into(), nap_end.or_else(|| self.datapath.wake_after(&self.port).map(after)))
    }
}
