// SPDX-License-Identifier: MIT
//! What the results must show. Only what was run is judged.

use super::hostile::{Case, Outcome};
use super::results::{Gate, Results};
use crate::verdicts::Target;

const PAPERS_EXITS_A_FORK: f64 = 273.0;

#[derive(Default)]
struct Targets(Vec<Target>);

impl Targets {
    fn add(&mut self, target: impl ToString, found: impl ToString, met: bool) {
        self.0.push(Target::new(target, found, met));
    }

    /// For a ratio that must be at most that many percent above one.
    fn add_excess(&mut self, target: impl ToString, ratio: Option<f64>, most: f64) {
        if let Some(percent) = ratio.map(|it| 100.0 * (it - 1.0)) {
            self.add(target, format!("{percent:+.2}%"), percent < most);
        }
    }

    fn of_gate(&mut self, name: &str, gate: &Gate) {
        if let Some((frames, exits)) = gate.frames.zip(gate.gate_exits) {
            let met = exits == 0 && frames >= 100_000;
            self.add(format!("{name}: no exit by the gate in 100,000 frames"), exits, met);
        }
        if name == "vmfunc" {
            self.add_excess("vmfunc: forkwait within 2% of no gate", gate.forkwait_slowdown, 2.0);
        } else if let Some(exits) = gate.forkwait_exits_per_fork {
            let met = exits < PAPERS_EXITS_A_FORK;
            self.add("cr3: fewer exits a fork than the paper's 273", format!("{exits:.0}"), met);
        }
        let compute = gate.jobs.get("compute").map(|it| it.slowdown);
        self.add_excess(format!("{name}: under 1% more for a warm compute job"), compute, 1.0);
        if !gate.hostile.is_empty() {
            let count =
                |holds: fn(&Case) -> bool| gate.hostile.iter().filter(|it| holds(it)).count();
            let contained = count(|it| it.outcome == Outcome::Contained);
            self.add(format!("{name}: all 13 cases contained"), contained, contained == 13);
            let real = count(|it| it.can_get_through);
            self.add(format!("{name}: each gets through with its guard off"), real, real == 13);
        }
    }

    fn of_frames(&mut self, results: &Results) {
        let over = |kind: &str, other: &str| {
            let ways = &results.traffic[kind];
            Some(ways.get("vmfunc")?.instructions / ways.get(other)?.instructions)
        };
        self.add_excess(
            "vmfunc: a frame within 10% of a direct call",
            over("loop", "direct"),
            10.0,
        );
        if let Some(ratio) = over("rings", "vhost-net") {
            self.add("vmfunc: a frame a tenth of vhost-net's", format!("{ratio:.3}"), ratio <= 0.1);
        }
    }

    fn of_nic(&mut self, results: &Results) {
        let sent = results.nic.iter().filter(|it| it.direction == "send" && it.way == "zero-copy");
        if let Some(copies) = sent.filter_map(|it| it.copies).reduce(f64::max) {
            self.add("NIC: no copy on transmit", copies, copies == 0.0);
        }
        for (cpus, tally) in &results.wire {
            let (least, most) = (tally.shares.iter().min(), tally.shares.iter().max());
            let spread = least.zip(most).map(|(&least, &most)| most as f64 / least as f64);
            self.add_excess(
                format!("NIC: four senders' shares within 10%, {cpus} CPU"),
                spread,
                10.0,
            );
        }
    }
}

pub fn judge(results: &Results) -> Vec<Target> {
    let mut targets = Targets::default();
    results.gates.iter().for_each(|(name, gate)| targets.of_gate(name, gate));
    targets.of_frames(results);
    targets.of_nic(results);
    if !results.selftests.is_empty() {
        let on_stock = results.selftests.values().filter(|it| it[0] == Some(0));
        let (all, ours) =
            (on_stock.clone().count(), on_stock.filter(|it| it[1] == Some(0)).count());
        let target = "KVM's selftests that pass on stock pass on ours";
        targets.add(target, format!("{ours} of {all}"), ours == all && all > 0);
    }
    targets.0
}
