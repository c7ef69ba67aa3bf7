// SPDX-License-Identifier: MIT
//! What a run has found, as it appears in JSON.

use serde::Serialize;

use crate::cache::Cache;
use crate::spread::{Spread, Summary, Target};
use crate::who::Who;

/// Fields are added without changing it.
const FORMAT: u32 = 1;

/// Values, and whether they meet their target if they have one.
#[derive(Debug, Serialize)]
pub struct Judged {
    #[serde(flatten)]
    pub spread: Spread,
    #[serde(flatten)]
    pub target: Target,
    pub met: Option<bool>,
}

impl Judged {
    pub fn new(spread: Spread, target: Target) -> Self {
        Self { met: target.judge(&spread), spread, target }
    }

    /// Such as "target 2: MISSED (shared)".
    pub fn verdict(&self) -> String {
        let missed = self.spread.states().filter(|(_, of)| !self.target.is_met_by(of));
        let missed: Vec<_> = missed.map(|(state, _)| state).collect();
        match self.met {
            None => String::new(),
            Some(true) => format!("target {}: met", self.target),
            Some(false) if missed.is_empty() => format!("target {}: MISSED", self.target),
            Some(false) => format!("target {}: MISSED ({})", self.target, missed.join(", ")),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Figure {
    pub section: &'static str,
    pub work: String,
    #[serde(flatten)]
    pub who: Who,
    pub unit: &'static str,
    #[serde(flatten)]
    pub values: Judged,
    pub note: String,
}

impl Figure {
    /// Gives it a target.
    pub fn aim(&mut self, target: Target) {
        self.values = Judged::new(self.values.spread.clone(), target);
    }

    pub fn median(&self) -> f64 {
        self.values.spread.all.median
    }

    pub fn remarks(&self) -> String {
        let mut remarks = vec![self.note.clone(), self.values.verdict()];
        remarks.retain(|remark| !remark.is_empty());
        remarks.join("; ")
    }
}

#[derive(Debug, Serialize)]
pub struct Ratio {
    pub section: &'static str,
    pub work: String,
    pub mode: &'static str,
    pub against: &'static str,
    #[serde(flatten)]
    pub values: Judged,
}

impl Ratio {
    pub fn who(&self) -> String {
        format!("{} / {}", self.mode, self.against)
    }
}

/// All that a run of the benchmark found.
#[derive(Debug, Serialize)]
pub struct Results {
    format: u32,
    release: &'static str,
    cpu: String,
    kernel: String,
    pub(crate) figures: Vec<Figure>,
    pub(crate) ratios: Vec<Ratio>,
    /// Each measurement of a cache line's round trip between the two CPUs.
    pub(crate) cache_line_ns: Vec<f64>,
    /// What could not be measured here, and why.
    pub skipped: Vec<String>,
}

impl Results {
    pub(crate) fn heading(&self) -> [String; 2] {
        let [shared, apart] = [Cache::Shared, Cache::Apart].map(|state| {
            let times = self.cache_line_ns.iter().copied().filter(|&ns| Cache::of(ns) == state);
            Summary::of(times.collect()).map_or("never".to_owned(), |times| {
                format!("{} times, {times} ns", times.rounds.len())
            })
        });
        [
            format!(
                "pvio {} on {}, Linux {}. Each figure is the median (lowest-highest) of its rounds.",
                self.release, self.cpu, self.kernel
            ),
            format!("A cache line's round trip between the cores: shared {shared}; apart {apart}."),
        ]
    }

    /// Each section's name, figures and ratios.
    pub(crate) fn sections(&self) -> impl Iterator<Item = (&'static str, &[Figure], Vec<&Ratio>)> {
        self.figures.chunk_by(|a, b| a.section == b.section).map(|figures| {
            let name = figures[0].section;
            (name, figures, self.ratios.iter().filter(|ratio| ratio.section == name).collect())
        })
    }

    /// Each contender that has ports, once.
    pub(crate) fn isolated(&self) -> Vec<Who> {
        let mut all = Vec::new();
        for who in self.figures.iter().map(|it| it.who).filter(|it| !it.isolation.is_empty()) {
            if !all.contains(&who) {
                all.push(who);
            }
        }
        all
    }

    pub(crate) fn new() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let model = |line: &str| {
            Some(line.strip_prefix("model name")?.trim_start_matches([' ', '\t', ':']).to_owned())
        };
        Self {
            format: FORMAT,
            release: env!("CARGO_PKG_VERSION"),
            cpu: read("/proc/cpuinfo").lines().find_map(model).unwrap_or_default(),
            kernel: read("/proc/sys/kernel/osrelease").trim().to_owned(),
            figures: Vec::new(),
            ratios: Vec::new(),
            cache_line_ns: Vec::new(),
            skipped: Vec::new(),
        }
    }
}
