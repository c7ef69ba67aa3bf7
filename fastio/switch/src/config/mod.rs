// SPDX-License-Identifier: MIT
//! What the operator tells a switch: its settings, and its ports as text or in a file.

mod comments;
mod conflicts;
mod file;
mod port;
mod references;
mod unquoted;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pvio_control::{Code, Dir, FileMode, Owner, PortSpec, Refusal};

pub use self::conflicts::{Conflicts, at_port_limit};
pub use self::file::{ConfigFile, Setting};
pub use self::port::{check_port, find_option, parse_port, port_help};
pub use self::references::Reference;
use crate::fabric::Settings;
use crate::leader::port_limit;
use crate::ports::Kind;

/// A port from the command line or the configuration file.
#[derive(Clone, Debug)]
pub struct ConfiguredPort {
    /// The port.
    pub spec: PortSpec,
    /// Its file and line, unless it is on the command line.
    pub place: Option<String>,
}

/// What the configuration says when it is read again.
pub struct Reading {
    /// All the ports of the command line and the file.
    pub ports: Vec<ConfiguredPort>,
    /// The other settings that now differ from those in use.
    pub changed_settings: Vec<String>,
}

/// Reads the configuration again. It may wait for the file.
pub type Reader = Arc<dyn Fn() -> Result<Reading, String> + Send + Sync>;

/// How to run a switch.
#[derive(Clone)]
pub struct Config {
    /// Where its sockets go.
    pub dir: Dir,
    /// The ports that it starts with.
    pub ports: Vec<ConfiguredPort>,
    /// Whether `ports` is a file's whole list, so that kept ports which have left it are deleted.
    pub has_all_file_ports: bool,
    /// If it has a configuration file.
    pub reader: Option<Reader>,
    /// The kinds of port that it may have, and keeps privileges for. An empty list allows all.
    pub kinds: Vec<&'static Kind>,
    /// Where added ports are saved, if not in its directory.
    pub state: Option<PathBuf>,
    /// Where to serve metrics.
    pub metrics: Option<SocketAddr>,
    /// How it moves frames.
    pub fabric: Settings,
    /// How long a silent address stays in the table.
    pub ageing: Duration,
    /// How long ports outlive a daemon that did not stop cleanly. Zero starts no keeper. Otherwise
    /// this program is run again as `keeper`, and must then call [`run_keeper`](crate::run_keeper).
    pub keep: Duration,
    /// The control socket's owner.
    pub control_owner: Owner,
    /// The control socket's permissions.
    pub control_mode: FileMode,
}

/// Puts a port's file and line before a refusal.
pub fn blame(place: Option<&str>, refusal: Refusal) -> Refusal {
    match place {
        Some(place) => refusal.code.because(format!("{place}: {refusal}")),
        None => refusal,
    }
}

impl Config {
    /// Checks one port by itself, and returns its kind.
    pub(crate) fn check_port(&self, spec: &PortSpec) -> Result<&'static Kind, Refusal> {
        let kind = check_port(spec).map_err(|why| Code::Invalid.because(why))?;
        if !self.kinds.is_empty() && !self.kinds.contains(&kind) {
            return Err(Code::Denied.because(format!(
                "this switch may have no {0} ports; add {0} to its kinds, and restart it",
                kind.name
            )));
        }
        Ok(kind)
    }

    /// For checking that ports fit together on this switch.
    pub(crate) fn conflicts(&self) -> Conflicts<'_> {
        Conflicts::new(&self.dir, port_limit(&self.fabric.cpus))
    }

    /// Checks that the ports fit together and fit the other settings, without asking the host.
    pub fn check(&self) -> Result<(), Refusal> {
        let mut conflicts = self.conflicts();
        self.ports.iter().try_for_each(|ConfiguredPort { spec, place }| {
            let fits = self.check_port(spec).and_then(|kind| conflicts.add(kind, spec));
            fits.map_err(|refusal| blame(place.as_deref(), refusal))
        })
    }
}
