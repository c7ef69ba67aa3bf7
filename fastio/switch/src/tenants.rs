// SPDX-License-Identifier: MIT
//! Giving the body each port's rules, and a clock for the rate limits.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use nix::time::ClockId;
use pvio_control::{ALLOW_MAX, Code, Mode, Refusal, Tenant};
use pvio_core::{PortId, Rules, View};

use crate::port::Port;
use crate::switch::Switch;

/// A tenth of a rate limit's burst.
const STEP: Duration = Duration::from_millis(10);
const _: () = assert!(ALLOW_MAX == pvio_core::abi::ALLOWED);

/// A thread of its own, so that a busy control thread stops nobody's traffic. It ends with this.
pub struct Clock {
    _alive: Sender<()>,
}

impl Clock {
    fn start(view: Arc<View>) -> io::Result<Self> {
        // This one goes on through a restart of the daemon.
        let set = move || ClockId::CLOCK_MONOTONIC.now().map(|now| view.set_clock(now.into()));
        let (alive, ended) = channel();
        set()?;
        std::thread::Builder::new().name("pvio-clock".into()).spawn(move || {
            while ended.recv_timeout(STEP) == Err(RecvTimeoutError::Timeout) && set().is_ok() {}
        })?;
        Ok(Self { _alive: alive })
    }
}

fn rules(tenant: &Tenant) -> Rules {
    Rules::NONE
        .vlans(
            tenant.vlan.unwrap_or(0),
            tenant.trunk.iter().flat_map(|&(first, last)| first..=last),
        )
        .allow(tenant.allow.iter().map(|mac| mac.0))
        .max_addresses(tenant.max_addresses.unwrap_or(0) as u32)
        .rate(tenant.rate.unwrap_or(0), tenant.bitrate.unwrap_or(0))
}

impl Port {
    /// For a port that is to get these rules.
    pub fn check_can_be_held(&self, tenant: &Tenant) -> Result<(), Refusal> {
        if tenant.is_free() || self.tenancy.as_ref().is_none_or(|it| it.record.mode != Mode::Direct)
        {
            return Ok(());
        }
        Err(Code::Denied.because(format!(
            "no rule can hold for the direct program that has port {}; stop it first",
            self.name()
        )))
    }
}

impl Switch {
    pub fn wind_clock(&mut self, tenant: &Tenant) -> io::Result<()> {
        if tenant.is_metered() && self.clock.is_none() {
            self.clock = Some(Clock::start(self.view.clone())?);
        }
        Ok(())
    }

    pub fn stop_needless_clock(&mut self) {
        self.clock.take_if(|_| !self.ports.values().any(|it| it.record.spec.tenant.is_metered()));
    }

    /// For a life that is about to be published.
    pub fn enforce(&self, id: PortId) {
        let port = &self.ports[&id];
        port.tenancy.iter().for_each(|it| it.life.rule(&rules(&port.record.spec.tenant)));
    }

    /// Under traffic. The clock must have been wound.
    pub fn change_rules(&mut self, id: PortId, tenant: &Tenant) {
        let old = std::mem::replace(&mut self.port(id).record.spec.tenant, tenant.clone());
        self.enforce(id);
        if (old.rate, old.bitrate) != (tenant.rate, tenant.bitrate) {
            self.view.forgive(id);
        }
        if (Tenant { rate: tenant.rate, bitrate: tenant.bitrate, ..old }) != *tenant {
            self.view.forget(id);
        }
    }
}
