// SPDX-License-Identifier: MIT
//! `added.json`, which keeps what was done at run time for the next start: the ports that were
//! added, and the names of those that were taken down.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use pvio_control::{Code, PortSpec, Refusal};
use serde::{Deserialize, Serialize};

use super::wanted::{Origin, Wanted};
use crate::config::Config;
use crate::ports::kind_named;

const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    version: u32,
    pub ports: Vec<PortSpec>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub down: Vec<String>,
}

impl Contents {
    fn of(wanted: &[Wanted]) -> Self {
        let added = wanted.iter().filter(|port| port.origin == Origin::Added);
        let down = wanted.iter().filter(|port| port.is_disabled && !port.is_temporary());
        let mut down: Vec<_> = down.map(|port| port.spec.name.clone()).collect();
        down.sort();
        Self { version: FORMAT, ports: added.map(|port| port.spec.clone()).collect(), down }
    }
}

pub struct AddedFile {
    path: PathBuf,
    /// It is meant to last through a reboot, so each change goes to the disk.
    is_durable: bool,
    /// What the file holds.
    pub contents: Contents,
}

fn read(path: &Path) -> Result<Contents> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    let (mut file, mut bytes) = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Contents::of(&[])),
        opened => (opened?, Vec::new()),
    };
    // Whoever can write it has the switch's privileges.
    let owner = file.metadata()?.uid();
    ensure!([0, nix::unistd::geteuid().as_raw()].contains(&owner), "it is another user's");
    file.read_to_end(&mut bytes)?;
    ensure!(
        serde_json::from_slice::<Head>(&bytes)?.version == FORMAT,
        "it is from a later release"
    );
    let contents: Contents = serde_json::from_slice(&bytes)?;
    contents
        .ports
        .iter()
        .try_for_each(|port| kind_named(&port.kind).map(drop))
        .map_err(Error::msg)?;
    Ok(contents)
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

impl AddedFile {
    pub fn open(config: &Config) -> Result<Self> {
        let path = config.state.clone().unwrap_or_else(|| config.dir.0.join("added.json"));
        let contents = read(&path).with_context(|| {
            format!("cannot use the added ports in {path:?}; mend or remove it")
        })?;
        Ok(Self { path, is_durable: config.state.is_some(), contents })
    }

    fn write(&self, contents: &Contents) -> io::Result<()> {
        if contents.ports.is_empty() && contents.down.is_empty() {
            return remove(&self.path);
        }
        let mut draft = self.path.clone().into_os_string();
        draft.push(".pvio-draft");
        remove(draft.as_ref())?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(contents)?)?;
        if self.is_durable {
            file.sync_all()?;
        }
        fs::rename(draft, &self.path)
    }

    /// Makes the file agree with those ports. If that fails, it is as it was.
    pub fn save(&mut self, wanted: &[Wanted]) -> Result<(), Refusal> {
        let contents = Contents::of(wanted);
        if contents != self.contents {
            self.write(&contents).map_err(|error| {
                Code::Failed.because(format!(
                    "cannot save the added ports in {:?}: {error}; give --state a file that the switch may write",
                    self.path
                ))
            })?;
            self.contents = contents;
        }
        Ok(())
    }
}
