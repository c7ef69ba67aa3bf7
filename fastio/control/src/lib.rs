// SPDX-License-Identifier: MIT
//! The control protocol: what the daemon and its clients say to each other, and where.
//! `docs/protocol.md` describes it for other languages.

mod channel;
mod choices;
mod client;
mod mac;
mod message;
mod paths;
mod pci;
mod spec;
mod status;

pub use channel::{Channel, encode, send_with_fds};
pub use choices::{Gate, ZeroCopy};
pub use client::{Client, Error, PATIENCE};
pub use mac::Mac;
pub use message::*;
pub use paths::{Dir, with_short_path};
pub use pci::PciAddress;
pub use spec::{FileMode, Kind, Owner, PortSpec, check_name};
pub use status::{GateStatus, Link, MacEntry, Macs, PortCounters, PortStatus, Status};
