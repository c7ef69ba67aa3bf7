// SPDX-License-Identifier: MIT
//! KVM's side of the gates. Once any port offers a gate, KVM gets every port's memory, because a
//! gated guest delivers its frames itself.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use pvio_core::{GateHost, GateKey, Nic};

use super::Attachment;
use super::vulnerabilities::why_gates_are_unsafe;
use crate::sys::lock;
use crate::sys::poller::Bell;

/// Which bodies guests may run, and the one that they are offered.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// One of these must have signed a body.
    pub keys: Vec<GateKey>,
    /// The lowest of the signer's version numbers that a body may have.
    pub lowest_version: u32,
    /// The signed body that guests are offered, or `None` if the operator's is for another release.
    pub body: Option<Arc<[u8]>>,
}

impl Trust {
    /// Why no guest can be gated, if there is no body to offer.
    pub(crate) fn why_no_body(&self) -> Option<&'static str> {
        let why =
            "the body of --gate-body is for another release; sign this one's with `pvio sign`";
        self.body.is_none().then_some(why)
    }
}

pub struct Gates {
    pub trust: Trust,
    /// KVM rings this when it closes or refuses a gate.
    pub bell: Bell,
    host: OnceLock<GateHost>,
    why_closed: Mutex<String>,
    nic: Mutex<Option<Arc<Nic>>>,
}

fn has_vtx() -> bool {
    std::fs::read_to_string("/proc/cpuinfo").map_or(true, |text| text.contains(" vmx "))
}

fn explain(error: &io::Error) -> String {
    let device = GateHost::DEVICE;
    match error.kind() {
        ErrorKind::NotFound if !has_vtx() => {
            "this host's CPU has no Intel VT-x, which KVM needs for a gate; leave gate= out"
                .to_owned()
        }
        ErrorKind::NotFound => format!("this host has no {device}; load pvio's KVM modules"),
        ErrorKind::Unsupported if error.get_ref().is_some() => error.to_string(),
        ErrorKind::PermissionDenied => format!("the switch may not open {device}; run it as root"),
        _ => format!("{device} refused the switch ({error}); use the KVM modules of this release"),
    }
}

fn add_to(host: &GateHost, attachment: &Attachment) -> nix::Result<()> {
    let id = attachment.port.id();
    attachment.sharing.map_or(Ok(()), |sharing| host.add(id, &attachment.memory, sharing.gate))
}

impl Gates {
    pub fn new(trust: Trust) -> nix::Result<Self> {
        let (host, why_closed, nic) = Default::default();
        Ok(Self { trust, bell: Bell::new()?, host, why_closed, nic })
    }

    /// `None` until some port has offered a gate, and on a host that has none.
    pub fn host(&self) -> Option<&GateHost> {
        self.host.get()
    }

    /// Why the last try to reach KVM failed.
    pub fn why_closed(&self) -> String {
        lock(&self.why_closed).clone()
    }

    /// Tells KVM of the switch and its ports, unless that has been done.
    pub(super) fn open<'a>(
        &self,
        state: BorrowedFd<'_>,
        mut attachments: impl Iterator<Item = &'a Attachment>,
    ) {
        let Trust { keys, lowest_version, .. } = &self.trust;
        let mut open = || {
            let host = GateHost::open(state, self.bell.0.as_fd(), keys, *lowest_version);
            // This goes first, or the user would build the modules only to be refused.
            if let Some(why) = why_gates_are_unsafe(Path::new("/"))
                && (host.is_ok() || has_vtx())
            {
                return Err(io::Error::new(ErrorKind::Unsupported, why));
            }
            let host = host?;
            lock(&self.nic).iter().try_for_each(|nic| host.set_nic(Some(nic)))?;
            attachments.try_for_each(|attachment| add_to(&host, attachment))?;
            Ok(host)
        };
        match self.host().is_none().then(&mut open) {
            Some(Ok(host)) => drop(self.host.set(host)),
            Some(Err(error)) => *lock(&self.why_closed) = explain(&error),
            None => {}
        }
    }

    /// For an attachment that is about to be published.
    pub(super) fn add(&self, attachment: &Attachment) -> nix::Result<()> {
        self.host().map_or(Ok(()), |host| add_to(host, attachment))
    }

    /// Gives guests a NIC's registers before its port is published, or takes them back afterwards.
    pub fn set_nic(&self, nic: Option<Arc<Nic>>) -> nix::Result<()> {
        let told = self.host().map_or(Ok(()), |host| host.set_nic(nic.as_deref()));
        *lock(&self.nic) = nic;
        told
    }

    pub(super) fn has_nic(&self) -> bool {
        lock(&self.nic).is_some()
    }
}
