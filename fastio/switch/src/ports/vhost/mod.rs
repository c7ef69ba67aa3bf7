// SPDX-License-Identifier: MIT
//! `vhost-user` ports: a guest's virtio-net device, or DPDK's virtio-user. A thread for each port
//! talks with the front end, and starts and stops its queues. The leaders move the frames.

#[forbid(unsafe_code)]
mod backend;
#[forbid(unsafe_code)]
mod delivery;
#[forbid(unsafe_code)]
mod device;
#[forbid(unsafe_code)]
mod extra_requests;
#[forbid(unsafe_code)]
mod features;
#[forbid(unsafe_code)]
mod instructions;
#[allow(unsafe_code, reason = "it works on rings in a guest's memory")]
mod rings;
#[forbid(unsafe_code)]
mod session;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use pvio_control::{PortSpec, PortStatus, check_name};

#[cfg(feature = "fuzzing")]
pub use self::backend::Backend;
pub use self::device::Vhost;
use super::peer_socket::SocketRole;
use super::{
    Action, Context, Event, Kind, LinkReport, Listener, OpenError, Opening, Port, Reconfigure,
    Resume, SOCKET_CAPABILITIES,
};
use crate::fabric::{Attachment, Sharing};
use crate::leader::Service;
use crate::sys::eventfd;

pub static KIND: Kind = Kind {
    name: "vhost-user",
    operand: "NAME",
    help: "for a guest's virtio-net device, or DPDK's virtio-user",
    options: &["path", "owner", "mode", "listen", "offload"],
    capabilities: SOCKET_CAPABILITIES,
    resume: Resume::Never,
    hears_neighbors: false,
    check: |spec| check_name(&spec.name),
    resources: Listener::resources,
    open,
    instructions: instructions::instructions,
};

/// It saves nothing, not even its socket. QEMU would stand still from connecting to a kept socket
/// until the next daemon answered.
struct VhostPort {
    role: SocketRole,
    device: Option<Arc<Vhost>>,
}

fn open(mut opening: Opening<'_>) -> Result<Box<dyn Port>, OpenError> {
    eventfd::prepare();
    let role = match opening.spec.listen {
        Some(false) => SocketRole::Client(opening.spec.socket_path(opening.dir)),
        _ => SocketRole::Server(Listener::open(&mut opening, true)?),
    };
    Ok(Box::new(VhostPort { role, device: None }))
}

impl Port for VhostPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match (event, &self.device) {
            (Event::Review, None) => Action::AttachDevice(0),
            (Event::Review, Some(device)) => {
                device.log_faults(&context.spec.name);
                Action::UpdateLink
            }
            _ => Action::None,
        }
    }

    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        let wiring = context.fabric.wiring(attachment);
        let device = Vhost::new(self.role.clone(), wiring, context.notifier())?;
        session::start(device.clone(), context.spec.offload != Some(false))?;
        self.device = Some(device.clone());
        Ok((Service::Device(device), Sharing::default()))
    }

    fn stop(&mut self, _: Context<'_>) {
        self.device.take().inspect(|device| device.socket.close());
    }

    fn link(&self, _: Context<'_>) -> LinkReport {
        let unstarted =
            || LinkReport { down: Some("it has not started".to_owned()), ..LinkReport::default() };
        self.device.as_ref().map_or_else(unstarted, |device| device.link())
    }

    fn describe(&self, _: Context<'_>, status: &mut PortStatus) {
        self.role.describe(status);
        if let Some(device) = &self.device {
            status.queues = device.queue_pairs();
            status.pid = device.socket.peer_pid();
        }
    }

    fn is_in_use(&self, _: Context<'_>) -> bool {
        self.device.as_ref().is_some_and(|device| device.socket.peer().is_some())
    }

    fn client_user(&self) -> Option<u32> {
        Some(self.device.as_ref()?.socket.peer()?.uid())
    }

    /// Features are agreed once, when the front end connects.
    fn reconfigure(&self, context: Context<'_>, new: &PortSpec) -> Reconfigure {
        let has_offloads = |spec: &PortSpec| spec.offload != Some(false);
        let dials_elsewhere = self.listener().is_none() && context.spec.path != new.path;
        match dials_elsewhere || has_offloads(context.spec) != has_offloads(new) {
            true => Reconfigure::Reopen,
            false => Reconfigure::Nothing,
        }
    }

    fn listener(&self) -> Option<&Arc<Listener>> {
        self.role.listener()
    }
}
