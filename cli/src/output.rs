// SPDX-License-Identifier: MIT
//! Reports on standard output, and remarks on standard error.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn report<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let report = if self.json { serde_json::to_string(value)? } else { text(value) };
        Ok(writeln!(io::stdout(), "{}", report.trim_end())?)
    }
}

pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "pvio: {text}");
}

/// The reader has had enough, as with `| head`.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Columns as wide as their widest cells.
pub fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = [titles.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
