// SPDX-License-Identifier: MIT
//! Ports that were added at run time: adding, deleting, and the file that has them for the next start.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pvio_control::{Code, PciAddress, PortSpec, PortStatus, Refusal};
use pvio_core::PortId;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::Config;
use crate::port::{Origin, Port};
use crate::switch::Switch;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    version: u32,
    ports: Vec<T>,
}

fn path(config: &Config) -> PathBuf {
    config.state.clone().unwrap_or_else(|| config.dir.0.join("added.json"))
}

pub fn read(config: &Config) -> Result<Vec<PortSpec>> {
    let path = path(config);
    let read = || {
        let (mut file, mut bytes) = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            opened => (opened?, Vec::new()),
        };
        // Whoever can write it has the switch's privileges.
        let owner = file.metadata()?.uid();
        ensure!([0, nix::unistd::geteuid().as_raw()].contains(&owner), "it is another user's");
        file.read_to_end(&mut bytes)?;
        let Saved::<serde::de::IgnoredAny> { version, .. } = serde_json::from_slice(&bytes)?;
        ensure!(version == FORMAT, "it is from a later release");
        Ok(serde_json::from_slice::<Saved<PortSpec>>(&bytes)?.ports)
    };
    read().with_context(|| format!("cannot use the added ports in {path:?}; mend or remove it"))
}

fn write(path: &Path, ports: Vec<&PortSpec>, durably: bool) -> io::Result<()> {
    let gone = |path| match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    };
    if ports.is_empty() {
        return gone(path);
    }
    let mut draft = path.as_os_str().to_owned();
    draft.push(".pvio-draft");
    let draft = PathBuf::from(draft);
    gone(&draft)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(&serde_json::to_vec_pretty(&Saved { version: FORMAT, ports })?)?;
    if durably {
        file.sync_all()?;
    }
    fs::rename(draft, path)
}

impl Switch {
    pub fn save_added(&self) -> Result<(), Refusal> {
        self.save_added_but(None)
    }

    fn save_added_but(&self, name: Option<&str>) -> Result<(), Refusal> {
        let added = self.named().map(|it| &it.1.record).filter(|it| it.origin == Origin::Added);
        let dormant = self.dormant.iter().filter(|it| self.find(&it.name).is_err());
        let ports = added.map(|it| &it.spec).chain(dormant).filter(|it| Some(&*it.name) != name);
        let path = path(&self.config);
        write(&path, ports.collect(), self.config.state.is_some()).map_err(|error| {
            Code::Failed.because(format!(
                "cannot save the added ports in {path:?}: {error}; give --state a file that the switch may write"
            ))
        })
    }

    /// One that cannot start now, such as a NIC that is missing, stays in the file.
    pub fn restore_added(&mut self, saved: Vec<PortSpec>) {
        let mut failed = Vec::new();
        for spec in saved {
            let added =
                self.find(&spec.name).or_else(|_| self.add(Port::new(spec.clone(), Origin::Added)));
            match added {
                Ok(id) => self.port(id).is_restored = true,
                Err(refusal) => {
                    warn!("port {} waits for the next start: {refusal}", spec.name);
                    failed.push(spec);
                }
            }
        }
        self.dormant = failed;
        self.rewire();
        self.save_added().unwrap_or_else(|refusal| warn!("{refusal}"));
    }

    pub fn add_by_request(&mut self, spec: PortSpec) -> Result<PortStatus, Refusal> {
        // So that a script which starts the switch and adds its ports can run twice.
        if let Ok(id) = self.find(&spec.name)
            && self.port(id).record.spec == spec
            && std::mem::take(&mut self.port(id).is_restored)
        {
            return Ok(self.port_status(id));
        }
        // A port whose peer was deleted may be given another.
        let heir = spec.peer.iter().flat_map(|peer| self.find(peer)).next();
        let heir = heir.filter(|id| self.ports[id].has_inherited_peer);
        let heir = heir
            .filter(|id| self.ports[id].record.spec.peer.iter().all(|it| self.find(it).is_err()));
        let inherited = heir.and_then(|id| self.port(id).record.spec.peer.take());
        let added = self.add(Port::new(spec.clone(), Origin::Added));
        let saved =
            added.and_then(|id| self.save_added().inspect_err(|_| self.delete(id)).map(|()| id));
        if let Some(heir) = heir {
            self.set_inherited_peer(heir, inherited.filter(|_| saved.is_err()));
        }
        let id = saved?;
        self.dormant.retain(|it| it.name != spec.name);
        self.rewire();
        Ok(self.port_status(id))
    }

    fn set_inherited_peer(&mut self, id: PortId, peer: Option<String>) {
        let port = self.port(id);
        port.has_inherited_peer = peer.is_some();
        port.record.spec.peer = peer;
        self.rewire();
        self.keep(id);
    }

    /// The file changes first, so that a port which has gone cannot come back at the next start.
    pub fn delete_by_request(&mut self, name: &str) -> Result<PortStatus, Refusal> {
        let (found, name) = (self.find(name), PciAddress::as_name(name));
        let last = match (&found, self.dormant.iter().find(|it| it.name == name)) {
            (Err(_), Some(spec)) => PortStatus::absent(spec),
            _ => {
                self.count_overruns(found.clone()?);
                self.port_status(found.clone()?)
            }
        };
        // Its peer stays wired to its name. In the learning switch, the outside of a service chain
        // would reach the inside directly.
        let heir = self.wires().get(&*name).and_then(|it| self.find(it).ok());
        let heir = heir.filter(|id| self.ports[id].record.spec.peer.is_none());
        heir.into_iter().for_each(|id| self.set_inherited_peer(id, Some(name.clone())));
        self.save_added_but(Some(&name))
            .inspect_err(|_| heir.into_iter().for_each(|id| self.set_inherited_peer(id, None)))?;
        self.dormant.retain(|it| it.name != name);
        found.into_iter().for_each(|id| self.delete(id));
        self.stop_needless_clock();
        Ok(last)
    }
}
