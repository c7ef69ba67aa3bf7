// SPDX-License-Identifier: MIT
//! How often to look at a ring whose peer will not wake us.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(1);
/// Ten looks a second cost a leader next to nothing.
pub const LONGEST: Duration = Duration::from_millis(100);

/// A pause that doubles with each look that finds nothing.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    #[inline]
    pub fn reset(&mut self) {
        self.0 = Duration::ZERO;
    }

    pub fn next(&mut self, longest: Duration) -> Duration {
        self.0 = (2 * self.0).clamp(FIRST, longest);
        self.0
    }
}
