// SPDX-License-Identifier: MIT
//! What a port's rules mean.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::Tenant;

/// The most addresses on a port's `allow=` list, and on its `allow-ip=` list.
pub const ALLOW_MAX: usize = 64;
/// The VLANs that 802.1Q lets a port be in.
pub(crate) const VLANS: RangeInclusive<u16> = 1..=4094;
/// How `trunk=all` is stored.
pub(crate) const ALL_VLANS: (u16, u16) = (0, 4095);

impl Tenant {
    /// Whether no rule is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the port may send anything: it has no rule, or `trunk=all` alone.
    pub fn is_free(&self) -> bool {
        (self.trunk.is_empty() || self.has_all_vlans())
            && !self.is_isolated()
            && Self { trunk: BTreeSet::new(), isolated: None, ..self.clone() }.is_empty()
    }

    /// Whether it has `isolated=on`.
    pub fn is_isolated(&self) -> bool {
        self.isolated == Some(true)
    }

    /// Whether it has `vlan=` or `trunk=`.
    pub fn has_vlan_setting(&self) -> bool {
        self.vlan.is_some() || !self.trunk.is_empty()
    }

    /// Whether it has `trunk=all` and no native VLAN, so that all its frames pass unchanged.
    pub fn has_all_vlans(&self) -> bool {
        self.vlan.is_none() && self.trunk.contains(&ALL_VLANS)
    }

    /// Whether its settings give it that VLAN. VLAN 0 stands for untagged frames that are in none.
    pub fn has_vlan(&self, vlan: u16) -> bool {
        let is_listed = |&(first, last): &(u16, u16)| (first..=last).contains(&vlan);
        self.has_all_vlans()
            || VLANS.contains(&vlan)
                && (self.vlan == Some(vlan) || self.trunk.iter().any(is_listed))
    }

    /// The VLANs of its trunk. Ranges that overlap give some twice.
    pub fn tagged_vlans(&self) -> impl Iterator<Item = u16> {
        let listed = self.trunk.iter().flat_map(|&(first, last)| first..=last);
        listed.filter(|vlan| VLANS.contains(vlan))
    }

    /// Whether it has a rate limit.
    pub fn is_rate_limited(&self) -> bool {
        self.rate.or(self.bitrate).is_some()
    }
}
