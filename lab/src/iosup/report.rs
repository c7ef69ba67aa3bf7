// SPDX-License-Identifier: MIT
//! The results as a page.

use anyhow::Result;
use maud::{Markup, html};

use super::costs::{Costs, LEVELS};
use super::measure::Group::{self, Disabled, Dynamic, PreEnabled, Stock};
use super::results::{Results, WORKLOADS};
use crate::charts::Series;
use crate::page::{figure, table};

impl Results {
    fn flushes_figure(&self, group: Group) -> Result<Markup> {
        let line = |group: Group| {
            (
                group.name(),
                group as usize,
                self.groups[&group].timeline.iter().map(|it| it.flushes as f64).collect(),
            )
        };
        figure(
            &format!("Flushes: {}", group.name()),
            "flushes a second",
            &[],
            &[line(Disabled), line(group)],
        )
    }

    fn cost_figure(&self, caption: &str, part: fn(&Costs) -> [f64; 4]) -> Result<Markup> {
        let bars = |group: Group| {
            (group.name(), group as usize, part(&self.groups[&group].costs).to_vec())
        };
        figure(
            caption,
            "instructions a fork+exit",
            &LEVELS,
            &[Stock, Disabled, PreEnabled, Dynamic].map(bars),
        )
    }

    fn pool_figure(&self, group: Group) -> Result<Markup> {
        let timeline = &self.groups[&group].timeline;
        let line = |level: usize| {
            (
                LEVELS[level],
                level + 1,
                timeline.iter().map(|it| it.pool_pages[level] as f64).collect(),
            )
        };
        let all = (
            "all",
            0,
            timeline.iter().map(|it| it.pool_pages.iter().sum::<u64>() as f64).collect(),
        );
        let lines: Vec<Series> = [all].into_iter().chain((0..LEVELS.len()).map(line)).collect();
        figure(&format!("Pool: {}", group.name()), "pages", &[], &lines)
    }

    pub(super) fn html(&self) -> Result<Markup> {
        let has_timeline = !self.groups[&Stock].timeline.is_empty();
        Ok(html! {
            p {
                "Xen " (self.versions["xen"]) " and Linux " (self.versions["linux"]) " (" (self.kernel.name())
                " configuration), under QEMU " (self.versions["qemu"]) ". These are counts from an emulator, not times. "
                "It does not charge for waiting on a real IOMMU, and it counts each step of a repeated string "
                "instruction, so clearing a page costs 4,096. Flushes come from QEMU's trace of its IOMMU."
            }
            p {
                b { "stock" } " is Debian's source with DMA protection, and " b { "relaxed" } " the same without. "
                "The others are patched and protected, with the cache off (" b { "disabled" } "), on from boot ("
                b { "pre-enabled" } ") or switched on under load (" b { "dynamic" } ")."
            }
            (table(&self.headline()))
            (table(&self.verdicts()))

            @if has_timeline {
                h2 { "Flushes over time" }
                p.paper { "The paper's Figure 6: with the cache off, flushes keep a steady rate. With it on, from boot or later, they soon fall to zero and stay there." }
                p { "Here a bursty mix of processes runs for 30 seconds, and then the guest rests. The dynamic group switches on in the burst of second 6." }
                .row { (self.flushes_figure(PreEnabled)?) (self.flushes_figure(Dynamic)?) }

                h2 { "Pool size over time" }
                p.paper { "The paper's Figures 8 and 9: at most 250 pages when pre-enabled and 210 when dynamic, with thresholds tuned by trial." }
                .row { (self.pool_figure(PreEnabled)?) (self.pool_figure(Dynamic)?) }
            }

            @if !self.backends.is_empty() { (self.io_html()?) }

            h2 { "Allocating and freeing" }
            p.paper { "The paper's Figure 7: allocating takes 45.1% less time, and freeing 70.9% less." }
            p { "Refills count as allocating. RCU callbacks and the cache's periodic review count as freeing. "
                "Pinning and unpinning a whole process count as neither, in any group, and nor does filling and "
                "emptying a user PGD that stays pinned. In the bursty mix, Xen also validates tables inside these functions." }
            .row {
                (self.cost_figure("Allocating, by level", |it| it.allocate)?)
                (self.cost_figure("Freeing, by level", |it| it.free)?)
            }
            (table(&self.costs()))

            h2 { "Workloads" }
            p.paper { "The paper's Figures 10 to 12: fork+exit takes 11% less time, SPECint changes by at most 0.42%, and TCP throughput by 0.02%." }
            .row { @for it in &self.workloads() { (table(it)) } }
            p { "One operation is:" }
            ul { @for (name, what) in WORKLOADS { @if self.groups[&Stock].workloads.contains_key(name) { li { b { (name) } ": " (what) } } } }

            h2 { "Where the instructions went" }
            p { "Each function whose own count changed by 10 or more." }
            (table(&self.functions()))

            h2 { "Size of the change" }
            (table(&self.lines()))
        })
    }
}
