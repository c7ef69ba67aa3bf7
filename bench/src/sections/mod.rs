// SPDX-License-Identifier: MIT
//! What is measured, against whom, and the targets: a file for each job.

mod api;
mod batches;
mod bitrate;
mod containers;
mod flood;
mod gates;
mod guarded;
mod idle;
mod kinds;
mod latency;
mod lossless;
mod mixed;
mod netmap;
mod paced;
mod pair;
mod pods;
mod scale;
mod scan;
mod shapes;
mod spinning;
mod stream;
mod tenants;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Settings;
use crate::ours::Ours;
use crate::results::Results;
use crate::rounds::Bench;

type Section = fn(&mut Bench<'_>) -> Result<()>;

const SECTIONS: &[(&str, Section)] = &[
    ("imix", kinds::imix),
    ("mixed", mixed::direct),
    ("lossless", lossless::search),
    ("tcp", containers::stream),
    ("udp", containers::datagrams),
    ("requests", containers::requests),
    ("flood", flood::fairness),
    ("spinning", spinning::clients),
    ("paced", paced::cpu),
    ("bitrate", bitrate::stream),
    ("idle-taps", idle::taps),
    ("pods", pods::few),
    ("many-pods", pods::many),
    ("kinds", kinds::all),
    ("api", api::calls),
    ("netmap", netmap::programs),
    ("direct", pair::direct),
    ("served", pair::served),
    ("vhost", pair::vhost),
    ("memif", pair::memif),
    ("stream", stream::both_ways),
    ("shapes", shapes::all),
    ("batches", batches::all),
    ("latency", latency::round_trips),
    ("idle", idle::programs),
    ("scale", scale::ports),
    ("tenants", tenants::rules),
    ("scan", scan::code),
    ("gates", gates::between_guests),
    ("nic", gates::through_nic),
];

/// The sections' names, in the order in which they run.
pub fn section_names() -> impl Iterator<Item = &'static str> {
    SECTIONS.iter().map(|(name, _)| *name)
}

/// Runs the benchmark. `progress` is told of each section, and of each shape on a NIC, as it starts.
pub fn run(settings: &Settings, progress: impl Fn(&str)) -> Result<Results> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let everywhere = pvio_rig::allowed_cpus()?;
    let ours = Ours::start(settings, &[])?;
    let mut bench =
        Bench { settings, ours: &ours, progress: &progress, section: "", results: Results::new() };
    for &(name, body) in SECTIONS {
        if settings.sections.iter().any(|wanted| wanted == name) {
            progress(name);
            // What a section starts inherits this. Only guests get more than the two CPUs.
            let has_guests = matches!(name, "gates" | "nic");
            pvio_rig::confine(if has_guests { &everywhere } else { &settings.cpus })?;
            bench.section = name;
            body(&mut bench).with_context(|| format!("the section {name} failed"))?;
        }
    }
    Ok(bench.results)
}
