// SPDX-License-Identifier: MIT
//! ADD. Each step that fails takes back those before it.

use std::os::fd::AsFd;

use pvio_control::{self as control, Mac, PodFiles, PortSpec, PortStatus, Request};
use serde_json::{Map, Value};

use crate::attachment::Attachment;
use crate::config::Config;
use crate::delete::{delete_port, release_addresses};
use crate::error::{Code, Result, all_of};
use crate::ipam::Ipam;
use crate::options;
use crate::outcome::{Interface, Outcome};
use crate::sandbox::Sandbox;
use crate::switch::Switch;
use crate::version::Version;

/// Runs `undo` after a failure, and adds to the error if that fails too.
fn or_undo<T>(result: Result<T>, undo: impl FnOnce() -> Result<()>) -> Result<T> {
    result.map_err(|error| all_of([Err(error), undo()]).expect_err("the first is an error"))
}

struct Adding<'a> {
    config: &'a Config,
    attachment: &'a Attachment,
    sandbox: Sandbox,
    spec: PortSpec,
    /// For a port with a socket.
    address: Mac,
}

impl Adding<'_> {
    fn make_port(&self, switch: Switch) -> Result<()> {
        match self.spec.pod.as_ref().filter(|pod| pod.mount.is_some()) {
            Some(pod) => self.sandbox.offer_interface(pod, switch, |it| self.ask_for_port(it)),
            None => self.ask_for_port(switch),
        }
    }

    fn ask_for_port(&self, mut switch: Switch) -> Result<()> {
        match switch.call::<PortStatus>(&Request::Add { port: Box::new(self.spec.clone()) }) {
            Ok(_) => Ok(()),
            Err(refusal @ control::Error::Refused(_)) => Err(refusal.into()),
            // The daemon may have made it, and ended before it could say so.
            Err(error) => or_undo(Err(error.into()), || self.take_port_back()),
        }
    }

    /// It leaves alone a port that an earlier ADD has made for the same attachment.
    fn take_port_back(&self) -> Result<()> {
        let mark = |spec: &PortSpec| spec.pod.as_ref().map(|pod| pod.mark.clone());
        match PodFiles::ports(&self.config.dir).read::<PortSpec>(&self.spec.name) {
            Ok(saved) if mark(&saved) != mark(&self.spec) => Ok(()),
            _ => delete_port(self.config, self.attachment, Some(&self.sandbox)),
        }
    }

    /// Configures the pod's interface, if it has one, and describes that or its socket.
    fn finish(&self, mut addressing: Outcome) -> Result<(Interface, Outcome)> {
        let mut interface = Interface {
            name: self.attachment.ifname.clone(),
            sandbox: Some(self.sandbox.path.clone()),
            ..Interface::default()
        };
        if self.spec.is_pods_interface() {
            let link = self.sandbox.configure(&interface.name, &mut addressing)?;
            interface.mac = link.address.map(|address| Mac(address).to_string());
            interface.mtu = Some(link.mtu).filter(|_| self.config.version >= Version::V1_1);
        } else {
            interface.mac = Some(self.address.to_string());
            interface.socket_path = Some(self.spec.socket_path(&self.config.dir));
        }
        Ok((interface, addressing))
    }

    fn lease(&self, ipam: Option<&Ipam<'_>>) -> Result<Outcome> {
        let Some(ipam) = ipam else { return Ok(Outcome::default()) };
        let leases = PodFiles::leases(&self.config.dir);
        leases.write(&self.spec.name, &self.spec.pod).map_err(|error| {
            let path = leases.path(&self.spec.name);
            Code::Io.because(format!("cannot write {path:?}: {error}; let the plugin write there"))
        })?;
        ipam.add().inspect_err(|_| {
            // An IPAM plugin that refuses its settings refuses this too, and has leased nothing.
            let _ = (self.take_lease_back(), leases.remove(&self.spec.name));
        })
    }

    fn take_lease_back(&self) -> Result<()> {
        release_addresses(self.config, self.attachment, None)
    }

    fn attach(&self, switch: Switch, ipam: Option<&Ipam<'_>>) -> Result<(Interface, Outcome)> {
        // The IPAM plugin runs while the port is made. But the second ADD of an attachment must fail
        // before it touches the first one's lease.
        let is_first = !PodFiles::leases(&self.config.dir).path(&self.spec.name).exists();
        let is_early = is_first && ipam.is_some_and(Ipam::needs_no_interface);
        let (made, early) = std::thread::scope(|scope| {
            let early = is_early.then(|| scope.spawn(|| self.lease(ipam)));
            let made = self.make_port(switch);
            (made, early.map(|it| it.join().unwrap_or_else(|it| std::panic::resume_unwind(it))))
        });
        let has_lease = matches!(early, Some(Ok(_)));
        or_undo(made, || if has_lease { self.take_lease_back() } else { Ok(()) })?;
        let late = || {
            // The port was free, so that lease is a dead pod's.
            (!is_first).then(|| self.take_lease_back()).transpose()?;
            self.lease(ipam)
        };
        let addressing = or_undo(early.unwrap_or_else(late), || self.take_port_back())?;
        or_undo(self.finish(addressing), || all_of([self.take_port_back(), self.take_lease_back()]))
    }
}

fn says_something(dns: &Map<String, Value>) -> bool {
    dns.values().any(|it| !(it.is_null() || it == "" || it.as_array().is_some_and(Vec::is_empty)))
}

pub fn add(config: &Config, attachment: &Attachment) -> Result<Outcome> {
    let mut pod = attachment.pod(config)?;
    let (spec, address) = options::port(config, attachment, pod.clone())?;
    let mut outcome: Outcome = config.get("prevResult")?.unwrap_or_default();
    let (dns, ipam) = (config.get("dns")?.unwrap_or_default(), Ipam::of(config)?);
    let (sandbox, mark) = (Sandbox::open()?, pod.mark.clone());

    sandbox.mark(attachment, &mark)?;
    let mut adding = Adding { config, attachment, sandbox, spec, address };
    let add_marked = || {
        let switch = Switch::connect(&config.dir)?;
        pod.nsid = adding.sandbox.nsid_in(switch.namespace.as_fd())?;
        pod.mount = adding.spec.is_pods_interface().then(|| adding.sandbox.mount()).flatten();
        adding.spec.pod = Some(pod);
        adding.attach(switch, ipam.as_ref())
    };
    let (interface, mut addressing) = or_undo(add_marked(), || adding.sandbox.unmark(&mark))?;

    let place = Some(outcome.interfaces.len() as i64);
    addressing.ips.iter_mut().for_each(|address| address.interface = place);
    outcome.interfaces.push(interface);
    outcome.ips.append(&mut addressing.ips);
    outcome.routes.append(&mut addressing.routes);
    outcome.dns = [dns, addressing.dns].into_iter().find(says_something).unwrap_or(outcome.dns);
    Ok(outcome)
}
