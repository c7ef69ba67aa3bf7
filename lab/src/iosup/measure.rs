// SPDX-License-Identifier: MIT
//! The boots of the paper's groups.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use pvio_builder::step::say;
use pvio_builder::tree::Variant;
use pvio_builder::xen::Image;
use pvio_builder::{Cache, files, linux, recent_qemu, xen};
use serde::{Deserialize, Serialize};

use super::files::{add_domu, with_probe};
use super::trace::{self, Iotlb};
use super::{Settings, costs};
use crate::console::Console;
use crate::profile::{self, Functions, Profile};
use crate::qemu::{self, Iommu, Machine};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    /// Xen and Linux as Debian has them, with DMA protection.
    Stock,
    /// The same with no DMA protection: the control.
    Relaxed,
    /// Ours, with the cache off.
    Disabled,
    /// Ours, with the cache on from boot.
    PreEnabled,
    /// Ours, with the cache switched on under load.
    Dynamic,
}

impl Group {
    pub const ALL: [Self; 5] =
        [Self::Stock, Self::Relaxed, Self::Disabled, Self::PreEnabled, Self::Dynamic];

    pub fn name(self) -> &'static str {
        ["stock", "relaxed", "disabled", "pre-enabled", "dynamic"][self as usize]
    }

    pub fn is_cached(self) -> bool {
        self >= Self::PreEnabled
    }
}

/// The emulated IOMMU, and how Xen uses it.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Platform {
    /// Whose it is.
    pub iommu: Iommu,
    /// Whether Xen maps large pages in it, as it does by default.
    pub superpages: bool,
}

impl Platform {
    pub(super) fn name(self) -> String {
        let iommu = if self.iommu == Iommu::Intel { "VT-d" } else { "AMD-Vi" };
        format!("{iommu}{}", if self.superpages { " with superpages" } else { "" })
    }
}

/// A stretch of a run, as the guest and the emulator saw it.
#[derive(Deserialize)]
pub struct Phase {
    pub name: String,
    pub operations: u64,
    /// At its end: safe pages that are no live tables, for PGD, user PGD, PUD, PMD and PTE.
    pub pool: [u64; 5],
    in_use: u64,
    held_peak: u64,
    /// Xen's own count since boot, at its end.
    pub xen_flushes: u64,
    #[serde(skip)]
    pub iotlb: Iotlb,
    #[serde(skip)]
    pub profile: Profile,
}

impl Phase {
    /// The pool is largest when no child is alive, as at the end, so this is never too low.
    pub fn pool_peak(&self) -> u64 {
        self.held_peak.saturating_sub(self.in_use)
    }
}

pub struct Run {
    pub phases: Vec<Phase>,
    /// What `pvio ptcache bench --json` printed, if it ran.
    pub bench: Option<String>,
}

/// One boot.
#[derive(Clone, Copy, PartialEq)]
pub struct Job {
    pub group: Group,
    pub platform: Platform,
    pub cpus: usize,
    /// As guest/root/scenarios/measure takes them, or `control`.
    pub workloads: &'static str,
}

impl Job {
    fn title(self) -> String {
        let Self { group, platform, cpus, workloads } = self;
        let two = if cpus > 1 { " and two CPUs" } else { "" };
        format!("{workloads} as {} on {}{two}", group.name(), platform.name())
    }
}

/// A hypervisor and a kernel, and dom0's files for when it has a guest.
struct System {
    xen: Image,
    linux: Image,
    with_domu: PathBuf,
}

/// All that the groups boot.
pub struct Rig {
    pub qemu: PathBuf,
    stock: System,
    ours: System,
    initramfs: PathBuf,
    plugin: PathBuf,
    runs: PathBuf,
}

impl Rig {
    pub fn build(cache: &Cache, settings: &Settings) -> Result<Self> {
        let images = |variant| -> Result<_> {
            let xen = xen::build(cache, &settings.xen, variant, false)?;
            Ok((xen, linux::build(cache, variant, settings.kernel)?))
        };
        let (stock, ours) = (images(Variant::Stock)?, images(Variant::Ours)?);
        let root = with_probe(cache, &settings.pvio, settings.kernel)?;
        let initramfs = cache.path("initramfs");
        files::write(&initramfs, &root.archive()?)?;
        let system = |(xen, linux), name| -> Result<_> {
            let (mut root, with_domu) = (root.clone(), initramfs.with_extension(name));
            if !settings.quick {
                add_domu(cache, &settings.xen, &linux, &mut root)?;
                files::write(&with_domu, &root.archive()?)?;
            }
            Ok(System { xen, linux, with_domu })
        };
        Ok(Self {
            qemu: recent_qemu(cache)?,
            stock: system(stock, "stock")?,
            ours: system(ours, "ours")?,
            initramfs,
            plugin: profile::build_plugin(cache)?,
            runs: cache.path("runs"),
        })
    }

    fn system(&self, group: Group) -> &System {
        if group >= Group::Disabled { &self.ours } else { &self.stock }
    }

    /// QEMU's command, and its directory.
    fn prepare(&self, job: Job, scenario: &str) -> Result<(Command, PathBuf)> {
        say(format_args!("running {}", job.title()));
        let (Job { group, platform, cpus, workloads }, system) = (job, self.system(job.group));
        let xen_options = format!(
            "dom0-iommu=strict={} iommu=superpages={}",
            group != Group::Relaxed,
            platform.superpages
        );
        // Random addresses would give each kernel other page tables to make.
        let linux_options = format!(
            "norandmaps scenario={scenario} workloads={workloads} group={} {}",
            group.name(),
            if group == Group::PreEnabled { "xen_ptcache=on" } else { "" }
        );
        let machine = Machine {
            iommu: platform.iommu,
            cpus,
            xen: Some((&system.xen, xen_options)),
            linux: (&system.linux, linux_options),
            initramfs: if workloads == "backend" { &system.with_domu } else { &self.initramfs },
        };
        let dir = self.runs.join(job.title().replace(' ', "-"));
        let mut qemu = machine.command(&self.qemu, &dir)?;
        // Guest time follows the instruction count, so that runs repeat.
        qemu.args("-icount shift=0,sleep=off -seed 1 -rtc base=2024-01-01,clock=vm".split(' '));
        qemu.args(trace::EVENTS.iter().flat_map(|event| ["-trace", event])).args(["-D", "trace"]);
        Ok((qemu, dir))
    }

    fn boot(job: Job, qemu: Command, dir: &Path) -> Result<(Console, Vec<Iotlb>)> {
        let console = qemu::run(qemu, dir)?;
        if let Some(fault) = console.faults().first() {
            bail!("{}: {fault}; see {}", job.title(), console.path.display());
        }
        Ok((console, trace::by_phase(&files::read_text(&dir.join("trace"))?)))
    }

    /// Returns a device's misses for the same pages: at first, again, and once one has been flushed.
    pub fn control(&self) -> Result<Vec<u64>> {
        let platform = Platform { iommu: Iommu::Intel, superpages: false };
        let job = Job { group: Group::Disabled, platform, cpus: 1, workloads: "control" };
        let (qemu, dir) = self.prepare(job, "control")?;
        let (_, phases) = Self::boot(job, qemu, &dir)?;
        Ok(phases.iter().skip(1).step_by(2).map(Iotlb::all_misses).collect())
    }

    pub fn run(&self, job: Job) -> Result<Run> {
        let ((mut qemu, dir), system) = (self.prepare(job, "measure")?, self.system(job.group));
        qemu::add_nics(&mut qemu);
        if matches!(job.workloads, "io" | "backend") {
            qemu::add_disks(&mut qemu, &dir)?;
        }
        let functions = Functions::of(&system.xen, &system.linux)?;
        let measured = if job.cpus == 1 { costs::functions() } else { Vec::new() };
        functions.attach(&mut qemu, &dir, &self.plugin, &measured)?;

        let ((console, traced), title) = (Self::boot(job, qemu, &dir)?, job.title());
        let mut phases: Vec<Phase> =
            console.reports("phase").map(serde_json::from_str).collect::<Result<_, _>>()?;
        let profiles = functions.read(&dir)?;
        ensure!(
            !phases.is_empty()
                && traced.len() == phases.len() + 1
                && profiles.len() == phases.len(),
            "{title}: the guest and the emulator disagree on the phases; see {}",
            dir.display()
        );
        // The last phase has no end, and so no profile.
        phases.pop();
        for (phase, (iotlb, profile)) in
            phases.iter_mut().zip(traced.into_iter().zip(profiles).skip(1))
        {
            (phase.iotlb, phase.profile) = (iotlb, profile);
        }
        // Reading the counters is no part of the work, but no flush may hide there.
        phases.dedup_by(|next, last| {
            let is_sample = next.name == "sample";
            if is_sample {
                last.iotlb = [&last.iotlb, &next.iotlb].into_iter().sum();
            }
            is_sample
        });
        let bench = console.reports("bench").next().map(str::to_owned);
        Ok(Run { phases, bench })
    }
}
