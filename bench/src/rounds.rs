// SPDX-License-Identifier: MIT
//! A run of the benchmark: its rounds, and what they have found so far.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use crate::Settings;
use crate::ours::Ours;
use crate::results::{Figure, Ratio, Results, Spread, Who};

pub struct Bench<'a> {
    pub settings: &'a Settings,
    pub ours: &'a Ours<'a>,
    pub progress: &'a dyn Fn(&str),
    pub section: &'static str,
    pub results: Results,
}

impl Bench<'_> {
    /// Runs the rounds. Each gives one value for each contender.
    pub fn rounds(&self, mut round: impl FnMut() -> Result<Vec<f64>>) -> Result<Vec<Spread>> {
        let mut rows = Vec::new();
        for _ in 0..self.settings.rounds {
            ensure!(!self.settings.stop.load(Relaxed), "interrupted");
            rows.push(round()?);
        }
        Ok((0..rows[0].len())
            .map(|i| Spread::of(rows.iter().map(|row| row[i]).collect()))
            .collect())
    }

    pub fn figure(
        &mut self,
        work: &str,
        who: Who,
        unit: &'static str,
        spread: &Spread,
        note: &str,
    ) {
        let (section, work, note) = (self.section, work.to_owned(), note.to_owned());
        self.results.figures.push(Figure {
            section,
            work,
            who,
            unit,
            spread: spread.clone(),
            note,
            below: None,
            met: None,
        });
    }

    /// Gives the last figure a target.
    pub fn below(&mut self, limit: f64) {
        if let Some(figure) = self.results.figures.last_mut() {
            (figure.below, figure.met) = (Some(limit), Some(figure.spread.median < limit));
        }
    }

    pub fn ratio(
        &mut self,
        work: &str,
        ours: (Who, &Spread),
        theirs: (Who, &Spread),
        target: Option<f64>,
    ) {
        let spread = ours.1.over(theirs.1);
        let met = target.map(|target| spread.median >= target);
        self.results.ratios.push(Ratio {
            work: work.to_owned(),
            mode: ours.0.mode,
            against: theirs.0.name,
            spread,
            target,
            met,
        });
    }

    /// A peer that cannot start here is reported, and the rest goes on.
    pub fn optional<T>(&mut self, name: &str, started: Result<T>) -> Option<T> {
        started.map_err(|error| self.results.skipped.push(format!("{name}: {error:#}"))).ok()
    }
}
