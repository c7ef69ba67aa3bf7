// SPDX-License-Identifier: MIT
//! Tenants' rules in the form that the body reads, and the clock that its rate limits need.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use nix::time::ClockId;
use pvio_control::{ALLOW_MAX, Tenant};
use pvio_core::{Domain, MappedPort, Rules, View};

/// A tenth of a rate limit's burst.
const CLOCK_STEP: Duration = Duration::from_millis(10);
const _: () = assert!(ALLOW_MAX == pvio_core::abi::ALLOWED);

/// Advances the body's clock until it is dropped. It has a thread of its own, so that a busy
/// control thread stops nobody's traffic.
pub struct RateClock {
    _alive: Sender<()>,
}

impl RateClock {
    pub fn start(view: Arc<View>) -> io::Result<Self> {
        // This clock goes on through a restart of the daemon.
        let set = move || ClockId::CLOCK_MONOTONIC.now().map(|now| view.set_clock(now.into()));
        let (alive, ended) = channel();
        set()?;
        std::thread::Builder::new().name("pvio-clock".into()).spawn(move || {
            while ended.recv_timeout(CLOCK_STEP) == Err(RecvTimeoutError::Timeout) && set().is_ok()
            {
            }
        })?;
        Ok(Self { _alive: alive })
    }
}

/// Gives the body a port's rules, and the domains in which it is blocked for a loop. It is safe
/// under traffic.
pub fn enforce(port: &MappedPort, tenant: &Tenant, blocked: impl IntoIterator<Item = Domain>) {
    let vlans = match tenant.has_all_vlans() {
        true => Rules::NONE.all_vlans(),
        false => Rules::NONE.vlans(tenant.vlan.unwrap_or(0), tenant.tagged_vlans()),
    };
    let rules = vlans
        .allow(tenant.allow.iter().map(|mac| mac.0))
        .max_addresses(tenant.max_addresses.unwrap_or(0) as u32)
        .rate(tenant.rate.unwrap_or(0), tenant.bitrate.unwrap_or(0));
    port.set_rules(&rules.block(blocked));
}

/// Whether a port with those rules sends and receives in that domain.
pub fn has_domain(tenant: &Tenant, domain: Domain) -> bool {
    match tenant.has_vlan_setting() {
        true => !domain.is_apart() && tenant.has_vlan(domain.vlan()),
        false => domain.is_apart() || domain.vlan() == 0,
    }
}
