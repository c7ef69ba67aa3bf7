// SPDX-License-Identifier: MIT
//! What the figures must show.

use super::measure::Group::{self, Disabled, Dynamic, PreEnabled, Relaxed, Stock};
use super::results::{Figures, Results, change};
use crate::verdicts::Target;

#[derive(Default)]
struct Targets(Vec<Target>);

impl Targets {
    fn add(&mut self, target: impl ToString, found: impl ToString, met: bool) {
        self.0.push(Target::new(target, found, met));
    }

    fn at_most(&mut self, target: impl ToString, percent: f64, limit: f64) {
        self.add(target, format!("{percent:+.1}%"), percent <= limit);
    }

    fn paper(&mut self, what: &str, percent: f64, saving: f64) {
        self.at_most(format!("{what} {saving}% below stock, as in the paper"), percent, -saving);
        self.0.last_mut().into_iter().for_each(|it| it.from_paper = true);
    }

    fn within_one_percent(&mut self, target: String, changes: impl Iterator<Item = f64>) {
        if let Some(worst) = changes.max_by(|a, b| a.abs().total_cmp(&b.abs())) {
            self.add(target, format!("{worst:+.2}%"), worst.abs() <= 1.0);
        }
    }
}

/// Where the cached groups differ, the worse one counts.
pub fn judge(results: &Results) -> Vec<Target> {
    let (groups, mut list) = (&results.groups, Targets::default());
    let (stock, cached) = (&groups[&Stock], [&groups[&PreEnabled], &groups[&Dynamic]]);
    let worst = |of: &dyn Fn(&Figures) -> f64| of(cached[0]).max(of(cached[1]));

    let others = results.elsewhere.iter().map(|it| (it.platform, &it.groups));
    for (platform, groups) in [(results.platform, groups)].into_iter().chain(others) {
        let flushes: u64 =
            groups.iter().filter(|it| it.0.is_cached()).map(|it| it.1.flushes()).sum();
        // Stock's flushes show that the trace would have had ours.
        let control = groups[&Stock].flushes();
        let target = format!("no flush once warm, on {}", platform.name());
        list.add(target, format!("{flushes} (stock: {control})"), flushes == 0 && control > 0);
    }

    let against = |base: Group| {
        worst(&|it| change(groups[&base].instructions_per_fork, it.instructions_per_fork))
    };
    list.at_most("fork+exit below relaxed", against(Relaxed), -f64::EPSILON);
    list.paper("fork+exit", against(Stock), 11.0);
    for (part, (what, percent)) in [("allocating", 45.0), ("freeing", 71.0)].into_iter().enumerate()
    {
        let found = worst(&|it| change(stock.costs.sums()[part], it.costs.sums()[part]));
        list.paper(&format!("{what} tables, once warm,"), found, percent);
    }

    let change_in = |name: &str, of: &Figures| {
        let [old, new] =
            [stock, of].map(|it| Some(it.workloads.get(name)?.instructions_per_operation));
        Some(change(old?, new?))
    };
    let disabled = stock.workloads.keys().filter_map(|name| change_in(name, &groups[&Disabled]));
    list.within_one_percent("disabled within 1% of stock".into(), disabled);
    for name in ["compute", "tcp"] {
        let changes = cached.iter().filter_map(|it| change_in(name, it));
        list.within_one_percent(format!("{name} within 1% of stock"), changes);
    }

    let peak = worst(&|it| it.pool_pages_peak as f64);
    list.add(
        "pool of at most 250 pages in the fork workloads",
        peak,
        (1.0..=250.0).contains(&peak),
    );
    if !stock.timeline.is_empty() {
        let pools = |of: &Figures| {
            of.timeline
                .iter()
                .map(|it| it.pool_pages.iter().sum::<u64>() as f64)
                .collect::<Vec<_>>()
        };
        let most = worst(&|it| pools(it).into_iter().fold(0.0, f64::max));
        let last = worst(&|it| pools(it).pop().unwrap_or(most));
        list.add("pool shrinks when the load ends", format!("{most} to {last}"), last < most / 2.0);

        let (by_xen, traced) = groups[&Disabled].cross_check;
        let found = format!("{by_xen} and {traced}");
        list.add(
            "Xen's flush counter agrees with the trace",
            found,
            by_xen == traced && traced > 0,
        );
    }
    if let Some(bench) = &results.ptcache_bench {
        let off = bench.workloads.iter().map(|it| it.off.flushes).fold(f64::MAX, f64::min);
        let on = bench.workloads.iter().map(|it| it.on.flushes).fold(0.0, f64::max);
        let found = format!("{off:.2} or more to {on:.2}");
        list.add("pvio ptcache bench sees the flushes go", found, on < off / 10.0);
    }
    list.0
}
