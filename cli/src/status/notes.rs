// SPDX-License-Identifier: MIT
//! The lines under the table, which explain missing frames.

use pvio_control::{LastDrop, PortStatus, Status};
use pvio_core::Reason;

const CONFLICTS: &str =
    "it has sent from addresses that another port's allow= reserves, and was not given them";
const NOT_LEARNED: &str = "its cap or the address table had no room for some of its sources, so frames to them are flooded";

/// What is wrong with each port, apart from its drops.
pub fn of_ports(ports: &[&PortStatus]) -> Vec<String> {
    let mut lines = Vec::new();
    for PortStatus { name, note, counters, .. } in ports {
        let notes = [
            note.as_deref(),
            (counters.address_conflicts > 0).then_some(CONFLICTS),
            (counters.not_learned > 0).then_some(NOT_LEARNED),
        ];
        lines.extend(notes.into_iter().flatten().map(|note| format!("{name}: {note}")));
    }
    lines
}

fn duration(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// When the frame was dropped, and as much as is known of it.
fn last_offender(last: &LastDrop) -> String {
    let parts = [
        Some(format!("last {} ago", duration(last.seconds_ago))),
        last.source.map(|mac| format!("from {mac}")),
        last.destination.map(|mac| format!("to {mac}")),
        last.ip.map(|ip| format!("IP {ip}")),
        last.vlan.map(|vlan| format!("VLAN {vlan}")),
        last.length.map(|length| format!("{length} bytes")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// A line for each port and reason, the most recent first. Those of unknown age come last.
pub fn of_drops(ports: &[&PortStatus]) -> Vec<String> {
    let mut lines = Vec::new();
    for PortStatus { name, counters, last_drops, .. } in ports {
        for (reason, frames) in counters.drops.iter().filter(|(_, frames)| **frames > 0) {
            let known = Reason::ALL.into_iter().find(|known| known.name() == reason);
            let meaning = known.map_or("dropped", Reason::meaning);
            let line = format!("{name}: {frames} {reason}: {meaning}");
            // Within one second, only the order of a port's list tells which drop was later.
            lines.push(match last_drops.iter().zip(0..).find(|(last, _)| last.reason == *reason) {
                Some((last, rank)) => {
                    ((last.seconds_ago, rank), format!("{line}; {}", last_offender(last)))
                }
                None => ((u64::MAX, usize::MAX), line),
            });
        }
    }
    lines.sort_by_key(|&(age, _)| age);
    lines.into_iter().map(|(_, line)| line).collect()
}

/// What is wrong with the daemon itself.
pub fn of_switch(status: &Status) -> Vec<String> {
    let Status { keeper_error, keepers_lost, log_lines_lost, .. } = status;
    let lines = [
        keeper_error.as_ref().map(|error| {
            format!("There is no keeper, so the ports would not outlive a crash: {error}")
        }),
        (*keepers_lost > 0)
            .then(|| format!("Keepers that died or stopped answering: {keepers_lost}")),
        (*log_lines_lost > 0).then(|| {
            format!("Lines of the log that were lost, because nobody read it: {log_lines_lost}")
        }),
    ];
    lines.into_iter().flatten().collect()
}
