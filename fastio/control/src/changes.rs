// SPDX-License-Identifier: MIT
//! What a reload or a `port set` has done, or would do.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something to say about one port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortNote {
    /// The port's name.
    pub port: String,
    /// One line for its operator.
    pub note: String,
}

/// The reply to a reload, a dry run or a `port set`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// New ports.
    pub added: Vec<String>,
    /// Ports whose options changed under traffic.
    pub changed: Vec<String>,
    /// Ports that were closed and opened again.
    pub replaced: Vec<String>,
    /// Ports that have gone.
    pub deleted: Vec<String>,
    /// Settings of the switch that differ from those in use.
    pub need_restart: Vec<String>,
    /// Those of the replaced and deleted ports that had a program, a guest or an interface.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disconnected: Vec<String>,
    /// Ports that the host cannot give for now, each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<PortNote>,
    /// Ports with a change that can be made only from inside their interface's namespace, each with
    /// what to run. [`Request::InterfaceChange`](crate::Request::InterfaceChange) gives the means.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<PortNote>,
}

/// One line, without the notes.
impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            ("added", &self.added),
            ("changed", &self.changed),
            ("replaced", &self.replaced),
            ("deleted", &self.deleted),
            ("disconnected", &self.disconnected),
            ("these take effect at the next start:", &self.need_restart),
        ];
        let parts = parts.iter().filter(|(_, names)| !names.is_empty());
        let parts: Vec<_> =
            parts.map(|(what, names)| format!("{what} {}", names.join(", "))).collect();
        f.write_str(&if parts.is_empty() { "nothing has changed".into() } else { parts.join("; ") })
    }
}

/// Settings for an interface. As a reply, it comes with a descriptor of the interface's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterfaceChange {
    /// The interface's index in its namespace.
    pub index: u32,
    /// Its new MTU.
    pub mtu: Option<u32>,
    /// Its new name.
    pub ifname: Option<String>,
}
