// SPDX-License-Identifier: MIT
//! What the daemon and the keeper say to each other. A daemon must be able to take over from the
//! keeper of any earlier release, so requests and fields may only be added.

use std::os::fd::AsFd;

use nix::sys::socket::{getsockopt, sockopt};
use serde::{Deserialize, Serialize};

/// Raise it when the keeper changes, so that a daemon replaces an older one after taking over.
pub const REVISION: u32 = 1;

/// An item on the wire. Its descriptors travel beside it, in the order of their names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub key: u32,
    pub record: serde_json::Value,
    pub names: Vec<String>,
    #[serde(default)]
    pub label: Option<String>,
}

/// Each is answered before the next is sent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
pub enum KeeperRequest {
    /// Sets how long to wait for the next daemon.
    Hello { keep_ms: u64 },
    /// Holds an item, in place of any with its key.
    Put { item: Header },
    /// Closes an item's descriptors.
    Forget { key: u32 },
    /// Returns the first item from that key on.
    Get { from: u32 },
    /// Returns a [`Report`]. Unlike any other request, it does not start the countdown afresh.
    Report,
    /// Closes everything, and answers by closing the connection.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeeperReply {
    pub pid: u32,
    pub item: Option<Header>,
    #[serde(default)]
    pub revision: u32,
}

/// What a keeper holds while no daemon runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub ports: Vec<String>,
    pub seconds_left: u64,
}

/// Whether the other end runs as our user or as root. The socket's mode sees to that too.
pub fn is_trusted(socket: &impl AsFd) -> bool {
    getsockopt(socket, sockopt::PeerCredentials)
        .is_ok_and(|peer| [0, nix::unistd::geteuid().as_raw()].contains(&peer.uid()))
}
