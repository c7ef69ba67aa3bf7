// SPDX-License-Identifier: MIT
//! The highest rate with no loss, as in RFC 2544 section 26.1, and latency and CPU time below it.

use anyhow::{Result, bail};

use super::kinds::{IMIX, pairs};
use crate::Settings;
use crate::link::{ALL, Link};
use crate::load::Load;
use crate::rounds::{Bench, Round};
use crate::spread::NO_TARGET;
use crate::trial::{Layout, Trial, percentile};
use crate::who::DIRECT;

/// Halvings of the range, which leave 1/64 of the highest rate that can be offered.
const STEPS: u32 = 6;
/// It goes on for this many if no trial has passed.
const STEPS_MAX: u32 = 24;
/// Percent of the rate that was found.
const LOADS: [u32; 3] = [10, 50, 90];
const MEASURES: [(&str, &str); 3] =
    [("latency p50", "µs"), ("latency p99", "µs"), ("CPU for each frame", "ns")];

/// The highest rate up to `top` at which a trial was seen to pass.
fn binary_search(top: f64, mut passes: impl FnMut(f64) -> Result<bool>) -> Result<f64> {
    let (mut passed, mut failed) = (0.0, top);
    for step in 1..=STEPS_MAX {
        let rate = (passed + failed) / 2.0;
        *(if passes(rate)? { &mut passed } else { &mut failed }) = rate;
        if step >= STEPS && passed > 0.0 {
            return Ok(passed);
        }
    }
    bail!("frames are lost at any rate")
}

/// Records the rate, and then each of `MEASURES` at each of `LOADS`.
fn measure(round: &mut Round, settings: &Settings, link: &mut Link) -> Result<()> {
    let layout = if link.who == DIRECT { Layout::Polling } else { Layout::OneThread };
    let (load, time) = (&Load::imix(), settings.time);
    let mut trial = |rate| link.trial(settings, &Trial { load, rate, time, layout });
    let mpps = round.run(|| {
        let top = trial(None)?.0.sent as f64 / time.as_secs_f64();
        Ok(binary_search(top, |rate| Ok(trial(Some(rate))?.0.passed))? / 1e6)
    })?;
    for percent in LOADS {
        round.run_for_several(|| {
            let (mut outcome, switch) = trial(Some(mpps * 1e4 * f64::from(percent)))?;
            let [p50, p99] = [0.5, 0.99].map(|share| percentile(&mut outcome.latencies, share));
            Ok([p50, p99, (switch + outcome.busy).as_nanos() as f64 / outcome.checked as f64])
        })?;
    }
    Ok(())
}

pub fn search(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let mut links = Link::start_all(bench, &ALL);
    let found = bench
        .rounds(|round| links.iter_mut().try_for_each(|link| measure(round, settings, link)))?;
    let each = 1 + LOADS.len() * MEASURES.len();
    let column = |at| links.iter().map(|link| link.who).zip(found.iter().skip(at).step_by(each));
    bench.compare(&format!("{IMIX}, no loss"), "Mpps", column(0), &pairs(NO_TARGET));
    for (m, (measure, unit)) in MEASURES.into_iter().enumerate() {
        for (l, percent) in LOADS.into_iter().enumerate() {
            let work = format!("{measure} at {percent}%");
            bench.compare(&work, unit, column(1 + l * MEASURES.len() + m), &[]);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_just_below_the_rate_at_which_loss_starts() {
        for (limit, expected) in [(1e9, 6300.0), (3333.0, 3300.0), (100.0, 100.0), (30.0, 25.0)] {
            assert_eq!(binary_search(6400.0, |rate| Ok(rate <= limit)).unwrap(), expected);
        }
        assert!(binary_search(6400.0, |_| Ok(false)).is_err());
    }
}
