// SPDX-License-Identifier: MIT
//! What the results must show. Each boot that ran owes a figure for each of its targets, and the
//! targets of other boots are left out.

use std::convert::identity;

use super::Boot;
use super::boots::Plan;
use super::hostile::{Case, Outcome};
use super::nic;
use super::results::{Gate, Results};
use crate::verdicts::{Target, ratio, worst};

const PAPERS_EXITS_A_FORK: f64 = 273.0;

/// For a ratio that must be less than `most` percent above one.
fn excess(target: impl ToString, ratio: Option<f64>, most: f64) -> Target {
    let percent = ratio.map(|ratio| 100.0 * (ratio - 1.0));
    Target::judged(target, percent, |percent| (format!("{percent:+.2}%"), percent < most))
}

fn gate_costs(name: &str, gate: &Gate) -> [Target; 3] {
    let slowdown = |job| {
        let job = gate.jobs.get(job)?;
        ratio(job.off.instructions, job.on.instructions)
    };
    let polling = Target::judged(
        format!("{name}: no exit by the gate in 100,000 frames"),
        gate.frames.zip(gate.gate_exits),
        |(frames, exits)| (exits.to_string(), exits == 0 && frames >= 100_000),
    );
    let forks = if name == "vmfunc" {
        excess("vmfunc: forkwait within 2% of no gate", slowdown("forkwait"), 2.0)
    } else {
        Target::judged(
            "cr3: fewer exits a fork than the paper's 273",
            gate.forkwait_exits_per_fork,
            |exits| (format!("{exits:.0}"), exits < PAPERS_EXITS_A_FORK),
        )
    };
    let compute = format!("{name}: under 1% more for a warm compute job");
    [polling, forks, excess(compute, slowdown("compute"), 1.0)]
}

fn hostile_cases(name: &str, cases: &[Case]) -> [Target; 2] {
    let all = |what: &str, holds: fn(&Case) -> bool| {
        let count = (!cases.is_empty()).then(|| cases.iter().filter(|case| holds(case)).count());
        let judge = |count| (format!("{count} of {}", cases.len()), count == cases.len().max(13));
        Target::judged(format!("{name}: {what}"), count, judge)
    };
    [
        all("all cases contained", |case| case.outcome == Outcome::Contained),
        all("each gets through with its guard off", |case| case.can_get_through),
    ]
}

fn vmfunc_interrupts(gate: &Gate) -> Target {
    let exits = |name: String| gate.exits_per_interrupt.get(&name);
    let added = |from| Some(exits(format!("{from}:open"))? - exits(format!("{from}:shut"))?);
    let most = worst(["own", "posted"].into_iter().map(added), identity);
    Target::judged("vmfunc: an open gate adds no exit to an interrupt", most, |exits| {
        (format!("{exits:+.2}"), exits < 0.2)
    })
}

fn vmfunc_frames(results: &Results) -> [Target; 2] {
    let over = |kind: &str, other: &str| {
        let ways = &results.traffic[kind];
        ratio(ways.get(other)?.instructions, ways.get("vmfunc")?.instructions)
    };
    [
        excess("vmfunc: a frame within 10% of a direct call", over("loop", "direct"), 10.0),
        Target::judged(
            "vmfunc: a frame a tenth of vhost-net's",
            over("rings", "vhost-net"),
            |ratio| (format!("{ratio:.3}"), ratio <= 0.1),
        ),
    ]
}

fn selftests(results: &Results) -> Target {
    let statuses: Option<Vec<_>> =
        results.selftests.values().map(|[stock, ours]| stock.zip(*ours)).collect();
    let statuses = statuses.filter(|statuses| !statuses.is_empty());
    Target::judged("KVM's selftests that pass on stock pass on ours", statuses, |statuses| {
        let all = statuses.iter().filter(|(stock, _)| *stock == 0).count();
        let ours = statuses.iter().filter(|both| **both == (0, 0)).count();
        (format!("{ours} of {all}"), ours == all && all > 0)
    })
}

/// The targets of the `plans` that ran.
pub fn judge(results: &Results, plans: &[&Plan]) -> Vec<Target> {
    let ran = |boot, gate| plans.iter().any(|plan| plan.boot == boot && plan.gates.contains(&gate));
    let mut targets = Vec::new();
    for (&name, gate) in &results.gates {
        if ran(Boot::Rings, name) {
            targets.extend(gate_costs(name, gate));
        }
        if ran(Boot::Hostile, name) {
            targets.extend(hostile_cases(name, &gate.hostile));
            targets.extend((name == "vmfunc").then(|| vmfunc_interrupts(gate)));
        }
    }
    if ran(Boot::Rings, "vmfunc") {
        targets.extend(vmfunc_frames(results));
    }
    for plan in plans.iter().filter(|plan| matches!(plan.boot, Boot::Nic | Boot::NicSmp)) {
        targets.extend(nic::cost_targets(&results.nic, plan.cpus));
        // Bochs's e1000 has no line rate.
        if results.versions.get("card").is_none_or(|card| card != "e1000") {
            targets.extend(nic::share_targets(results.wire.get(&plan.cpus), plan.cpus));
        }
    }
    if plans.iter().any(|plan| plan.boot == Boot::Selftests) {
        targets.push(selftests(results));
    }
    targets
}

#[cfg(test)]
mod tests;
