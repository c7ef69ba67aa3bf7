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
}

impl Target {
    pub fn new(target: impl ToString, found: impl ToString, met: bool) -> Self {
        Self { target: target.to_string(), found: found.to_string(), met, from_paper: false }
    }
}

pub fn verdicts<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Table {
    let row = |it: &Target| {
        vec![it.target.clone(), it.found.clone(), if it.met { "met" } else { "MISSED" }.to_owned()]
    };
    Table::new("Targets", &["Target", "Found", ""], targets.into_iter().map(row))
}
