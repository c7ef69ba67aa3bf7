// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A port's VLANs, allowed addresses and limits, in the form that the body reads.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::abi::{ALLOWED, BYTE_COST_SHIFT, CLOCK_SCALE, DOMAINS, VLANS};
use crate::{Domain, MappedPort, PortId, Rules, View, sys};

const SECOND: u64 = 1_000_000_000 * CLOCK_SCALE;

/// Converts a due time from the clock's units, in which 0 means none.
#[inline]
pub(crate) fn due_time(clock: u64) -> Option<Duration> {
    (clock != 0).then(|| Duration::from_nanos(clock.div_ceil(CLOCK_SCALE)))
}

impl Rules {
    /// No rules: the port has no VLAN setting and no limits.
    pub const NONE: Self = Self {
        trunk: [0; VLANS / 64],
        allowed: [0; ALLOWED],
        blocked: [0; DOMAINS / 64],
        frame_cost: 0,
        byte_cost: 0,
        max_addresses: 0,
        vlan: 0,
        all_vlans: 0,
        isolated: 0,
        mirror: 0,
        ipv4_count: 0,
        ipv6_count: 0,
        ipv4: [sys::pvio_prefix { word: 0 }; _],
        ipv6: [sys::pvio_prefix { word: 0 }; _],
        name: [0; _],
    };

    /// Sets the port's untagged VLAN, with 0 for none, and adds its tagged ones. It panics on a
    /// tagged ID above 4095.
    pub fn vlans(mut self, untagged: u16, tagged: impl IntoIterator<Item = u16>) -> Self {
        self.vlan = untagged.into();
        tagged.into_iter().for_each(|vlan| self.trunk[usize::from(vlan) / 64] |= 1 << (vlan % 64));
        self
    }

    /// Puts the port in every VLAN, with its frames' tags unchanged. Use it instead of
    /// [`vlans`](Self::vlans).
    pub fn all_vlans(self) -> Self {
        Self { all_vlans: 1, ..self }
    }

    /// Sets the domains in which the port neither sends nor receives, to break a loop.
    pub fn block(self, domains: impl IntoIterator<Item = Domain>) -> Self {
        Self { blocked: Domain::bits(domains), ..self }
    }

    /// Sets the only source addresses that the port may send from. An empty list allows all. It
    /// panics on more than [`ALLOWED`] addresses.
    pub fn allow(mut self, addresses: impl IntoIterator<Item = [u8; 6]>) -> Self {
        for (i, [a, b, c, d, e, f]) in addresses.into_iter().enumerate() {
            self.allowed[i] = u64::from_le_bytes([a, b, c, d, e, f, 0, 0]);
        }
        self
    }

    /// Sets the only IP addresses that the port may use, as prefixes with their lengths. An empty
    /// list allows all. It panics on more than [`ALLOWED`] of one family.
    pub fn allow_ip(mut self, prefixes: impl IntoIterator<Item = (IpAddr, u8)>) -> Self {
        for (address, length) in prefixes {
            let (bits, words, list, count) = match address {
                IpAddr::V4(it) => {
                    (u128::from(it.to_bits()) << 96, 1, &mut self.ipv4[..], &mut self.ipv4_count)
                }
                IpAddr::V6(it) => (it.to_bits(), 4, &mut self.ipv6[..], &mut self.ipv6_count),
            };
            let mask = !u128::MAX.checked_shr(length.into()).unwrap_or(0);
            for i in 0..words {
                let part = |all: u128| u64::from(((all >> (96 - 32 * i)) as u32).swap_bytes());
                list[*count as usize * words + i].word = part(bits & mask) | part(mask) << 32;
            }
            *count += 1;
        }
        self
    }

    /// Sets whether the port reaches only ports that are not isolated.
    pub fn isolated(self, is_isolated: bool) -> Self {
        Self { isolated: is_isolated.into(), ..self }
    }

    /// Sets whether the port is a mirror, which sends nothing and gets only finished frames.
    pub fn mirror(self, is_mirror: bool) -> Self {
        Self { mirror: is_mirror.into(), ..self }
    }

    /// Sets the name in the records of the port's drops. Only 64 bytes of it are kept.
    pub fn named(mut self, name: &str) -> Self {
        for (word, bytes) in self.name.iter_mut().zip(name.as_bytes().chunks(8)) {
            *word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        }
        self
    }

    /// Limits the frames and the bits that the port may send in a second. For either, 0 means no
    /// limit. A limit on bits must be at least 1,000, or the body's arithmetic wraps.
    pub fn rate(mut self, frames: u64, bits: u64) -> Self {
        self.frame_cost = SECOND.checked_div(frames).unwrap_or(0);
        self.byte_cost = ((8 * SECOND) << BYTE_COST_SHIFT).checked_div(bits).unwrap_or(0);
        self
    }

    /// Limits the port's entries in the address table. 0 means no limit.
    pub fn max_addresses(self, max_addresses: u32) -> Self {
        Self { max_addresses, ..self }
    }
}

impl MappedPort {
    /// Replaces the port's rules. Call it for each attachment before that is published. It may be
    /// called again under traffic: each word of the rules is then either the old or the new one.
    pub fn set_rules(&self, rules: &Rules) {
        self.vlan.store(rules.vlan as u16, Relaxed);
        // SAFETY: the port's memory is mapped for as long as `self` lives.
        unsafe { sys::fastio_port_rule(&self.view.raw, self.id().raw(), rules) }
    }

    /// Returns whether [`View::set_clock`] must be called before the port sends.
    #[inline]
    pub fn needs_clock(&self) -> bool {
        // SAFETY: as above.
        unsafe { sys::fastio_port_needs_clock(&self.view.raw, self.id().raw()) }
    }

    /// Returns the time on the switch's clock until which a rate limit delays the next frame on
    /// the transmit ring, as of the last txsync.
    #[inline]
    pub fn due(&self) -> Option<Duration> {
        // SAFETY: as above.
        due_time(unsafe { sys::fastio_port_due(&self.view.raw, self.id().raw()) })
    }

    /// Runs the last syncs of a ring that is going away. In them a rate limit delays nothing: the
    /// frames that it would have let wait go at once, and are paid for by the port's next ones.
    pub fn without_delay<T>(&self, syncs: impl FnOnce() -> T) -> T {
        // SAFETY: as above.
        let stop =
            |on| unsafe { sys::fastio_port_stop_delaying(&self.view.raw, self.id().raw(), on) };
        stop(true);
        let result = syncs();
        stop(false);
        result
    }

    /// Returns the untagged VLAN that [`set_rules`](Self::set_rules) last gave the port, or 0.
    #[inline]
    pub fn vlan(&self) -> u16 {
        self.vlan.load(Relaxed)
    }

    /// Returns the VLAN IDs in the tags that the port has sent while it had no VLAN setting.
    pub fn tags_sent(&self) -> impl Iterator<Item = u16> + use<> {
        let mut tags = [0; VLANS / 64];
        // SAFETY: as above.
        unsafe { sys::fastio_port_tags(&self.view.raw, self.id().raw(), &mut tags) };
        crate::domain::set_bits(tags)
    }
}

impl View {
    /// Clears what the ID has used of its rate limit. The usage outlasts an attachment, so call
    /// this when the ID goes to another port or the limit changes.
    pub fn reset_rate_limit(&self, id: PortId) {
        // SAFETY: switch state is mapped for as long as the view lives.
        unsafe { sys::fastio_port_reset_rate(self.raw.sw, id.raw()) }
    }

    /// Advances the clock that rate limits go by, unless it is later already.
    pub fn set_clock(&self, now: Duration) {
        // SAFETY: as above.
        unsafe { sys::fastio_clock_set(self.raw.sw, now.as_nanos() as u64) }
    }
}
