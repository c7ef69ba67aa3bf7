// SPDX-License-Identifier: MIT
//! Made-up figures that meet every target, and the same with some of them missing.

use pvio_builder::Kernel;
use pvio_builder::tree::Size;

use super::*;
use crate::Iommu;
use crate::iosup::costs::Costs;
use crate::iosup::measure::Platform;
use crate::iosup::results::{BACKENDS, FORKS, Second, Workload, Workloads};
use crate::iosup::trace::{Flushes, Iotlb};

fn workload(flushes: u64) -> Workload {
    Workload {
        operations: 1,
        iotlb: Iotlb { flushes: Flushes { page: flushes, ranges: 0, wide: 0 }, ..Iotlb::default() },
        flushes_per_operation: flushes as f64,
        instructions_per_operation: 100.0,
        tlb_flushes_per_operation: 5.0,
        tlb_requests_per_operation: 2.0,
        tlb_interrupts_per_operation: 2.0,
        pool_pages_peak: 40,
    }
}

fn stock_and_ours(names: &[&'static str]) -> BTreeMap<Group, Workloads> {
    let all = |flushes| names.iter().map(|name| (*name, workload(flushes))).collect();
    [(Stock, all(256)), (PreEnabled, all(16))].into()
}

fn figures(group: Group) -> Figures {
    let (flushes, instructions) = if group.is_cached() { (0, 85.0) } else { (9, 100.0) };
    Figures {
        flushes_per_fork: flushes as f64,
        instructions_per_fork: instructions,
        clearing_per_fork: 1.0,
        pool_pages_peak: 40,
        workloads: WORKLOADS.map(|(name, _)| (name, workload(flushes))).into(),
        costs: Costs { allocate: [instructions; 4], free: [instructions; 4] },
        costs_from_cold: None,
        timeline: [30, 5].map(|pages| Second { flushes, pool_pages: [pages; 4] }).into(),
        cross_check: (9, 9),
        profile: Default::default(),
    }
}

/// What `--strict` fails for, once `edit` has changed the figures.
fn missed(quick: bool, edit: impl FnOnce(&mut Results)) -> Vec<String> {
    let bench = r#"{"workloads":[{"name":"fork","off":{"flushes":9},"on":{"flushes":0}}]}"#;
    let mut results = Results {
        format: 1,
        versions: [].into(),
        kernel: Kernel::Small,
        platform: Platform { iommu: Iommu::Intel, superpages: false },
        groups: Group::ALL.map(|group| (group, figures(group))).into(),
        elsewhere: Vec::new(),
        control: vec![17, 0, 1],
        two_cpus: stock_and_ours(&FORKS),
        backends: stock_and_ours(&BACKENDS),
        savings: Vec::new(),
        ptcache_bench: serde_json::from_str(bench).unwrap(),
        size: [("xen", Size::default()), ("linux", Size::default())].into(),
        targets: Vec::new(),
        report: None,
    };
    edit(&mut results);
    results.targets = judge(&results, quick);
    let shown = results.tables().pop().unwrap();
    assert_eq!(shown.rows.len(), 1 + results.targets.len());
    results.missed()
}

fn of(results: &mut Results, group: Group) -> &mut Figures {
    results.groups.get_mut(&group).unwrap()
}

fn assert_no_figure(targets: &[&str], edit: impl FnOnce(&mut Results)) {
    let wanted: Vec<_> = targets.iter().map(|target| format!("{target} (no figure)")).collect();
    assert_eq!(missed(false, edit), wanted);
}

fn keep_only_fork_and_exit(results: &mut Results) {
    results.ptcache_bench = None;
    for figures in results.groups.values_mut() {
        figures.workloads.retain(|name, _| *name == HEADLINE);
        figures.timeline.clear();
    }
}

#[test]
fn a_papers_figure_need_not_be_reached_but_must_be_measured() {
    assert_eq!(missed(false, |_| ()), [""; 0]);
    assert_no_figure(&["freeing tables, once warm, 71% below stock, as in the paper"], |results| {
        of(results, Dynamic).costs.free = [0.0; 4];
    });
}

#[test]
fn a_workload_that_one_group_did_not_run_fails_the_targets_that_need_it() {
    assert_no_figure(&["no flush once warm, on VT-d", "tcp within 1% of stock"], |results| {
        of(results, Dynamic).workloads.remove("tcp");
    });
    assert_no_figure(&["disabled within 1% of stock"], |results| {
        of(results, Disabled).workloads.remove("fork+sh");
    });
}

#[test]
fn a_missing_timeline_or_benchmark_fails_its_target() {
    assert_no_figure(&["pool shrinks when the load ends"], |results| {
        of(results, PreEnabled).timeline.clear();
    });
    for bench in [None, Some(Bench { workloads: Vec::new() })] {
        assert_no_figure(&["pvio ptcache bench sees the flushes go"], |results| {
            results.ptcache_bench = bench;
        });
    }
}

#[test]
fn fork_and_exit_alone_pass_only_a_quick_run() {
    assert_eq!(missed(true, keep_only_fork_and_exit), [""; 0]);
    assert_eq!(missed(false, keep_only_fork_and_exit).len(), 6);
}

#[test]
fn an_iotlb_that_invents_misses_and_too_small_a_cut_of_flushes_fail() {
    let invented = missed(false, |results| results.control[2] = 4);
    assert_eq!(invented, ["a flush of one page evicts only that page ([17, 0, 4] misses)"]);
    let small = missed(false, |results| {
        results.backends.get_mut(&PreEnabled).unwrap().insert("netback", workload(32));
    });
    assert_eq!(small, ["netback: a tenth of stock's flushes at most (1 in 8.0)"]);
}
