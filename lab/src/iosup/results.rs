// SPDX-License-Identifier: MIT
//! The figures, from the phases of each run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use pvio_builder::Kernel;
use pvio_builder::tree::Size;
use serde::{Deserialize, Serialize};

use super::costs::Costs;
use super::measure::{Group, Phase, Platform, Run};
use super::trace::Iotlb;
use crate::profile::Profile;
use crate::verdicts::{self, Target};

pub const HEADLINE: &str = "fork+exit";
/// Each with what one of its operations is.
pub const WORKLOADS: [(&str, &str); 7] = [
    (HEADLINE, "a child that exits"),
    ("fork+exec", "a child that runs a small program"),
    ("fork+sh", "a child that runs it through a shell"),
    ("bursty", "one child of a mix of four kinds, in bursts of up to 12; idle time included"),
    ("compute", "20,000 dependent loads and multiplications"),
    ("tcp", "8 KiB from one emulated NIC to another"),
    ("tcp+fork", "the same, and one fork+exit"),
];
pub const FORKS: [&str; 3] = [HEADLINE, "fork+exec", "fork+sh"];
/// An operation of the last two is 64 KiB to an NVMe disk and back, with direct I/O.
pub const IO: [&str; 4] = ["tcp", "tcp+fork", "disk", "disk+fork"];
/// An operation of these is one MiB: from a guest, or ballooned out of dom0.
pub const BACKENDS: [&str; 4] = ["netback", "blkback", "blkback, persistent", "balloon"];
/// The phases that are one second each.
const TIMELINE: [&str; 3] = ["warming", "bursty", "idle"];

/// One workload, once warm.
#[derive(Serialize)]
pub struct Workload {
    pub operations: u64,
    #[serde(flatten)]
    pub iotlb: Iotlb,
    pub flushes_per_operation: f64,
    pub instructions_per_operation: f64,
    /// Those that Xen asks for, on all CPUs together.
    pub tlb_flushes_per_operation: f64,
    /// How often Xen asks for one on all CPUs that have run the domain lately.
    pub tlb_requests_per_operation: f64,
    /// How often that interrupts another CPU.
    pub tlb_interrupts_per_operation: f64,
    pub pool_pages_peak: u64,
}

pub type Workloads = BTreeMap<&'static str, Workload>;

impl Workload {
    /// Those of that name that the run has.
    pub fn all(run: &Run, names: impl IntoIterator<Item = &'static str>) -> Workloads {
        let workload = |name| {
            let phases = named(run, &[name]);
            let (profile, operations) = merged(&phases);
            let iotlb: Iotlb = phases.iter().map(|it| &it.iotlb).sum();
            let each = |count: u64| count as f64 / operations as f64;
            let workload = Workload {
                operations,
                flushes_per_operation: each(iotlb.flushes.all()),
                instructions_per_operation: each(profile.total()),
                tlb_flushes_per_operation: each(profile.of("Xen: flush_area_local").calls),
                tlb_requests_per_operation: each(profile.of("Xen: flush_area_mask").calls),
                tlb_interrupts_per_operation: each(profile.of("Xen: invalidate_interrupt").calls),
                pool_pages_peak: phases.iter().map(|it| it.pool_peak()).max()?,
                iotlb,
            };
            Some((name, workload))
        };
        names.into_iter().filter_map(workload).collect()
    }

    pub fn each(&self, count: u64) -> f64 {
        count as f64 / self.operations as f64
    }
}

/// One second of the bursty mix, or of the rest after it.
#[derive(Serialize)]
pub struct Second {
    pub flushes: u64,
    /// For PGD with user PGD, PUD, PMD and PTE.
    pub pool_pages: [u64; 4],
}

#[derive(Serialize)]
pub struct Figures {
    pub flushes_per_fork: f64,
    pub instructions_per_fork: f64,
    /// Of those, the ones that clear pages: the emulator counts one for each byte.
    pub clearing_per_fork: f64,
    /// Over the three fork workloads.
    pub pool_pages_peak: u64,
    pub workloads: Workloads,
    pub costs: Costs,
    /// Over the whole timeline: from a cold cache, through its refills, to its release.
    pub costs_from_cold: Option<Costs>,
    pub timeline: Vec<Second>,
    /// Xen's own count of flushes in the last workloads, and the emulator's.
    #[serde(skip)]
    pub cross_check: (u64, u64),
    #[serde(skip)]
    pub profile: Profile,
}

fn named<'a>(run: &'a Run, names: &[&str]) -> Vec<&'a Phase> {
    run.phases.iter().filter(|it| names.contains(&it.name.as_str())).collect()
}

fn merged(phases: &[&Phase]) -> (Profile, u64) {
    let mut profile = Profile::default();
    for (name, count) in phases.iter().flat_map(|phase| &phase.profile.0) {
        profile.add(name, *count);
    }
    (profile, phases.iter().map(|it| it.operations).sum())
}

impl Figures {
    pub fn of(run: &Run) -> Result<Self> {
        let workloads = Workload::all(run, WORKLOADS.map(|it| it.0).into_iter().chain(IO));
        let headline = workloads.get(HEADLINE).context("the guest ran no fork+exit")?;
        let forks = workloads.iter().filter(|it| it.0.starts_with("fork+"));

        let (seconds, (profile, operations)) =
            (named(run, &TIMELINE), merged(&named(run, &[HEADLINE])));
        let (from_cold, processes) = merged(&seconds);
        let second = |phase: &&Phase| {
            let [pgd, user_pgd, pud, pmd, pte] = phase.pool;
            Second {
                flushes: phase.iotlb.flushes.all(),
                pool_pages: [pgd + user_pgd, pud, pmd, pte],
            }
        };
        let after_headline = run.phases.iter().skip_while(|it| it.name != HEADLINE);
        let by_xen: Vec<u64> = after_headline.clone().map(|it| it.xen_flushes).collect();
        Ok(Self {
            flushes_per_fork: headline.flushes_per_operation,
            instructions_per_fork: headline.instructions_per_operation,
            clearing_per_fork: profile.of("Linux: clear_page_erms").own as f64 / operations as f64,
            pool_pages_peak: forks.map(|it| it.1.pool_pages_peak).max().unwrap_or(0),
            costs: Costs::of(&profile, operations),
            costs_from_cold: (processes > 0).then(|| Costs::of(&from_cold, processes)),
            timeline: seconds.iter().map(second).collect(),
            cross_check: (
                by_xen[by_xen.len() - 1] - by_xen[0],
                after_headline.skip(1).map(|it| it.iotlb.flushes.all()).sum(),
            ),
            workloads,
            profile,
        })
    }

    /// In all workloads, once warm.
    pub fn flushes(&self) -> u64 {
        self.workloads.values().map(|it| it.iotlb.flushes.all()).sum()
    }
}

/// Some groups, run again with disks, on each platform.
#[derive(Serialize)]
pub struct Elsewhere {
    #[serde(flatten)]
    pub platform: Platform,
    pub groups: BTreeMap<Group, Figures>,
}

/// What one function costs in a fork+exit.
#[derive(Serialize)]
pub struct Saving {
    pub function: String,
    pub stock: f64,
    pub pre_enabled: f64,
}

/// The functions that differ by ten instructions or more, largest saving first.
pub fn savings(stock: &Figures, ours: &Figures) -> Vec<Saving> {
    let each = |of: &Figures, name| {
        of.profile.of(name).own as f64 / of.workloads[HEADLINE].operations as f64
    };
    let only_ours = ours.profile.0.keys().filter(|name| !stock.profile.0.contains_key(*name));
    let mut all: Vec<Saving> = (stock.profile.0.keys().chain(only_ours))
        .map(|name| Saving {
            function: name.clone(),
            stock: each(stock, name),
            pre_enabled: each(ours, name),
        })
        .filter(|it| (it.stock - it.pre_enabled).abs() >= 10.0)
        .collect();
    all.sort_by(|a, b| (a.pre_enabled - a.stock).total_cmp(&(b.pre_enabled - b.stock)));
    all
}

/// The counts of `pvio ptcache bench`. Its times mean nothing in an emulator, and are left out.
#[derive(Deserialize, Serialize)]
pub struct Bench {
    pub workloads: Vec<BenchWorkload>,
}

#[derive(Deserialize, Serialize)]
pub struct BenchWorkload {
    pub name: String,
    pub off: BenchCount,
    pub on: BenchCount,
}

#[derive(Deserialize, Serialize)]
pub struct BenchCount {
    pub flushes: f64,
}

/// All that `pvio lab iosup` found.
#[derive(Serialize)]
pub struct Results {
    pub(super) format: u32,
    pub(super) versions: BTreeMap<&'static str, String>,
    pub(super) kernel: Kernel,
    #[serde(flatten)]
    pub(super) platform: Platform,
    pub(super) groups: BTreeMap<Group, Figures>,
    pub(super) elsewhere: Vec<Elsewhere>,
    /// A device's misses for 16 pages: at first, again, and once one of them has been flushed.
    pub(super) control: Vec<u64>,
    pub(super) two_cpus: BTreeMap<Group, Workloads>,
    /// A dom0 that serves a guest.
    pub(super) backends: BTreeMap<Group, Workloads>,
    pub(super) savings: Vec<Saving>,
    pub(super) ptcache_bench: Option<Bench>,
    pub(super) size: BTreeMap<&'static str, Size>,
    pub(super) targets: Vec<Target>,
    /// Where the HTML report is.
    pub report: Option<PathBuf>,
}

impl Results {
    /// The targets with no figure, and those that do not hold but for the paper's, which were times.
    pub fn missed(&self) -> Vec<String> {
        verdicts::missed(&self.targets)
    }
}

/// By how many percent `new` is above `old`.
pub fn change(old: f64, new: f64) -> f64 {
    100.0 * (new / old - 1.0)
}
