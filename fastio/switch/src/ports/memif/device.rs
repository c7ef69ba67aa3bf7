// SPDX-License-Identifier: MIT
//! A connected peer's rings, as the leaders see them.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::epoll::EpollFlags;
use pvio_core::{MappedPort, Packet, Plain, Reason};

use super::connection::Connection;
use super::rings::{Inbound, RingError};
use crate::fabric::Notifier;
use crate::frame::flow::{bits, queue_for, spread};
use crate::leader::device::{Device, Sending};
use crate::leader::{Wiring, token};
use crate::ports::batch::Batch;
use crate::ports::fault::Fault;
use crate::sys::lock;
use crate::sys::poller::{Bell, Watch};

const FLOODED: &str = "its program interrupts the switch without sending frames, so the switch \
    polls it instead, which delays frames by up to 4 ms; do not transmit empty bursts";

/// The device of one connection.
pub struct Memif {
    pub(super) connection: Arc<Connection>,
    /// The peer has broken a rule of the rings. No ring is served while this is raised.
    pub fault: Fault,
    /// Raised once a ring's interrupts are ignored. The link stays up.
    pub(super) flooded: Fault,
    /// Whether frames are taken from the peer yet.
    is_open: AtomicBool,
    watches: Mutex<Vec<Option<Watch>>>,
    bell: Bell,
}

/// A bitmask of that many queues.
#[inline]
fn first(count: usize) -> u64 {
    u64::MAX.checked_shr(64 - count as u32).unwrap_or(0)
}

impl Memif {
    /// Has the peer's interrupts wake the leaders. They take no frames until [`Memif::open`].
    pub fn new(
        connection: Arc<Connection>,
        wiring: &Wiring,
        notifier: &Notifier,
    ) -> nix::Result<Arc<Self>> {
        let watch = |(queue, doorbell)| {
            let watch = wiring.poller(queue).watch(doorbell, token(wiring.id, Some(queue)))?;
            watch.change(EpollFlags::EPOLLIN | EpollFlags::EPOLLET).map(|()| Some(watch))
        };
        let watches = connection.doorbells().enumerate().map(watch).collect::<Result<_, _>>()?;
        Ok(Arc::new(Self {
            connection,
            fault: Fault::new(notifier),
            flooded: Fault::new(notifier),
            is_open: false.into(),
            watches: Mutex::new(watches),
            bell: wiring.bell.clone(),
        }))
    }

    /// Lets the leaders take the peer's frames. After a restart this comes once all ports are back,
    /// so that the frames which have waited on the rings find their receivers.
    pub fn open(&self) {
        self.is_open.store(true, SeqCst);
        self.bell.ring();
    }

    /// Stops the peer from waking the leaders.
    pub(super) fn close(&self) {
        lock(&self.watches).clear();
    }

    fn inbound(&self, queues: u64) -> impl Iterator<Item = &Mutex<Inbound>> {
        let rings = &self.connection.inbound;
        bits(queues & first(rings.len())).map(|queue| &rings[queue])
    }

    #[inline]
    fn check<T: Default>(&self, result: Result<T, RingError>) -> T {
        result.inspect_err(|error| self.fault.raise(error)).unwrap_or_default()
    }

    /// Offers the frames in `which` to one ring, and returns those that found no room.
    #[inline]
    fn offer<'a, P: Packet + ?Sized + 'a>(
        &self,
        port: &MappedPort,
        queue: usize,
        frame: impl Fn(usize) -> &'a P,
        which: u64,
    ) -> u64 {
        let (rings, mut batch) = (&self.connection.outbound, Batch::of(which));
        self.check(lock(&rings[queue]).receive(&frame, &mut batch, rings.len() == 1));
        batch.count_drops(port, frame)
    }

    /// The rings on which the peer receives. If there is none, it drops the frames in `which`.
    #[inline]
    fn receivers<'a, P: Packet + ?Sized + 'a>(
        &self,
        port: &MappedPort,
        frame: impl Fn(usize) -> &'a P,
        which: u64,
    ) -> Option<u64> {
        let queues = first(self.connection.outbound.len());
        if queues == 0 || self.fault.is_raised() {
            port.drop_frames(Reason::LinkDown, frame, which);
            return None;
        }
        Some(queues)
    }
}

impl Device for Memif {
    fn queues(&self) -> u64 {
        let is_served = self.is_open.load(SeqCst) && !self.fault.is_raised();
        if is_served { first(self.connection.inbound.len()) } else { 0 }
    }

    fn transmit(&self, queue: usize, to: &mut Sending) -> bool {
        self.check(lock(&self.connection.inbound[queue]).transmit(to))
    }

    fn receive_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        self.receivers(port, |i| &frames[i], which).map_or(0, |queues| {
            spread(frames, which, queues, |queue, own| self.offer(port, queue, |i| &frames[i], own))
        })
    }

    fn receive_one(&self, port: &MappedPort, frame: &dyn Packet) -> bool {
        self.receivers(port, |_| frame, 1)
            .is_none_or(|queues| self.offer(port, queue_for(frame, queues), |_| frame, 1) == 0)
    }

    fn has_several_queues(&self) -> bool {
        self.connection.outbound.len() > 1
    }

    /// memif's descriptors have no field for any, so the body finishes each frame first.
    fn offloads(&self) -> u32 {
        0
    }

    fn fall_asleep(&self, queues: u64, _room: bool) -> bool {
        self.inbound(queues).for_each(|ring| lock(ring).fall_asleep());
        true
    }

    fn wake_after(&self, queues: u64, room: bool) -> Option<Duration> {
        // Only the home leader hears the bell of `open`.
        let for_opening = (!self.is_open.load(SeqCst)).then_some(Duration::ZERO);
        let for_frames = self.inbound(queues).filter_map(|ring| lock(ring).wake_after());
        let outbound = self.connection.outbound.iter().filter(|_| room);
        for_frames.chain(outbound.map(|ring| lock(ring).wake_after())).chain(for_opening).min()
    }

    fn on_doorbell(&self, queue: usize) {
        if self.connection.inbound.get(queue).is_some_and(|ring| !lock(ring).on_interrupt()) {
            lock(&self.watches).get_mut(queue).map(Option::take);
            self.flooded.raise(FLOODED);
        }
    }
}
