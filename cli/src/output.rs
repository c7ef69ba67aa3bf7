// SPDX-License-Identifier: MIT
//! Reports on standard output, and remarks on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// How a command reports.
#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `value` on standard output: as JSON, or as `text` writes it.
    pub fn report<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let report = if self.json { serde_json::to_string(value)? } else { text(value) };
        Ok(writeln!(io::stdout(), "{}", report.trim_end())?)
    }
}

/// Prints one line on standard error.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "pvio: {text}");
}

/// Prints a command's error, if it has one, and gives the program's exit status.
pub fn conclude(result: Result<()>) -> ExitCode {
    match result {
        Err(error) if !(is_broken_pipe(&error) && nobody_reads()) => {
            remark(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// The reader has had enough, as with `| head`.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Whether standard output has lost its reader. Any other pipe that breaks is a failure.
fn nobody_reads() -> bool {
    // With no event asked for, only an error or a hang-up is reported.
    let stdout = io::stdout();
    poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}

/// The rows under their titles, laid out by [`columns`].
pub fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    columns(&[titles.map(str::to_owned)].into_iter().chain(rows).map(Vec::from).collect::<Vec<_>>())
}

/// Columns as wide as their widest cells are on a terminal.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded =
            |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.width());
        let cells: String = row.iter().zip(widths.iter().copied()).map(padded).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_pipe_other_than_the_output_is_a_failure() {
        let error = io::Error::from(io::ErrorKind::BrokenPipe);
        assert_eq!(conclude(Err(error.into())), ExitCode::FAILURE);
    }
}
