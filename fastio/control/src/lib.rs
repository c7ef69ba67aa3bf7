// SPDX-License-Identifier: MIT
//! The control protocol: what the daemon and its clients say to each other, and where.
//! `docs/protocol.md` describes it for other languages.

mod access;
mod amount;
mod channel;
mod choices;
mod client;
#[cfg(feature = "config")]
mod config;
mod kind;
mod lineup;
mod mac;
mod message;
mod paths;
mod pci;
mod spec;
mod status;
mod tenant;

pub use access::{FileMode, Owner};
pub use amount::{amount, count};
pub use channel::{Channel, encode, send_with_fds};
pub use choices::{Gate, ZeroCopy};
pub use client::{Client, Error, PATIENCE};
#[cfg(feature = "config")]
pub use config::{ConfigFile, Setting};
pub use kind::Kind;
pub use lineup::Lineup;
pub use mac::Mac;
pub use message::*;
pub use paths::{Dir, with_short_path};
pub use pci::PciAddress;
pub use spec::{PortSpec, check_name, on_or_off};
pub use status::{GateStatus, Link, MacEntry, Macs, PortCounters, PortStatus, Reloaded, Status};
pub use tenant::{ALLOW_MAX, Tenant};
