// SPDX-License-Identifier: MIT
//! Whether ports can be on one switch together.

use std::collections::{BTreeMap, BTreeSet};

use pvio_control::{Code, Dir, PortSpec, Refusal, ZeroCopy};
use pvio_core::abi::MIRRORS;

use crate::ports::{Kind, Resource};

pub fn at_port_limit(limit: usize) -> Refusal {
    Code::Limit
        .because(format!("this switch has {limit} ports, which is its limit; delete one first"))
}

/// Ports that fit together, taken one at a time.
pub struct Conflicts<'a> {
    dir: &'a Dir,
    limit: usize,
    names: BTreeSet<&'a str>,
    holders: BTreeMap<Resource, &'a str>,
    wires: BTreeMap<&'a str, &'a str>,
    mirrors: BTreeSet<&'a str>,
    /// The ports that a mirror names, each with such a mirror.
    mirrored: BTreeMap<&'a str, &'a str>,
    /// The first port that has rules, and the first that lets ports see each other's frames.
    with_rules: Option<&'a str>,
    exposing: Option<&'a str>,
}

impl<'a> Conflicts<'a> {
    /// For a switch in that directory, with room for that many ports.
    pub fn new(dir: &'a Dir, limit: usize) -> Self {
        let (names, holders, wires, mirrors, mirrored) = Default::default();
        Self {
            dir,
            limit,
            names,
            holders,
            wires,
            mirrors,
            mirrored,
            with_rules: None,
            exposing: None,
        }
    }

    /// A mirror's copies must not come back into the switch.
    fn check_mirrors(&self, spec: &PortSpec) -> Result<(), Refusal> {
        let own = Some(&spec.name[..]).filter(|_| spec.is_mirror());
        let of_mirror = spec.mirrored_ports().find(|other| self.mirrors.contains(other));
        let of_mirror = own.zip(of_mirror).or_else(|| Some((*self.mirrored.get(own?)?, own?)));
        let peer = spec.peer.as_deref().filter(|peer| self.mirrors.contains(peer));
        let wired = peer.map(|peer| (&spec.name[..], peer));
        let wired = wired.or_else(|| Some((*self.wires.get(own?)?, own?)));
        if let Some((first, second)) = of_mirror {
            Err(Code::Invalid.because(format!(
                "port {first} cannot mirror port {second}, since a mirror of a mirror could loop; name the ports that {second} mirrors"
            )))
        } else if let Some((port, mirror)) = wired {
            Err(Code::Invalid.because(format!(
                "port {port} cannot be wired to the mirror {mirror}, or the copies could loop; leave out peer"
            )))
        } else if own.is_some() && self.mirrors.len() >= MIRRORS {
            Err(Code::Limit.because(format!(
                "this switch has {MIRRORS} mirrors, which is the limit; give one of them a longer list"
            )))
        } else {
            Ok(())
        }
    }

    /// Takes one more port if it fits those before it. A port that is refused leaves no trace.
    pub fn add(&mut self, kind: &Kind, spec: &'a PortSpec) -> Result<(), Refusal> {
        let name = spec.name.as_str();
        let taken = |why: String| Err(Code::Taken.because(why));
        if self.names.contains(name) {
            return taken(format!(
                "the name {name} is taken by an earlier port; give each its own"
            ));
        }
        if self.names.len() >= self.limit {
            return Err(at_port_limit(self.limit));
        }
        let resources = (kind.resources)(spec, self.dir);
        if let Some((Resource { what, fix }, other)) =
            resources.iter().find_map(|resource| self.holders.get_key_value(resource))
        {
            return taken(format!("port {other} has {what} too; {fix}"));
        }
        let ends = || spec.peer.iter().flat_map(|peer| [(name, &peer[..]), (peer, name)]);
        for (one, other) in ends() {
            if let Some(third) = self.wires.get(one).filter(|&&third| third != other) {
                return taken(format!(
                    "port {one} is already wired to {third}; a port has one peer"
                ));
            }
        }
        self.check_mirrors(spec)?;
        let with_rules = self.with_rules.or((!spec.tenant.is_free()).then_some(name));
        let exposing =
            self.exposing.or((spec.zero_copy == Some(ZeroCopy::Exposed)).then_some(name));
        if let Some((tenant, nic)) = with_rules.zip(exposing) {
            return Err(Code::Denied.because(format!(
                "the rules of port {tenant} cannot hold while NIC {nic} has zero-copy=exposed, \
                 which lets ports see each other's frames; use zero-copy=tx"
            )));
        }
        (self.with_rules, self.exposing) = (with_rules, exposing);
        self.names.insert(name);
        self.holders.extend(resources.into_iter().map(|resource| (resource, name)));
        self.wires.extend(ends());
        self.mirrors.extend(spec.is_mirror().then_some(name));
        self.mirrored.extend(spec.mirrored_ports().map(|other| (other, name)));
        Ok(())
    }
}
