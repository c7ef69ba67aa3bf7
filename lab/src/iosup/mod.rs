// SPDX-License-Identifier: MIT
//! IOSUP: the safe flag in Xen and the page-table cache in Linux, measured and tested.

mod costs;
mod files;
mod io;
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
use pvio_builder::{Cache, Kernel, linux, needs, recent_qemu, xen};

pub use self::measure::Platform;
use self::measure::{Group, Job, Rig};
pub use self::results::Results;
use self::results::{BACKENDS, Elsewhere, FORKS, Figures, Workload};
pub use self::safety::{Verdict, case_names, safety};
use crate::qemu::{self, Iommu, Machine};
use crate::{guest, page};

/// Of the results as JSON. Within one format, fields are only added.
const FORMAT: u32 = 1;

/// What to run.
pub struct Settings {
    /// The `pvio` program, for the guest.
    pub pvio: PathBuf,
    /// The series of Xen.
    pub xen: String,
    /// The configuration of both kernels.
    pub kernel: Kernel,
    /// Where all five groups run.
    pub platform: Platform,
    /// Only fork+exit, and only on `platform`.
    pub quick: bool,
    /// Where to write the HTML report.
    pub report: Option<PathBuf>,
}

/// The boots, the longest first, and the platforms of those that do I/O.
fn jobs(platform: Platform, quick: bool) -> (Vec<Job>, Vec<Platform>) {
    let job = |group, workloads| Job { group, platform, cpus: 1, workloads };
    let mut jobs = Group::ALL.map(|group| job(group, if quick { "quick" } else { "all" })).to_vec();
    if quick {
        return (jobs, Vec::new());
    }
    for group in [Group::Stock, Group::PreEnabled] {
        jobs.extend([job(group, "backend"), Job { cpus: 2, ..job(group, "forks") }]);
    }
    let iommu = if platform.iommu == Iommu::Intel { Iommu::Amd } else { Iommu::Intel };
    let flipped = Platform { superpages: !platform.superpages, ..platform };
    let others = [platform, flipped, Platform { iommu, ..platform }];
    for platform in others {
        // Only VT-d shows misses.
        let groups = [Group::Stock, Group::Dynamic, Group::Relaxed].into_iter();
        let groups = groups.take(if platform.iommu == Iommu::Intel { 3 } else { 2 });
        jobs.extend(groups.map(|group| Job { platform, ..job(group, "io") }));
    }
    (jobs, others.into())
}

/// Runs the paper's groups.
pub fn measure(cache: &Cache, settings: &Settings) -> Result<Results> {
    needs::check(needs::QEMU_LAB)?;
    settings.report.as_deref().map_or(Ok(()), page::check_writable)?;
    let (rig, platform) = (Rig::build(cache, settings)?, settings.platform);
    let control = if settings.quick { Vec::new() } else { rig.control()? };
    let (jobs, others) = jobs(platform, settings.quick);
    let runs = qemu::in_parallel(&jobs, |&job| rig.run(job));
    let runs = runs.into_iter().collect::<Result<Vec<_>>>()?;

    let groups_on = |platform: Platform, set: &str| -> Result<BTreeMap<Group, Figures>> {
        let is_wanted = |it: &Job| it.platform == platform && it.workloads == set;
        let here = jobs.iter().zip(&runs).filter(|(job, _)| is_wanted(job));
        here.map(|(job, run)| Ok((job.group, Figures::of(run)?))).collect()
    };
    let of_set = |set: &str, names: &[&'static str]| {
        let here = jobs.iter().zip(&runs).filter(|(job, _)| job.workloads == set);
        here.map(|(job, run)| (job.group, Workload::all(run, names.iter().copied()))).collect()
    };
    let elsewhere = others
        .iter()
        .map(|&platform| Ok(Elsewhere { platform, groups: groups_on(platform, "io")? }));
    let bench = runs.iter().find_map(|run| run.bench.as_deref()).map(serde_json::from_str);
    let (groups, xen, linux) = (
        groups_on(platform, jobs[0].workloads)?,
        xen::tree(cache, &settings.xen)?,
        linux::tree(cache)?,
    );
    let mut results = Results {
        format: FORMAT,
        size: [("xen", xen.size()), ("linux", linux.size())].into(),
        versions: [
            ("xen", xen.version),
            ("linux", linux.version),
            ("qemu", qemu::version(&rig.qemu)?),
        ]
        .into(),
        kernel: settings.kernel,
        platform,
        savings: results::savings(&groups[&Group::Stock], &groups[&Group::PreEnabled]),
        groups,
        elsewhere: elsewhere.collect::<Result<_>>()?,
        control,
        two_cpus: of_set("forks", &FORKS),
        backends: of_set("backend", &BACKENDS),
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
    let xen = xen::build(cache, &settings.xen, Variant::Ours, false)?;
    let linux = linux::build(cache, Variant::Ours, settings.kernel)?;
    let dir = cache.path("runs/shell");
    let initramfs = dir.with_extension("initramfs");
    pvio_builder::files::write(&initramfs, &guest::base(cache, &settings.pvio)?.archive()?)?;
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
    let status =
        spawn(machine.command(&recent_qemu(cache)?, &dir)?.args(["-serial", "mon:stdio"]))?
            .wait()?;
    ensure!(status.success(), "QEMU failed ({status})");
    Ok(())
}
