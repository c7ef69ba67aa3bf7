// SPDX-License-Identifier: MIT
//! What the daemon reports. `docs/cli.md` explains each field.
#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::option_list::{DESCRIPTION, quoted};
use crate::{Mac, Mode, Pod, PortCounters, PortSpec};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub release: String,
    pub pid: u32,
    pub keeper_pid: Option<u32>,
    /// How often a keeper has died or stopped answering.
    #[serde(default)]
    pub keepers_lost: u64,
    /// Why there is no keeper, although there should be one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeper_error: Option<String>,
    /// Lines that were dropped because nobody read the log.
    #[serde(default)]
    pub log_lines_lost: u64,
    pub allow_direct: bool,
    /// The most ports that it can have.
    #[serde(default)]
    pub port_limit: usize,
    /// The entries in the address table, and the most that it can have.
    #[serde(default)]
    pub addresses: usize,
    #[serde(default)]
    pub address_limit: usize,
    /// In their CPUs' order.
    #[serde(default)]
    pub leaders: Vec<LeaderStatus>,
    pub ports: Vec<PortStatus>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LeaderStatus {
    /// The time that it has spent moving frames. Polling for them does not count.
    pub busy_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Up,
    #[default]
    Down,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Up { "up" } else { "down" })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PortStatus {
    pub name: String,
    /// The ID is 0 while the port cannot be opened yet, as when its interface is missing.
    pub id: u16,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub link: Link,
    pub mode: Option<Mode>,
    pub peer: Option<String>,
    pub socket: Option<PathBuf>,
    pub pid: Option<u32>,
    #[serde(default)]
    pub queues: u16,
    /// Which leader serves the port, or its first queue. Leaders count from 0, in their CPUs' order.
    #[serde(default)]
    pub leader: Option<usize>,
    pub temporary: bool,
    /// What asked for the port: `file`, `command-line`, `added`, `client` or `pod`.
    #[serde(default)]
    pub origin: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
    /// `pvio port down` has stopped its traffic.
    #[serde(default)]
    pub disabled: bool,
    /// All its options, as on the command line.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub options: String,
    /// Why the link is down, the mode is not the one asked for, or frames do not cross.
    pub note: Option<String>,
    /// The state of the port's gate, if it offers one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<GateStatus>,
    /// The counters of a `nic` port's driver, by name. Other kinds of port have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nic: Option<BTreeMap<String, u64>>,
    /// Its rules, as on the command line.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rules: String,
    /// The VLANs in which it is blocked to break a loop; 0 is for untagged frames.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocked_vlans: Vec<u16>,
    /// How often its link has gone up or down.
    #[serde(default)]
    pub link_changes: u64,
    /// For each reason for which it has dropped frames, the last time. The most recent is first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_drops: Vec<LastDrop>,
    #[serde(flatten)]
    pub counters: PortCounters,
}

impl PortStatus {
    /// Its `options`, for a report that shows the description apart.
    pub fn options_without_description(&self) -> String {
        let text = quoted(self.description.as_deref().unwrap_or_default());
        match self.options.split_once(&format!("{DESCRIPTION}={text}")) {
            Some((before, "")) => before.trim_end_matches(',').to_owned(),
            Some((before, after)) if after.starts_with(',') => format!("{before}{}", &after[1..]),
            _ => self.options.clone(),
        }
    }
}

/// The last frame that a port dropped for one reason. What the switch did not see of it is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastDrop {
    pub reason: String,
    pub seconds_ago: u64,
    pub source: Option<Mac>,
    pub destination: Option<Mac>,
    /// That of its tag, or else that of the port which sent it.
    pub vlan: Option<u16>,
    /// The address that it came from, or that it claimed in ARP or a neighbour advertisement.
    pub ip: Option<IpAddr>,
    /// In bytes.
    pub length: Option<u32>,
}

/// A port's status, with its description.
#[derive(Debug, Serialize, Deserialize)]
pub struct PortDetails {
    pub status: PortStatus,
    pub spec: PortSpec,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GateStatus {
    pub kind: String,
    pub open: bool,
    /// Why the gate is not open.
    pub why: Option<String>,
    pub counters: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Macs {
    pub macs: Vec<MacEntry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Flushed {
    /// How many addresses were removed.
    pub flushed: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MacEntry {
    pub mac: Mac,
    pub vlan: u16,
    /// True if `vlan` is a tag used among the ports that have no VLAN setting. That is a separate
    /// broadcast domain from the tenants' VLAN with the same number.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub apart: bool,
    pub port: String,
    pub age_seconds: u64,
}
