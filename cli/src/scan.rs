// SPDX-License-Identifier: MIT
//! `pvio scan`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use pvio_core::Opcode;
use pvio_dbos::{Kind, Match, Scanned};
use serde::Serialize;

use crate::output::{Format, remark, table};

#[derive(clap::Args)]
pub struct Args {
    /// ELF programs, libraries, kernels or modules; the last two may be compressed
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Scan every byte of any file, as 64-bit code
    #[arg(long)]
    raw: bool,
    /// What to look for; may be repeated
    #[arg(long, default_value = "mov-to-cr3", ignore_case = true, value_delimiter = ',', value_parser = opcode())]
    opcode: Vec<Opcode>,
    #[command(flatten)]
    format: Format,
}

fn opcode() -> impl TypedValueParser<Value = Opcode> {
    PossibleValuesParser::new(Opcode::ALL.map(Opcode::name)).try_map(|name| {
        Opcode::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(&name)).ok_or("unknown")
    })
}

#[derive(Serialize)]
struct Report {
    files: Vec<Scanned>,
}

fn row(found: &Match) -> [String; 6] {
    let symbol = found.symbol.as_ref().zip(found.symbol_offset);
    let place = symbol.map(|(name, at)| format!("{name}+{at:#x}")).or(found.section.clone());
    [
        format!("{:#x}", found.offset),
        format!("{:#x}", found.address),
        found.opcode.into(),
        format!("{:?}", found.kind).to_lowercase(),
        place.map_or("-".into(), |it| it.escape_debug().to_string()),
        found.instruction.clone().unwrap_or("-".into()),
    ]
}

fn describe(file: &Scanned) -> String {
    let real = file.matches.iter().filter(|it| it.kind == Kind::Instruction).count();
    let titles = ["OFFSET", "ADDRESS", "OPCODE", "KIND", "SYMBOL", "PART OF"];
    format!(
        "{:?}{}: {} bytes scanned, {} found, {real} real\n{}",
        file.path,
        if file.compressed { ", unpacked" } else { "" },
        file.scanned_bytes,
        file.matches.len(),
        if file.matches.is_empty() {
            String::new()
        } else {
            table(titles, file.matches.iter().map(row))
        }
    )
}

/// A file that cannot be scanned does not stop the others.
pub fn run(args: Args) -> Result<()> {
    let scan = |path: &PathBuf| {
        pvio_dbos::scan(path, &args.opcode, args.raw)
            .map_err(|it| remark(format_args!("{it:#}")))
            .ok()
    };
    let report = Report { files: args.files.iter().filter_map(scan).collect() };
    if args.format.json || !report.files.is_empty() {
        args.format.report(&report, |it| it.files.iter().map(describe).collect())?;
    }
    let failed = args.files.len() - report.files.len();
    if failed == 1 && args.files.len() == 1 {
        std::process::exit(1);
    }
    ensure!(failed == 0, "{failed} of the {} files could not be scanned", args.files.len());
    Ok(())
}
