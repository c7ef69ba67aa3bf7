// SPDX-License-Identifier: MIT
//! The table of ports.

use pvio_control::PortStatus;
use unicode_width::UnicodeWidthStr;

use super::rates::{Rate, Rates, abbreviated, drops};
use crate::output::columns;

/// The columns that a narrow screen does without, in the order in which they go.
const DISPENSABLE: [&str; 9] =
    ["MODE", "PEER", "RECEIVED", "SENT", "QUEUED", "KIND", "DROPS", "RECEIVED/S", "SENT/S"];

/// The title, and then a cell for each port.
type Column = Vec<String>;

fn width_of(table: &[Column]) -> usize {
    let widest = |column: &Column| column.iter().map(|cell| cell.width()).max().unwrap_or(0);
    table.iter().map(|column| widest(column) + 2).sum::<usize>() - 2
}

/// The line, or as much of it as fits before a `>` that marks the cut.
fn clipped(line: &str, width: usize) -> String {
    if line.width() <= width {
        return line.to_owned();
    }
    let mut kept = String::new();
    for character in line.chars() {
        // A character's width can depend on its neighbours, as in an emoji.
        kept.push(character);
        if kept.width() >= width {
            kept.pop();
            break;
        }
    }
    kept + ">"
}

/// One line for the titles and one for each port. None is wider than `width`.
pub fn text(ports: &[&PortStatus], rates: Option<&Rates<'_>>, width: Option<usize>) -> String {
    let column = |title: &str, cell: &dyn Fn(&PortStatus) -> String| -> Column {
        [title.to_owned()].into_iter().chain(ports.iter().map(|port| cell(port))).collect()
    };
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    let mut table = vec![
        column("PORT", &|port| port.name.clone()),
        column("KIND", &|port| port.kind.clone()),
        column("LINK", &|port| port.link.to_string()),
        column("MODE", &|port| or_dash(port.mode.map(|mode| mode.to_string()))),
        column("PEER", &|port| or_dash(port.peer.clone())),
        column("SENT", &|port| port.counters.tx_frames.to_string()),
        column("RECEIVED", &|port| port.counters.rx_frames.to_string()),
        column("QUEUED", &|port| port.counters.rx_queued.to_string()),
        column("DROPS", &|port| drops(&port.counters).to_string()),
    ];
    if let Some(rates) = rates {
        let of_rate = |title, cell: fn(&Rate) -> String| {
            column(title, &|port| or_dash(rates.get(port.name.as_str()).map(cell)))
        };
        table.extend([
            of_rate("SENT/S", |rate| format!("{:.0}", rate.sent)),
            of_rate("RECEIVED/S", |rate| format!("{:.0}", rate.received)),
            of_rate("DROPS/S", |rate| format!("{:.0}", rate.drops)),
            of_rate("SENT-BIT/S", |rate| abbreviated(rate.sent_bits)),
            of_rate("RECEIVED-BIT/S", |rate| abbreviated(rate.received_bits)),
        ]);
    }
    let width = width.unwrap_or(usize::MAX);
    for title in DISPENSABLE {
        // The mark of a cut needs room beside the last number.
        if width_of(&table) + 2 > width {
            table.retain(|column| column[0] != title);
        }
    }
    // These may be of any length, so they come last, where the screen's edge cuts only them.
    let texts = [
        column("RULES", &|port| port.rules.clone()),
        column("DESCRIPTION", &|port| port.description.clone().unwrap_or_default()),
    ];
    table
        .extend(texts.into_iter().filter(|column| column[1..].iter().any(|cell| !cell.is_empty())));
    let row = |index: usize| table.iter().map(|column| column[index].clone()).collect();
    let rows = Vec::from_iter((0..=ports.len()).map(row));
    columns(&rows).lines().map(|line| clipped(line, width) + "\n").collect()
}
