// SPDX-License-Identifier: MIT
//! Tests of the safe flag and the cache, on a debug Xen, with real DMA.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use pvio_builder::step::{output, say};
use pvio_builder::tree::Variant::{self, Ours, Stock};
use pvio_builder::xen::Image;
use pvio_builder::{Cache, Kernel, files, host, linux, recent_qemu, xen};
use serde::Serialize;

use super::Settings;
use super::files::{add_domu, with_probe};
use crate::guest;
use crate::qemu::{self, Iommu, Machine};

const STRICT: &str = "dom0-iommu=strict";
/// The case that boots what `pvio build` makes.
const BUILT: &str = "built";
const MEMCG: &str = "memcg";
const SELF_TEST: &str = "a full type count does not carry into the flag";

/// One boot. Its script is in guest/root/scenarios.
struct Case {
    name: &'static str,
    script: &'static str,
    iommu: Iommu,
    cpus: usize,
    has_domu: bool,
    xen: Option<(Variant, &'static str)>,
    linux: (Variant, &'static str),
}

const fn case(name: &'static str, script: &'static str) -> Case {
    Case {
        name,
        script,
        iommu: Iommu::Intel,
        cpus: 1,
        has_domu: false,
        xen: Some((Ours, STRICT)),
        linux: (Ours, ""),
    }
}

const ASKS_FOR_CACHE: (Variant, &str) = (Ours, "xen_ptcache=on");

/// The longest first.
const CASES: [Case; 16] = [
    Case { cpus: 2, has_domu: true, ..case("domu", "domu") },
    Case { cpus: 2, has_domu: true, ..case("migration", "migration") },
    Case { cpus: 2, xen: Some((Ours, "dom0-iommu=strict xpti=true")), ..case("stress", "stress") },
    Case { has_domu: true, ..case("grants-intel", "grants") },
    Case { has_domu: true, iommu: Iommu::Amd, ..case("grants-amd", "grants") },
    case("controls", "controls"),
    case(MEMCG, MEMCG),
    Case { linux: (Ours, "init_on_alloc=1"), ..case("reuse", "reuse") },
    case("dma-intel", "dma"),
    Case { iommu: Iommu::Amd, ..case("dma-amd", "dma") },
    Case { xen: Some((Ours, "")), ..case("dma-relaxed", "relaxed") },
    Case { linux: (Stock, ""), ..case("stock-linux", "stock-linux") },
    Case {
        xen: Some((Stock, STRICT)),
        linux: ASKS_FOR_CACHE,
        ..case("stock-xen", "no-safe-pages")
    },
    Case {
        xen: Some((Ours, "dom0-iommu=strict safe-pages=0")),
        linux: ASKS_FOR_CACHE,
        ..case("xen-option-off", "no-safe-pages")
    },
    Case { xen: None, linux: ASKS_FOR_CACHE, ..case("no-xen", "no-xen") },
    case(BUILT, BUILT),
];

/// The names of the safety cases.
pub fn case_names() -> [&'static str; CASES.len()] {
    CASES.map(|case| case.name)
}

/// What one boot showed.
#[derive(Serialize)]
pub struct Verdict {
    /// The case's name.
    pub case: &'static str,
    /// The checks that held.
    pub passed: Vec<String>,
    /// Checks that failed, and warnings from Xen or Linux. It is empty only if all is well.
    pub faults: Vec<String>,
    /// The file that has all that the machine printed.
    pub console: PathBuf,
}

/// Runs `pvio build`'s steps, and takes the images out of the files that a host would install.
fn build_as_for_a_host(cache: &Cache, series: &str) -> Result<(Image, Image)> {
    let dir = cache.path("runs/built-files");
    files::fresh_dir(&dir)?;
    let xen = &host::xen(cache, Some(series), None, &dir)?.files[0];
    let linux = host::linux(cache, None, &host::Config::Lab, &dir)?;
    // GRUB takes Xen packed, and QEMU does not.
    output(Command::new("gunzip").arg("--keep").arg(xen))?;
    output(Command::new("dpkg-deb").arg("--extract").args([&linux.files[0], &dir]))?;
    let image = |file: PathBuf| Image { symbols: file.clone(), file };
    Ok((image(xen.with_extension("")), image(dir.join(format!("boot/vmlinuz-{}", linux.version)))))
}

/// Builds what the case boots, and puts its file system in `initramfs`.
fn prepare(
    cache: &Cache,
    Settings { pvio, xen: series, kernel, .. }: &Settings,
    case: &Case,
    initramfs: &Path,
) -> Result<(Option<Image>, Image)> {
    if case.name == BUILT {
        let (xen, linux) = build_as_for_a_host(cache, series)?;
        files::write(initramfs, &guest::base(cache, pvio)?.archive()?)?;
        return Ok((Some(xen), linux));
    }
    // The stock builds are those that the groups use.
    let xen = case
        .xen
        .map(|(variant, _)| xen::build(cache, series, variant, variant == Ours))
        .transpose()?;
    let kernel = match (case.linux.0, case.name, kernel) {
        (Stock, ..) => Kernel::Small,
        (Ours, MEMCG, Kernel::Small) => Kernel::Full,
        _ => *kernel,
    };
    let linux = linux::build(cache, case.linux.0, kernel)?;
    let mut root = with_probe(cache, pvio, kernel)?;
    if case.has_domu {
        add_domu(cache, series, &linux, &mut root)?;
    }
    files::write(initramfs, &root.archive()?)?;
    Ok((xen, linux))
}

/// Runs the cases named in `only`, or all. The settings' kernel is for our Linux.
pub fn safety(cache: &Cache, settings: &Settings, only: &[String]) -> Result<Vec<Verdict>> {
    let program = recent_qemu(cache)?;
    let mut jobs = Vec::new();
    for case in CASES.iter().filter(|it| only.is_empty() || only.iter().any(|name| name == it.name))
    {
        let initramfs = cache.path("runs").join(format!("{}.initramfs", case.name));
        jobs.push((case, prepare(cache, settings, case, &initramfs)?, initramfs));
    }
    let verdicts = qemu::in_parallel(&jobs, |(case, (xen, linux), initramfs)| {
        say(format_args!("testing {}", case.name));
        let machine = Machine {
            iommu: case.iommu,
            cpus: case.cpus,
            xen: xen.as_ref().zip(case.xen.map(|it| it.1.to_owned())),
            linux: (linux, format!("scenario={} {}", case.script, case.linux.1)),
            initramfs,
        };
        let dir = cache.path("runs").join(case.name);
        let console = qemu::run(machine.command(&program, &dir)?, &dir)?;
        let (mut passed, mut faults): (Vec<_>, _) =
            (console.reports("ok").map(str::to_owned).collect(), console.faults());
        if passed.is_empty() {
            faults.push("no check ran".into());
        }
        if case.script == "dma" {
            if console.has(SELF_TEST) { &mut passed } else { &mut faults }.push(SELF_TEST.into());
        }
        Ok(Verdict { case: case.name, passed, faults, console: console.path })
    });
    verdicts.into_iter().collect()
}
