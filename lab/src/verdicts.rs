// SPDX-License-Identifier: MIT
//! Targets, and whether each was met.

use serde::Serialize;

use crate::page::Table;

#[derive(Serialize)]
pub struct Target {
    pub target: String,
    pub found: String,
    pub met: bool,
    /// A paper's figure for time, which a count need not reach.
    pub from_paper: bool,
    /// An aim that pvio does not reach yet. Another target holds what it does reach.
    pub is_aim: bool,
    /// False if a boot that should have measured it did not. It is then not met.
    pub has_figure: bool,
}

impl Target {
    pub fn new(target: impl ToString, found: impl ToString, met: bool) -> Self {
        let (target, found) = (target.to_string(), found.to_string());
        Self { target, found, met, from_paper: false, is_aim: false, has_figure: true }
    }

    /// `judge` says how the figure reads, and whether it meets the target.
    pub fn judged<T>(
        target: impl ToString,
        figure: Option<T>,
        judge: impl FnOnce(T) -> (String, bool),
    ) -> Self {
        match figure.map(judge) {
            Some((found, met)) => Self::new(target, found, met),
            None => Self { has_figure: false, ..Self::new(target, "no figure", false) },
        }
    }
}

/// `new` over `old`. Real work costs something, so a count of zero means that it was not measured.
pub fn ratio(old: f64, new: f64) -> Option<f64> {
    [old, new].iter().all(|count| count.is_normal() && *count > 0.0).then(|| new / old)
}

/// The figure that is largest by `size`, unless one of them is missing or there are none.
pub fn worst(figures: impl IntoIterator<Item = Option<f64>>, size: fn(f64) -> f64) -> Option<f64> {
    let figures: Vec<f64> = figures.into_iter().collect::<Option<_>>()?;
    figures.into_iter().max_by(|a, b| size(*a).total_cmp(&size(*b)))
}

/// The targets for which `--strict` fails. A paper's figure or an aim need not be reached, but it
/// must have been measured.
pub fn missed(targets: &[Target]) -> Vec<String> {
    let fails = |it: &&Target| !it.has_figure || (!it.met && !it.from_paper && !it.is_aim);
    targets.iter().filter(fails).map(|it| format!("{} ({})", it.target, it.found)).collect()
}

pub fn verdicts<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Table {
    let row = |it: &Target| {
        vec![it.target.clone(), it.found.clone(), if it.met { "met" } else { "MISSED" }.to_owned()]
    };
    Table::new("Targets", &["Target", "Found", ""], targets.into_iter().map(row))
}
