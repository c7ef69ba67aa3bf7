// SPDX-License-Identifier: MIT
//! A run of the benchmark: its rounds, and what they have found so far.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use crate::Settings;
use crate::cache::{self, Cache};
use crate::ours::Ours;
use crate::results::{Figure, Judged, Ratio, Results};
use crate::spread::{NO_TARGET, Spread, Target};
use crate::who::Who;

/// One round, in which each contender runs once.
pub struct Round<'a> {
    settings: &'a Settings,
    samples: Vec<(f64, Cache)>,
    cache_line_ns: &'a mut Vec<f64>,
}

impl Round<'_> {
    /// Records the value of one run.
    pub fn run(&mut self, run: impl FnOnce() -> Result<f64>) -> Result<f64> {
        self.run_for_several(|| Ok([run()?])).map(|[value]| value)
    }

    /// Records the values of one run, with the cache state from just before to just after it.
    pub fn run_for_several<const N: usize>(
        &mut self,
        run: impl FnOnce() -> Result<[f64; N]>,
    ) -> Result<[f64; N]> {
        ensure!(!self.settings.stop.load(Relaxed), "interrupted");
        let before = cache::round_trip(self.settings)?;
        let values = run()?;
        let after = cache::round_trip(self.settings)?;
        self.cache_line_ns.extend([before.round(), after.round()]);
        self.samples.extend(values.map(|value| (value, Cache::of(before).and(Cache::of(after)))));
        Ok(values)
    }

    /// Records a run for each contender.
    pub fn run_each<T>(
        &mut self,
        contenders: impl IntoIterator<Item = T>,
        mut run: impl FnMut(T) -> Result<f64>,
    ) -> Result<()> {
        contenders.into_iter().try_for_each(|contender| self.run(|| run(contender)).map(drop))
    }
}

pub struct Bench<'a> {
    pub settings: &'a Settings,
    pub ours: &'a Ours<'a>,
    pub progress: &'a dyn Fn(&str),
    pub section: &'static str,
    pub results: Results,
}

impl Bench<'_> {
    /// Runs the rounds, and returns a spread for each value that a round records.
    pub fn rounds(&mut self, round: impl FnMut(&mut Round) -> Result<()>) -> Result<Vec<Spread>> {
        self.repeat(self.settings.rounds, round)
    }

    /// Runs a third as many rounds, for work that needs long runs.
    pub fn long_rounds(
        &mut self,
        round: impl FnMut(&mut Round) -> Result<()>,
    ) -> Result<Vec<Spread>> {
        self.repeat(self.settings.rounds.div_ceil(3), round)
    }

    /// Runs rounds that have one run for each contender.
    pub fn race<T>(
        &mut self,
        contenders: &mut [T],
        mut run: impl FnMut(&mut T) -> Result<f64>,
    ) -> Result<Vec<Spread>> {
        self.rounds(|round| round.run_each(contenders.iter_mut(), &mut run))
    }

    fn repeat(
        &mut self,
        count: usize,
        mut body: impl FnMut(&mut Round) -> Result<()>,
    ) -> Result<Vec<Spread>> {
        let mut rows = Vec::new();
        for _ in 0..count {
            let cache_line_ns = &mut self.results.cache_line_ns;
            let mut round = Round { settings: self.settings, samples: Vec::new(), cache_line_ns };
            body(&mut round)?;
            rows.push(round.samples);
        }
        Ok((0..rows[0].len()).map(|i| Spread::of(rows.iter().map(|row| row[i]))).collect())
    }

    pub fn figure(
        &mut self,
        work: &str,
        who: Who,
        unit: &'static str,
        spread: &Spread,
        note: &str,
    ) -> &mut Figure {
        let (section, work, note) = (self.section, work.to_owned(), note.to_owned());
        let values = Judged::new(spread.clone(), NO_TARGET);
        self.results.figures.push(Figure { section, work, who, unit, values, note });
        self.results.figures.last_mut().expect("just pushed")
    }

    pub fn ratio(
        &mut self,
        work: &str,
        ours: (Who, &Spread),
        theirs: (Who, &Spread),
        target: Target,
    ) {
        self.results.ratios.push(Ratio {
            section: self.section,
            work: work.to_owned(),
            mode: ours.0.mode,
            against: theirs.0.name,
            values: Judged::new(ours.1.over(theirs.1), target),
        });
    }

    /// Records a figure for each contender, and a ratio for each of those pairs that ran.
    pub fn compare<'s>(
        &mut self,
        work: &str,
        unit: &'static str,
        found: impl IntoIterator<Item = (Who, &'s Spread)>,
        pairs: &[(Who, Who, Target)],
    ) {
        let found: Vec<_> = found.into_iter().collect();
        for &(who, spread) in &found {
            self.figure(work, who, unit, spread, "");
        }
        let find = |wanted| found.iter().copied().find(|&(who, _)| who == wanted);
        for &(ours, theirs, target) in pairs {
            if let Some((ours, theirs)) = find(ours).zip(find(theirs)) {
                self.ratio(work, ours, theirs, target);
            }
        }
    }

    /// A peer that cannot start here is reported, and the rest goes on.
    pub fn optional<T>(&mut self, name: &str, started: Result<T>) -> Option<T> {
        let section = self.section;
        let skip = |error| self.results.skipped.push(format!("{section}, {name}: {error:#}"));
        started.map_err(skip).ok()
    }
}
