// SPDX-License-Identifier: MIT
//! The control protocol: what the daemon and its clients say to each other, and where.
//! `docs/protocol.md` describes it for other languages.
#![deny(unsafe_code)]

mod access;
mod amount;
mod changes;
mod channel;
mod choices;
mod client;
mod counters;
mod mac;
mod message;
mod option;
mod option_list;
mod options;
mod parse;
mod paths;
mod pci;
mod pod;
mod prefix;
mod spec;
mod status;
mod tenant;

pub use access::{FileMode, Owner};
pub use amount::{amount, count};
pub use changes::{Changes, InterfaceChange, PortNote};
pub use channel::{Channel, encode, send_with_fds};
pub use choices::{Gate, ZeroCopy};
pub use client::{CHANGE_PATIENCE, Client, Error, PATIENCE};
pub use counters::{Counter, PortCounters};
pub use mac::Mac;
pub use message::*;
pub use option::{Effect, PortOption, Scope, plain_key};
pub use option_list::split_options;
pub use options::{OPTIONS, PortSpec, Tenant};
pub use parse::{check_interface_name, check_name, on_or_off};
pub use paths::{Dir, SOCKET_PATH_MAX, with_short_path};
pub use pci::PciAddress;
pub use pod::{NamespaceMount, Pod, PodFiles, check_pod_id};
pub use prefix::Prefix;
pub use status::{
    Flushed, GateStatus, LastDrop, LeaderStatus, Link, MacEntry, Macs, PortDetails, PortStatus,
    Status,
};
pub use tenant::ALLOW_MAX;
