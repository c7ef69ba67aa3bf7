// SPDX-License-Identifier: MIT
//! What the ports have done in each second between two statuses.

use std::collections::BTreeMap;
use std::time::Duration;

use pvio_control::{PortCounters, PortStatus, Status};

/// One port's. The first three count frames.
#[derive(Clone, Copy, Default)]
pub struct Rate {
    pub sent: f64,
    pub received: f64,
    pub drops: f64,
    pub sent_bits: f64,
    pub received_bits: f64,
}

/// By the port's name. A port that is new has none.
pub type Rates<'a> = BTreeMap<&'a str, Rate>;

/// The frames dropped for all reasons.
pub fn drops(counters: &PortCounters) -> u64 {
    counters.drops.values().sum()
}

pub fn between<'a>(before: &Status, now: &'a Status, time: Duration) -> Rates<'a> {
    let before = BTreeMap::from_iter(before.ports.iter().map(|port| (&port.name, &port.counters)));
    let of_port = |port: &'a PortStatus| {
        let old = before.get(&port.name)?;
        // A restart on fresh state sets counters back.
        let per_second = |count: fn(&PortCounters) -> u64| {
            count(&port.counters).saturating_sub(count(old)) as f64 / time.as_secs_f64()
        };
        let rate = Rate {
            sent: per_second(|counters| counters.tx_frames),
            received: per_second(|counters| counters.rx_frames),
            drops: per_second(drops),
            sent_bits: 8.0 * per_second(|counters| counters.tx_bytes),
            received_bits: 8.0 * per_second(|counters| counters.rx_bytes),
        };
        Some((port.name.as_str(), rate))
    };
    now.ports.iter().filter_map(of_port).collect()
}

/// A number with the suffix that `bitrate=` takes, such as `1.5G`.
pub fn abbreviated(number: f64) -> String {
    let units = [("G", 1e9), ("M", 1e6), ("k", 1e3)];
    // What would be rounded to 1000.0 takes the next unit.
    match units.into_iter().find(|(_, unit)| number >= unit * 0.99995) {
        Some((suffix, unit)) => format!("{:.1}{suffix}", number / unit),
        None => format!("{number:.0}"),
    }
}
