// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Broadcast domains. `PVIO_APART` in `body/body.h` explains how they are numbered.
#![forbid(unsafe_code)]

use std::fmt;

use crate::abi::{APART, DOMAINS};

pub(crate) type DomainBits = [u64; DOMAINS / 64];

/// A broadcast domain. MAC addresses are learned separately in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Domain(pub u16);

impl Domain {
    /// Returns the VLAN ID, or 0 for frames with no 802.1Q tag.
    pub fn vlan(self) -> u16 {
        self.0 % APART
    }

    /// Returns whether the domain holds tagged frames of ports that have no VLAN setting. Those are
    /// kept apart from the configured VLAN with the same ID.
    pub fn is_apart(self) -> bool {
        self.0 >= APART
    }

    pub(crate) fn bits(domains: impl IntoIterator<Item = Self>) -> DomainBits {
        let mut bits = [0; _];
        domains.into_iter().for_each(|Self(n)| bits[usize::from(n) / 64] |= 1 << (n % 64));
        bits
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.vlan(), self.is_apart()) {
            (0, false) => write!(f, "untagged frames"),
            (0, true) => write!(f, "frames with an 802.1ad tag"),
            (vlan, false) => write!(f, "VLAN {vlan}"),
            (vlan, true) => write!(f, "frames with tag {vlan}"),
        }
    }
}

/// Returns the numbers of the bits that are set, in ascending order.
pub(crate) fn set_bits<const N: usize>(words: [u64; N]) -> impl Iterator<Item = u16> {
    let words = (0..).step_by(64).zip(words).filter(|&(_, word)| word != 0);
    words.flat_map(|(first, word)| {
        (0..64).filter(move |bit| word >> bit & 1 != 0).map(move |bit| first + bit)
    })
}
