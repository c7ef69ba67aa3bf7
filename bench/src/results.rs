// SPDX-License-Identifier: MIT
//! The figures, as JSON and as tables.

use std::fmt;

use serde::Serialize;

/// Fields are added without changing it.
const FORMAT: u32 = 1;

/// One value for each round, and their summary.
#[derive(Clone, Debug, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub rounds: Vec<f64>,
}

impl Spread {
    pub fn of(rounds: Vec<f64>) -> Self {
        let mut sorted = rounds.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        Self {
            median: (sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0,
            min: sorted[0],
            max: sorted[last],
            rounds,
        }
    }

    /// Each round's value over the other's of the same round.
    pub fn over(&self, other: &Self) -> Self {
        Self::of(
            self.rounds.iter().zip(&other.rounds).map(|(ours, theirs)| ours / theirs).collect(),
        )
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.2} ({:.2}-{:.2})", self.median, self.min, self.max))
    }
}

/// Who was measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Who {
    pub name: &'static str,
    pub mode: &'static str,
    /// What keeps one port from another's memory.
    pub isolation: &'static str,
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}, {}", self.name, self.mode))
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
    pub spread: Spread,
    pub note: String,
    /// Its target, if it has one.
    pub below: Option<f64>,
    pub met: Option<bool>,
}

#[derive(Debug, Serialize)]
pub struct Ratio {
    pub work: String,
    pub mode: &'static str,
    pub against: &'static str,
    #[serde(flatten)]
    pub spread: Spread,
    pub target: Option<f64>,
    pub met: Option<bool>,
}

fn verdict(met: Option<bool>) -> &'static str {
    if met == Some(true) { "met" } else { "MISSED" }
}

impl Figure {
    pub fn remarks(&self) -> String {
        let target = self.below.map(|it| format!("target under {it}: {}", verdict(self.met)));
        let note = (!self.note.is_empty()).then(|| self.note.clone());
        note.into_iter().chain(target).collect::<Vec<_>>().join("; ")
    }
}

impl Ratio {
    pub fn remarks(&self) -> String {
        self.target.map(|it| format!("target {it:.2}: {}", verdict(self.met))).unwrap_or_default()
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
    /// What could not be measured here, and why.
    pub skipped: Vec<String>,
}

impl Results {
    pub(crate) fn heading(&self) -> String {
        format!(
            "pvio {} on {}, Linux {}. Each figure is the median (lowest-highest) of its rounds.",
            self.release, self.cpu, self.kernel
        )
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
            skipped: Vec::new(),
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.heading())?;
        for section in self.figures.chunk_by(|a, b| a.section == b.section) {
            writeln!(f, "\n{}", section[0].section.to_uppercase())?;
            for figure @ Figure { work, who, unit, spread, .. } in section {
                let note = figure.remarks();
                let line = format!("  {work:<33} {who:<22} {spread:>24} {unit:<7} {note}");
                writeln!(f, "{}", line.trim_end())?;
            }
        }
        writeln!(f, "\nWHAT ISOLATES THE PORTS")?;
        for who in self.isolated() {
            writeln!(f, "  {who:<22} {}", who.isolation)?;
        }
        if !self.ratios.is_empty() {
            writeln!(f, "\nRATIOS WITHIN EACH ROUND")?;
        }
        for ratio @ Ratio { work, mode, against, spread, .. } in &self.ratios {
            let (who, target) = (format!("{mode} / {against}"), ratio.remarks());
            writeln!(f, "{}", format!("  {work:<33} {who:<25} {spread:>21}  {target}").trim_end())?;
        }
        self.skipped.iter().try_for_each(|why| write!(f, "\nNOT MEASURED: {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_pairs_the_rounds_before_it_takes_the_median() {
        let ratio =
            Spread::of(vec![10.0, 100.0, 30.0, 8.0]).over(&Spread::of(vec![5.0, 10.0, 30.0, 2.0]));
        assert_eq!((ratio.median, ratio.min, ratio.max), (3.0, 1.0, 10.0));
    }
}
