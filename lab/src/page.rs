// SPDX-License-Identifier: MIT
//! A report: one HTML page that needs no other file, and the tables that the terminal shows too.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use crate::charts::{Series, chart};

/// Rows of text under a title.
pub struct Table {
    /// What it shows.
    pub title: String,
    /// The first row names the columns.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// With a row for the columns' names.
    pub fn new(title: &str, columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let columns = columns.iter().map(|&it| it.to_owned()).collect();
        Self { title: title.to_owned(), rows: [columns].into_iter().chain(rows).collect() }
    }

    /// Whether it has more than the columns' names.
    pub fn has_rows(&self) -> bool {
        self.rows.len() > 1
    }
}

/// Such as 12,345.
pub fn whole(number: f64) -> String {
    let digits = format!("{:.0}", number.abs());
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if number <= -0.5 { "-" } else { "" }, groups.join(","))
}

/// A table, for a page.
pub fn table(it: &Table) -> Markup {
    html! {
        figure { table {
            caption { (it.title) }
            tr { @for cell in &it.rows[0] { th { (cell) } } }
            @for row in &it.rows[1..] { tr { @for cell in row { td { (cell) } } } }
        } }
    }
}

/// A [`chart`], for a page.
pub fn figure(caption: &str, unit: &str, categories: &[&str], series: &[Series]) -> Result<Markup> {
    Ok(html! { figure { figcaption { (caption) } (PreEscaped(chart(unit, categories, series)?)) } })
}

/// Refuses a report that cannot be written now, and not after the long wait.
pub fn check_writable(report: &Path) -> Result<()> {
    let dir = report.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(
        !report.is_dir() && tempfile::tempfile_in(dir).is_ok(),
        "cannot write the report {}; give --report a file in a directory of yours",
        report.display()
    );
    Ok(())
}

/// Writes the page.
pub fn write(path: &Path, title: &str, body: Markup) -> Result<()> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            style { (PreEscaped(include_str!("page.css"))) }
            h1 { (title) }
            (body)
        }
    };
    std::fs::write(path, page.into_string())
        .with_context(|| format!("cannot write {}", path.display()))
}
