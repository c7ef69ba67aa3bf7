// SPDX-License-Identifier: MIT
//! `pvio lab`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use pvio_builder::versions::{KVM_LINUXES, LINUX, XENS};
use pvio_builder::{Cache, Kernel};
use pvio_cli::output::{Format, columns};
use pvio_cli::programs::beside_this;
use pvio_lab::fastio::{self, Boot, Card, GATES, hardware};
use pvio_lab::iosup::{self, Platform, Settings, Verdict};
use pvio_lab::{Iommu, Table};
use serde::Serialize;

use crate::workplace::Workplace;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    experiment: Experiment,
    #[command(flatten)]
    workplace: Workplace,
}

#[derive(clap::Subcommand)]
enum Experiment {
    /// Build Xen and Linux with and without IOSUP, and count IOTLB flushes and misses under QEMU
    ///
    /// The first run takes about 11 minutes on two cores, and later runs about 5.
    Iosup(IosupArgs),
    /// Build KVM with the gates, and count exits and try hostile guests under Bochs
    ///
    /// The first run takes about 25 minutes on two cores, and later runs about 15.
    Fastio(FastioArgs),
    /// Run the hostile guests and the gates' benchmark on this machine's own CPU, and write a report
    ///
    /// It needs root, VT-x, QEMU and pvio's KVM modules. Use a host that may crash.
    Hardware(HardwareArgs),
    /// Make a small guest for the switch, from Debian's kernel, busybox and our driver
    Guest {
        /// Where to put vmlinuz and initramfs
        dir: PathBuf,
        /// Another program for the guest; may be repeated
        #[arg(long, value_name = "FILE")]
        program: Vec<PathBuf>,
    },
    /// Unpack QEMU 10 from Debian's backports in the cache, and print the path that runs it
    Qemu,
    /// Check our kernel code with gcc, sparse and checkpatch, under Debian's configuration
    Lint,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("instead").conflicts_with_all(["quick", "report", "strict"]))]
struct IosupArgs {
    /// Measure only fork+exit, and write no report unless --report is given
    #[arg(long)]
    quick: bool,
    /// Give a shell in dom0, with the cache on
    #[arg(long, group = "instead", conflicts_with = "json")]
    shell: bool,
    /// Run the safety tests on a debug Xen: all, or the cases named
    #[arg(long, group = "instead", value_name = "CASE", num_args = 0.., value_delimiter = ',',
        conflicts_with_all = ["iommu", "superpages"],
        value_parser = PossibleValuesParser::new(iosup::case_names()))]
    safety: Option<Vec<String>>,
    /// The IOMMU to emulate
    #[arg(long, default_value = "intel", value_parser = choice(&[("intel", Iommu::Intel), ("amd", Iommu::Amd)]))]
    iommu: Iommu,
    /// Whether Xen uses superpages in the IOMMU, as it does by default
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_value = "on",
        default_missing_value = "on", hide_possible_values = true, action = clap::ArgAction::Set,
        value_parser = choice(&[("on", true), ("off", false)]))]
    superpages: bool,
    /// The Xen to build and boot
    #[arg(long, value_name = "VERSION", default_value = XENS[1], value_parser = XENS)]
    xen: String,
    /// The kernel's configuration; full adds page-table isolation, memcg and huge pages [default: small; for --safety, full with lockdep]
    #[arg(long, value_parser = choice(&[("small", Kernel::Small), ("full", Kernel::Full)]))]
    kernel: Option<Kernel>,
    /// Where to write the HTML report [default: iosup.html]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Fail if a target has no figure, or one that pvio reaches is missed
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct FastioArgs {
    /// The one gate to measure and test [default: both]
    #[arg(long, ignore_case = true, value_parser = GATES)]
    gate: Option<String>,
    /// The host's CPU, by Bochs's name for it, such as sapphire_rapids or ryzen
    #[arg(long, value_name = "MODEL", default_value = fastio::HASWELL)]
    cpu: String,
    /// The Linux of the host and its guests
    #[arg(long, value_name = "VERSION", default_value = LINUX, value_parser = KVM_LINUXES)]
    linux: String,
    /// The NIC of the boots nic and nic-smp; ixgbe is the lab's own model of an X540
    #[arg(long, default_value = Card::default().name(), value_parser = choice(&CARDS))]
    card: Card,
    /// Only the gated frames, forkwait, the compute job and the hostile guests; and no report unless --report is given
    #[arg(long)]
    quick: bool,
    /// Give a shell on the host, with two gated guests
    #[arg(long, conflicts_with_all = ["json", "quick", "only", "report", "strict"])]
    shell: bool,
    /// Run only these boots
    #[arg(long, value_name = "BOOT", value_delimiter = ',', value_parser = choice(&*BOOTS))]
    only: Vec<Boot>,
    /// Where to write the HTML report [default: fastio.html]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Fail if a target is missed, or a boot gives no figure for one of its targets. A failed check always fails
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct HardwareArgs {
    /// Where to write the report, which is JSON
    #[arg(long, value_name = "FILE", default_value = "pvio-hardware.json")]
    report: PathBuf,
    /// Where to keep the guests. If an earlier run has made them there, no compiler or network is needed
    #[arg(long, value_name = "DIR")]
    kit: Option<PathBuf>,
    /// As for pvio bench
    #[arg(long, value_name = "N", default_value_t = 9)]
    rounds: u32,
    /// As for pvio bench
    #[arg(long, value_name = "S", default_value_t = 0.2)]
    seconds: f64,
}

static CARDS: [(&str, Card); 2] =
    [(Card::E1000.name(), Card::E1000), (Card::Ixgbe.name(), Card::Ixgbe)];
static BOOTS: LazyLock<[(&str, Boot); Boot::ALL.len()]> =
    LazyLock::new(|| Boot::ALL.map(|it| (it.name(), it)));

fn choice<T: Copy + Send + Sync>(all: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|it| it.0))
        .try_map(|name| all.iter().find(|it| it.0 == name).map(|it| it.1).ok_or("it is unknown"))
}

#[derive(Serialize)]
struct Safety {
    cases: Vec<Verdict>,
}

pub fn run(args: Args) -> Result<()> {
    args.workplace.run(|cache| match args.experiment {
        Experiment::Iosup(args) => run_iosup(cache, args),
        Experiment::Fastio(args) => run_fastio(cache, args),
        Experiment::Hardware(args) => run_on_hardware(cache, args),
        Experiment::Guest { dir, program } => {
            pvio_lab::make_guest(cache, &beside_this("pvio")?, &program, &dir)
        }
        Experiment::Qemu => {
            Ok(writeln!(io::stdout(), "{}", pvio_builder::backported_qemu(cache)?.display())?)
        }
        Experiment::Lint => pvio_lab::lint(cache),
    })
}

fn run_iosup(cache: &Cache, args: IosupArgs) -> Result<()> {
    let usual = if args.safety.is_some() { Kernel::Debug } else { Kernel::Small };
    let settings = Settings {
        pvio: beside_this("pvio")?,
        xen: args.xen,
        kernel: args.kernel.unwrap_or(usual),
        platform: Platform { iommu: args.iommu, superpages: args.superpages },
        quick: args.quick,
        report: args.report.or((!args.quick).then(|| "iosup.html".into())),
    };
    if args.shell {
        iosup::shell(cache, &settings)
    } else if let Some(only) = args.safety {
        let safety = Safety { cases: iosup::safety(cache, &settings, &only)? };
        args.format.report(&safety, |it| it.cases.iter().map(describe_case).collect())?;
        let failed: Vec<_> =
            safety.cases.iter().filter(|it| !it.faults.is_empty()).map(|it| it.case).collect();
        ensure!(failed.is_empty(), "these cases failed: {}", failed.join(", "));
        Ok(())
    } else {
        let results = iosup::measure(cache, &settings)?;
        args.format.report(&results, |it| describe(&it.tables(), &it.report))?;
        ensure!(
            !args.strict || results.missed().is_empty(),
            "missed: {}",
            results.missed().join("; ")
        );
        Ok(())
    }
}

fn run_fastio(cache: &Cache, args: FastioArgs) -> Result<()> {
    let pvio = beside_this("pvio")?;
    let is_asked_for =
        |gate: &&str| args.gate.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(gate));
    let gates: Vec<_> = GATES.into_iter().filter(is_asked_for).collect();
    let host = fastio::Host { cpu: args.cpu, linux: args.linux, card: args.card };
    if args.shell {
        return fastio::shell(cache, &pvio, &host, &gates);
    }
    let wanted = |boot: &Boot| match (&args.only[..], args.quick) {
        // AMD's CPUs have no gates, and only this boot has a KVM for them.
        ([], _) if host.cpu == "ryzen" => *boot == Boot::Stock,
        // On Bochs's later CPUs, one of them crashes a host with stock KVM.
        ([], _) if *boot == Boot::Selftests && host.cpu != fastio::HASWELL => false,
        ([], true) => matches!(boot, Boot::Rings | Boot::Hostile),
        (only, _) => only.is_empty() || only.contains(boot),
    };
    let boots = Boot::ALL.into_iter().filter(wanted).collect();
    let report = args.report.or((!args.quick).then(|| "fastio.html".into()));
    let results = fastio::run(
        cache,
        &fastio::Settings { pvio, host, boots, gates, quick: args.quick, report },
    )?;
    args.format.report(&results, |it| describe(&it.tables(), &it.report))?;
    ensure!(results.faults.is_empty(), "these failed:\n  {}", results.faults.join("\n  "));
    ensure!(!args.strict || results.missed().is_empty(), "missed: {}", results.missed().join("; "));
    Ok(())
}

fn run_on_hardware(cache: &Cache, args: HardwareArgs) -> Result<()> {
    let bench = vec![format!("--rounds={}", args.rounds), format!("--seconds={}", args.seconds)];
    let settings = hardware::Settings {
        pvio: beside_this("pvio")?,
        kit: args.kit,
        bench,
        report: args.report,
    };
    let report = hardware::run(cache, &settings)?;
    let (tables, path) = (as_text(&report.tables()), settings.report.display());
    writeln!(
        io::stdout(),
        "{tables}The report is {path}. It has no name or address of this host's."
    )?;
    ensure!(report.faults.is_empty(), "these failed:\n  {}", report.faults.join("\n  "));
    Ok(())
}

fn as_text(tables: &[Table]) -> String {
    tables.iter().map(|it| format!("{}\n{}\n", it.title, columns(&it.rows))).collect()
}

fn describe(tables: &[Table], report: &Option<PathBuf>) -> String {
    let tables = as_text(tables);
    let report = report.iter().map(|path| format!(" The report is {}.", path.display()));
    format!("{tables}These are counts from an emulator, not times.{}", report.collect::<String>())
}

fn describe_case(verdict: &Verdict) -> String {
    let passed = verdict.passed.iter().map(|it| format!("  ok      {it}\n"));
    let faults = verdict.faults.iter().map(|it| format!("  FAILED  {it}\n"));
    format!(
        "{} ({})\n{}",
        verdict.case,
        verdict.console.display(),
        passed.chain(faults).collect::<String>()
    )
}
