// SPDX-License-Identifier: MIT
//! A port's settings.

use pvio_core::Rules;

use crate::Tape;

/// Few, so that ports and frames often have the same.
pub const VLANS: [u16; 4] = [0, 1, 64, 4094];

/// The address of the port with that index.
pub fn mac(port: usize) -> [u8; 6] {
    [2, 0, 0, 0, 0, port as u8]
}

/// Zero or nothing is for no rule.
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
    /// The most that it may teach.
    pub max_addresses: u32,
    /// Frames and bits in a second.
    pub rate: (u64, u64),
    /// The only port that it sends to. It gets no floods.
    pub peer: Option<usize>,
    /// It gets a copy of every frame, and no floods.
    pub monitor: bool,
}

impl Tenant {
    /// With offloads and VLANs of the input's choice.
    pub fn receiver(tape: &mut Tape) -> Self {
        let (offloads, vlans) = (tape.below(32) as u32, tape.below(64));
        match vlans {
            32..48 => return Self { offloads, all_vlans: true, ..Self::default() },
            48.. => return Self { offloads, ..Self::default() },
            _ => {}
        }
        let trunk = (1..4).filter(|i| vlans & 2 << i != 0).map(|i| VLANS[i]).collect();
        Self { offloads, vlan: VLANS[vlans % 4], trunk, ..Self::default() }
    }

    /// With any rules.
    pub fn sender(tape: &mut Tape) -> Self {
        let receiver = Self::receiver(tape);
        Self {
            allowed: (0..tape.pick(&[0, 0, 1, 2, 64])).map(|i| mac(4 * i)).collect(),
            max_addresses: tape.pick(&[0, 0, 1, 3]),
            rate: tape.pick(&[
                (0, 0),
                (0, 0),
                (0, 0),
                (1, 0),
                (500, 0),
                (0, 1000),
                (9000, 1 << 24),
            ]),
            ..receiver
        }
    }

    pub(crate) fn rules(&self) -> Rules {
        if self.all_vlans { Rules::NONE.all_vlans() } else { Rules::NONE }
            .vlans(self.vlan, self.trunk.iter().copied())
            .allow(self.allowed.iter().copied())
            .max_addresses(self.max_addresses)
            .rate(self.rate.0, self.rate.1)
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

    /// Whether it may send from that address.
    pub fn allows(&self, source: &[u8]) -> bool {
        self.allowed.is_empty() || self.allowed.iter().any(|it| it == source)
    }
}
