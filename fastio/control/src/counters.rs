// SPDX-License-Identifier: MIT
//! A port's counters as the protocol has them. The body's `counters.h` is the one list of them.

use std::collections::BTreeMap;

use pvio_core::{Counters, Reason};
use serde::{Deserialize, Serialize};

/// One of the numbers in [`PortCounters`].
pub struct Counter {
    /// Its key in JSON.
    pub name: &'static str,
    /// One sentence.
    pub help: &'static str,
    /// Reads it.
    pub get: fn(&PortCounters) -> u64,
}

macro_rules! declare_counters {
    ($($name:ident $help:literal)*) => {
        /// Totals over all the programs and guests that have had a port.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct PortCounters {
            $(#[doc = $help] pub $name: u64,)*
            /// Dropped frames, by the name of the reason.
            pub drops: BTreeMap<String, u64>,
        }

        impl PortCounters {
            /// All but the drops.
            pub const ALL: &[Counter] =
                &[$(Counter { name: stringify!($name), help: $help, get: |all| all.$name }),*];

            /// Adds the counters of an attachment.
            pub fn add(&mut self, counters: &Counters) {
                $(self.$name += counters.$name;)*
                Reason::ALL.into_iter().for_each(|why| self.add_drops(why, counters.dropped(why)));
            }
        }
    };
}

pvio_core::for_port_counters!(declare_counters);

impl PortCounters {
    /// Adds the counters of an attachment that has ended, whose queued frames are therefore lost.
    pub fn add_ended(&mut self, counters: &Counters) {
        self.add(counters);
        let unread = std::mem::take(&mut self.rx_queued);
        self.add_drops(Reason::Unread, unread);
    }

    /// Counts frames as dropped.
    pub fn add_drops(&mut self, why: Reason, frames: u64) {
        *self.drops.entry(why.name().to_owned()).or_default() += frames;
    }
}
