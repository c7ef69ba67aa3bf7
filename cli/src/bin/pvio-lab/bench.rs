// SPDX-License-Identifier: MIT
//! `pvio bench`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use pvio_bench::{Settings, section_names};
use pvio_cli::args::{self, Cpus};
use pvio_cli::output::{Format, remark};
use pvio_cli::programs::beside_this;
use pvio_rig::allowed_cpus;

#[derive(clap::Args)]
pub struct Args {
    /// Run only these sections
    #[arg(long, value_name = "SECTION", value_delimiter = ',', value_parser = PossibleValuesParser::new(section_names()))]
    only: Vec<String>,
    /// Leave out these sections
    #[arg(long, value_name = "SECTION", value_delimiter = ',', value_parser = PossibleValuesParser::new(section_names()))]
    skip: Vec<String>,
    /// How many times each contender runs
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long one run takes
    #[arg(long, value_name = "S", default_value = "0.2", value_parser = args::seconds)]
    seconds: Duration,
    /// The two CPUs to use [default: the first two]
    #[arg(long, value_name = "LIST")]
    cpu: Option<Cpus>,
    /// Also run two guests from pvio lab guest, served and gated; needs VT-x and pvio's KVM modules
    #[arg(long, value_name = "DIR", required_if_eq("only", "gates"))]
    guest: Option<PathBuf>,
    /// Also have up to four such guests share this NIC; needs pvio_nic.ko
    #[arg(long, value_name = "PCI-ADDRESS", requires_all = ["guest", "far"], required_if_eq("only", "nic"))]
    nic: Option<String>,
    /// A command that runs pvio where a switch has the other end of that NIC's cable, such as 'ssh peer pvio'
    #[arg(long, value_name = "COMMAND", requires = "nic")]
    far: Option<String>,
    /// Where to write the HTML report; or its first chart alone, to a name that ends in .svg. May be repeated
    /// [default: bench.html, unless --only or --json is given]
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
    /// Fail if a peer cannot run here
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(mut args: Args) -> Result<()> {
    if args.report.is_empty() && args.only.is_empty() && !args.format.json {
        args.report.push("bench.html".into());
    }
    args.report.iter().try_for_each(|path| pvio_lab::page::check_writable(path))?;
    let allowed = allowed_cpus()?;
    let cpus = match args.cpu.map_or(allowed.clone(), |cpus| cpus.0)[..] {
        [first, second, ..]
            if first != second && allowed.contains(&first) && allowed.contains(&second) =>
        {
            [first, second]
        }
        _ => bail!("the benchmark needs two different CPUs out of {allowed:?}"),
    };
    let is_wanted = |name: &String| {
        (args.only.is_empty() || args.only.contains(name)) && !args.skip.contains(name)
    };
    let sections: Vec<_> = section_names().map(str::to_owned).filter(is_wanted).collect();
    ensure!(!sections.is_empty(), "--skip leaves no section to run");
    let (program, stop) = (beside_this("pvio")?, args::stop_flag()?);
    let settings = Settings {
        program,
        sections,
        rounds: args.rounds.into(),
        time: args.seconds,
        cpus,
        guest: args.guest,
        nic: args.nic.zip(args.far.map(|it| it.split_whitespace().map(str::to_owned).collect())),
        stop,
    };
    let results =
        pvio_bench::run(&settings, |section| remark(format_args!("measuring: {section}")))?;
    args.format.report(&results, ToString::to_string)?;
    for path in &args.report {
        results.write_report(path)?;
        remark(format_args!("the report is {}", path.display()));
    }
    ensure!(
        !args.strict || results.skipped.is_empty(),
        "not measured: {}",
        results.skipped.join("; ")
    );
    Ok(())
}
