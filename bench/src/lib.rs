// SPDX-License-Identifier: MIT
//! `pvio bench`: pvio beside its peers, in alternating rounds on two CPUs.
//!
//! A machine's speed can change severalfold within seconds, so every comparison is the median
//! of the ratios within each round, never a ratio of figures from different times.

mod cache;
pub mod dpdk;
mod ends;
mod exchange;
mod guests;
mod link;
mod load;
mod network;
mod ours;
mod peers;
mod programs;
mod report;
mod results;
mod rounds;
mod sections;
mod spread;
mod text;
mod threads;
mod trial;
mod who;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use results::Results;
pub use sections::{run, section_names};

/// How to measure.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(Default))]
pub struct Settings {
    /// The `pvio` program.
    pub program: PathBuf,
    /// The names of the sections to run.
    pub sections: Vec<String>,
    /// How many times each contender runs.
    pub rounds: usize,
    /// How long one run takes.
    pub time: Duration,
    /// The two CPUs to use.
    pub cpus: [usize; 2],
    /// What `pvio lab guest` has made. Without it, no guest is run.
    pub guest: Option<PathBuf>,
    /// A NIC for those guests to share, and the words of a command that runs `pvio` at its far end.
    pub nic: Option<(String, Vec<String>)>,
    /// End early when this is set.
    pub stop: Arc<AtomicBool>,
}
