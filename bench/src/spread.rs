// SPDX-License-Identifier: MIT
//! The values of several rounds: their summary, in all and in each cache state, and their target.

use std::fmt;

use serde::Serialize;

use crate::cache::Cache;

/// Values, and their summary.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub rounds: Vec<f64>,
}

impl Summary {
    pub fn of(rounds: Vec<f64>) -> Option<Self> {
        let mut sorted = rounds.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let median = (sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0;
        Some(Self { median, min: sorted[0], max: sorted[last], rounds })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median, min, max, .. } = self;
        let digits = match median {
            100.0.. => 0,
            0.1.. => 2,
            _ => 3,
        };
        f.pad(&format!("{median:.digits$} ({min:.digits$}-{max:.digits$})"))
    }
}

/// One value for each round, with the cache state in which it was measured.
#[derive(Clone, Debug, Serialize)]
pub struct Spread {
    #[serde(flatten)]
    pub all: Summary,
    pub cache: Vec<Cache>,
    pub shared: Option<Summary>,
    pub apart: Option<Summary>,
}

impl Spread {
    /// There must be at least one.
    pub fn of(samples: impl IntoIterator<Item = (f64, Cache)>) -> Self {
        let (values, cache): (Vec<f64>, Vec<Cache>) = samples.into_iter().unzip();
        let [shared, apart] = [Cache::Shared, Cache::Apart].map(|state| {
            let in_state = values.iter().zip(&cache).filter(|&(_, &cache)| cache == state);
            Summary::of(in_state.map(|(&value, _)| value).collect())
        });
        Self { all: Summary::of(values).expect("a round has run"), cache, shared, apart }
    }

    pub fn samples(&self) -> impl Iterator<Item = (f64, Cache)> {
        self.all.rounds.iter().copied().zip(self.cache.iter().copied())
    }

    /// Each round's value over the other's of the same round.
    pub fn over(&self, other: &Self) -> Self {
        let pairs = self.samples().zip(other.samples());
        Self::of(pairs.map(|(ours, theirs)| (ours.0 / theirs.0, ours.1.and(theirs.1))))
    }

    /// The states that lasted through some round, by name.
    pub fn states(&self) -> impl Iterator<Item = (&'static str, &Summary)> {
        [("shared", &self.shared), ("apart", &self.apart)]
            .into_iter()
            .filter_map(|(name, summary)| Some((name, summary.as_ref()?)))
    }
}

/// The bounds for a median.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Target {
    #[serde(rename = "target")]
    pub at_least: Option<f64>,
    pub below: Option<f64>,
}

pub const NO_TARGET: Target = Target { at_least: None, below: None };

pub const fn at_least(bound: f64) -> Target {
    Target { at_least: Some(bound), below: None }
}

pub const fn below(bound: f64) -> Target {
    Target { at_least: None, below: Some(bound) }
}

impl Target {
    pub fn is_met_by(self, summary: &Summary) -> bool {
        self.at_least.is_none_or(|bound| summary.median >= bound)
            && self.below.is_none_or(|bound| summary.median < bound)
    }

    /// Whether it is met in each state that occurred; or by all rounds, if no state lasted.
    pub fn judge(self, spread: &Spread) -> Option<bool> {
        let verdicts = spread.states().map(|(_, summary)| self.is_met_by(summary));
        let met = verdicts.reduce(|a, b| a && b).unwrap_or_else(|| self.is_met_by(&spread.all));
        (self != NO_TARGET).then_some(met)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.at_least, self.below) {
            (Some(low), Some(high)) => write!(f, "{low} to {high}"),
            (Some(low), None) => write!(f, "{low}"),
            (None, Some(high)) => write!(f, "under {high}"),
            (None, None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Cache::*;

    #[test]
    fn a_ratio_pairs_the_rounds_and_has_a_state_only_if_both_sides_had_it() {
        let ours = Spread::of([(10.0, Shared), (100.0, Shared), (30.0, Apart), (8.0, Changed)]);
        let theirs = Spread::of([(5.0, Shared), (10.0, Apart), (30.0, Apart), (2.0, Changed)]);
        let ratio = ours.over(&theirs);
        assert_eq!((ratio.all.median, ratio.all.min, ratio.all.max), (3.0, 1.0, 10.0));
        assert_eq!(ratio.cache, [Shared, Changed, Apart, Changed]);
        let medians: Vec<_> = ratio.states().map(|(name, of)| (name, of.median)).collect();
        assert_eq!(medians, [("shared", 2.0), ("apart", 1.0)]);
    }

    #[test]
    fn a_target_must_hold_in_each_state_that_occurred() {
        let both = Spread::of([(3.0, Apart), (3.0, Apart), (1.0, Shared), (0.1, Changed)]);
        let verdicts = [at_least(2.0), at_least(1.0), below(3.0), below(3.1), NO_TARGET];
        assert_eq!(
            verdicts.map(|target| target.judge(&both)),
            [Some(false), Some(true), Some(false), Some(true), None]
        );
        assert_eq!(at_least(2.0).judge(&Spread::of([(1.0, Changed)])), Some(false));
        assert_eq!(below(2.0).judge(&Spread::of([(f64::NAN, Apart)])), Some(false));
    }
}
