// SPDX-License-Identifier: MIT
//! What a leader needs of a port: a way to move its frames, and to let it sleep.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pvio_core::{Claim, Leading, MappedPort, PortId, Wakes};

use super::device::Device;

/// What came of serving a port once.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// Some frame or slot has moved, so the port is worth polling again.
    pub moved: bool,
    /// Its receive ring has just become full.
    pub filled: bool,
}

impl From<bool> for Turn {
    fn from(moved: bool) -> Self {
        Self { moved, filled: false }
    }
}

/// One leader's part of a port. One leader at a time calls it, though not always the same one. No
/// call may wait, and only a slow path may allocate.
pub trait Datapath: Send {
    /// The descriptor that the leader should watch as doorbell 0. It wakes the leader once for each
    /// write, so it need never be read. It is asked once, before the port joins. Further doorbells
    /// are watched through [`Wiring`](super::Wiring).
    fn doorbell(&self) -> Option<&Arc<OwnedFd>> {
        None
    }

    /// Moves a bounded batch of frames in each direction.
    fn serve(&mut self, port: &MappedPort, leading: &mut Leading) -> Turn;

    /// The leader polls the port from now on, so nobody need ring for it.
    fn stay_awake(&mut self, port: &MappedPort) {
        set_sleep_ticket(port, 0);
    }

    /// The leader means to stop polling. This asks to be rung with that ticket, and then looks for
    /// work once more. It returns false if it found any, and the leader then calls `stay_awake`.
    fn fall_asleep(&mut self, port: &MappedPort, ticket: u32, leading: &mut Leading) -> bool;

    /// Asked each time `fall_asleep` has returned true. The leader serves the port again after that
    /// long, or up to a millisecond later, even if nobody rings. With `None` it waits to be rung.
    /// The default is for the frames that a rate limit delays on the slab's transmit ring.
    fn wake_after(&self, port: &MappedPort) -> Option<Duration> {
        port.due().map(crate::rules::time_until)
    }

    /// That doorbell has rung; `serve` follows. Returning false stops the watch on doorbell 0.
    fn on_doorbell(&mut self, _port: &MappedPort, _number: usize, _wakes: &mut Wakes) -> bool {
        true
    }

    /// Whether gated guests are polling the port, so that the leader would only take work from them.
    fn is_polled_by_guests(&self) -> bool {
        false
    }

    /// The port is leaving, or the leader is stopping. Sends some of the frames that only this
    /// process has, with no delay for a rate limit, and returns whether any are left.
    fn flush(&mut self, _port: &MappedPort, _leading: &mut Leading) -> bool {
        false
    }

    /// Whether the frames that are left on its transmit ring should be sent when the port leaves.
    fn drains_on_removal(&self, _port: &MappedPort) -> bool {
        false
    }
}

/// How the leaders serve a port.
pub enum Service {
    /// They do not, because its program runs the body itself.
    Direct,
    /// One leader serves all of it.
    Single(Box<dyn Datapath>),
    /// It has rings of its own. The leaders share its queues, and copy frames straight into them.
    Device(Arc<dyn Device>),
}

/// Has the port's senders ring with that ticket; 0 is for not ringing. Only the leader that runs
/// the port's rxsync may call this.
#[inline]
pub fn set_sleep_ticket(port: &MappedPort, ticket: u32) {
    // A gated guest runs its own rxsync, so the word is its own.
    if port.claim() != Claim::Gated {
        port.sleeps().store(ticket, Relaxed);
    }
}

/// The token by which a leader knows a port's doorbell of that number, or with `None` its bell.
pub fn token(id: PortId, doorbell: Option<usize>) -> u64 {
    (doorbell.map_or(0, |number| number + 1) << 16 | id.index()) as u64
}

pub fn from_token(token: u64) -> Option<(PortId, Option<usize>)> {
    Some((PortId::new(token as u16 as usize)?, (token as usize >> 16).checked_sub(1)))
}
