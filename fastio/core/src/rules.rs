// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What a tenant's port may do, in the form that the body reads.

use std::ffi::c_void;
use std::time::Duration;

use crate::abi::{ALLOWED, BYTE_COST_SHIFT, CLOCK_SCALE, DOMAINS, VLANS};
use crate::view::RawView;
use crate::{Domain, MappedPort, PortId, View};

unsafe extern "C" {
    fn fastio_port_rule(view: &RawView, id: u32, rules: &Rules);
    fn fastio_port_tags(view: &RawView, id: u32, out: &mut [u64; VLANS / 64]);
    fn fastio_port_forgive(sw: *mut c_void, id: u32);
    fn fastio_clock_set(sw: *mut c_void, nanoseconds: u64);
}

const SECOND: u64 = 1_000_000_000 * CLOCK_SCALE;

/// `struct pvio_rules`. In each of its settings, 0 or nothing is for no rule.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Rules {
    pub(crate) trunk: [u64; VLANS / 64],
    pub(crate) allowed: [u64; ALLOWED],
    pub(crate) blocked: [u64; DOMAINS / 64],
    pub(crate) frame_cost: u64,
    pub(crate) byte_cost: u64,
    pub(crate) max_addresses: u32,
    pub(crate) vlan: u32,
    pub(crate) all_vlans: u32,
}

impl Rules {
    /// The port is in no VLAN, and has no limits.
    pub const NONE: Self = Self {
        trunk: [0; VLANS / 64],
        allowed: [0; ALLOWED],
        blocked: [0; DOMAINS / 64],
        frame_cost: 0,
        byte_cost: 0,
        max_addresses: 0,
        vlan: 0,
        all_vlans: 0,
    };

    /// The VLAN that it has with no tag, and those that it has with one.
    pub fn vlans(mut self, untagged: u16, tagged: impl IntoIterator<Item = u16>) -> Self {
        self.vlan = untagged.into();
        tagged.into_iter().for_each(|vlan| self.trunk[usize::from(vlan) / 64] |= 1 << (vlan % 64));
        self
    }

    /// In place of [`vlans`](Self::vlans): it has them all, and its frames pass unchanged.
    pub fn all_vlans(self) -> Self {
        Self { all_vlans: 1, ..self }
    }

    /// The domains in which it neither sends nor receives.
    pub fn block(self, domains: impl IntoIterator<Item = Domain>) -> Self {
        Self { blocked: Domain::bits(domains), ..self }
    }

    /// The only addresses that it may send from: at most [`ALLOWED`].
    pub fn allow(mut self, addresses: impl IntoIterator<Item = [u8; 6]>) -> Self {
        for (i, [a, b, c, d, e, f]) in addresses.into_iter().enumerate() {
            self.allowed[i] = u64::from_le_bytes([a, b, c, d, e, f, 0, 0]);
        }
        self
    }

    /// The most that it may send in a second. Under 1,000 bits, the body's sums would wrap.
    pub fn rate(mut self, frames: u64, bits: u64) -> Self {
        self.frame_cost = SECOND.checked_div(frames).unwrap_or(0);
        self.byte_cost = ((8 * SECOND) << BYTE_COST_SHIFT).checked_div(bits).unwrap_or(0);
        self
    }

    /// The most entries that it may have in the address table.
    pub fn max_addresses(self, max_addresses: u32) -> Self {
        Self { max_addresses, ..self }
    }
}

impl MappedPort {
    /// Call it before each life is published, and at any time after.
    pub fn set_rules(&self, rules: &Rules) {
        // SAFETY: the port's memory is mapped for as long as `self` lives.
        unsafe { fastio_port_rule(&self.view.raw, self.id().raw(), rules) }
    }

    /// The VLANs whose tags it has sent while it had no VLAN setting.
    pub fn tags_sent(&self) -> impl Iterator<Item = u16> + use<> {
        let mut tags = [0; VLANS / 64];
        // SAFETY: as above.
        unsafe { fastio_port_tags(&self.view.raw, self.id().raw(), &mut tags) };
        crate::domain::set_bits(tags)
    }
}

impl View {
    /// Wipes what an ID owes for its rate: for another port, or another limit.
    pub fn reset_rate_limit(&self, id: PortId) {
        // SAFETY: switch state is mapped for as long as the view lives.
        unsafe { fastio_port_forgive(self.raw.sw, id.raw()) }
    }

    /// Sets the clock of the rate limits, which must never go back.
    pub fn set_clock(&self, now: Duration) {
        // SAFETY: as above.
        unsafe { fastio_clock_set(self.raw.sw, now.as_nanos() as u64) }
    }
}
