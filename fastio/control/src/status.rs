// SPDX-License-Identifier: MIT
//! What the daemon reports. `docs/cli.md` explains each field.
#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Mac, Mode};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub release: String,
    pub pid: u32,
    pub keeper_pid: Option<u32>,
    pub allow_direct: bool,
    pub ports: Vec<PortStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Up,
    Down,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Up { "up" } else { "down" })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PortStatus {
    pub name: String,
    pub id: u16,
    /// Text, so that a client can list kinds that came after it.
    pub kind: String,
    pub link: Link,
    pub mode: Option<Mode>,
    pub peer: Option<String>,
    pub socket: Option<PathBuf>,
    pub pid: Option<u32>,
    #[serde(default)]
    pub queues: u16,
    pub temporary: bool,
    /// Why the link is down, or the mode is not the one asked for.
    pub note: Option<String>,
    /// Only for a port that offers one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<GateStatus>,
    /// Only for a `nic` port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nic: Option<BTreeMap<String, u64>>,
    #[serde(flatten)]
    pub counters: PortCounters,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GateStatus {
    pub kind: String,
    pub open: bool,
    /// Why not.
    pub why: Option<String>,
    pub counters: BTreeMap<String, u64>,
}

/// Totals over all of a port's lives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PortCounters {
    pub tx_frames: u64,
    pub tx_bytes: u64,
    pub tx_syncs: u64,
    pub tx_flooded: u64,
    pub not_learned: u64,
    pub rx_frames: u64,
    pub rx_bytes: u64,
    pub rx_syncs: u64,
    pub rx_queued: u64,
    pub drops: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Macs {
    pub macs: Vec<MacEntry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MacEntry {
    pub mac: Mac,
    pub vlan: u16,
    pub port: String,
    pub age_seconds: u64,
}
