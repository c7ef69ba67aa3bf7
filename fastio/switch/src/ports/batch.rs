// SPDX-License-Identifier: MIT
//! What becomes of the frames that are offered to one of a device's receive rings.

use std::time::{Duration, Instant};

use pvio_core::{MappedPort, Packet, Reason};

/// How long a full receive queue may hold up the frames for the port's other queues. After that,
/// its own frames are dropped until it has room again.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// The frames on their way into one ring, as bitmasks. A frame in none of them has been delivered.
#[derive(Clone, Copy)]
pub struct Batch {
    /// Frames that have found no room yet.
    pub left: u64,
    /// Frames that are too long for the receiver, or need an offload that it lacks.
    pub unfit: u64,
    /// Frames to drop, because the ring has been full for too long and holds up the other queues.
    pub stalled: u64,
}

impl Batch {
    /// The frames in `which`, before any has been offered.
    #[inline]
    pub fn of(which: u64) -> Self {
        Self { left: which, unfit: 0, stalled: 0 }
    }

    /// Counts the frames that were dropped, and returns those that must wait for room.
    #[inline]
    pub fn count_drops<'a, P: Packet + ?Sized + 'a>(
        self,
        port: &MappedPort,
        frame: impl Fn(usize) -> &'a P,
    ) -> u64 {
        if self.unfit | self.stalled != 0 {
            port.drop_frames(Reason::TooLong, &frame, self.unfit);
            port.drop_frames(Reason::Refused, &frame, self.stalled);
        }
        self.left
    }
}

/// Since when a ring has had no room.
#[derive(Default)]
pub struct StallTimer(Option<Instant>);

impl StallTimer {
    /// Follows each offer. Unless the ring `may_wait`, as when it has just taken a frame, the frames
    /// that are left become `batch.stalled` once that has gone on for `STALL_TIMEOUT`.
    #[inline]
    pub fn judge(&mut self, batch: &mut Batch, may_wait: bool) {
        if may_wait {
            self.0 = None;
        } else if batch.left != 0
            && self.0.get_or_insert_with(Instant::now).elapsed() > STALL_TIMEOUT
        {
            batch.stalled = std::mem::take(&mut batch.left);
        }
    }
}
