// SPDX-License-Identifier: MIT
//! Whether each port's link is up, and what follows when that changes.

use pvio_control::Kind;
use pvio_core::{Claim, PortId};
use tracing::{info, warn};

use crate::device::Condition;
use crate::port::{Port, Tenancy};
use crate::switch::Switch;
use crate::tun::{Carrier, Tun};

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
    fn end_vanished_taps(&mut self) {
        let vanished = |port: &Port| {
            port.tenancy.is_some()
                && port.tun.as_ref().is_some_and(|tun| tun.carrier() == Carrier::Gone)
        };
        let ids: Vec<PortId> =
            self.named().filter(|(_, port)| vanished(port)).map(|(id, _)| id).collect();
        for id in ids {
            warn!("port {}: its interface has been deleted", self.port(id).name());
            self.end_life(id);
            self.keep(id);
        }
    }

    /// Some port has reported. It does not say which.
    pub fn review_links(&mut self) {
        self.end_vanished_taps();
        self.review_gates();
        let watched = |port: &&mut Port| !matches!(port.kind(), Kind::App | Kind::Tap);
        for (&id, port) in self.ports.iter_mut().filter(|(_, port)| watched(port)) {
            if let Some(tenancy) = &port.tenancy {
                let news = tenancy.device.iter().flat_map(|device| device.review());
                news.chain(tenancy.fault.take_unlogged())
                    .for_each(|it| warn!("port {}: {it}", port.name()));
            }
            let up = port.condition().down.is_none();
            if std::mem::replace(&mut port.was_up, up) != up {
                info!("port {} is {}", port.name(), if up { "up" } else { "down" });
                if !up {
                    // Its guest may turn up behind another port.
                    self.view.forget(id);
                }
            }
        }
    }
}
