// SPDX-License-Identifier: MIT
//! Fitting one report of `--watch` on the screen.

use std::cmp::Reverse;
use std::io::{self, IsTerminal};

use pvio_control::{PortStatus, Status};
use terminal_size::{Height, Width, terminal_size_of};
use unicode_width::UnicodeWidthStr;

use super::rates::Rates;
use super::{NO_PORTS, notes, table};

const DEFAULT_ROWS: usize = 24;
const DEFAULT_COLUMNS: usize = 80;

pub struct Screen {
    pub rows: usize,
    /// Lines in a file or a pipe may have any length.
    pub columns: Option<usize>,
}

fn size_in_environment(variable: &str, default: usize) -> usize {
    let size = std::env::var(variable).ok().and_then(|text| text.trim().parse().ok());
    size.filter(|&size| size > 0).unwrap_or(default)
}

/// By bits a second. Frames a second decide between equals, and then the totals, which are all that
/// the first report has.
fn busiest_first<'a>(ports: &[&'a PortStatus], rates: &Rates<'_>) -> Vec<&'a PortStatus> {
    let mut ports = ports.to_vec();
    ports.sort_by_cached_key(|port| {
        let rate = rates.get(port.name.as_str()).copied().unwrap_or_default();
        let (bits, frames) =
            (rate.sent_bits + rate.received_bits, rate.sent + rate.received + rate.drops);
        let bytes = port.counters.tx_bytes.saturating_add(port.counters.rx_bytes);
        Reverse((bits as u64, frames as u64, bytes))
    });
    ports
}

fn hidden_line(ports: usize, notes: usize) -> String {
    let count = |count: usize, what: &str| match count {
        0 => None,
        1 => Some(format!("1 {what}")),
        _ => Some(format!("{count} {what}s")),
    };
    let parts = [count(ports, "quieter port"), count(notes, "note")];
    let parts = Vec::from_iter(parts.into_iter().flatten()).join(" and ");
    format!("{parts} hidden; `pvio status` shows all")
}

impl Screen {
    /// Standard output's size now.
    pub fn of_output() -> Self {
        match terminal_size_of(io::stdout()) {
            Some((Width(columns), Height(rows))) => {
                Self { rows: rows.into(), columns: Some(columns.into()) }
            }
            None => Self {
                rows: size_in_environment("LINES", DEFAULT_ROWS),
                columns: io::stdout()
                    .is_terminal()
                    .then(|| size_in_environment("COLUMNS", DEFAULT_COLUMNS)),
            },
        }
    }

    /// A note is left to wrap, because its end names the offender or the fix.
    fn rows_of(&self, line: &str) -> usize {
        self.columns.map_or(1, |columns| line.width().div_ceil(columns).max(1))
    }

    /// How many of the first lines fit in that many rows, and the rows that they take.
    fn fit(&self, lines: &[String], rows: usize) -> (usize, usize) {
        let mut used = 0;
        let fitting = lines.iter().map(|line| self.rows_of(line)).take_while(|&needed| {
            let fits = used + needed <= rows;
            used += if fits { needed } else { 0 };
            fits
        });
        (fitting.count(), used)
    }

    /// The report, with no line end after it. It leaves the last row to the cursor. `missing` is a
    /// line about a port that was asked for and has gone.
    pub fn page(&self, status: &Status, rates: &Rates<'_>, missing: Option<String>) -> String {
        let all = Vec::from_iter(&status.ports);
        if all.is_empty() {
            let first = missing.unwrap_or(NO_PORTS.to_owned());
            return [vec![first], notes::of_switch(status)].concat().join("\n");
        }
        // The titles, the empty line under the table and the cursor take a row each.
        let rows = self.rows.saturating_sub(3);
        let busiest = busiest_first(&all, rates);
        let (blocked, others): (Vec<_>, Vec<_>) =
            busiest.iter().partition(|port| !port.blocked_vlans.is_empty());
        // The most urgent come first, since the last may be hidden.
        let lines = |others: &[&PortStatus]| {
            let urgent = [Vec::from_iter(missing.clone()), notes::of_switch(status)].concat();
            [urgent, notes::of_ports(&blocked), notes::of_drops(&all), notes::of_ports(others)]
                .concat()
        };
        let unblocked = all.iter().copied().filter(|port| port.blocked_vlans.is_empty());
        let whole = lines(&Vec::from_iter(unblocked));
        if all.len() + self.fit(&whole, usize::MAX).1 <= rows {
            let page = table::text(&all, Some(rates), self.columns) + "\n" + &whole.join("\n");
            return page.trim_end().to_owned();
        }

        let mut lines = lines(&others);
        let rows = rows.saturating_sub(self.rows_of(&hidden_line(all.len(), lines.len())));
        // The notes get a third of the rows, and any that the ports do not need.
        let (notes, used) = self.fit(&lines, (rows / 3).max(rows.saturating_sub(all.len())));
        let shown = (rows - used).clamp(1, all.len());
        let hidden = (all.len() - shown, lines.len() - notes);
        lines.truncate(notes);
        lines.extend((hidden != (0, 0)).then(|| hidden_line(hidden.0, hidden.1)));
        // Ports that all fit keep their order, so that the eye can stay on one.
        let ports = if shown == all.len() { &all[..] } else { &busiest[..shown] };
        table::text(ports, Some(rates), self.columns) + "\n" + &lines.join("\n")
    }
}
