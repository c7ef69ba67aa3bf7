// SPDX-License-Identifier: MIT
//! The figures as one HTML page, or the headline as one chart.

use std::path::Path;

use anyhow::{Context, Result};
use maud::html;
use pvio_lab::page::{self, Series, Table};

use crate::results::{Figure, Ratio, Results};
use crate::spread::{Spread, Summary};
use crate::who::{DIRECT, MEMIF, OVS, SERVED, VHOST, Who};

/// What a pair of bars is called, the section that has its figures, and whose they are.
type Race = (&'static str, &'static str, [Who; 2]);

const MIXED: [Race; 2] =
    [("served / OVS", "imix", [SERVED, OVS]), ("VMs / OVS", "imix", [VHOST, OVS])];
const PAIRS: [Race; 3] = [
    ("direct / memif", "direct", [DIRECT, MEMIF]),
    ("served / OVS", "served", [SERVED, OVS]),
    ("VMs / OVS", "vhost", [VHOST, OVS]),
];

/// Bars in Mpps.
struct Chart<'a> {
    subject: &'static str,
    categories: Vec<&'a str>,
    series: Vec<Series<'static>>,
}

/// A cell for all rounds, and one for each cache state.
fn cells(spread: &Spread) -> [String; 3] {
    let cell = |summary: &Option<Summary>| {
        let of = |summary: &Summary| format!("{summary} in {}", summary.rounds.len());
        summary.as_ref().map(of).unwrap_or_default()
    };
    [spread.all.to_string(), cell(&spread.shared), cell(&spread.apart)]
}

impl Results {
    fn figures_of(&self, section: &str, who: Who) -> impl Iterator<Item = &Figure> {
        self.figures.iter().filter(move |figure| figure.section == section && figure.who == who)
    }

    /// Those of the races that were run, with the work whose name ends so.
    fn races(&self, subject: &'static str, races: &[Race], ending: &str) -> Chart<'static> {
        let race = |&(name, section, contenders): &Race| {
            let [ours, theirs] = contenders.map(|who| {
                self.figures_of(section, who).find(|figure| figure.work.ends_with(ending))
            });
            Some((name, (ours?.median(), theirs?.median())))
        };
        let (categories, (ours, theirs)) = races.iter().filter_map(race).unzip();
        Chart { subject, categories, series: vec![("pvio", 3, ours), ("its peer", 1, theirs)] }
    }

    fn charts(&self) -> Vec<Chart<'_>> {
        let medians = |section, who| self.figures_of(section, who).map(Figure::median).collect();
        // The start of each figure's work, up to the comma.
        let works = |section| {
            let works = self.figures_of(section, DIRECT);
            works.filter_map(|figure| figure.work.split(',').next())
        };
        let mut charts = vec![
            self.races("IMIX, 1,024 addresses a side", &MIXED, ""),
            Chart {
                subject: "direct, 60 bytes",
                categories: works("mixed").collect(),
                series: vec![("pvio", 3, medians("mixed", DIRECT))],
            },
            self.races("one pair, 60 bytes", &PAIRS, ", 60 B"),
            self.races("one pair, 1500 bytes", &PAIRS, ", 1500 B"),
            Chart {
                subject: "by frames in each sync, 60 bytes",
                categories: works("batches")
                    .map(|work| work.trim_start_matches("batch "))
                    .collect(),
                series: vec![
                    ("direct", 3, medians("batches", DIRECT)),
                    ("served", 4, medians("batches", SERVED)),
                ],
            },
        ];
        charts.retain(|chart| !chart.categories.is_empty());
        charts
    }

    fn tables(&self) -> Vec<Table> {
        let figure = |figure: &Figure| {
            let start = [figure.work.clone(), figure.who.to_string(), figure.unit.into()];
            [&start[..], &cells(&figure.values.spread), &[figure.remarks()]].concat()
        };
        let ratio = |ratio: &Ratio| {
            let start = [ratio.work.clone(), ratio.who(), "ratio".into()];
            [&start[..], &cells(&ratio.values.spread), &[ratio.values.verdict()]].concat()
        };
        let columns = ["Work", "Who", "Unit", "All rounds", "Cache shared", "Cache apart", ""];
        let sections = self.sections().map(|(name, figures, ratios)| {
            let rows = figures.iter().map(figure).chain(ratios.into_iter().map(ratio));
            Table::new(name, &columns, rows)
        });
        let isolation =
            self.isolated().into_iter().map(|who| vec![who.to_string(), who.isolation.into()]);
        let isolation = Table::new("What isolates the ports", &["Who", ""], isolation);
        sections.chain([isolation]).filter(Table::has_rows).collect()
    }

    /// Writes the page; or its first chart, if the name ends in `.svg`.
    pub fn write_report(&self, path: &Path) -> Result<()> {
        let charts = self.charts();
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg")) {
            let Chart { subject, categories, series } = charts.first().context(
                "the chart needs the section imix, mixed, direct, served or vhost, with its peer",
            )?;
            let chart = page::chart(&format!("Mpps, {subject}"), categories, series)?;
            return std::fs::write(path, chart).with_context(|| format!("cannot write {path:?}"));
        }
        let body = html! {
            @for line in self.heading() { p { (line) } }
            @for why in &self.skipped { p { "Not measured: " (why) } }
            div.row {
                @for chart in &charts {
                    (page::figure(&format!("Mpps, {}", chart.subject), "Mpps", &chart.categories, &chart.series)?)
                }
            }
            @for table in self.tables() { (page::table(&table)) }
        };
        page::write(path, "pvio beside its peers", body)
    }
}
