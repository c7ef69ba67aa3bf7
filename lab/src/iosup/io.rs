// SPDX-License-Identifier: MIT
//! What devices and guests pay: misses, the flushes of grants and ballooning, and a second CPU.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};

use super::measure::Group::{self, Dynamic, PreEnabled, Relaxed, Stock};
use super::measure::Platform;
use super::results::{BACKENDS, FORKS, HEADLINE, IO, Results, Workload, Workloads};
use super::trace::Cause;
use crate::page::{Table, figure, table, whole};
use crate::qemu::Iommu;
use crate::verdicts::{Target, ratio, worst};

type Pair<'a> = (&'a Workload, &'a Workload);

/// Stock's figures for that workload, and ours.
fn pair<'a>(groups: &'a BTreeMap<Group, Workloads>, name: &str) -> Option<Pair<'a>> {
    groups.get(&Stock)?.get(name).zip(groups.get(&PreEnabled)?.get(name))
}

fn misses(of: &Workload) -> f64 {
    of.each(of.iotlb.all_misses())
}

type Column = (&'static str, fn(&Workload) -> f64);

const INSTRUCTIONS: Column = ("Instructions", |it| it.instructions_per_operation);
const FLUSHES: Column = ("IOTLB flushes", |it| it.flushes_per_operation);
const INTERRUPTS: Column = ("Interrupts for them", |it| it.tlb_interrupts_per_operation);
const OF_TWO_CPUS: [Column; 5] = [
    INSTRUCTIONS,
    FLUSHES,
    ("TLB flushes", |it| it.tlb_flushes_per_operation),
    ("Requests to all CPUs", |it| it.tlb_requests_per_operation),
    INTERRUPTS,
];
const OF_BACKENDS: [Column; 4] = [
    FLUSHES,
    ("Of the whole domain", |it| it.each(it.iotlb.flushes.wide)),
    ("Misses", misses),
    INSTRUCTIONS,
];

fn beside_stock(
    title: &str,
    groups: &BTreeMap<Group, Workloads>,
    names: &[&str],
    columns: &[Column],
) -> Table {
    let number = |it: f64| if it < 1000.0 { format!("{it:.1}") } else { whole(it) };
    let row = |name: &&str| {
        let (stock, ours) = pair(groups, name)?;
        let cells =
            columns.iter().map(|(_, of)| format!("{} / {}", number(of(stock)), number(of(ours))));
        Some([name.to_string()].into_iter().chain(cells).collect())
    };
    let heads = Vec::from_iter(["Workload"].into_iter().chain(columns.iter().map(|it| it.0)));
    Table::new(&format!("{title}: stock / ours"), &heads, names.iter().filter_map(row))
}

impl Results {
    /// On each platform that shows misses: stock, relaxed and ours.
    fn with_misses(&self) -> impl Iterator<Item = (Platform, [(Group, &Workloads); 3])> {
        let all = self.elsewhere.iter().map(|it| (it.platform, &it.groups));
        all.filter(|it| it.0.iommu == Iommu::Intel).filter_map(|(platform, groups)| {
            let of = |group| Some((group, &groups.get(&group)?.workloads));
            Some((platform, [of(Stock)?, of(Relaxed)?, of(Dynamic)?]))
        })
    }

    pub(super) fn io_tables(&self) -> [Table; 3] {
        let rows = self.with_misses().flat_map(|(platform, groups)| {
            IO.map(|name| {
                let cells = groups.map(|(_, workloads)| {
                    let both = |it: &Workload| {
                        format!("{:.2} / {:.0}", misses(it), it.each(it.iotlb.hits))
                    };
                    workloads.get(name).map_or("no figure".into(), both)
                });
                [format!("{name}, {}", platform.name())].into_iter().chain(cells).collect()
            })
        });
        let heads = ["Workload", "stock", "relaxed", "dynamic"];
        [
            Table::new("IOTLB misses / hits for each operation", &heads, rows),
            beside_stock(
                "One MiB, in a dom0 with a guest",
                &self.backends,
                &BACKENDS,
                &OF_BACKENDS,
            ),
            beside_stock("One operation, with two CPUs", &self.two_cpus, &FORKS, &OF_TWO_CPUS),
        ]
    }

    pub(super) fn io_targets(&self) -> Vec<Target> {
        let control = (self.control.len() == 3).then_some(&self.control);
        let mut targets =
            vec![Target::judged("a flush of one page evicts only that page", control, |it| {
                (format!("{it:?} misses"), it[0] >= 16 && it[1..] == [0, 1])
            })];
        for name in ["netback", "blkback", "balloon"] {
            let both = pair(&self.backends, name);
            let cut = both
                .and_then(|(old, new)| ratio(new.flushes_per_operation, old.flushes_per_operation));
            let target = format!("{name}: a tenth of stock's flushes at most");
            targets
                .push(Target::judged(target, cut, |cut| (format!("1 in {cut:.1}"), cut >= 10.0)));
        }
        let wide =
            BACKENDS[..3].iter().map(|name| Some(pair(&self.backends, name)?.1.iotlb.flushes.wide));
        let wide: Option<u64> = wide.sum();
        targets.push(Target::judged("grants flush no whole domain", wide, |it| {
            (it.to_string(), it == 0)
        }));
        for (what, of) in OF_TWO_CPUS {
            let share = |name| pair(&self.two_cpus, name).map(|(old, new)| of(new) / of(old));
            let most = worst(FORKS.map(share), |it| it).filter(|it| it.is_finite());
            let target = format!("two CPUs: no more than stock's figure for: {what}");
            let target = Target::judged(target, most, |it| (format!("{it:.2}"), it <= 1.0));
            // Stock's freeing of IOMMU tables switches an idle CPU away from the domain, which
            // spares that CPU some of the requests.
            targets.push(Target { is_aim: what == INTERRUPTS.0, ..target });
        }
        targets
    }

    fn flushes_figure_of(caption: &str, unit: &str, (stock, ours): Pair) -> Result<Markup> {
        let bars = |group: Group, it: &Workload| {
            let flushes = it.iotlb.flushes;
            let counts = [flushes.page - flushes.ranges, flushes.ranges, flushes.wide];
            (group.name(), group as usize, counts.map(|count| it.each(count)).to_vec())
        };
        let kinds = ["one page", "a range", "the domain"];
        figure(caption, unit, &kinds, &[bars(Stock, stock), bars(PreEnabled, ours)])
    }

    fn misses_figure<'a>(
        caption: &str,
        groups: impl IntoIterator<Item = (Group, &'a Workloads)>,
        name: &str,
    ) -> Result<Markup> {
        let bars = |(group, workloads): (Group, &Workloads)| {
            let it = workloads.get(name)?;
            let of = |cause| it.each(it.iotlb.misses.get(&cause).copied().unwrap_or(0));
            Some((group.name(), group as usize, Cause::ALL.map(of).to_vec()))
        };
        let series = Vec::from_iter(groups.into_iter().filter_map(bars));
        figure(caption, "misses an operation", &Cause::ALL.map(Cause::name), &series)
    }

    pub(super) fn io_html(&self) -> Result<Markup> {
        let fork = [Stock, PreEnabled].map(|group| &self.groups[&group].workloads[HEADLINE]);
        let [misses, backends, two_cpus] = self.io_tables();
        Ok(html! {
            h2 { "Flushes by their cause" }
            p { "Page tables, a guest's grants, and ballooning; each by how much a flush covers." }
            .row {
                (Self::flushes_figure_of("Page tables", "flushes a fork", fork.into())?)
                @for name in BACKENDS { @if let Some(both) = pair(&self.backends, name) {
                    (Self::flushes_figure_of(name, "flushes a MiB", both)?)
                } }
            }
            (table(&backends))

            h2 { "Misses by their cause" }
            p { "A miss is put down to what evicted its entry. QEMU's IOTLB has 1,024 entries, and empties when they are full. "
                "An operation of the disk is 64 KiB to an emulated NVMe disk and back, with direct I/O." }
            .row {
                @for (platform, groups) in self.with_misses() { @for name in ["tcp+fork", "disk+fork"] {
                    (Self::misses_figure(&format!("{name}, {}", platform.name()), groups, name)?)
                } }
                @for name in &BACKENDS[..2] {
                    (Self::misses_figure(name, self.backends.iter().map(|(group, it)| (*group, it)), name)?)
                }
            }
            (table(&misses))

            h2 { "Two CPUs" }
            (table(&two_cpus))
        })
    }
}
