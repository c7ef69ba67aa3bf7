// SPDX-License-Identifier: MIT
//! Gated ports: KVM gets every port's memory, for the guests that run the body themselves.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;

use pvio_control::{Gate, GateStatus, Kind};
use pvio_core::abi::{GATE_CR3, GATE_VMFUNC};
use pvio_core::{Claim, GateHost, GateKey, HostStatus, PortId};
use tracing::warn;

use crate::port::Port;
use crate::switch::Switch;

/// Which bodies guests may run, and the one that they are offered.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// One of these must have signed it.
    pub keys: Vec<GateKey>,
    /// Of the signer's numbers for bodies.
    pub lowest_version: u32,
    /// A signed image.
    pub body: Arc<[u8]>,
}

/// What the leader of a port that offers a gate needs.
pub struct Offer {
    pub host: Arc<GateHost>,
    pub body: Arc<[u8]>,
}

fn explain(error: &io::Error) -> String {
    let device = GateHost::DEVICE;
    match error.kind() {
        ErrorKind::NotFound => format!("this host has no {device}; load pvio's KVM modules"),
        ErrorKind::PermissionDenied => format!("the switch may not open {device}; run it as root"),
        _ => format!("{device} refused the switch ({error}); use the KVM modules of this release"),
    }
}

impl Port {
    fn gate(&self) -> Gate {
        if self.kind() == Kind::Vm { self.record.spec.gate.unwrap_or_default() } else { Gate::Off }
    }

    fn offers_gate(&self) -> bool {
        self.gate() != Gate::Off
    }

    fn show_to(&self, host: &GateHost, id: PortId) -> nix::Result<()> {
        let gate = match self.gate() {
            Gate::Cr3 => GATE_CR3,
            Gate::Vmfunc => GATE_VMFUNC,
            _ => 0,
        };
        let Some(tenancy) = &self.tenancy else { return Ok(()) };
        tenancy.nic.iter().try_for_each(|it| host.set_nic(Some(&it.nic)))?;
        host.add(id, &tenancy.memory, gate)
    }
}

impl Switch {
    /// Tells KVM of the switch and its ports, if some port offers a gate and that has not been done.
    pub fn open_gates(&mut self) {
        if self.gates.is_ok() || !self.ports.values().any(Port::offers_gate) {
            return;
        }
        let (trust, event) = (&self.config.trust, self.leaders.trouble.0.as_fd());
        let open = || {
            let host =
                GateHost::open(self.state.as_fd(), event, &trust.keys, trust.lowest_version)?;
            self.ports.iter().try_for_each(|(&id, port)| port.show_to(&host, id))?;
            Ok(Arc::new(host))
        };
        self.gates = open().map_err(|error| explain(&error));
        self.tell_nic_of_gates();
    }

    /// For a life that is about to be published.
    pub fn show_to_gates(&mut self, id: PortId) -> io::Result<Option<Offer>> {
        let offered = self.ports[&id].offers_gate();
        if offered {
            self.open_gates();
        }
        let Ok(host) = &self.gates else { return Ok(None) };
        if host.status(id).is_none() {
            self.ports[&id].show_to(host, id)?;
        }
        Ok(offered.then(|| Offer { host: host.clone(), body: self.config.trust.body.clone() }))
    }

    /// For a life that has been taken down. No guest runs its syncs, or sends to it, after this.
    pub fn hide_from_gates(&self, id: PortId) {
        self.gates.iter().for_each(|host| host.remove(id));
    }

    pub fn gate_status(&self, id: PortId) -> Option<GateStatus> {
        let port = &self.ports[&id];
        let kind = port.offers_gate().then(|| port.gate().to_string())?;
        let known = self.gates.as_ref().ok().and_then(|host| host.status(id));
        let claim = port.tenancy.as_ref().map(|tenancy| tenancy.life.claim());
        let why = match (&self.gates, &known) {
            (Err(why), _) => Some(why.clone()),
            (_, Some(it)) if it.is_registered() && claim == Some(Claim::Gated) => None,
            (_, Some(it)) if it.is_registered() => {
                Some("its driver has not asked for the gate".into())
            }
            _ => Some(match known.as_ref().and_then(HostStatus::why) {
                Some(why) => format!("KVM closed or refused its guest's gate: {why}"),
                None => "its guest has not registered the body; it needs KVM, and pvio.ko".into(),
            }),
        };
        let calls = port.tenancy.as_ref().map(|it| ("calls", it.life.counters().calls));
        let counters = known.iter().flat_map(|it| it.counters().chain(calls));
        let counters = counters.map(|(name, count)| (name.to_owned(), count)).collect();
        Some(GateStatus { kind, open: why.is_none(), why, counters })
    }

    /// Logs each new reason that KVM has given.
    pub fn review_gates(&mut self) {
        let Ok(host) = &self.gates else { return };
        for (&id, port) in self.ports.iter_mut().filter(|(_, port)| port.offers_gate()) {
            let why = host.status(id).and_then(|it| it.why().map(str::to_owned));
            if let Some(why) = why.filter(|why| *why != port.gate_logged) {
                warn!("port {}: KVM closed or refused its guest's gate: {why}", port.name());
                port.gate_logged = why;
            }
        }
    }
}
