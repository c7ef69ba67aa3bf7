// SPDX-License-Identifier: MIT
//! Options that name another port. That port may be added later, so a name that the configuration
//! lacks is no error. More often it is a typing mistake, so `--check` warns of it.

use std::collections::BTreeSet;

use pvio_control::PortSpec;

use super::Config;

/// One name in a port's `peer=` or `mirror=`.
#[derive(Clone, Debug)]
pub struct Reference {
    place: String,
    port: String,
    key: &'static str,
    target: String,
}

impl Reference {
    /// Those of a port whose options are written at that place.
    pub(super) fn all_in(spec: &PortSpec, place: impl Fn() -> String) -> Vec<Self> {
        let peer = spec.peer.iter().map(|name| ("peer", name.as_str()));
        let named = peer.chain(spec.mirrored_ports().map(|name| ("mirror", name)));
        let reference = |(key, target): (_, &str)| Self {
            place: place(),
            port: spec.name.clone(),
            key,
            target: target.to_owned(),
        };
        named.map(reference).collect()
    }

    fn warning(&self) -> String {
        let Self { place, port, key, target } = self;
        format!(
            "{place}: {key}={target} of port {port} names no port in this configuration; correct the name, or add that port later"
        )
    }
}

impl Config {
    /// One line for each name that no configured port has, among those of the command line and
    /// those `in_file`.
    pub fn warnings(&self, in_file: &[Reference]) -> Vec<String> {
        let names = BTreeSet::from_iter(self.ports.iter().map(|port| &port.spec.name));
        let given = self.ports.iter().filter(|port| port.place.is_none());
        let given = given.flat_map(|port| Reference::all_in(&port.spec, || "--port".to_owned()));
        given
            .chain(in_file.iter().cloned())
            .filter(|reference| !names.contains(&reference.target))
            .map(|reference| reference.warning())
            .collect()
    }
}
