// SPDX-License-Identifier: MIT
//! The ports that a switch should have, and how each request edits that list. Nothing here touches
//! the host or the running ports.

use std::collections::{BTreeMap, BTreeSet};

use pvio_control::{Code, PciAddress, PortSpec, Refusal};
use serde::{Deserialize, Serialize};

use crate::config::{Config, ConfiguredPort, blame, find_option};
use crate::ports::{Kind, kind_named};

/// What asked for a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    CommandLine,
    File,
    Added,
    /// A program on the control socket. The port ends with it.
    Client,
    /// The CNI plugin. The port ends with its pod.
    Pod,
}

impl Origin {
    /// That of a port which is added at run time.
    fn of_added(spec: &PortSpec) -> Self {
        if spec.pod.is_some() { Self::Pod } else { Self::Added }
    }

    /// As in the status.
    pub fn name(self) -> &'static str {
        match self {
            Self::CommandLine => "command-line",
            Self::File => "file",
            Self::Added => "added",
            Self::Client => "client",
            Self::Pod => "pod",
        }
    }
}

/// A port that the switch should have.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub kind: &'static Kind,
    pub spec: PortSpec,
    pub origin: Origin,
    /// `pvio port down` has stopped its traffic.
    pub is_disabled: bool,
    /// Its `peer=` is not its own, but stands in for that of a peer which was deleted.
    pub has_inherited_peer: bool,
    /// It was added before this start, and not since.
    pub is_restored: bool,
    /// Why a saved port does not fit the others or the settings. It stays saved, and is not opened.
    pub conflict: Option<String>,
    /// Its `netns=` or its pod was given just now. So a process that the first leads to is still the
    /// one meant, and the plugin waits to configure the interface. This lasts for one try to open it.
    pub may_use_pid: bool,
}

impl Wanted {
    pub fn new(spec: PortSpec, origin: Origin) -> Result<Self, Refusal> {
        Ok(Self {
            kind: kind_named(&spec.kind).map_err(|why| Code::Invalid.because(why))?,
            spec,
            origin,
            is_disabled: false,
            has_inherited_peer: false,
            is_restored: false,
            conflict: None,
            may_use_pid: false,
        })
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn is_temporary(&self) -> bool {
        self.origin == Origin::Client
    }
}

pub fn no_such_port(name: &str) -> Refusal {
    Code::NotFound.because(format!("there is no port {name:?}; `pvio status` lists the ports"))
}

/// Each wired port's name, and its peer's. One side's `peer=` wires both. A port with a conflict
/// still keeps its peer out of the learning switch, unless that is wired to another.
pub fn wires<'a>(ports: impl Iterator<Item = &'a Wanted>) -> BTreeMap<String, String> {
    let mut wired: Vec<_> = ports.filter(|port| port.spec.peer.is_some()).collect();
    wired.sort_by_key(|port| port.conflict.is_none());
    let ends = wired.into_iter().flat_map(|port| Some((port.name(), port.spec.peer.as_deref()?)));
    let both_ways = ends.flat_map(|(port, peer)| [(port, peer), (peer, port)]);
    both_ways.map(|(port, peer)| (port.to_owned(), peer.to_owned())).collect()
}

/// The list while one request edits it.
#[derive(Clone, Default)]
pub struct Draft {
    pub ports: Vec<Wanted>,
    /// The ports that the request describes, each with its file and line if it has them.
    given: BTreeMap<String, Option<String>>,
}

impl Draft {
    pub fn new(ports: Vec<Wanted>) -> Self {
        Self { ports, given: BTreeMap::new() }
    }

    fn find(&self, name: &str) -> Result<usize, Refusal> {
        let name = PciAddress::as_name(name);
        self.ports.iter().position(|port| port.name() == name).ok_or_else(|| no_such_port(&name))
    }

    /// Puts a port's file and line before a refusal.
    pub fn blame(&self, name: &str, refusal: Refusal) -> Refusal {
        blame(self.given.get(name).and_then(Option::as_deref), refusal)
    }

    /// Whether the request describes that port, and so may be refused because of it.
    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// Takes the ports of the command line and the file, in place of any with their names. With
    /// `has_all_file_ports`, other ports that came from the file go.
    pub fn configure(
        &mut self,
        ports: &[ConfiguredPort],
        has_all_file_ports: bool,
    ) -> Result<(), Refusal> {
        let names: BTreeSet<_> = ports.iter().map(|port| &port.spec.name[..]).collect();
        let replaced = self.ports.extract_if(.., |port| names.contains(port.name()));
        let replaced: BTreeMap<_, _> =
            replaced.map(|port| (port.spec.name.clone(), port)).collect();
        self.ports.retain(|port| !(has_all_file_ports && port.origin == Origin::File));
        for ConfiguredPort { spec, place } in ports {
            let origin = if place.is_some() { Origin::File } else { Origin::CommandLine };
            let old = replaced.get(&spec.name).filter(|old| !old.is_temporary());
            self.given.insert(spec.name.clone(), place.clone());
            self.ports.push(Wanted {
                is_disabled: old.is_some_and(|old| old.is_disabled),
                // A file, and a command line that is repeated, may be older than a process ID.
                may_use_pid: old.is_none() && place.is_none() && spec.netns.is_some(),
                ..Wanted::new(spec.clone(), origin)?
            });
        }
        Ok(())
    }

    /// Takes the ports that were saved, but for the ports that the list already has. No added port can
    /// then have the start refused.
    pub fn restore(&mut self, saved: &[PortSpec], disabled: &[String]) -> Result<(), Refusal> {
        let mut names: BTreeSet<_> = self.ports.iter().map(|port| port.spec.name.clone()).collect();
        for spec in saved.iter().filter(|spec| names.insert(spec.name.clone())) {
            self.ports.push(Wanted::new(spec.clone(), Origin::of_added(spec))?);
        }
        for port in &mut self.ports {
            port.is_restored = port.origin == Origin::Added;
            // This has `check` try it last. An added port that was taken over may not fit either,
            // since a start takes back what `port set` did to the configuration's ports.
            port.conflict = matches!(port.origin, Origin::Added | Origin::Pod).then(String::new);
            port.is_disabled |= disabled.contains(&port.spec.name);
        }
        Ok(())
    }

    pub fn add(&mut self, spec: PortSpec) -> Result<(), Refusal> {
        let name = spec.name.clone();
        if let Ok(index) = self.find(&name) {
            // So that a script which starts the switch and adds its ports can run twice.
            let old = &mut self.ports[index];
            if !(std::mem::take(&mut old.is_restored) && old.spec == spec) && old.conflict.is_none()
            {
                return Err(Code::Taken.because(format!(
                    "the name {name} is taken; choose another, or free it with `pvio port del {name}`"
                )));
            }
        }
        self.release_heir(spec.peer.as_deref());
        let old = self.find(&name).ok().map(|index| self.ports.remove(index));
        self.given.insert(name, None);
        let origin = Origin::of_added(&spec);
        self.ports.push(Wanted {
            is_disabled: old.is_some_and(|old| old.is_disabled),
            may_use_pid: spec.netns.is_some() || spec.is_pods_interface(),
            ..Wanted::new(spec, origin)?
        });
        Ok(())
    }

    /// Frees the port of that name to be given a new peer, if it only waits for one that was deleted.
    fn release_heir(&mut self, name: Option<&str>) {
        let Some(index) = name.and_then(|name| self.find(name).ok()) else { return };
        let heir = &self.ports[index];
        if heir.has_inherited_peer && heir.spec.peer.iter().all(|peer| self.find(peer).is_err()) {
            let heir = &mut self.ports[index];
            (heir.spec.peer, heir.has_inherited_peer) = (None, false);
        }
    }

    /// The deleted port's peer stays wired to its name. If that peer fell into the learning switch,
    /// the outside of a service chain could reach the inside directly.
    pub fn delete(&mut self, name: &str) -> Result<(), Refusal> {
        let deleted = self.ports.remove(self.find(name)?);
        let heir = deleted.spec.peer.as_deref().and_then(|peer| self.find(peer).ok());
        let is_free = |heir: &Wanted| {
            heir.spec.peer.is_none()
                && self.ports.iter().all(|port| port.spec.peer.as_deref() != Some(heir.name()))
        };
        if let Some(index) = heir.filter(|&index| is_free(&self.ports[index])) {
            let heir = &mut self.ports[index];
            (heir.spec.peer, heir.has_inherited_peer) = (Some(deleted.spec.name), true);
        }
        Ok(())
    }

    /// Sets options from their text. An empty value takes the option away.
    pub fn set(&mut self, name: &str, options: &BTreeMap<String, String>) -> Result<(), Refusal> {
        let index = self.find(name)?;
        let (mut port, mut sets_peer) = (self.ports[index].clone(), false);
        for (key, value) in options {
            let option = find_option(port.kind, key).map_err(|why| Code::Invalid.because(why))?;
            option.clear(&mut port.spec);
            if !value.trim().is_empty() {
                option.add(&mut port.spec, value).map_err(|why| Code::Invalid.because(why))?;
            }
            sets_peer |= option.name == "peer";
            port.may_use_pid |= option.name == "netns" && port.spec.netns.is_some();
        }
        if sets_peer {
            // A wire may have been declared at its other end.
            let is_old_peer = |other: &&mut Wanted| {
                other.spec.peer.as_deref() == Some(port.name())
                    && port.spec.peer.as_deref() != Some(other.name())
            };
            for other in self.ports.iter_mut().filter(is_old_peer) {
                (other.spec.peer, other.has_inherited_peer) = (None, false);
            }
            port.has_inherited_peer = false;
            self.release_heir(port.spec.peer.as_deref());
        }
        self.given.insert(port.spec.name.clone(), None);
        self.ports[index] = Wanted { conflict: None, ..port };
        Ok(())
    }

    pub fn set_disabled(&mut self, name: &str, is_disabled: bool) -> Result<(), Refusal> {
        let index = self.find(name)?;
        self.ports[index].is_disabled = is_disabled;
        Ok(())
    }

    /// Refuses a list whose ports do not fit together or do not fit the switch. Saved ports that did
    /// not fit before are tried last, and keep or lose their `conflict`.
    pub fn check(&mut self, config: &Config) -> Result<(), Refusal> {
        let mut conflicts = config.conflicts();
        let mut order: Vec<_> = self.ports.iter().enumerate().collect();
        order.sort_by_key(|(_, port)| (port.conflict.is_some(), self.is_given(port.name())));
        let mut verdicts = Vec::new();
        for (index, port) in order {
            let is_unchecked =
                port.conflict.is_some() || self.is_given(port.name()) && !port.is_temporary();
            let checked = is_unchecked.then(|| config.check_port(&port.spec)).transpose();
            match checked.and_then(|_| conflicts.add(port.kind, &port.spec)) {
                verdict if port.conflict.is_some() => verdicts.push((index, verdict.err())),
                verdict => verdict.map_err(|refusal| self.blame(port.name(), refusal))?,
            }
        }
        for (index, refusal) in verdicts {
            self.ports[index].conflict = refusal.map(|refusal| refusal.message);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse_port;

    fn draft(ports: &[&str]) -> Draft {
        let mut draft = Draft::default();
        ports.iter().for_each(|port| draft.add(parse_port(port).unwrap()).unwrap());
        Draft::new(draft.ports.into_iter().map(|it| Wanted { may_use_pid: false, ..it }).collect())
    }

    fn set(draft: &mut Draft, name: &str, key: &str, value: &str) {
        draft.set(name, &[(key.to_owned(), value.to_owned())].into()).unwrap()
    }

    fn peers(draft: &Draft) -> Vec<String> {
        wires(draft.ports.iter()).into_iter().map(|(port, peer)| port + &peer).collect()
    }

    #[test]
    fn a_wire_is_moved_or_cut_from_either_end() {
        let mut ports = draft(&["app:a", "app:b,peer=a", "app:c"]);
        set(&mut ports, "a", "peer", "c");
        assert_eq!(peers(&ports), ["ac", "ca"]);
        set(&mut ports, "c", "peer", "");
        assert!(peers(&ports).is_empty());
    }

    #[test]
    fn the_peer_of_a_deleted_port_waits_for_it_until_it_is_given_another() {
        let mut ports = draft(&["app:a", "app:b,peer=a", "app:c"]);
        ports.delete("b").unwrap();
        assert_eq!(peers(&ports), ["ab", "ba"]);
        set(&mut ports, "c", "peer", "a");
        assert_eq!(peers(&ports), ["ac", "ca"]);
    }

    #[test]
    fn only_the_request_that_names_a_process_may_use_it() {
        let text = "tap:a,netns=7";
        let (mut ports, spec) = (draft(&[text]), parse_port(text).unwrap());
        set(&mut ports, "a", "vlan", "5");
        assert!(!ports.ports[0].may_use_pid);
        ports.configure(&[ConfiguredPort { spec: spec.clone(), place: None }], true).unwrap();
        assert!(!ports.ports[0].may_use_pid);
        set(&mut ports, "a", "netns", "7");
        assert!(ports.ports[0].may_use_pid);

        let mut restored = Draft::default();
        restored.restore(&[spec], &[]).unwrap();
        assert!(!restored.ports[0].may_use_pid);
    }
}
