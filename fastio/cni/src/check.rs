// SPDX-License-Identifier: MIT
//! CHECK and STATUS.

use std::fmt::Display;
use std::os::unix::fs::FileTypeExt;

use pvio_control::{Link as LinkState, Mac, PortDetails, Request, Status};
use pvio_switch::{Link, ip, marks};

use crate::attachment::Attachment;
use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::ipam::delegate;
use crate::options;
use crate::outcome::Outcome;
use crate::sandbox::{Sandbox, unexpected};
use crate::switch::Switch;

fn broken(what: impl Display) -> Error {
    Code::Broken.because(format!("{what}; restart the pod"))
}

/// Compares the interface at that place in the result with the calling thread's namespace.
fn check_interface(expected: &Outcome, place: usize) -> Result<()> {
    let interface = &expected.interfaces[place];
    let name = &interface.name;
    let link = Link::by_name(None, name).ok().filter(|link| link.is_up);
    let link = link.ok_or_else(|| broken(format!("the interface {name} is missing or down")))?;
    let mac = interface.mac.as_ref().and_then(|mac| mac.parse::<Mac>().ok());
    if let Some(mac) = mac.filter(|mac| link.address != Some(mac.0)) {
        return Err(broken(format!("the interface {name} has lost the Ethernet address {mac}")));
    }
    let addresses = ip::addresses(link.id.index).map_err(unexpected)?;
    let mut ours = expected.ips.iter().filter(|it| it.interface == Some(place as i64));
    if let Some(lost) = ours.find(|it| !addresses.contains(&it.address)) {
        return Err(broken(format!("the interface {name} has lost the address {}", lost.address)));
    }
    // A later plugin may have moved a route to another table or gateway.
    let destinations = ip::route_destinations().map_err(unexpected)?;
    let lost = expected.routes.iter().find(|route| !destinations.contains(&route.dst.trunc()));
    lost.map_or(Ok(()), |lost| Err(broken(format!("the pod has lost the route to {}", lost.dst))))
}

pub fn check(config: &Config, attachment: &Attachment) -> Result<()> {
    options::template(config)?;
    let expected: Outcome = config.get("prevResult")?.ok_or_else(|| {
        Code::Config.because("CHECK needs prevResult; give it the result of the ADD")
    })?;
    let (sandbox, port) = (Sandbox::open()?, &attachment.port);
    let marks = sandbox.enter(|| marks::list().map_err(unexpected))?;
    let details =
        Switch::connect(&config.dir)?.call_about(&Request::Show { name: port.clone() })?;
    let is_here = |it: &PortDetails| it.spec.pod.iter().any(|pod| marks.contains(&pod.mark));
    let Some(PortDetails { status, spec }) = details.filter(is_here) else {
        return Err(match marks.iter().any(|mark| mark.starts_with(&attachment.mark_prefix())) {
            true => broken(format!("the switch has lost the port {port}")),
            false => Code::UnknownContainer.because(format!(
                "container {} has no {} in the network {}; add it first",
                attachment.container, attachment.ifname, config.network
            )),
        });
    };
    let place = (expected.interfaces.iter())
        .rposition(|it| it.name == attachment.ifname && it.sandbox.is_some())
        .ok_or_else(|| {
            let name = &attachment.ifname;
            Code::Config.because(format!("prevResult lacks {name}; give the result of the ADD"))
        })?;
    // A socket's link is down until the pod's program has started, which is no fault.
    let is_down = spec.is_pods_interface() && status.link == LinkState::Down;
    if is_down || status.disabled || status.id == 0 {
        let why = status.note.unwrap_or_default();
        return Err(Code::Broken.because(format!("port {port} is down: {why}")));
    }
    if spec.is_pods_interface() {
        sandbox.enter(|| check_interface(&expected, place))?;
    } else if spec.listen != Some(false) {
        let socket = spec.socket_path(&config.dir);
        if !socket.metadata().is_ok_and(|file| file.file_type().is_socket()) {
            return Err(broken(format!("the socket {socket:?} has gone")));
        }
    }
    delegate(config, "CHECK", None)
}

pub fn status(config: &Config) -> Result<()> {
    options::template(config)?;
    let status = Switch::connect(&config.dir).and_then(|mut it| it.call(&Request::Status));
    let Status { ports, port_limit, .. } =
        status.map_err(|error| Code::Down.because(Error::from(error).msg))?;
    if ports.len() >= port_limit {
        return Err(Code::Unavailable.because(format!(
            "the switch has {port_limit} ports, which is its limit; delete one first"
        )));
    }
    delegate(config, "STATUS", None)
}
