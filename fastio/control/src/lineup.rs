// SPDX-License-Identifier: MIT
//! Whether ports can be on one switch together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::{Code, PortSpec, Refusal, ZeroCopy};

/// Ports that fit together, taken one at a time.
#[derive(Default)]
pub struct Lineup<'a> {
    names: BTreeSet<&'a str>,
    sockets: BTreeMap<&'a Path, &'a str>,
    wires: BTreeMap<&'a str, &'a str>,
    tenant: Option<&'a str>,
    exposed: Option<&'a str>,
}

impl<'a> Lineup<'a> {
    /// Takes one more, if it fits those before it.
    pub fn add(&mut self, spec: &'a PortSpec) -> Result<(), Refusal> {
        let name = spec.name.as_str();
        if !self.names.insert(name) {
            return Err(Code::Taken.because(format!(
                "the name {name} is taken by an earlier port; give each its own"
            )));
        }
        if let Some(path) = &spec.path
            && let Some(other) = self.sockets.insert(path, name)
        {
            return Err(Code::Taken.because(format!(
                "port {other} has the socket {path:?} too; give each its own path"
            )));
        }
        for (one, other) in spec.peer.iter().flat_map(|peer| [(name, &peer[..]), (peer, name)]) {
            if let Some(third) = self.wires.insert(one, other).filter(|&third| third != other) {
                return Err(Code::Taken.because(format!(
                    "port {one} is already wired to {third}; a port has one peer"
                )));
            }
        }
        self.tenant = self.tenant.or((!spec.tenant.is_free()).then_some(name));
        self.exposed = self.exposed.or((spec.zero_copy == Some(ZeroCopy::Exposed)).then_some(name));
        match self.tenant.zip(self.exposed) {
            Some((tenant, nic)) => Err(Code::Denied.because(format!(
                "the rules of port {tenant} cannot hold while NIC {nic} has zero-copy=exposed, \
                 which lets ports see each other's frames; use zero-copy=tx"
            ))),
            None => Ok(()),
        }
    }
}
