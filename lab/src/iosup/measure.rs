// SPDX-License-Identifier: MIT
//! One boot of one of the paper's groups.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use pvio_builder::step::say;
use pvio_builder::tree::Variant;
use pvio_builder::xen::Image;
use pvio_builder::{Cache, Kernel, files, linux, xen};
use serde::{Deserialize, Serialize};

use super::costs;
use super::trace::{self, Flushes};
use crate::guest;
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
    pub flushes: Flushes,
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

/// All that the groups boot.
pub struct Rig {
    stock: (Image, Image),
    ours: (Image, Image),
    initramfs: PathBuf,
    plugin: PathBuf,
    runs: PathBuf,
}

impl Rig {
    pub fn build(cache: &Cache, pvio: &Path, kernel: Kernel) -> Result<Self> {
        let both = |variant| -> Result<_> {
            Ok((xen::build(cache, variant, false)?, linux::build(cache, variant, kernel)?))
        };
        let (stock, ours) = (both(Variant::Stock)?, both(Variant::Ours)?);
        let initramfs = cache.path("initramfs");
        files::write(&initramfs, &guest::base(cache, pvio)?.archive()?)?;
        Ok(Self {
            stock,
            ours,
            initramfs,
            plugin: profile::build_plugin(cache)?,
            runs: cache.path("runs"),
        })
    }

    pub fn run(&self, group: Group, platform: Platform, quick: bool) -> Result<Run> {
        let title = format!("{} on {}", group.name(), platform.name());
        say(format_args!("running {title}"));
        let dir = self.runs.join(title.replace(' ', "-"));
        let (xen, linux) = if group >= Group::Disabled { &self.ours } else { &self.stock };
        let xen_options = format!(
            "dom0-iommu=strict={} iommu=superpages={}",
            group != Group::Relaxed,
            platform.superpages
        );
        // Random addresses would give each kernel other page tables to make.
        let linux_options = format!(
            "norandmaps scenario=measure workloads={} group={} {}",
            if quick { "quick" } else { "all" },
            group.name(),
            if group == Group::PreEnabled { "xen_ptcache=on" } else { "" }
        );
        let machine = Machine {
            iommu: platform.iommu,
            cpus: 1,
            xen: Some((xen, xen_options)),
            linux: (linux, linux_options),
            initramfs: &self.initramfs,
        };

        let mut qemu = machine.command(&dir)?;
        // Guest time follows the instruction count, so that runs repeat.
        qemu.args("-icount shift=0,sleep=off -seed 1 -rtc base=2024-01-01,clock=vm".split(' '));
        for nic in ["a", "b"] {
            qemu.args(["-netdev", &format!("hubport,id={nic},hubid=0")]);
            qemu.args(["-device", &format!("e1000,netdev={nic},romfile=")]);
        }
        qemu.args(trace::EVENTS.iter().flat_map(|event| ["-trace", event])).args(["-D", "trace"]);
        let functions = Functions::of(xen, linux)?;
        functions.attach(&mut qemu, &dir, &self.plugin, &costs::functions())?;

        let console = qemu::run(qemu, &dir)?;
        if let Some(fault) = console.faults().first() {
            bail!("{title}: {fault}; see {}", console.path.display());
        }
        let mut phases: Vec<Phase> =
            console.reports("phase").map(serde_json::from_str).collect::<Result<_, _>>()?;
        let flushes = trace::by_phase(&files::read_text(&dir.join("trace"))?);
        let profiles = functions.read(&dir)?;
        ensure!(
            !phases.is_empty()
                && flushes.len() == phases.len() + 1
                && profiles.len() == phases.len(),
            "{title}: the guest and the emulator disagree on the phases; see {}",
            dir.display()
        );
        // The last phase has no end, and so no profile.
        phases.pop();
        for (phase, (flushes, profile)) in
            phases.iter_mut().zip(flushes.into_iter().zip(profiles).skip(1))
        {
            (phase.flushes, phase.profile) = (flushes, profile);
        }
        // Reading the counters is no part of the work, but no flush may hide there.
        phases.dedup_by(|next, last| {
            let is_sample = next.name == "sample";
            if is_sample {
                last.flushes = [last.flushes, next.flushes].into_iter().sum();
            }
            is_sample
        });
        let bench = console.reports("bench").next().map(str::to_owned);
        Ok(Run { phases, bench })
    }
}
