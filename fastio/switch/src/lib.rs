// SPDX-License-Identifier: MIT
//! The daemon. `docs/architecture.md` explains its threads. Each module below uses only those that
//! come before it, and a test holds them to that.
#![deny(unsafe_code)]
#![cfg_attr(feature = "fuzzing", allow(missing_docs, clippy::new_without_default))]

#[allow(unsafe_code, reason = "it wraps the kernel's interfaces")]
mod sys;

mod frame;

#[forbid(unsafe_code)]
mod log;

#[forbid(unsafe_code)]
mod directory;

#[forbid(unsafe_code)]
mod connection;

#[forbid(unsafe_code)]
mod handover;

#[forbid(unsafe_code)]
mod rules;

mod leader;

mod event_log;
mod fabric;

mod tap_device;

mod ports;

#[forbid(unsafe_code)]
mod loops;

#[forbid(unsafe_code)]
mod config;

#[forbid(unsafe_code)]
mod registry;

mod reclaim;

#[forbid(unsafe_code)]
mod control;

#[forbid(unsafe_code)]
mod daemon;

#[cfg(feature = "fuzzing")]
pub mod fuzzing;

pub use config::{
    Config, ConfigFile, ConfiguredPort, Reader, Reading, Reference, Setting, check_port,
    find_option, parse_port, port_help,
};
pub use control::metrics;
pub use daemon::run;
pub use fabric::{Settings, Trust, why_gates_are_unsafe};
pub use handover::describe_held_ports;
pub use handover::keeper::run as run_keeper;
pub use leader::LEADERS_MAX;
pub use log::LogWriter;
pub use ports::{Instructions, Kind, TapMaker, kind_named};
pub use sys::netlink::{Link, change_interface, ip, marks, nsid_of};
