// SPDX-License-Identifier: MIT
//! `pvio doctor`.

mod advice;
mod host;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use self::advice::Advice;
use self::host::Host;
use crate::output::{Format, columns};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    host: Host,
    switch: Advice,
    gates: Advice,
    iosup: Advice,
    labs: Advice,
    /// The one command that this host has most use for.
    next: String,
}

impl Report {
    fn of(host: Host) -> Self {
        let (switch, labs) = (advice::switch(&host), advice::labs(&host));
        let (gates, iosup) = (advice::gates(&host), advice::iosup(&host));
        // Another kernel is too much to ask of someone who may want only the switch.
        let near_gates = advice::has_linux_for_gates(&host).then_some(&gates);
        let fitting = [&iosup].into_iter().chain(near_gates).find(|it| it.applies != Some(false));
        let next = fitting.unwrap_or(&switch).next.clone();
        Self { host, switch, gates, iosup, labs, next }
    }
}

pub fn run(args: Args) -> Result<()> {
    let xl_info = || std::process::Command::new("xl").arg("info").output().ok();
    let xl_info = || String::from_utf8(xl_info().filter(|it| it.status.success())?.stdout).ok();
    let host = Host::read(Path::new("/"), xl_info, pvio_builder::needs::missing_packages());
    args.format.report(&Report::of(host), describe)
}

fn describe(report: &Report) -> String {
    let host = &report.host;
    let known = |fact: Option<bool>| fact.map_or("unknown", |it| if it { "yes" } else { "no" });
    let xen = host.xen.as_ref().map_or("no".into(), |xen| {
        let role = if xen.dom0 { "dom0" } else { "guest" };
        let iommu = xen.iommu.map_or("unknown", |it| it.name());
        format!("{}, {} {role}, IOMMU {iommu}", xen.version, xen.guest_type)
    });
    let facts = [
        ("Linux", host.kernel.clone()),
        ("Secure Boot", known(host.secure_boot).into()),
        ("VT-x", known(Some(host.vtx)).into()),
        ("CR3 targets", host.cr3_targets.map_or("unknown".into(), |it| it.to_string())),
        ("VMFUNC", known(host.vmfunc).into()),
        ("Xen", xen),
        ("TUN", known(Some(host.tun)).into()),
        ("AF_XDP", known(Some(host.af_xdp)).into()),
    ];
    let advice = [
        ("Switch", &report.switch),
        ("Gates", &report.gates),
        ("IOSUP", &report.iosup),
        ("Labs", &report.labs),
    ];
    let advice = advice.map(|(name, it)| format!("{name}: {}\n  {}\n", it.why, it.next));
    let facts = columns(&facts.map(|(name, value)| vec![name.into(), value]));
    format!("{facts}\n{}\nNext: {}", advice.concat(), report.next)
}
