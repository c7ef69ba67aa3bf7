// SPDX-License-Identifier: MIT
//! What many ports and many addresses cost.

use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use pvio::{Events, Port};
use pvio_control::Mac;
use pvio_rig::PATIENCE;
use pvio_traffic::announce;

use crate::Settings;
use crate::load::Load;
use crate::ours::Ours;
use crate::rounds::Bench;
use crate::spread::{at_least, below};
use crate::who::SERVED;

const PORTS: usize = 1000;
const ADDRESSES: u32 = 10_000;

/// A switch with a keeper and that many ports, each of which a program has opened.
fn crowd(settings: &Settings, count: usize) -> Result<(Ours<'_>, Vec<Port>)> {
    let ports = (0..count).map(|n| format!("--port=app:idle{n}"));
    let ours = Ours::start(settings, &ports.chain(["--keep=60".into()]).collect::<Vec<_>>())?;
    let ports = ours.open_idle(count)?;
    Ok((ours, ports))
}

/// Seconds to start, percent of a core when idle, KiB a port, and seconds to restart and to stop.
fn life_cycle(settings: &Settings, count: usize) -> Result<[f64; 5]> {
    let start = Instant::now();
    let (mut ours, mut ports) = crowd(settings, count)?;
    let started = start.elapsed();
    let [busy, resident] = ours.idle(&mut ports)?;

    let [first, .., last] = &mut ports[..] else { unreachable!("there are several") };
    while last.recv()?.is_some() {}
    let start = Instant::now();
    ours.restart()?;
    announce(first, Mac::of_name("idle0"))?;
    ensure!(last.wait(Events::READ, Some(PATIENCE))? == Events::READ, "traffic has not resumed");
    let restarted = start.elapsed();

    let start = Instant::now();
    ours.daemon.process.signal(Signal::SIGTERM)?;
    ours.daemon.process.finish()?;
    Ok([
        started.as_secs_f64(),
        busy,
        resident,
        restarted.as_secs_f64(),
        start.elapsed().as_secs_f64(),
    ])
}

pub fn ports(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, alone) = (bench.settings, bench.ours);
    let small = Load::served(60);
    let Some((crowded, _neighbours)) = bench.optional("1,000 ports", crowd(settings, PORTS - 2))
    else {
        return Ok(());
    };
    let found = bench.race(&mut [alone, &crowded], |ours| ours.one_core(&small))?;
    bench.figure("a pair alone, 60 B", SERVED, "Mpps", &found[0], "");
    bench.figure("beside 998 idle ports, 60 B", SERVED, "Mpps", &found[1], "");
    let base = (SERVED.called("a pair alone"), &found[0]);
    bench.ratio("beside 998 idle ports, 60 B", (SERVED, &found[1]), base, at_least(0.9));
    drop((crowded, _neighbours));

    let mut loads = [1, ADDRESSES / 2].map(|addresses| Load { addresses, ..small.clone() });
    let found = bench.race(&mut loads, |load| alone.one_core(load))?;
    bench.figure("2 addresses, 60 B", SERVED, "Mpps", &found[0], "");
    bench.figure(
        "10,000 addresses, 60 B",
        SERVED,
        "Mpps",
        &found[1],
        "both change with each frame",
    );
    let base = (SERVED.called("2 addresses"), &found[0]);
    bench.ratio("10,000 addresses, 60 B", (SERVED, &found[1]), base, at_least(0.7));

    let run = || {
        let [few, many] = [life_cycle(settings, PORTS / 10)?, life_cycle(settings, PORTS)?];
        Ok([many[0] + many[4], many[1], many[3], few[2], many[2]])
    };
    let found = bench.long_rounds(|round| round.run_for_several(run).map(drop))?;
    for (what, unit, spread, limit) in [
        ("started, opened, stopped", "s", &found[0], 5.0),
        ("idle", "% core", &found[1], 1.0),
        ("from a kill to a frame", "s", &found[2], 1.0),
    ] {
        bench.figure("1,000 ports", SERVED, unit, spread, what).aim(below(limit));
    }
    bench.figure("100 ports", SERVED, "KiB", &found[3], "resident, for each port");
    bench.figure("1,000 ports", SERVED, "KiB", &found[4], "resident, for each port");
    let base = (SERVED.called("1,000 ports"), &found[4]);
    bench.ratio("memory a port, 100 ports", (SERVED, &found[3]), base, at_least(0.9));
    Ok(())
}
