// SPDX-License-Identifier: MIT
//! The frames that the kernel drops between a `netdev` port's interface and the switch.

use serde::{Deserialize, Serialize};

use crate::sys::netlink::{Link, qdisc_drops};

/// The kernel's counters at one time.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drops {
    /// On the way in, for want of room in the NIC and in the shadow's queues.
    missed: u64,
    shadow: u64,
    /// On the way out, by the queueing discipline and by the driver.
    qdisc: u64,
    driver: u64,
}

impl Drops {
    pub fn of(link: &Link, shadow: &Link) -> Self {
        Self {
            missed: link.stats.rx_missed_errors,
            shadow: shadow.stats.tx_dropped,
            qdisc: qdisc_drops(link.id.index).unwrap_or(0).into(),
            driver: link.stats.tx_dropped,
        }
    }

    /// Returns how many frames were lost since `before`, on the way in and on the way out. A counter
    /// may start again, as when the queueing discipline is replaced.
    pub fn since(self, before: Self) -> (u64, u64) {
        let growth = |counter: fn(Self) -> u64| counter(self).saturating_sub(counter(before));
        (
            growth(|it| it.missed) + growth(|it| it.shadow),
            growth(|it| it.qdisc) + growth(|it| it.driver),
        )
    }
}
