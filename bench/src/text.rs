// SPDX-License-Identifier: MIT
//! The figures as text, for the terminal.

use std::fmt;

use crate::results::{Figure, Results};
use crate::spread::Spread;

fn write_states(f: &mut fmt::Formatter<'_>, spread: &Spread) -> fmt::Result {
    spread.states().try_for_each(|(state, summary)| {
        let rounds = format!("{state} in {} of {}", summary.rounds.len(), spread.cache.len());
        writeln!(f, "  {:<38}   {rounds:<26} {summary:>22}", "")
    })
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.heading().join("\n"))?;
        let row = |work: &str, who: &str, spread: &Spread, unit: &str, remarks: &str| {
            let row = format!("  {work:<38} {who:<28} {:>22} {unit:<7} {remarks}", spread.all);
            row.trim_end().to_owned()
        };
        for (name, figures, ratios) in self.sections() {
            writeln!(f, "\n{}", name.to_uppercase())?;
            for figure @ Figure { work, who, unit, values, .. } in figures {
                let (who, remarks) = (who.to_string(), figure.remarks());
                writeln!(f, "{}", row(work, &who, &values.spread, unit, &remarks))?;
                if values.met.is_some() {
                    write_states(f, &values.spread)?;
                }
            }
            for ratio in ratios {
                let (spread, verdict) = (&ratio.values.spread, ratio.values.verdict());
                writeln!(f, "{}", row(&ratio.work, &ratio.who(), spread, "ratio", &verdict))?;
                write_states(f, spread)?;
            }
        }
        writeln!(f, "\nWHAT ISOLATES THE PORTS")?;
        for who in self.isolated() {
            writeln!(f, "  {who:<22} {}", who.isolation)?;
        }
        self.skipped.iter().try_for_each(|why| write!(f, "\nNOT MEASURED: {why}"))
    }
}
