// SPDX-License-Identifier: MIT
//! Traffic both ways between two ends on one core, as fast as the switch returns it.

use std::time::{Duration, Instant};

use anyhow::Result;
use pvio_traffic::{Checker, Generator};

use crate::ends::End;
use crate::load::{Load, missing};
use crate::threads::per_second;

/// Frames under way in each direction, for us and for our peers. No ring overflows with so few.
pub const WINDOW: u32 = 512;
/// A frame that has not arrived after this long is taken to be lost.
pub const GIVE_UP: Duration = Duration::from_millis(30);

struct Exchange<'a> {
    ends: [&'a mut dyn End; 2],
    generators: [Box<dyn Generator + Send>; 2],
    checkers: [Checker; 2],
}

impl Exchange<'_> {
    fn under_way(&self, from: usize) -> u64 {
        let tally = &self.checkers[1 - from].tally;
        self.generators[from].made().saturating_sub(tally.checked + missing(tally))
    }

    fn checked(&self) -> u64 {
        self.checkers.iter().map(|checker| checker.tally.checked).sum()
    }

    /// Gives each end several turns, and returns how many frames they checked.
    fn turns(&mut self, batch: u32) -> Result<u64> {
        let before = self.checked();
        for end in (0..16).map(|turn| turn % 2) {
            self.ends[end].check(&mut self.checkers[end], batch.max(64))?;
            if batch > 0 && self.under_way(end) + u64::from(batch) <= WINDOW.into() {
                self.ends[end].push(&mut *self.generators[end], batch)?;
            }
            self.ends[end].sync()?;
        }
        Ok(self.checked() - before)
    }
}

/// One run. Returns the Mpps that the two ends checked.
pub fn exchange(ends: [&mut dyn End; 2], load: &Load, time: Duration) -> Result<f64> {
    let generators = [0, 1].map(|end| load.generator(end));
    let mut exchange = Exchange { ends, generators, checkers: Default::default() };
    let rate = per_second(time, || exchange.turns(load.batch))?;
    // The next run must find the rings empty.
    let mut last = Instant::now();
    while exchange.under_way(0) + exchange.under_way(1) > 0 && last.elapsed() < GIVE_UP {
        if exchange.turns(0)? > 0 {
            last = Instant::now();
        }
    }
    exchange.checkers.iter().try_for_each(|checker| load.ensure_sound(&checker.tally))?;
    Ok(rate / 1e6)
}
