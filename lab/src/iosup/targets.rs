// SPDX-License-Identifier: MIT
//! What the figures must show. Each boot owes a figure for each of its targets; a quick run leaves
//! out the targets of the workloads that it does not run.

use std::collections::BTreeMap;
use std::convert::identity;

use super::measure::Group::{self, Disabled, Dynamic, PreEnabled, Relaxed, Stock};
use super::results::{Bench, Figures, HEADLINE, IO, Results, WORKLOADS};
use crate::verdicts::{Target, ratio, worst};

type Groups = BTreeMap<Group, Figures>;

/// By how many percent `new` is above `old`.
fn change(old: f64, new: f64) -> Option<f64> {
    ratio(old, new).map(|ratio| 100.0 * (ratio - 1.0))
}

/// Where the two cached groups differ, the larger figure counts.
fn worst_cached(groups: &Groups, figure: impl Fn(&Figures) -> Option<f64>) -> Option<f64> {
    worst([PreEnabled, Dynamic].map(|group| figure(&groups[&group])), identity)
}

fn at_most(target: impl ToString, percent: Option<f64>, limit: f64) -> Target {
    Target::judged(target, percent, |percent| (format!("{percent:+.1}%"), percent <= limit))
}

fn no_flush(place: String, groups: &Groups, workloads: &[&str]) -> Target {
    let cached = || groups.iter().filter(|(group, _)| group.is_cached()).map(|(_, it)| it);
    let ran_all = cached().all(|it| workloads.iter().all(|name| it.workloads.contains_key(name)));
    let flushes = ran_all.then(|| cached().map(Figures::flushes).sum::<u64>());
    // Stock's flushes show that the trace would have had ours.
    let control = groups[&Stock].flushes();
    // A new peak of processes, or a table that the kernel keeps for itself, still takes a refill.
    let in_headline: u64 = cached().map(|it| it.workloads[HEADLINE].iotlb.flushes.all()).sum();
    Target::judged(format!("no flush once warm, {place}"), flushes, |flushes| {
        let found = format!("{in_headline}, and {flushes} in all workloads (stock: {control})");
        (found, in_headline == 0 && flushes * 100 < control)
    })
}

fn fork_costs(groups: &Groups) -> [Target; 4] {
    let against = |base: Group, cost: fn(&Figures) -> f64| {
        worst_cached(groups, |cached| change(cost(&groups[&base]), cost(cached)))
    };
    let paper = |what: &str, cost, saving: f64| {
        let target = format!("{what} {saving}% below stock, as in the paper");
        Target { from_paper: true, ..at_most(target, against(Stock, cost), -saving) }
    };
    let whole_fork: fn(&Figures) -> f64 = |it| it.instructions_per_fork;
    [
        at_most("fork+exit below relaxed", against(Relaxed, whole_fork), -f64::EPSILON),
        Target { from_paper: false, ..paper("fork+exit", whole_fork, 11.0) },
        paper("allocating tables, once warm,", |it| it.costs.sums()[0], 45.0),
        paper("freeing tables, once warm,", |it| it.costs.sums()[1], 71.0),
    ]
}

/// Each of the `workloads` must cost each of the `compared` groups what it costs stock.
fn like_stock(what: &str, groups: &Groups, compared: &[Group], workloads: &[&str]) -> Target {
    let cost = |group, name| Some(groups[group].workloads.get(name)?.instructions_per_operation);
    let changes = compared.iter().flat_map(|group| {
        workloads.iter().map(move |name| change(cost(&Stock, name)?, cost(group, name)?))
    });
    Target::judged(format!("{what} within 1% of stock"), worst(changes, f64::abs), |percent| {
        (format!("{percent:+.2}%"), percent.abs() <= 1.0)
    })
}

fn pool_peak(groups: &Groups) -> Target {
    let peak = worst_cached(groups, |it| Some(it.pool_pages_peak as f64));
    Target::judged("pool of at most 250 pages in the fork workloads", peak, |peak| {
        (peak.to_string(), (1.0..=250.0).contains(&peak))
    })
}

fn pool_shrinks(groups: &Groups) -> Target {
    let sizes = |of: &Figures| -> Vec<f64> {
        of.timeline.iter().map(|second| second.pool_pages.iter().sum::<u64>() as f64).collect()
    };
    let most = worst_cached(groups, |it| sizes(it).into_iter().reduce(f64::max));
    let last = worst_cached(groups, |it| sizes(it).pop());
    Target::judged("pool shrinks when the load ends", most.zip(last), |(most, last)| {
        (format!("{most} to {last}"), last < most / 2.0)
    })
}

fn counter_agrees(groups: &Groups) -> Target {
    let (by_xen, traced) = groups[&Disabled].cross_check;
    let found = format!("{by_xen} and {traced}");
    Target::new("Xen's flush counter agrees with the trace", found, by_xen == traced && traced > 0)
}

fn bench_sees_no_flush(bench: Option<&Bench>) -> Target {
    let workloads = || bench.iter().flat_map(|bench| &bench.workloads);
    let off = workloads().map(|it| it.off.flushes).reduce(f64::min);
    let on = workloads().map(|it| it.on.flushes).reduce(f64::max);
    Target::judged("pvio ptcache bench sees the flushes go", off.zip(on), |(off, on)| {
        (format!("{off:.2} or more to {on:.2}"), on < off / 10.0)
    })
}

/// The targets of a whole run, or of a `quick` one, which runs only fork+exit.
pub fn judge(results: &Results, quick: bool) -> Vec<Target> {
    let groups = &results.groups;
    let workloads = if quick { &[HEADLINE][..] } else { &WORKLOADS.map(|(name, _)| name) };
    let mut targets = vec![no_flush(format!("on {}", results.platform.name()), groups, workloads)];
    targets.extend(
        results
            .elsewhere
            .iter()
            .map(|it| no_flush(format!("beside I/O on {}", it.platform.name()), &it.groups, &IO)),
    );
    targets.extend(fork_costs(groups));
    targets.push(like_stock("disabled", groups, &[Disabled], workloads));
    for name in ["compute", "tcp"].into_iter().filter(|name| workloads.contains(name)) {
        targets.push(like_stock(name, groups, &[PreEnabled, Dynamic], &[name]));
    }
    targets.push(pool_peak(groups));
    if !quick {
        let bench = bench_sees_no_flush(results.ptcache_bench.as_ref());
        targets.extend([pool_shrinks(groups), counter_agrees(groups), bench]);
        targets.extend(results.io_targets());
    }
    targets
}

#[cfg(test)]
mod tests;
