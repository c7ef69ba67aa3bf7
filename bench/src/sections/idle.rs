// SPDX-License-Identifier: MIT
//! What ports cost while nothing is sent.

use anyhow::Result;
use pvio_rig::Namespace;

use crate::network::{Container, start_switch};
use crate::ours::cpu_percent;
use crate::rounds::Bench;
use crate::spread::below;
use crate::who::{SERVED, TAP};

pub fn programs(bench: &mut Bench<'_>) -> Result<()> {
    let ours = bench.ours;
    let run = || ours.idle(&mut ours.open_idle(16)?);
    let found = bench.long_rounds(|round| round.run_for_several(run).map(drop))?;
    bench.figure("16 idle ports", SERVED, "% core", &found[0], "");
    bench.figure("16 idle ports", SERVED, "KiB", &found[1], "resident, for each port");
    Ok(())
}

pub fn taps(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let start = || {
        let (home, containers) = (Namespace::new()?, Container::start()?);
        Ok((start_switch(settings, &home, &containers.silent_taps(1000, ""))?, containers))
    };
    let Some((daemon, _containers)) = bench.optional("1,000 taps", start()) else { return Ok(()) };
    // The kernel reports the new links for a while.
    std::thread::sleep(10 * settings.time);
    // Long enough to include work that the daemon does only every few seconds.
    let run = || cpu_percent(&daemon, 25 * settings.time);
    let found = bench.long_rounds(|round| round.run(run).map(drop))?;
    bench.figure("1,000 idle ports", TAP, "% core", &found[0], "").aim(below(0.2));
    Ok(())
}
