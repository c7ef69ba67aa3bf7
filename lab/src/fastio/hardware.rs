// SPDX-License-Identifier: MIT
//! The hostile guests and the gates' benchmark, on this machine's own CPU.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pvio_builder::step::{output, say};
use pvio_builder::{Cache, files};
use pvio_core::GateHost;
use pvio_rig::Daemon;
use serde::Serialize;
use serde_json::Value;

use super::hostile::{self, Case, Outcome};
use super::{GATES, bodies, boots};
use crate::console::Console;
use crate::page::{self, Table};

/// Of the report. Within one format, fields are only added.
const FORMAT: u32 = 1;
const CPU_FIELDS: [&str; 7] =
    ["model name", "cpu family", "model", "stepping", "microcode", "flags", "vmx flags"];

/// What to run.
pub struct Settings {
    /// The `pvio` program.
    pub pvio: PathBuf,
    /// Where the tiny guests' program and the benchmark's guest are, or are to be made.
    pub kit: Option<PathBuf>,
    /// More arguments for `pvio bench`.
    pub bench: Vec<String>,
    /// Where to write the report.
    pub report: PathBuf,
}

#[derive(Serialize)]
struct Gate {
    hostile: Vec<Case>,
    exits_per_interrupt: BTreeMap<String, f64>,
    /// Why KVM would not open it, if that is so.
    refused: Option<String>,
}

/// What `pvio lab hardware` found. It has no name or address of the host's.
#[derive(Serialize)]
pub struct Report {
    format: u32,
    release: &'static str,
    cpu: BTreeMap<String, String>,
    vulnerabilities: BTreeMap<String, String>,
    doctor: Value,
    gates: BTreeMap<&'static str, Gate>,
    bench: Value,
    /// Attempts that got through, checks that failed, and parts that did not run.
    pub faults: Vec<String>,
}

fn cpu() -> Result<BTreeMap<String, String>> {
    let text = files::read_text("/proc/cpuinfo".as_ref())?;
    let fields = text.lines().filter_map(|line| line.split_once(':'));
    let fields = fields.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
    Ok(fields.filter(|(name, _)| CPU_FIELDS.contains(&&name[..])).collect())
}

fn vulnerabilities() -> Result<BTreeMap<String, String>> {
    let entry = |file: std::io::Result<fs::DirEntry>| {
        let (path, name) = file.map(|it| (it.path(), it.file_name()))?;
        Ok((name.to_string_lossy().into(), files::read_text(&path)?.trim().into()))
    };
    fs::read_dir("/sys/devices/system/cpu/vulnerabilities")?.map(entry).collect()
}

fn make_kit(cache: &Cache, pvio: &Path, kit: &Path) -> Result<()> {
    crate::make_guest(cache, pvio, &[], kit)?;
    // It comes last, so a kit that has it is whole.
    files::write(&kit.join("hostile"), &files::read(&boots::program(cache, "hostile")?)?)?;
    Ok(fs::set_permissions(kit.join("hostile"), Permissions::from_mode(0o755))?)
}

fn try_gate(pvio: &Path, kit: &Path, gate: &str, faults: &mut Vec<String>) -> Result<Gate> {
    say(format_args!("running the hostile guests at the {gate} gate"));
    let dir = tempfile::tempdir()?;
    bodies::all()?
        .iter()
        .try_for_each(|(name, body)| files::write(&dir.path().join(name), body))?;
    let args = [
        format!("--gate-key={}/bodies/lab.pub", dir.path().display()),
        format!("--gate-body={}/bodies/good", dir.path().display()),
        format!("--gate-lowest-version={}", bodies::VERSION),
        format!("--port=vm:evil,gate={gate}"),
    ];
    let others = ["--port=vm:victim", "--port=vm:friend", "--port=vm:sink", "--keep=0"];
    let daemon =
        Daemon::start(pvio, &Vec::from_iter(args.iter().map(|it| &it[..]).chain(others)), None)?;
    let mut hostile = Command::new(kit.join("hostile"));
    hostile.args([gate, "live"]).env("PVIO_DIR", daemon.dir()).current_dir(&dir);
    files::write(&dir.path().join("said"), (output(&mut hostile)? + "\n@done").as_bytes())?;

    let console = Console::read(&dir.path().join("said"))?;
    let mut found = console.faults();
    let cases = hostile::cases(gate, &console, &mut found)?;
    let is_refused = cases.iter().all(|case| case.outcome == Outcome::Refused);
    // The first case's attempts are refused in any case, for their bodies.
    let reasons = cases.iter().skip(1).flat_map(|case| &case.attempts).map(|it| it.logged.clone());
    let refused = reasons.max_by_key(String::len).filter(|_| is_refused);
    if !is_refused {
        let open = cases.iter().filter(|case| case.outcome != Outcome::Contained);
        found.extend(open.map(|case| format!("case {} was not contained", case.number)));
        faults.extend(found.iter().map(|fault| format!("{gate}: {fault}")));
    }
    Ok(Gate { hostile: cases, exits_per_interrupt: hostile::interrupt_exits(&console), refused })
}

fn json_of(command: &mut Command) -> Result<Value> {
    serde_json::from_str(&output(command.arg("--json"))?).context("its JSON is garbled")
}

/// Runs both, and writes the report even if a part has failed.
pub fn run(
    cache: &Cache,
    Settings { pvio, kit, bench, report: path }: &Settings,
) -> Result<Report> {
    page::check_writable(path)?;
    let doctor = json_of(Command::new(pvio).arg("doctor"))?;
    let said = |field: &str| doctor["gates"][field].as_str().unwrap_or_default();
    ensure!(
        doctor["gates"]["ready"] == true,
        "gates cannot run here. {} {}",
        said("why"),
        said("next")
    );
    let device = GateHost::DEVICE;
    fs::File::open(device).with_context(|| format!("cannot open {device}; run this as root"))?;
    let is_given_whole = kit.as_ref().is_some_and(|kit| kit.join("hostile").exists());
    let kit = &std::path::absolute(kit.clone().unwrap_or(cache.path("hardware-kit")))?;
    if !is_given_whole {
        make_kit(cache, pvio, kit)?;
    }

    let mut report = Report {
        format: FORMAT,
        release: env!("CARGO_PKG_VERSION"),
        cpu: cpu()?,
        vulnerabilities: vulnerabilities()?,
        doctor,
        gates: BTreeMap::new(),
        bench: Value::Null,
        faults: Vec::new(),
    };
    for name in GATES {
        report.save(path, Some(&format!("the hostile guests at the {name} gate")))?;
        match try_gate(pvio, kit, name, &mut report.faults) {
            Ok(gate) => drop(report.gates.insert(name, gate)),
            Err(error) => report.failed(&format!("the hostile guests at the {name} gate"), &error),
        }
    }
    if report.gates.values().all(|gate| gate.refused.is_some()) {
        report.faults.push("no gate has opened".to_owned());
    }
    say("running the gates' benchmark");
    report.save(path, Some("the benchmark"))?;
    let mut command = Command::new(pvio);
    match json_of(command.args(["bench", "--only", "gates", "--guest"]).arg(kit).args(bench)) {
        Ok(figures) => report.bench = figures,
        Err(error) => report.failed("the benchmark", &error),
    }
    report.save(path, None).map(|()| report)
}

impl Report {
    /// A path may hold the user's name, so only its last part is kept.
    fn failed(&mut self, part: &str, error: &anyhow::Error) {
        let text = format!("{error:#}");
        let words = text.split_whitespace().filter_map(|word| word.rsplit('/').next());
        self.faults.push(format!("{part} did not run: {}", Vec::from_iter(words).join(" ")));
    }

    /// It waits for the disk, since the part that comes `next` may crash the host.
    fn save(&self, path: &Path, next: Option<&str>) -> Result<()> {
        let mut json = serde_json::to_value(self)?;
        json["unfinished"] = next.into();
        files::write(path, &serde_json::to_vec_pretty(&json)?)?;
        let _ = fs::File::open(path).and_then(|file| file.sync_all());
        Ok(())
    }

    /// A summary, for the terminal.
    pub fn tables(&self) -> [Table; 2] {
        let gate = |(name, gate): (&&str, &Gate)| {
            let contained =
                gate.hostile.iter().filter(|it| it.outcome == Outcome::Contained).count();
            let count = format!("{contained} of {} cases contained", gate.hostile.len());
            vec![
                name.to_string(),
                gate.refused.as_ref().map_or(count, |why| format!("refused: {why}")),
            ]
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let figure = |it: &Value| {
            vec![
                text(&it["work"]),
                text(&it["mode"]),
                format!("{:.3}", it["median"].as_f64().unwrap_or(0.0)),
            ]
        };
        let figures = self.bench["figures"].as_array().into_iter().flatten();
        [
            Table::new("Hostile guests", &["Gate", "Outcome"], self.gates.iter().map(gate)),
            Table::new("Speed", &["Work", "Port", "Mpps"], figures.map(figure)),
        ]
    }
}
