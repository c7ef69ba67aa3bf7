// SPDX-License-Identifier: MIT
//! The kinds of port, and the options that each takes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::tenant;

/// What is at a port's other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A program that uses libpvio.
    App,
    /// A network interface of the kernel.
    Tap,
    /// A guest's virtio-net device, or DPDK's virtio-user.
    VhostUser,
    /// A guest that has our driver.
    Vm,
    /// A NIC, through AF_XDP.
    Xdp,
    /// A NIC whose rings the body drives.
    Nic,
}

/// Each kind, its name, and its options.
const KINDS: [(Kind, &str, &[&str]); 6] = [
    (Kind::App, "app", &["peer", "path", "owner", "mode", "direct"]),
    (Kind::Tap, "tap", &["peer", "mtu", "mac", "offload"]),
    (Kind::VhostUser, "vhost-user", &["peer", "path", "owner", "mode", "listen", "offload"]),
    (Kind::Vm, "vm", &["peer", "path", "owner", "mode", "mac", "offload", "gate"]),
    (Kind::Xdp, "xdp", &["peer"]),
    (Kind::Nic, "nic", &["peer", "zero-copy"]),
];

impl Kind {
    /// Every kind.
    pub fn all() -> [Self; KINDS.len()] {
        KINDS.map(|it| it.0)
    }

    pub(crate) fn options(self) -> Vec<&'static str> {
        [KINDS[self as usize].2, &tenant::OPTIONS].concat()
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spelling = text.trim().to_ascii_lowercase().replace(['-', '_'], "");
        KINDS.iter().find(|it| it.1.replace('-', "") == spelling).map(|it| it.0).ok_or_else(|| {
            let kinds = KINDS.map(|it| it.1).join(", ");
            format!("there are no ports of kind {text:?}; use one of {kinds}")
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(KINDS[*self as usize].1)
    }
}
