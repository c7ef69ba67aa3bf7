// SPDX-License-Identifier: MIT
//! fastio's gates in KVM and its NIC, measured and tested.

mod bodies;
mod boots;
pub mod hardware;
mod hostile;
mod libpvio;
mod nic;
mod peer;
mod report;
mod results;
mod samples;
mod shell;
mod stock;
mod targets;
mod wire;
mod x540;

use std::path::PathBuf;

use anyhow::Result;
use pvio_builder::{Cache, kvm, needs};

pub use self::boots::Boot;
use self::boots::Rig;
pub use self::results::Results;
pub use self::shell::shell;
pub use crate::bochs::{Card, HASWELL};
use crate::page;
use crate::qemu::{self, in_parallel};

/// The kinds of gate.
pub const GATES: [&str; 2] = ["vmfunc", "cr3"];

/// What the lab emulates.
#[derive(Default)]
pub struct Host {
    /// Bochs's name for its CPU.
    pub cpu: String,
    /// The series of its Linux and its guests', such as 6.12.
    pub linux: String,
    /// The NIC of the boots `nic` and `nic-smp`.
    pub card: Card,
}

/// What to run.
pub struct Settings {
    /// The `pvio` program, for the host and its guests.
    pub pvio: PathBuf,
    /// The emulated host.
    pub host: Host,
    /// Which boots.
    pub boots: Vec<Boot>,
    /// Which gates.
    pub gates: Vec<&'static str>,
    /// Leave out the peers and the real programs.
    pub quick: bool,
    /// Where to write the HTML report.
    pub report: Option<PathBuf>,
}

/// Builds what is missing, and runs the boots.
pub fn run(cache: &Cache, settings: &Settings) -> Result<Results> {
    needs::check(needs::BOCHS_LAB)?;
    settings.report.as_deref().map_or(Ok(()), page::check_writable)?;
    let rig = Rig::build(cache, &settings.pvio, &settings.host, settings.quick)?;
    let plans = settings.boots.iter().flat_map(|boot| boot.plans(&settings.gates));
    let jobs: Vec<_> = plans.map(|plan| Ok((rig.root(plan.boot)?, plan))).collect::<Result<_>>()?;
    let runs = in_parallel(&Vec::from_iter(&jobs), |(root, plan)| rig.run(plan, root));

    let tree = kvm::tree(cache, &settings.host.linux)?;
    let size = tree.size();
    let versions = [
        ("linux", tree.version),
        ("cpu", settings.host.cpu.clone()),
        ("card", settings.host.card.name().into()),
        ("bochs", rig.bochs.version.clone()),
        ("qemu", qemu::version(qemu::PROGRAM.as_ref())?),
    ];
    let runs: Vec<_> = runs.into_iter().collect::<Result<_>>()?;
    let results = Results::of(runs, versions.into(), size, settings)?;
    if let Some(path) = &settings.report {
        page::write(path, "fastio in KVM", results.html()?)?;
    }
    Ok(results)
}
