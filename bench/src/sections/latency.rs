// SPDX-License-Identifier: MIT
//! Round trips of one frame at a time.

use anyhow::Result;
use pvio::Mode;

use crate::dpdk::Memif;
use crate::rounds::Bench;
use crate::spread::below;
use crate::who::{DIRECT, MEMIF, SERVED};

pub fn round_trips(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    let mut memif = bench.optional(MEMIF.name, Memif::start(settings));
    let found = bench.rounds(|round| {
        for mode in [Mode::Served, Mode::Direct] {
            round.run_for_several(|| {
                ours.round_trips(mode).map(|rtt| [rtt.p50, rtt.p99, rtt.mean])
            })?;
        }
        round.run_each(&mut memif, |memif| memif.round_trip(settings))
    })?;
    let work = |what| format!("round trip, 60 B, {what}");
    for (who, found, note) in
        [(SERVED, &found[..3], "ends on one core"), (DIRECT, &found[3..6], "")]
    {
        for (what, spread) in ["p50", "p99", "mean"].into_iter().zip(found) {
            bench.figure(&work(what), who, "µs", spread, note);
        }
    }
    if let Some(theirs) = found.get(6) {
        bench.figure(&work("mean"), MEMIF, "µs", theirs, "");
        bench.ratio(&work("mean"), (DIRECT, &found[5]), (MEMIF, theirs), below(0.75));
    }
    Ok(())
}
