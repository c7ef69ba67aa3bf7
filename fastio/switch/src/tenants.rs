// SPDX-License-Identifier: MIT
//! Giving the body each port's rules, and a clock for the rate limits.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use nix::time::ClockId;
use pvio_control::{ALLOW_MAX, Code, Mode, Refusal, Tenant};
use pvio_core::{Domain, PortId, Rules, View};
use tracing::warn;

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
    let vlans = match tenant.has_all_vlans() {
        true => Rules::NONE.all_vlans(),
        false => Rules::NONE.vlans(tenant.vlan.unwrap_or(0), tenant.tagged_vlans()),
    };
    vlans
        .allow(tenant.allow.iter().map(|mac| mac.0))
        .max_addresses(tenant.max_addresses.unwrap_or(0) as u32)
        .rate(tenant.rate.unwrap_or(0), tenant.bitrate.unwrap_or(0))
}

impl Port {
    /// Whether it sends and receives there.
    pub fn has_domain(&self, domain: Domain) -> bool {
        let tenant = &self.record.spec.tenant;
        match tenant.has_vlan_setting() {
            true => !domain.is_apart() && tenant.has_vlan(domain.vlan()),
            false => domain.is_apart() || domain.vlan() == 0,
        }
    }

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

    /// Gives the body the port's rules: before a life is published, and whenever they change.
    pub fn enforce(&self, id: PortId) {
        let port = &self.ports[&id];
        let blocked = self.loops.blocked(id).map(|(domain, _)| domain);
        let rules = rules(&port.record.spec.tenant).block(blocked);
        port.tenancy.iter().for_each(|it| it.life.set_rules(&rules));
    }

    /// Under traffic. The clock must have been wound.
    pub fn change_rules(&mut self, id: PortId, tenant: &Tenant) {
        let old = std::mem::replace(&mut self.port(id).record.spec.tenant, tenant.clone());
        self.enforce(id);
        if (old.rate, old.bitrate) != (tenant.rate, tenant.bitrate) {
            self.view.reset_rate_limit(id);
        }
        if (Tenant { rate: tenant.rate, bitrate: tenant.bitrate, ..old }) != *tenant {
            self.view.flush_addresses(id);
            self.reserve_addresses(id);
        }
    }

    /// Takes the addresses on the port's list away from the ports that do not list them.
    pub fn reserve_addresses(&self, id: PortId) {
        if !self.ports[&id].record.spec.tenant.allow.is_empty() {
            self.view.evict_reserved();
        }
    }

    /// Names the ports that an operator may have expected to be in every VLAN.
    pub fn log_ports_outside_vlans(&self) {
        let wires = self.wires();
        let switched = self.named().map(|(_, port)| port);
        let (inside, outside): (Vec<_>, Vec<_>) = switched
            .filter(|port| !port.record.is_temporary() && !wires.contains_key(port.name()))
            .partition(|port| port.record.spec.tenant.has_vlan_setting());
        if !inside.is_empty() && !outside.is_empty() {
            let names: Vec<_> = outside.into_iter().map(Port::name).collect();
            warn!(
                "these ports have no VLAN setting, so they are in no tenant's VLAN: {}; give an uplink trunk=LIST or trunk=all",
                names.join(", ")
            );
        }
    }

    /// For the status, if the port has sent the tag of a VLAN that other ports have and it lacks.
    pub fn stray_tag_note(&self, id: PortId) -> Option<String> {
        let port = &self.ports[&id];
        let life = port.tenancy.as_ref().filter(|_| !port.record.spec.tenant.has_vlan_setting());
        let tags: Vec<u16> = life?.life.tags_sent().collect();
        tags.first()?;
        let first_in = |(first, last): (u16, u16)| {
            tags.get(tags.partition_point(|&tag| tag < first)).filter(|&&tag| tag <= last.min(4094))
        };
        let vlan = self.named().find_map(|(_, other)| {
            let Tenant { vlan, trunk, .. } = &other.record.spec.tenant;
            vlan.iter().map(|&vlan| (vlan, vlan)).chain(trunk.iter().copied()).find_map(first_in)
        })?;
        Some(format!(
            "it has sent frames with the tag of VLAN {vlan}, which it is not in, so they reach only ports with no VLAN setting; if it is an uplink, give it trunk={vlan} or trunk=all"
        ))
    }
}
