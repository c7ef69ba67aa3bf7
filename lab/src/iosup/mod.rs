// SPDX-License-Identifier: MIT
//! IOSUP: the safe flag in Xen and the page-table cache in Linux, measured and tested.

mod costs;
mod measure;
mod report;
mod results;
mod safety;
mod tables;
mod targets;
mod trace;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use pvio_builder::step::spawn;
use pvio_builder::tree::Variant;
use pvio_builder::{Cache, Kernel, files, linux, needs, xen};

pub use self::measure::Platform;
use self::measure::{Group, Rig};
pub use self::results::Results;
use self::results::{Elsewhere, Figures};
pub use self::safety::{Verdict, case_names, safety};
use crate::qemu::{self, Iommu, Machine};
use crate::{guest, page};

/// Of the results as JSON. Within one format, fields are only added.
const FORMAT: u32 = 1;

/// What to run.
pub struct Settings {
    /// The `pvio` program, for the guest.
    pub pvio: PathBuf,
    /// The configuration of both kernels.
    pub kernel: Kernel,
    /// Where all five groups run.
    pub platform: Platform,
    /// Only fork+exit, and only on `platform`.
    pub quick: bool,
    /// Where to write the HTML report.
    pub report: Option<PathBuf>,
}

/// Runs the paper's groups.
pub fn measure(cache: &Cache, settings: &Settings) -> Result<Results> {
    needs::check(needs::QEMU_LAB)?;
    settings.report.as_deref().map_or(Ok(()), page::check_writable)?;
    let (rig, platform) = (Rig::build(cache, &settings.pvio, settings.kernel)?, settings.platform);

    let other_iommu = if platform.iommu == Iommu::Intel { Iommu::Amd } else { Iommu::Intel };
    let others = [
        Platform { superpages: !platform.superpages, ..platform },
        Platform { iommu: other_iommu, superpages: true },
    ];
    let others = if settings.quick { &[][..] } else { &others };
    let mut jobs = Group::ALL.map(|group| (group, platform, settings.quick)).to_vec();
    for &other in others {
        jobs.extend([(Group::Dynamic, other, false), (Group::Stock, other, true)]);
    }
    let runs =
        qemu::in_parallel(&jobs, |&(group, platform, quick)| rig.run(group, platform, quick));
    let runs = runs.into_iter().collect::<Result<Vec<_>>>()?;

    let groups_on = |platform: Platform| -> Result<BTreeMap<Group, Figures>> {
        let here = jobs.iter().zip(&runs).filter(|(job, _)| job.1 == platform);
        here.map(|(job, run)| Ok((job.0, Figures::of(run)?))).collect()
    };
    let elsewhere =
        others.iter().map(|&platform| Ok(Elsewhere { platform, groups: groups_on(platform)? }));
    let bench = runs.iter().find_map(|run| run.bench.as_deref()).map(serde_json::from_str);
    let (groups, xen, linux) = (groups_on(platform)?, xen::tree(cache)?, linux::tree(cache)?);
    let mut results = Results {
        format: FORMAT,
        size: [("xen", xen.size()), ("linux", linux.size())].into(),
        versions: [("xen", xen.version), ("linux", linux.version), ("qemu", qemu::version()?)]
            .into(),
        kernel: settings.kernel,
        platform,
        savings: results::savings(&groups[&Group::Stock], &groups[&Group::PreEnabled]),
        groups,
        elsewhere: elsewhere.collect::<Result<_>>()?,
        ptcache_bench: bench.transpose().context("pvio ptcache bench failed in the guest")?,
        targets: Vec::new(),
        report: settings.report.clone(),
    };
    results.targets = targets::judge(&results, settings.quick);
    if let Some(path) = &settings.report {
        page::write(path, "IOSUP in Xen and Linux", results.html()?)?;
    }
    Ok(results)
}

/// Boots our Xen and Linux with the cache on, and gives this terminal a shell in dom0.
pub fn shell(cache: &Cache, settings: &Settings) -> Result<()> {
    needs::check(needs::QEMU_LAB)?;
    let xen = xen::build(cache, Variant::Ours, false)?;
    let linux = linux::build(cache, Variant::Ours, settings.kernel)?;
    let dir = cache.path("runs/shell");
    let initramfs = dir.with_extension("initramfs");
    files::write(&initramfs, &guest::base(cache, &settings.pvio)?.archive()?)?;
    let superpages = settings.platform.superpages;
    let machine = Machine {
        iommu: settings.platform.iommu,
        cpus: 1,
        xen: Some((
            &xen,
            format!("dom0-iommu=strict iommu=superpages={superpages} loglvl=warning"),
        )),
        linux: (&linux, "scenario=shell xen_ptcache=on".into()),
        initramfs: &initramfs,
    };
    let status = spawn(machine.command(&dir)?.args(["-serial", "mon:stdio"]))?.wait()?;
    ensure!(status.success(), "QEMU failed ({status})");
    Ok(())
}
