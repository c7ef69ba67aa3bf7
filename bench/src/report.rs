// SPDX-License-Identifier: MIT
//! The figures as one HTML page, or the headline as one chart.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use maud::{Markup, html};
use pvio_lab::page::{self, Series, Table};

use crate::results::{Figure, Results};

/// A section, its peer, and what the two are called.
const RACES: [(&str, &str, &str); 3] = [
    ("direct", "DPDK memif", "direct / memif"),
    ("served", "OVS-DPDK", "served / OVS"),
    ("vhost", "OVS-DPDK", "VMs / OVS"),
];

impl Results {
    /// The races that were run, with frames of that size.
    fn races(&self, size: usize) -> (Vec<&'static str>, [Series<'static>; 2]) {
        let ending = format!(", {size} B");
        let median = |section, name| {
            let is_it = |it: &&Figure| {
                it.section == section && it.who.name == name && it.work.ends_with(&ending)
            };
            Some(self.figures.iter().find(is_it)?.spread.median)
        };
        let race = |&(section, peer, name): &(_, _, _)| {
            Some((name, (median(section, "pvio")?, median(section, peer)?)))
        };
        let (names, (ours, theirs)) = RACES.iter().filter_map(race).unzip();
        (names, [("pvio", 3, ours), ("its peer", 1, theirs)])
    }

    fn charts(&self) -> Result<Vec<Markup>> {
        let mut charts = Vec::new();
        for size in [60, 1500] {
            let (names, series) = self.races(size);
            if !names.is_empty() {
                charts.push(page::figure(
                    &format!("Frames of {size} bytes"),
                    "Mpps",
                    &names,
                    &series,
                )?);
            }
        }
        let batches = |mode| {
            self.figures.iter().filter(move |it| it.section == "batches" && it.who.mode == mode)
        };
        let sizes: Vec<_> =
            batches("direct").filter_map(|it| it.work.split([' ', ',']).nth(1)).collect();
        let series = [("direct", 3), ("served", 4)].map(|(mode, colour)| {
            (mode, colour, batches(mode).map(|it| it.spread.median).collect())
        });
        if !sizes.is_empty() {
            charts.push(page::figure("By frames in each sync, 60 bytes", "Mpps", &sizes, &series)?);
        }
        Ok(charts)
    }

    fn tables(&self) -> Vec<Table> {
        let ratios = self.ratios.iter().map(|it| {
            vec![
                it.work.clone(),
                format!("{} / {}", it.mode, it.against),
                it.spread.to_string(),
                it.remarks(),
            ]
        });
        let mut tables =
            vec![Table::new("Ratios within each round", &["Work", "Who", "Ratio", ""], ratios)];
        for section in self.figures.chunk_by(|a, b| a.section == b.section) {
            let row = |it: &Figure| {
                vec![
                    it.work.clone(),
                    it.who.to_string(),
                    it.spread.to_string(),
                    it.unit.into(),
                    it.remarks(),
                ]
            };
            tables.push(Table::new(
                section[0].section,
                &["Work", "Who", "Figure", "Unit", ""],
                section.iter().map(row),
            ));
        }
        let isolation =
            self.isolated().into_iter().map(|it| vec![it.to_string(), it.isolation.into()]);
        tables.push(Table::new("What isolates the ports", &["Who", ""], isolation));
        tables.retain(Table::has_rows);
        tables
    }

    /// Writes the page; or its first chart, if the name ends in `.svg`.
    pub fn write_report(&self, path: &Path) -> Result<()> {
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg")) {
            let (names, series) = self.races(60);
            ensure!(
                !names.is_empty(),
                "the chart needs the section direct, served or vhost, with its peer"
            );
            let chart = page::chart("Mpps, with frames of 60 bytes", &names, &series)?;
            return std::fs::write(path, chart).with_context(|| format!("cannot write {path:?}"));
        }
        let body = html! {
            p { (self.heading()) }
            @for why in &self.skipped { p { "Not measured: " (why) } }
            div.row { @for chart in self.charts()? { (chart) } }
            @for table in self.tables() { (page::table(&table)) }
        };
        page::write(path, "pvio beside its peers", body)
    }
}
