// SPDX-License-Identifier: MIT
//! All that the boots showed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use pvio_builder::tree::Size;
use serde::Serialize;

use super::boots::Run;
use super::hostile::{self, Case};
use super::nic::Shape;
use super::peer::Tally;
use super::samples::{self, Cost};
use super::targets;
use super::{Boot, Settings};
use crate::verdicts::{self, Target};

/// Of the results as JSON. Within one format, fields are only added.
const FORMAT: u32 = 1;

type Costs = BTreeMap<String, Cost>;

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
    /// Of both guests, after the first jobs.
    pub pages: BTreeMap<String, u64>,
    pub hostile: Vec<Case>,
    /// By `own` or `posted`, and then `:open` or `:shut`.
    pub exits_per_interrupt: BTreeMap<String, f64>,
}

/// What `pvio lab fastio` reports.
#[derive(Serialize)]
pub struct Results {
    format: u32,
    pub(super) versions: BTreeMap<&'static str, String>,
    pub(super) gates: BTreeMap<&'static str, Gate>,
    /// For `rings`, `sockets` and `loop`, what a frame costs by each way.
    pub(super) traffic: BTreeMap<&'static str, Costs>,
    pub(super) nic: Vec<Shape>,
    /// By the number of the host's CPUs.
    pub(super) wire: BTreeMap<usize, Tally>,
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

/// Those whose names start so, by the rest of their names.
fn under(costs: &Costs, start: &str) -> Costs {
    let rest =
        |(name, cost): (&String, &Cost)| Some((name.strip_prefix(start)?.into(), cost.clone()));
    costs.iter().filter_map(rest).collect()
}

fn gate(
    name: &str,
    costs: &Costs,
    (hostile, exits_per_interrupt): (Vec<Case>, BTreeMap<String, f64>),
) -> Gate {
    let job = |(name, on): (String, Cost)| {
        let off = costs.get(&format!("job:off:{name}"))?.clone();
        let (slowdown, exits) = (on.instructions / off.instructions, on.exits - off.exits);
        Some((name, Job { off, on, slowdown, exits }))
    };
    let jobs: BTreeMap<_, _> =
        under(costs, &format!("job:{name}:")).into_iter().filter_map(job).collect();
    let (polling, forkwait) = (costs.get(&format!("polling:{name}")), jobs.get("forkwait"));
    let totals = jobs.get("compute").into_iter().flat_map(|it| &it.on.totals);
    let pages = totals.filter(|it| it.0.contains("pages") || it.0.contains("tables"));
    Gate {
        frames: polling.map(|it| it.count as u64),
        gate_exits: polling
            .filter(|it| it.totals.contains_key("gate_exits"))
            .map(|it| it.gate_exits),
        gate_interruptions: polling.map(|it| it.gate_interruptions),
        forkwait_slowdown: forkwait.map(|it| it.slowdown),
        forkwait_exits_per_fork: forkwait.map(|it| it.exits),
        pages: pages.map(|(name, &count)| (name.clone(), count as u64)).collect(),
        jobs,
        hostile,
        exits_per_interrupt,
    }
}

impl Results {
    pub(super) fn of(
        runs: Vec<Run<'_>>,
        versions: BTreeMap<&'static str, String>,
        size: Size,
        settings: &Settings,
    ) -> Result<Self> {
        let (mut costs, mut cases, mut wire) = (Costs::new(), BTreeMap::new(), BTreeMap::new());
        let (mut passed, mut faults) = (Vec::new(), Vec::new());
        let mut selftests = BTreeMap::<String, [Option<u8>; 2]>::new();
        let plans: Vec<_> = runs.iter().map(|run| run.plan).collect();
        for Run { plan, console, wire: tally } in runs {
            let (mut found, mut gate) = (console.faults(), String::new());
            costs.append(&mut samples::costs(&console, plan.instructions_a_second)?);
            if plan.boot == Boot::Hostile {
                let of_gate = hostile::cases(plan.gates[0], &console, &mut found)?;
                cases.insert(plan.gates[0], (of_gate, hostile::interrupt_exits(&console)));
                gate = format!("{}: ", plan.gates[0]);
            }
            let wrong = tally.iter().flat_map(|it| &it.wrong).take(5);
            found.extend(wrong.map(|it| format!("{it} came wrong over the wire")));
            let lossy = tally.as_ref().filter(|it| it.lost > 0);
            found.extend(lossy.map(|it| format!("{} frames did not come over the wire", it.lost)));
            wire.extend(tally.map(|it| (plan.cpus, it)));
            for line in console.reports("selftest") {
                if let [build, name, status] = line.split(' ').collect::<Vec<_>>()[..] {
                    selftests.entry(name.into()).or_default()[usize::from(build != "stock")] =
                        status.parse().ok();
                }
            }
            passed.extend(console.reports("ok").map(|it| format!("{gate}{it}")));
            faults.extend(found.iter().map(|it| format!("{it} (see {})", console.path.display())));
        }

        let one_gate = |&name: &&'static str| {
            (name, gate(name, &costs, cases.remove(name).unwrap_or_default()))
        };
        let mut results = Self {
            format: FORMAT,
            versions,
            gates: settings.gates.iter().map(one_gate).collect(),
            traffic: ["rings", "sockets", "loop"]
                .map(|kind| (kind, under(&costs, &format!("{kind}:"))))
                .into(),
            nic: under(&costs, "nic:").into_iter().filter_map(Shape::of).collect(),
            wire,
            selftests,
            size,
            targets: Vec::new(),
            passed,
            faults,
            report: settings.report.clone(),
        };
        results.targets = targets::judge(&results, &plans);
        Ok(results)
    }

    /// The targets that were not met, or for which a boot gave no figure.
    pub fn missed(&self) -> Vec<String> {
        verdicts::missed(&self.targets)
    }
}
