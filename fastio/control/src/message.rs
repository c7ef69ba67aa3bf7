// SPDX-License-Identifier: MIT
//! Requests and replies. Each is one line of JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::PortSpec;

/// The protocol's version. Fields and requests are added without changing it.
pub const VERSION: u32 = 1;
/// The longest request, in bytes.
pub const REQUEST_MAX: usize = 16 << 10;
/// The most ports in one [`Request::Peers`]: three descriptors each must fit one message.
pub const PEERS_MAX: usize = 64;

/// A message with the version that it is written in.
#[derive(Debug, Serialize, Deserialize)]
pub struct Versioned<T> {
    /// See [`VERSION`].
    pub version: u32,
    /// The rest of the fields.
    #[serde(flatten)]
    pub body: T,
}

impl<T> Versioned<T> {
    /// Wraps a message with the current [`VERSION`].
    pub fn new(body: T) -> Self {
        Self { version: VERSION, body }
    }
}

/// Who runs the body for a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mode {
    /// The daemon's leader. The port can touch only its own slab.
    #[default]
    Served,
    /// The port's own process, which can touch the whole switch.
    Direct,
    /// A guest's own vCPU, behind a gate. It cannot be asked for: a `vm` port offers it.
    Gated,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Served => "served",
            Self::Direct => "direct",
            Self::Gated => "gated",
        })
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "served" => Ok(Self::Served),
            "direct" => Ok(Self::Direct),
            _ => Err("the modes are served and direct".to_owned()),
        }
    }
}

/// A request to the daemon. A port's own socket takes only `Attach`, and then `Peers`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Request {
    /// Replies with `null`, to show that the daemon answers.
    Ping,
    /// Replies with [`Status`](crate::Status).
    Status,
    /// As `Status`, with only those ports, in that order. A name that no port has is left out.
    StatusOf { names: Vec<String> },
    /// Replies with [`Macs`](crate::Macs).
    Macs,
    /// As `Macs`, with only the addresses of that port and in that VLAN.
    MacsOf { name: Option<String>, vlan: Option<u16> },
    /// Removes the addresses that were learned on one port, or on all. Replies with
    /// [`Flushed`](crate::Flushed).
    FlushMacs { name: Option<String> },
    /// Replies with the new port's [`PortStatus`](crate::PortStatus).
    Add { port: Box<PortSpec> },
    /// Replies with the port's last [`PortStatus`](crate::PortStatus).
    Del { name: String },
    /// Replies with [`PortDetails`](crate::PortDetails).
    Show { name: String },
    /// Changes options, whose values are written as on the command line. An empty value takes the
    /// option away. Replies with [`Changes`](crate::Changes).
    Set { name: String, options: BTreeMap<String, String> },
    /// Stops all the port's traffic until `Up`. Replies with its [`PortStatus`](crate::PortStatus).
    Down { name: String },
    /// Undoes `Down`. Replies with the port's [`PortStatus`](crate::PortStatus).
    Up { name: String },
    /// Replies with the [`InterfaceChange`](crate::InterfaceChange) that a port still needs, if
    /// any.
    InterfaceChange { name: String },
    /// Replies with `null` and a descriptor of the daemon's network namespace, in which a
    /// [`Pod`](crate::Pod) has its nsid.
    Namespace,
    /// Reads the configuration file again. Replies with [`Changes`](crate::Changes).
    Reload,
    /// Replies as `Reload` would, and changes nothing. It is a request of its own, because a daemon
    /// ignores a field that it does not know, and would then reload.
    PlanReload,
    /// Replies with [`Attached`]. The port is the client's until the connection closes.
    Attach(Attach),
    /// As `Attach`, to a new port that gets copies of one port's frames, or of all.
    Monitor {
        watch: Option<String>,
        /// Only that VLAN's frames, or with 0 those that are in none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        vlan: Option<u16>,
    },
    /// As `Monitor`, for the frames that are dropped. Each comes as a [`pvio_core::DropRecord`].
    MonitorDrops { watch: Option<String> },
    /// Asks for the memory of other ports, which only a direct client may. Replies with [`Peers`].
    Peers { ids: Vec<u16> },
}

/// What a client asks of its port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attach {
    /// The port's name. It is required on the control socket, but not on a port's own.
    pub name: Option<String>,
    /// Make the port if there is none, for as long as this connection lasts.
    pub create: bool,
    /// Who should run the body.
    pub mode: Mode,
    /// The offloads that the client accepts.
    pub offloads: u32,
    /// For direct mode: the layout of switch state that the client's body was built for.
    pub layout: Option<String>,
}

/// The reply to [`Request::Attach`]. In served mode its descriptors are the slab, the doorbell and
/// the alarm. In direct mode they are the slab, the port state, the bell and the switch state.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attached {
    /// The port's name.
    pub name: String,
    /// The port's ID.
    pub id: u16,
    /// The mode that was granted.
    pub mode: Mode,
    /// Why the granted mode is not the requested one, if they differ.
    pub fallback: Option<String>,
    /// The number of this attachment, which no earlier one on this switch had.
    pub generation: u32,
}

/// The reply to [`Request::Peers`]. Each entry comes with three descriptors: the slab, the port
/// state and the bell.
#[derive(Debug, Serialize, Deserialize)]
pub struct Peers {
    /// The ID and generation of each requested port that is up.
    pub peers: Vec<(u16, u32)>,
}

/// The answer to a request.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply<T> {
    /// The request succeeded.
    Ok(T),
    /// The request was refused.
    Error(Refusal),
}

/// The kind of a refusal, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// The daemon does not speak that version.
    Version,
    /// The request is malformed, or its values do not fit together.
    Invalid,
    /// No such port.
    NotFound,
    /// The name, path or port is in use.
    Taken,
    /// Not allowed on this socket or this switch.
    Denied,
    /// A stated limit was reached.
    Limit,
    /// Anything else, and any code from a later release.
    #[serde(other)]
    Failed,
}

/// Why a request was not done.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// The kind of refusal, for programs to match on.
    pub code: Code,
    /// One line for people to read, with the cause and the fix.
    pub message: String,
}

impl Code {
    /// Returns a refusal with this code and that message.
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into() }
    }
}
