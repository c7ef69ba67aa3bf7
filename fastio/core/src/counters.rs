// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A port's counters and drop reasons, which `body/counters.h` lists.
#![forbid(unsafe_code)]

use crate::Counters;

include!("generated/counters.rs");
include!("generated/reason.rs");

impl Reason {
    /// Returns whether it is counted on the port that sent the frame, and not on its receiver.
    pub fn is_senders(self) -> bool {
        self as u32 <= Self::TxFull as u32
    }
}

impl Counters {
    /// Returns the number of frames that were dropped for that reason.
    pub fn dropped(&self, why: Reason) -> u64 {
        self.drops[why as usize]
    }
}
