// SPDX-License-Identifier: MIT
//! All that the boots showed, and what it must show.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::Boot;
use super::hostile::{self, Case, Outcome};
use super::samples::{self, Cost};
use crate::console::Console;
use crate::tree::Size;

/// Of the results as JSON. Within one format, fields are only added.
const FORMAT: u32 = 1;
pub const WAYS: [&str; 4] = ["gated", "served", "vhost-net", "vhost-user"];
const PAPERS_EXITS_A_FORK: f64 = 273.0;

/// One program, in a guest with the gate off and then on.
#[derive(Serialize)]
pub struct Job {
    pub off: Cost,
    pub on: Cost,
    pub slowdown: f64,
    /// Beyond those with the gate off.
    pub exits: f64,
}

#[derive(Serialize)]
pub struct Gate {
    /// Between two guests that poll, and the exits that the gate caused meanwhile.
    pub frames: Option<u64>,
    pub gate_exits: Option<u64>,
    pub gate_interruptions: Option<u64>,
    pub forkwait_slowdown: Option<f64>,
    pub forkwait_exits_per_fork: Option<f64>,
    pub jobs: BTreeMap<String, Job>,
    /// Of both guests, after the jobs.
    pub pages: BTreeMap<String, u64>,
    pub hostile: Vec<Case>,
}

#[derive(Serialize)]
pub struct Target {
    pub target: &'static str,
    pub found: String,
    pub met: bool,
}

/// What `pvio lab fastio` reports.
#[derive(Serialize)]
pub struct Results {
    format: u32,
    pub(super) versions: BTreeMap<&'static str, String>,
    pub(super) gates: BTreeMap<&'static str, Gate>,
    /// For `rings` and `sockets`, what a frame costs by each of `WAYS`.
    pub(super) traffic: BTreeMap<&'static str, BTreeMap<&'static str, Cost>>,
    /// Each one's exit status on the stock modules, and on ours.
    pub(super) selftests: BTreeMap<String, [Option<u8>; 2]>,
    pub(super) size: Size,
    pub(super) targets: Vec<Target>,
    pub(super) passed: Vec<String>,
    /// Checks that failed, warnings from a kernel, and tests that did not work.
    pub faults: Vec<String>,
    /// Where the HTML report is.
    pub report: Option<PathBuf>,
}

fn jobs(costs: &BTreeMap<String, Cost>) -> BTreeMap<String, Job> {
    let job = |(name, on): (&String, &Cost)| {
        let name = name.strip_prefix("job:on:")?;
        let (off, on) = (costs.get(&format!("job:off:{name}"))?.clone(), on.clone());
        let (slowdown, exits) = (on.instructions / off.instructions, on.exits - off.exits);
        Some((name.to_owned(), Job { off, on, slowdown, exits }))
    };
    costs.iter().filter_map(job).collect()
}

impl Results {
    pub(super) fn of(
        consoles: &[(Boot, Console)],
        versions: BTreeMap<&'static str, String>,
        size: Size,
        report: Option<PathBuf>,
    ) -> Result<Self> {
        let (mut costs, mut cases) = (BTreeMap::new(), Vec::new());
        let (mut passed, mut faults) = (Vec::new(), Vec::new());
        let mut selftests = BTreeMap::<String, [Option<u8>; 2]>::new();
        for (boot, console) in consoles {
            let mut found = console.faults();
            costs.append(&mut samples::costs(console)?);
            if *boot == Boot::Hostile {
                cases = hostile::cases(console, &mut found)?;
            }
            for line in console.reports("selftest") {
                if let [build, name, status] = line.split(' ').collect::<Vec<_>>()[..] {
                    selftests.entry(name.into()).or_default()[usize::from(build != "stock")] =
                        status.parse().ok();
                }
            }
            passed.extend(console.reports("ok").map(str::to_owned));
            faults.extend(found.iter().map(|it| format!("{it} (see {})", console.path.display())));
        }

        let (jobs, polling) = (jobs(&costs), costs.get("polling:gated"));
        let pages = polling
            .iter()
            .flat_map(|it| &it.totals)
            .filter(|it| !it.0.contains("exits") && !it.0.starts_with("gate"));
        let gate = Gate {
            frames: polling.map(|it| it.count as u64),
            gate_exits: polling.map(|it| it.gate_exits),
            gate_interruptions: polling.map(|it| it.gate_interruptions),
            forkwait_slowdown: jobs.get("forkwait").map(|it| it.slowdown),
            forkwait_exits_per_fork: jobs.get("forkwait").map(|it| it.exits),
            pages: pages.map(|(name, &count)| (name.clone(), count as u64)).collect(),
            jobs,
            hostile: cases,
        };
        let by_way = |kind| {
            WAYS.iter()
                .filter_map(|&way| Some((way, costs.get(&format!("{kind}:{way}"))?.clone())))
                .collect()
        };
        let traffic = ["rings", "sockets"].map(|kind| (kind, by_way(kind))).into();
        let (gates, targets) = ([("cr3", gate)].into(), Vec::new());
        let mut results = Self {
            format: FORMAT,
            versions,
            gates,
            traffic,
            selftests,
            size,
            targets,
            passed,
            faults,
            report,
        };
        results.targets = results.judge();
        Ok(results)
    }

    pub(super) fn gate(&self) -> &Gate {
        &self.gates["cr3"]
    }

    /// Only of what was run.
    fn judge(&self) -> Vec<Target> {
        let (gate, mut targets) = (self.gate(), Vec::new());
        let mut add = |target, found: String, met| targets.push(Target { target, found, met });
        if let Some((frames, exits)) = gate.frames.zip(gate.gate_exits) {
            add(
                "no exit by the gate in 100,000 frames",
                format!("{exits} in {frames}"),
                exits == 0 && frames >= 100_000,
            );
        }
        if let Some(exits) = gate.forkwait_exits_per_fork {
            add(
                "fewer exits a fork than the paper's 273",
                format!("{exits:.0}"),
                exits < PAPERS_EXITS_A_FORK,
            );
        }
        if let Some(percent) = gate.jobs.get("compute").map(|it| 100.0 * (it.slowdown - 1.0)) {
            add(
                "under 1% more instructions for a warm compute job",
                format!("{percent:+.2}%"),
                percent < 1.0,
            );
        }
        if !gate.hostile.is_empty() {
            let count =
                |holds: fn(&Case) -> bool| gate.hostile.iter().filter(|it| holds(it)).count();
            let (contained, real) =
                (count(|it| it.outcome == Outcome::Contained), count(|it| it.can_get_through));
            add("all 13 cases contained", contained.to_string(), contained == 13);
            add("each gets through with its guard off", real.to_string(), real == 13);
        }
        if !self.selftests.is_empty() {
            let on_stock = self.selftests.values().filter(|it| it[0] == Some(0));
            let (all, ours) =
                (on_stock.clone().count(), on_stock.filter(|it| it[1] == Some(0)).count());
            add(
                "KVM's selftests that pass on stock pass on ours",
                format!("{ours} of {all}"),
                ours == all && all > 0,
            );
        }
        targets
    }

    /// The targets that were not met.
    pub fn missed(&self) -> Vec<&str> {
        self.targets.iter().filter(|it| !it.met).map(|it| it.target).collect()
    }
}
