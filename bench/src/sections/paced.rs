// SPDX-License-Identifier: MIT
//! The daemon's CPU time under light, evenly paced traffic.

use anyhow::{Result, ensure};

use crate::link::Link;
use crate::load::Load;
use crate::rounds::Bench;
use crate::spread::below;
use crate::trial::{Layout, Trial, percentile};
use crate::who::{SERVED, TAP, VHOST};

/// Frames a second, and the percent of a core that they may take.
const RATES: [(u32, f64); 3] = [(20_000, 20.0), (2000, 2.0), (200, 0.2)];

pub fn cpu(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, load) = (bench.settings, &Load::of(60));
    let (time, layout) = (3 * settings.time, Layout::Sleeping);
    for mut link in Link::start_all(bench, &[SERVED, VHOST, TAP]) {
        for (rate, limit) in RATES {
            let trial = Trial { load, rate: Some(rate.into()), time, layout };
            let mut run = || {
                let (mut outcome, cpu) = link.trial(settings, &trial)?;
                ensure!(outcome.checked > 0, "nothing arrived");
                Ok([100.0 * cpu.div_duration_f64(time), percentile(&mut outcome.latencies, 0.5)])
            };
            let found = bench.long_rounds(|round| round.run_for_several(&mut run).map(drop))?;
            let work = format!("{rate} frames a second, 60 B");
            bench.figure(&work, link.who, "% core", &found[0], "the daemon").aim(below(limit));
            bench.figure(&work, link.who, "µs", &found[1], "latency p50");
        }
    }
    Ok(())
}
