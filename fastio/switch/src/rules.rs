// SPDX-License-Identifier: MIT
//! Tenants' rules in the form that the body reads, and the clock that its rate limits need.

use std::time::Duration;

use nix::time::ClockId;
use pvio_control::{ALLOW_MAX, PortSpec};
use pvio_core::abi::DOMAINS;
use pvio_core::{Domain, MappedPort, Rules};

/// Delayed frames wait at least this long, so that a high limit costs a wake-up for many of them.
const SHORTEST_DELAY: Duration = Duration::from_millis(1);
/// They are looked at again at least this often, in case the limit has been raised.
const LONGEST_DELAY: Duration = Duration::from_millis(100);
const _: () = assert!(ALLOW_MAX == pvio_core::abi::ALLOWED);

/// The time on the switch's clock, which goes on through a restart of the daemon.
pub fn now() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default()
}

/// Brings the body's clock up to date, if the port has a rate limit. Call it before the port sends.
/// Nothing else moves that clock, so an idle port wakes nobody.
#[inline]
pub fn advance_clock(port: &MappedPort) {
    if port.needs_clock() {
        port.view().set_clock(now());
    }
}

/// How long a leader may leave a port whose delayed frames are due at that time.
pub fn time_until(due: Duration) -> Duration {
    due.saturating_sub(now()).clamp(SHORTEST_DELAY, LONGEST_DELAY)
}

/// Gives the body a port's rules, and the domains in which it is blocked for a loop. A mirror is
/// blocked in all or none. It is safe under traffic.
pub fn enforce(port: &MappedPort, spec: &PortSpec, blocked: impl IntoIterator<Item = Domain>) {
    let tenant = &spec.tenant;
    let vlans = match tenant.has_all_vlans() {
        true => Rules::NONE.all_vlans(),
        false => Rules::NONE.vlans(tenant.vlan.unwrap_or(0), tenant.tagged_vlans()),
    };
    let rules = vlans
        .allow(tenant.allow.iter().map(|mac| mac.0))
        .allow_ip(tenant.allow_ip.iter().map(|prefix| prefix.parts()))
        .isolated(tenant.is_isolated())
        .mirror(spec.is_mirror())
        .named(&spec.name)
        .max_addresses(tenant.max_addresses.unwrap_or(0) as u32)
        .rate(tenant.rate.unwrap_or(0), tenant.bitrate.unwrap_or(0));
    let mut blocked = blocked.into_iter().peekable();
    port.set_rules(&match spec.is_mirror() && blocked.peek().is_some() {
        true => rules.block((0..DOMAINS as u16).map(Domain)),
        false => rules.block(blocked),
    });
}

/// Whether that port sends and receives in that domain. A mirror needs no setting to have them all.
pub fn has_domain(spec: &PortSpec, domain: Domain) -> bool {
    let tenant = &spec.tenant;
    match tenant.has_vlan_setting() {
        true => !domain.is_apart() && tenant.has_vlan(domain.vlan()),
        false => spec.is_mirror() || domain.is_apart() || domain.vlan() == 0,
    }
}
