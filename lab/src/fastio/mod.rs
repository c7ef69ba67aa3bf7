// SPDX-License-Identifier: MIT
//! fastio's gate in KVM, measured and tested.

mod bodies;
mod boots;
mod hostile;
mod report;
mod results;
mod samples;
mod shell;

use std::path::PathBuf;

use anyhow::Result;

pub use self::boots::Boot;
use self::boots::Rig;
pub use self::results::Results;
pub use self::shell::shell;
use crate::qemu::{self, in_parallel};
use crate::step::say;
use crate::{Cache, bochs, debian, kvm, page};

/// What to run.
pub struct Settings {
    /// The `pvio` program, for the host and its guests.
    pub pvio: PathBuf,
    /// Which boots.
    pub boots: Vec<Boot>,
    /// Leave out the peers and the real programs.
    pub quick: bool,
    /// Where to write the HTML report.
    pub report: Option<PathBuf>,
}

/// Builds what is missing, and runs the boots.
pub fn run(cache: &Cache, settings: &Settings) -> Result<Results> {
    debian::check_installed(debian::KVM_NEEDS)?;
    settings.report.as_deref().map_or(Ok(()), page::check_writable)?;
    let rig = Rig::build(cache, &settings.pvio)?;
    let jobs = settings.boots.iter().map(|&boot| Ok((boot, rig.root(boot)?)));
    let jobs: Vec<_> = jobs.collect::<Result<_>>()?;
    let consoles = in_parallel(&jobs, |(boot, root)| {
        say(format_args!("running {} under Bochs", boot.name()));
        let dir = cache.path(format!("runs/kvm-{}", boot.name()));
        Ok((*boot, rig.machine(*boot, root, settings.quick).run(&dir)?))
    });

    let tree = kvm::tree(cache)?;
    let size = tree.size();
    let versions =
        [("linux", tree.version), ("bochs", bochs::version()?), ("qemu", qemu::version()?)];
    let consoles: Vec<_> = consoles.into_iter().collect::<Result<_>>()?;
    let results = Results::of(&consoles, versions.into(), size, settings.report.clone())?;
    if let Some(path) = &settings.report {
        page::write(path, "fastio's gate in KVM", results.html()?)?;
    }
    Ok(results)
}
