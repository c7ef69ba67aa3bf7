// SPDX-License-Identifier: MIT
//! Whether each port's link is up, and what follows when that changes: for the port's addresses,
//! and for the carrier of the port that it is wired to.

use std::collections::BTreeSet;
use std::time::Instant;

use pvio_control::Kind;
use pvio_core::{Claim, PortId, Reason};
use tracing::{info, warn};

use crate::device::Condition;
use crate::port::{Port, Tenancy};
use crate::switch::Switch;
use crate::taps::TapState;
use crate::tun::{Carrier, Tun};
use crate::vm::Progress;

/// A port's link, as the control thread last acted on it.
#[derive(Default)]
pub struct LinkState {
    /// `None` while it is down.
    pub up_since: Option<Instant>,
    /// What its interface, program or guest was last told of the far side.
    pub carrier: Option<bool>,
    pub tap: TapState,
    pub guest: Progress,
}

fn why_vm_is_down(tenancy: &Tenancy) -> Option<&'static str> {
    match tenancy.life.claim() {
        Claim::Running | Claim::Gated => None,
        Claim::None => Some(
            "QEMU has it, but no driver; load pvio.ko in the guest, and bring its interface up",
        ),
        Claim::GivenUp => Some("its guest has taken the interface down"),
    }
}

impl Port {
    pub fn condition(&self) -> Condition {
        let tenancy = self.tenancy.as_ref();
        if let Some(device) = tenancy.and_then(|tenancy| tenancy.device.as_ref()) {
            return device.condition();
        }
        let down = match (self.tun.as_ref().map(Tun::carrier), self.kind(), tenancy) {
            (Some(Carrier::Up), ..) => None,
            (Some(Carrier::Down), ..) => Some(
                "its interface is down; bring it up with `ip link set`, in the namespace where it now is",
            ),
            (Some(Carrier::Gone), ..) => {
                Some("its interface has been deleted; delete the port and add it again")
            }
            (None, Kind::Vm, Some(_)) if self.link.guest.has_stopped => {
                Some("its guest takes no frames; it is paused, or has migrated away")
            }
            (None, Kind::Vm, Some(tenancy)) => why_vm_is_down(tenancy),
            (None, _, Some(tenancy)) => tenancy.nic.as_ref().and_then(|nic| nic.why_down()),
            (None, Kind::App, None) => Some("no program has opened it"),
            (None, Kind::Vm, None) => Some("no QEMU has connected"),
            (None, ..) => {
                Some("it did not start again, as the log says; delete the port and add it again")
            }
        };
        Condition {
            down: tenancy.and_then(|tenancy| tenancy.fault.reason()).or(down.map(str::to_owned)),
            advice: None,
            queues: tenancy.is_some().into(),
            pid: tenancy.and_then(|tenancy| tenancy.record.pid),
        }
    }
}

impl Switch {
    /// For a life that is about to be published. It ends the life if its interface has gone.
    pub fn start_link(&mut self, id: PortId) {
        self.port(id).link.carrier = None;
        self.locate_tap(id);
        self.follow_link(id);
        // The last daemon may have left it otherwise.
        self.view.set_link(id, self.ports[&id].link.up_since.is_some());
    }

    /// For a life that has ended.
    pub fn end_link(&mut self, id: PortId) {
        self.port(id).link = LinkState::default();
        self.view.set_link(id, false);
        self.loops.remove_port(id);
        self.carriers_are_stale.set(true);
    }

    /// Acts on the port's link if it has changed.
    pub fn follow_link(&mut self, id: PortId) {
        let port = self.port(id);
        let up = port.condition().down.is_none();
        if up != port.link.up_since.is_some() {
            port.link.up_since = up.then(Instant::now);
            // A program's coming and going is logged with its mode, and a container can flap its
            // interface at will.
            if !matches!(port.kind(), Kind::App | Kind::Tap) {
                info!("port {} is {}", port.name(), if up { "up" } else { "down" });
            }
            self.view.set_link(id, up);
            self.carriers_are_stale.set(true);
            if up {
                self.reserve_addresses(id);
            } else {
                // Its hosts may turn up behind another port.
                self.view.flush_addresses(id);
                self.loops.forget_port(id);
            }
        }
        self.follow_tap(id);
    }

    /// Some port has reported. It does not say which.
    pub fn review_links(&mut self) {
        self.review_gates();
        let watched = self.named().filter(|(_, port)| port.kind() != Kind::App);
        for id in watched.map(|(id, _)| id).collect::<Vec<_>>() {
            let port = &self.ports[&id];
            if let Some(tenancy) = &port.tenancy {
                let news = tenancy.device.iter().flat_map(|device| device.review());
                news.chain(tenancy.fault.take_unlogged())
                    .for_each(|it| warn!("port {}: {it}", port.name()));
            }
            self.follow_link(id);
        }
    }

    /// As on a veth, a wired port has a carrier only while its peer's own link is up.
    pub fn follow_carriers(&mut self) {
        if !self.carriers_are_stale.take() {
            return;
        }
        let wires = self.wires();
        let wired = self.named().filter(|(_, port)| wires.contains_key(port.name()));
        let up: BTreeSet<&str> =
            wired.filter_map(|(_, port)| port.link.up_since.map(|_| port.name())).collect();
        let changed = self.named().filter_map(|(id, port)| {
            let carrier = wires.get(port.name()).is_none_or(|peer| up.contains(peer));
            (port.link.carrier != Some(carrier)).then_some((id, carrier))
        });
        for (id, carrier) in changed.collect::<Vec<_>>() {
            if self.ports[&id].link.carrier.is_some() {
                // The reason for the drops so far depends on the carrier so far.
                self.count_tap_drops(id, true);
            }
            let port = self.port(id);
            port.link.carrier = Some(carrier);
            port.tun.iter().for_each(|tun| tun.set_carrier(carrier));
            if let Some(tenancy) = &port.tenancy {
                tenancy.life.set_carrier(carrier);
                tenancy.interrupt_guest();
            }
        }
    }

    /// Counts the frames that the kernel's or a NIC's queue has lost on their way from the port.
    pub fn count_overruns(&mut self, id: PortId) {
        if let Some(Tenancy { device: Some(device), life, .. }) = &self.ports[&id].tenancy {
            life.count_unsent(Reason::TxFull, device.take_overruns());
        }
        self.count_tap_drops(id, false);
    }

    pub fn count_all_overruns(&mut self) {
        self.ports
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.count_overruns(id));
    }
}
