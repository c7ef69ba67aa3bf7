// SPDX-License-Identifier: MIT
//! Whether the two cores share a cache. A hypervisor can change that at any moment.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

use crate::Settings;
use crate::threads::{Apart, on_both_cpus};

/// A line's round trip takes tens of nanoseconds through a shared cache, and hundreds between dies.
const APART_NS: f64 = 180.0;
const BURSTS: usize = 15;
const TRIPS: u64 = 100;

/// The state of the two cores over some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    Shared,
    Apart,
    Changed,
}

impl Cache {
    /// The state in which a line's round trip takes that long.
    pub fn of(nanoseconds: f64) -> Self {
        if nanoseconds < APART_NS { Self::Shared } else { Self::Apart }
    }

    /// The state over both times.
    pub fn and(self, other: Self) -> Self {
        if self == other { self } else { Self::Changed }
    }
}

/// Nanoseconds for a cache line to go to the other core and back: the median of short bursts, so
/// that an interrupt does not count.
pub fn round_trip(settings: &Settings) -> Result<f64> {
    let line = Apart(AtomicU64::new(0));
    // One thread makes the number odd, and the other makes it even.
    let (_, mut bursts) = on_both_cpus(
        settings,
        |over| {
            while !over.load(Relaxed) {
                let number = line.0.load(Relaxed);
                if number % 2 == 1 {
                    line.0.store(number + 1, Relaxed);
                }
            }
            Ok(())
        },
        |over| {
            let burst = |burst| {
                let start = Instant::now();
                for trip in burst as u64 * TRIPS..(burst as u64 + 1) * TRIPS {
                    line.0.store(2 * trip + 1, Relaxed);
                    while line.0.load(Relaxed) % 2 == 1 && !over.load(Relaxed) {}
                }
                start.elapsed().as_nanos() as f64 / TRIPS as f64
            };
            Ok(std::array::from_fn::<_, BURSTS, _>(burst))
        },
    )?;
    bursts.sort_by(f64::total_cmp);
    Ok(bursts[BURSTS / 2])
}
