// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A port's counters and drop reasons, which `body/counters.h` lists.
#![forbid(unsafe_code)]

use crate::Counters;

include!("generated/counters.rs");
include!("generated/reason.rs");

impl Counters {
    /// Returns the number of frames that were dropped for that reason.
    pub fn dropped(&self, why: Reason) -> u64 {
        self.drops[why as usize]
    }
}
