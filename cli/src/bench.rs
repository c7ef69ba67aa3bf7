// SPDX-License-Identifier: MIT
//! `pvio bench`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use pvio_bench::rig::allowed_cpus;
use pvio_bench::{SECTIONS, Settings};

use crate::args::{self, Cpus};
use crate::output::{Format, remark};

#[derive(clap::Args)]
pub struct Args {
    /// Run only these sections
    #[arg(long, value_name = "SECTION", value_delimiter = ',', value_parser = PossibleValuesParser::new(SECTIONS))]
    only: Vec<String>,
    /// How many times each contender runs
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long one run takes
    #[arg(long, value_name = "S", default_value = "0.4", value_parser = args::seconds)]
    seconds: Duration,
    /// The two CPUs to use [default: the first two]
    #[arg(long, value_name = "LIST")]
    cpu: Option<Cpus>,
    /// Also run two guests from pvio lab guest, served and gated; needs VT-x and pvio's KVM modules
    #[arg(long, value_name = "DIR", required_if_eq("only", "gates"))]
    guest: Option<PathBuf>,
    /// Fail if a peer cannot run here
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<()> {
    let allowed = allowed_cpus()?;
    let cpus = match args.cpu.map_or(allowed.clone(), |cpus| cpus.0)[..] {
        [first, second, ..]
            if first != second && allowed.contains(&first) && allowed.contains(&second) =>
        {
            [first, second]
        }
        _ => bail!("the benchmark needs two different CPUs out of {allowed:?}"),
    };
    let (program, stop) = (std::env::current_exe()?, args::stop_flag()?);
    let settings = Settings {
        program,
        sections: args.only,
        rounds: args.rounds.into(),
        time: args.seconds,
        cpus,
        guest: args.guest,
        stop,
    };
    let results =
        pvio_bench::run(&settings, |section| remark(format_args!("measuring: {section}")))?;
    args.format.report(&results, ToString::to_string)?;
    ensure!(
        !args.strict || results.skipped.is_empty(),
        "not measured: {}",
        results.skipped.join("; ")
    );
    Ok(())
}
