// SPDX-License-Identifier: MIT
//! `xdp` ports: a NIC as the uplink, with an AF_XDP socket on each of its queues.

#[forbid(unsafe_code)]
mod advice;
#[forbid(unsafe_code)]
mod device;
#[forbid(unsafe_code)]
mod overruns;
#[allow(unsafe_code, reason = "it works on rings that the kernel shares")]
mod rings;
#[forbid(unsafe_code)]
mod setup;
#[cfg(test)]
mod tests;
#[forbid(unsafe_code)]
mod unfinished;

use std::sync::Arc;
use std::time::Duration;

use pvio_control::{PortStatus, check_interface_name};
use pvio_core::Reason;
use rustix::thread::CapabilitySet;

use self::device::Xdp;
use super::{
    Action, Context, Event, Instructions, Kind, LinkReport, OpenError, Port, Resource, Resume,
};
use crate::fabric::{Attachment, Sharing};
use crate::leader::Service;
use crate::sys::netlink::LinkChanges;
use crate::sys::poller::Watch;

pub static KIND: Kind = Kind {
    name: "xdp",
    operand: "INTERFACE",
    help: "any NIC, through AF_XDP",
    options: &[],
    capabilities: CapabilitySet::NET_ADMIN
        .union(CapabilitySet::NET_RAW)
        .union(CapabilitySet::BPF)
        .union(CapabilitySet::IPC_LOCK),
    resume: Resume::Never,
    hears_neighbors: false,
    check: |spec| check_interface_name(&spec.name),
    resources: |spec, _| vec![Resource::interface(&spec.name, None)],
    open: |opening| {
        let device = Arc::new(setup::open(&opening.spec.name, opening.may_wait)?);
        Ok(Box::new(XdpPort { device, watches: Vec::new() }))
    },
    instructions: |_, _| {
        Ok(Instructions::summary(
            "All that it receives now goes to the switch, and none to this host.",
        ))
    },
};

/// The kernel sends no event when a NIC's number of queues changes.
const REVIEW_EVERY: Duration = Duration::from_secs(2);

struct XdpPort {
    /// Each queue's socket, in its leader's poller.
    watches: Vec<Watch>,
    device: Arc<Xdp>,
}

impl Port for XdpPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match event {
            Event::Interfaces(LinkChanges::Links(links))
                if !links.contains(&self.device.link_id()) =>
            {
                Action::None
            }
            Event::Review | Event::Interfaces(_) => {
                if let Some(why) = self.device.why_stale() {
                    return Action::Reopen(why.to_owned());
                }
                self.device.follow_link();
                context.attachment().map_or(Action::AttachDevice(0), |_| Action::UpdateLink)
            }
            _ => Action::None,
        }
    }

    fn next_review(&self, _: Context<'_>) -> Option<Duration> {
        Some(REVIEW_EVERY)
    }

    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        self.watches = self.device.connect(&context.fabric.wiring(attachment))?;
        Ok((Service::Device(self.device.clone()), Sharing::default()))
    }

    fn stop(&mut self, _: Context<'_>) {
        self.watches.clear();
    }

    fn link(&self, _: Context<'_>) -> LinkReport {
        self.device.link()
    }

    fn describe(&self, _: Context<'_>, status: &mut PortStatus) {
        status.queues = self.watches.len() as u16;
    }

    fn take_kernel_drops(&mut self, _: Context<'_>) -> Vec<(Reason, u64)> {
        vec![(Reason::TxFull, self.device.take_overruns())]
    }
}
