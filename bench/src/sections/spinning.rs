// SPDX-License-Identifier: MIT
//! Served programs that never give up their cores, against programs that wait.

use anyhow::Result;
use pvio::{Events, Port};
use pvio_traffic::Checker;

use crate::Settings;
use crate::ends::NAP;
use crate::load::{Load, ensure_sound};
use crate::ours::Ours;
use crate::rounds::Bench;
use crate::spread::at_least;
use crate::threads::{Apart, on_both_cpus, per_second, until_over};
use crate::who::SERVED;

/// A sender on one CPU and a receiver on the other. Returns the Mpps that were checked.
fn run(settings: &Settings, ours: &Ours<'_>, spins: bool) -> Result<f64> {
    let [mut sender, mut receiver] = ours.open_pair()?.map(Apart);
    let sync = |port: &mut Port, events| match spins {
        true => port.sync(),
        false => port.wait(events, Some(NAP)).map(drop),
    };
    let load = Load::of(60);
    let (mut generator, mut checker) = (load.generator(0), Apart(Checker::default()));
    let send = || {
        generator.fill(sender.0.tx(), load.batch);
        Ok(sync(&mut sender.0, Events::WRITE)?)
    };
    let receive = || {
        let before = checker.0.tally.checked;
        sync(&mut receiver.0, Events::READ)?;
        checker.0.check(receiver.0.rx(), load.batch);
        Ok(checker.0.tally.checked - before)
    };
    let (_, rate) = on_both_cpus(
        settings,
        |over| until_over(over, send),
        |_| per_second(settings.time, receive),
    )?;
    ensure_sound(&checker.0.tally)?;
    Ok(rate / 1e6)
}

pub fn clients(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let ours = Ours::start_unpinned(settings, &[])?;
    let found = bench.race(&mut [true, false], |&mut spins| run(settings, &ours, spins))?;
    let work = "a spinning client on each core, 60 B";
    bench.figure(work, SERVED, "Mpps", &found[0], "");
    bench.figure("clients that wait, 60 B", SERVED, "Mpps", &found[1], "");
    bench.ratio(work, (SERVED, &found[0]), (SERVED.called("waiting"), &found[1]), at_least(0.5));
    Ok(())
}
