// SPDX-License-Identifier: MIT
//! Whether the peer's core shares a cache with the leader's. A VM is not told, and either thread may
//! move at any moment, so a ring now and then times the read of a line that the peer has just written.

use std::time::{Duration, Instant};

use crate::ports::span::eviction_pays;

/// One burst in this many is timed.
const SAMPLE_EVERY: u8 = 16;
/// On AMD's EPYC, a line takes about 35 ns to come from a shared cache, and 160 ns from another.
const FAR: Duration = Duration::from_nanos(80);
/// The verdict changes only after several samples, since an interrupt can spoil any one.
const VOTES: u8 = 7;

/// The clock decides nothing but speed, so it does not matter if the peer can sway it.
pub struct Distance {
    is_of_use: bool,
    bursts: u8,
    votes_for_far: u8,
}

impl Distance {
    pub fn new() -> Self {
        Self { is_of_use: eviction_pays(), bursts: 0, votes_for_far: 0 }
    }

    /// Counts a burst, and may time `read`. Returns whether the peer is far, on a CPU where
    /// [`eviction_pays`].
    #[inline]
    pub fn is_far<T>(&mut self, read: impl FnOnce() -> T) -> bool {
        self.bursts = (self.bursts + 1) % SAMPLE_EVERY;
        if self.bursts == 0 && self.is_of_use {
            let (start, _, end) = (Instant::now(), read(), Instant::now());
            // Reading the clock takes about as long as a near line does.
            let clock = end.elapsed();
            self.votes_for_far = match end - start > FAR + clock {
                true => VOTES.min(self.votes_for_far + 1),
                false => self.votes_for_far.saturating_sub(1),
            };
        }
        self.votes_for_far > VOTES / 2
    }
}
