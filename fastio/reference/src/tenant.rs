// SPDX-License-Identifier: MIT
//! A port's settings.

use std::net::IpAddr;

use pvio_core::{Domain, Rules};

use crate::{Frame, ip};

/// A port's settings. In each, zero or an empty list means no rule.
#[derive(Clone, Debug, Default)]
pub struct Tenant {
    /// The `OFFLOAD_` flags of what it takes.
    pub offloads: u32,
    /// It takes only those that Linux would.
    pub is_linux: bool,
    /// It has every VLAN, in place of the next two.
    pub all_vlans: bool,
    /// The VLAN that it has with no tag.
    pub vlan: u16,
    /// Those that it has with one.
    pub trunk: Vec<u16>,
    /// Its source addresses.
    pub allowed: Vec<[u8; 6]>,
    /// Its IP prefixes, each with its length.
    pub allowed_ip: Vec<(IpAddr, u8)>,
    /// It reaches only ports that are not.
    pub isolated: bool,
    /// The most that it may teach.
    pub max_addresses: u32,
    /// Frames and bits in a second.
    pub rate: (u64, u64),
    /// The only port that it sends to. It gets no floods.
    pub peer: Option<usize>,
    /// It gets a copy of every frame, and no floods.
    pub monitor: bool,
    /// The domains in which it neither sends nor receives.
    pub blocked: Vec<Domain>,
}

impl Tenant {
    /// Returns the same rules in the form that the body reads.
    pub fn rules(&self) -> Rules {
        if self.all_vlans { Rules::NONE.all_vlans() } else { Rules::NONE }
            .vlans(self.vlan, self.trunk.iter().copied())
            .allow(self.allowed.iter().copied())
            .allow_ip(self.allowed_ip.iter().copied())
            .isolated(self.isolated)
            .max_addresses(self.max_addresses)
            .rate(self.rate.0, self.rate.1)
            .block(self.blocked.iter().copied())
    }

    pub(crate) fn has_vlan_rule(&self) -> bool {
        self.vlan != 0 || !self.trunk.is_empty()
    }

    /// Without one, its tags are not the other ports' VLANs.
    pub fn has_vlan_setting(&self) -> bool {
        self.all_vlans || self.has_vlan_rule()
    }

    /// Whether it may send and receive with that VLAN's tag.
    pub fn has(&self, vlan: u16) -> bool {
        !self.has_vlan_rule() || vlan != 0 && (vlan == self.vlan || self.trunk.contains(&vlan))
    }

    pub(crate) fn is_in(&self, domain: Domain) -> bool {
        match self.has_vlan_setting() {
            true => !domain.is_apart() && self.has(domain.vlan()),
            false => domain.is_apart() || domain.vlan() == 0,
        }
    }

    /// Whether its IP prefixes let it send that frame.
    pub fn allows_packet(&self, frame: &Frame) -> bool {
        ip::judge(frame, self).is_ok()
    }

    /// Whether it may send from that address.
    pub fn allows(&self, source: &[u8]) -> bool {
        self.allowed.is_empty() || self.allowed.iter().any(|it| it == source)
    }
}
