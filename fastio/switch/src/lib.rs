// SPDX-License-Identifier: MIT
//! The daemon. One thread answers the sockets and changes the set of ports; others, the
//! leaders, run the body for the ports that do not run it themselves.
#![cfg_attr(feature = "fuzzing", allow(missing_docs, clippy::new_without_default))]

mod added;
mod app;
mod attach;
mod configure;
mod connection;
mod daemon;
mod device;
mod directory;
mod doorbell;
mod exporter;
mod fault;
mod flow;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gate;
mod hostile;
mod interface;
pub mod keeper;
mod leader;
mod leaders;
mod links;
mod listener;
mod lives;
mod loops;
mod member;
mod metrics;
mod net_header;
mod netlink;
mod nic;
mod poller;
mod port;
mod privilege;
mod report;
mod restart;
mod server;
mod store;
mod switch;
mod tap;
mod taps;
mod tenants;
mod transport;
mod trusted_path;
mod tun;
mod vhost;
mod vm;
mod xdp;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use pvio_control::{Dir, FileMode, Kind, Owner};

pub use configure::{Reader, Reading, Wanted, check};
pub use daemon::run;
pub use gate::Trust;
pub use leaders::LEADERS_MAX;
pub use metrics::metrics;

/// How to run a switch.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where its sockets go.
    pub dir: Dir,
    /// The ports that it starts with.
    pub ports: Vec<Wanted>,
    /// Whether a file has spoken, so that kept ports which have left it are to be deleted.
    pub has_all_file_ports: bool,
    /// If it has a configuration file.
    pub reader: Option<Reader>,
    /// The kinds of port that it may have, and keeps privileges for. None is for all.
    pub kinds: Vec<Kind>,
    /// Where added ports are saved, if not in its directory.
    pub state: Option<PathBuf>,
    /// Where to serve metrics.
    pub metrics: Option<SocketAddr>,
    /// Each of these CPUs gets a leader. If there are none, one leader runs anywhere.
    pub cpus: Vec<usize>,
    /// Whether clients may run the body themselves.
    pub allow_direct: bool,
    /// How long a silent address stays in the table.
    pub ageing: Duration,
    /// How long the leader polls a silent port.
    pub spin: Duration,
    /// How long ports outlive a daemon that did not stop cleanly. Zero starts no keeper.
    /// Otherwise this program is run again as `keeper`, and must then call [`keeper::run`].
    pub keep: Duration,
    /// The control socket's owner.
    pub control_owner: Owner,
    /// The control socket's permissions.
    pub control_mode: FileMode,
    /// For ports that offer a gate.
    pub trust: Trust,
}
