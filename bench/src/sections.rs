// SPDX-License-Identifier: MIT
//! What is measured, against whom, and the targets.

use anyhow::Result;
use pvio::Mode;

use crate::dpdk::{BURSTS, Memif};
use crate::ours::{Load, Ours, Shape};
use crate::ovs::Ovs;
use crate::results::{Results, Spread, Who};
use crate::rounds::Bench;
use crate::tcp::Network;
use crate::virtio::{Switched, Wire};
use crate::{Settings, bare_ring, gates, scale, search, tenants};

type Section = fn(&mut Bench<'_>) -> Result<()>;

const SECTIONS: [(&str, Section); 13] = [
    ("direct", direct),
    ("served", served),
    ("vhost", vhost),
    ("tcp", tcp),
    ("shapes", shapes),
    ("batches", batches),
    ("latency", latency),
    ("idle", idle),
    ("scale", scale::ports),
    ("tenants", tenants::rules),
    ("scan", scan),
    ("gates", gates::between_guests),
    ("nic", gates::through_nic),
];

/// The sections' names, in the order in which they run.
pub fn section_names() -> impl Iterator<Item = &'static str> {
    SECTIONS.into_iter().map(|it| it.0)
}

pub const DIRECT: Who =
    Who { name: "pvio", mode: "direct", isolation: "nothing: each program maps the whole switch" };
pub const SERVED: Who = Who {
    name: "pvio",
    mode: "served",
    isolation: "the daemon: each program maps only its own slab",
};
const TAP: Who = Who { name: "pvio", mode: "tap", isolation: "the kernel and the daemon" };
const BARE: Who = Who { name: "bare ring", mode: "threads", isolation: "nothing: one process" };
const MEMIF: Who = Who {
    name: "DPDK memif",
    mode: "pair",
    isolation: "no switch: the two programs share their rings",
};
const OVS: Who = Who {
    name: "OVS-DPDK",
    mode: "vhost-user",
    isolation: "the daemon: each port shares memory only with it",
};
const VHOST: Who = Who { name: "pvio", ..OVS };
const WIRE: Who = Who {
    name: "DPDK vhost",
    mode: "wire",
    isolation: "no switch: each port shares memory only with testpmd",
};
const BRIDGE: Who = Who { name: "Linux bridge", mode: "veth", isolation: "the kernel" };
const SCAN: Who = Who { name: "pvio", mode: "scan", isolation: "" };
const MEMCHR: Who = Who { name: "memchr", mode: "memmem", isolation: "" };

const ONE_TO_ONE: Shape = Shape { senders: 1, receivers: 1 };
pub const SERVED_BATCH: u32 = 128;

/// Of a peer's figures for each of `BURSTS`, if it ran, those over which we lead least.
fn best_burst<'a>(ours: &Spread, bursts: &'a [Spread]) -> Option<(&'a Spread, String)> {
    let lead = |spread: &Spread| ours.over(spread).median;
    let (best, burst) = bursts.iter().zip(BURSTS).min_by(|a, b| lead(a.0).total_cmp(&lead(b.0)))?;
    Some((best, format!("burst {burst}, its best")))
}

/// Our sender writes every byte. The peers' senders write only headers, so for frames that are
/// more than a header, ours also runs as they do.
fn loads(size: usize, most: u32) -> Vec<Load> {
    let whole = Load { batch: Load::of(size).batch.min(most), ..Load::of(size) };
    [whole].into_iter().chain((size > 64).then_some(Load { stamp: true, ..whole })).collect()
}

fn describe(layout: &str, load: Load) -> String {
    format!("{layout}, {} B{}", load.size, if load.stamp { " stamped" } else { "" })
}

fn direct(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    let mut memif = bench.optional(MEMIF.name, Memif::start(settings));
    for (size, over_memif, of_bare) in [(60, 5.0, 0.8), (1500, 1.5, 0.7)] {
        let loads = loads(size, u32::MAX);
        let found = bench.rounds(|| {
            let mut row = vec![bare_ring::measure(settings, size)?];
            for &load in &loads {
                row.push(ours.processes(Mode::Direct, ONE_TO_ONE, load)?);
            }
            for burst in BURSTS {
                row.extend(
                    memif
                        .as_mut()
                        .map(|memif| memif.throughput(settings, size, burst))
                        .transpose()?,
                );
            }
            Ok(row)
        })?;
        let (bare, (mine, bursts)) = (&found[0], found[1..].split_at(loads.len()));
        let best = best_burst(&mine[0], bursts);
        for (&load, mine) in loads.iter().zip(mine) {
            let work = describe("1→1", load);
            bench.figure(&work, DIRECT, "Mpps", mine, &format!("batch {}", load.batch));
            if let Some((best, _)) = &best {
                bench.ratio(&work, (DIRECT, mine), (MEMIF, best), Some(over_memif));
            }
            bench.ratio(&work, (DIRECT, mine), (BARE, bare), Some(of_bare));
        }
        let work = describe("1→1", loads[0]);
        best.inspect(|(best, note)| bench.figure(&work, MEMIF, "Mpps", best, note));
        bench.figure(&work, BARE, "Mpps", bare, "");
    }
    Ok(())
}

fn served(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    let mut ovs = bench.optional(OVS.name, Ovs::start(settings));
    for (size, target) in [(60, 3.0), (1500, 1.3)] {
        let loads = loads(size, SERVED_BATCH);
        let found = bench.rounds(|| {
            let mut row =
                loads.iter().map(|&load| ours.one_core(load)).collect::<Result<Vec<_>>>()?;
            for burst in BURSTS {
                row.extend(
                    ovs.as_mut().map(|ovs| ovs.throughput(settings, size, burst)).transpose()?,
                );
            }
            Ok(row)
        })?;
        let (mine, bursts) = found.split_at(loads.len());
        let best = best_burst(&mine[0], bursts);
        for (&load, mine) in loads.iter().zip(mine) {
            let work = describe("ends on one core", load);
            bench.figure(&work, SERVED, "Mpps", mine, &format!("batch {}", load.batch));
            if let Some((best, _)) = &best {
                bench.ratio(&work, (SERVED, mine), (OVS, best), Some(target));
            }
        }
        best.inspect(|(best, note)| {
            bench.figure(&describe("ends on one core", loads[0]), OVS, "Mpps", best, note)
        });
    }
    Ok(())
}

/// With the same ends for all, each contender is credited with its best burst.
fn vhost(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let all = || Ok((Switched::start(settings)?, Ovs::start(settings)?, Wire::start(settings)?));
    let Some((mut ours, mut ovs, mut wire)) = bench.optional("vhost-user", all()) else {
        return Ok(());
    };
    for (size, over_ovs) in [(60, 2.0), (1500, 2.0)] {
        let found = bench.rounds(|| {
            let one = |burst| {
                let mine = ours.ends.throughput(settings, size, burst)?;
                Ok([
                    mine,
                    ovs.throughput(settings, size, burst)?,
                    wire.throughput(settings, size, burst)?,
                ])
            };
            Ok(BURSTS.into_iter().map(one).collect::<Result<Vec<_>>>()?.concat())
        })?;
        let of = |contender| found.iter().skip(contender).step_by(3).cloned().collect::<Vec<_>>();
        let work = format!("virtio-user ends, {size} B");
        let fastest =
            of(0).into_iter().zip(BURSTS).max_by(|a, b| a.0.median.total_cmp(&b.0.median));
        let Some((mine, burst)) = fastest else { continue };
        bench.figure(&work, VHOST, "Mpps", &mine, &format!("burst {burst}, its best"));
        for (who, bursts, target) in [(OVS, of(1), over_ovs), (WIRE, of(2), 1.0)] {
            if let Some((best, note)) = best_burst(&mine, &bursts) {
                bench.figure(&work, who, "Mpps", best, &note);
                bench.ratio(&work, (VHOST, &mine), (who, best), Some(target));
            }
        }
    }
    Ok(())
}

fn tcp(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let both = Network::of_taps(settings).and_then(|taps| Ok([taps, Network::of_bridge()?]));
    let Some(networks) = bench.optional("TCP", both) else { return Ok(()) };
    let found =
        bench.rounds(|| networks.iter().map(|network| network.throughput(settings)).collect())?;
    let work = "one TCP stream";
    bench.figure(work, TAP, "Gbit/s", &found[0], "");
    bench.figure(work, BRIDGE, "Gbit/s", &found[1], "");
    bench.ratio(work, (TAP, &found[0]), (BRIDGE, &found[1]), Some(1.0 / 3.0));
    Ok(())
}

fn shapes(bench: &mut Bench<'_>) -> Result<()> {
    let ours = bench.ours;
    let shapes =
        [(1, 1), (1, 3), (3, 1), (2, 2)].map(|(senders, receivers)| Shape { senders, receivers });
    for (mode, who, size) in [(Mode::Direct, DIRECT), (Mode::Served, SERVED)]
        .into_iter()
        .flat_map(|(m, w)| [(m, w, 60), (m, w, 1500)])
    {
        let found = bench.rounds(|| {
            shapes.iter().map(|&shape| ours.processes(mode, shape, Load::of(size))).collect()
        })?;
        for (Shape { senders, receivers }, spread) in shapes.into_iter().zip(found) {
            let threads = senders + receivers + usize::from(mode == Mode::Served);
            let note = if threads > 2 {
                format!("{threads} busy threads outnumber the 2 cores")
            } else {
                String::new()
            };
            bench.figure(&format!("{senders}→{receivers}, {size} B"), who, "Mpps", &spread, &note);
        }
    }
    Ok(())
}

fn batches(bench: &mut Bench<'_>) -> Result<()> {
    let ours = bench.ours;
    let sizes = [1, 2, 4, 8, 16, 32, 64, 128, 256];
    let direct = bench.rounds(|| {
        sizes
            .iter()
            .map(|&batch| ours.processes(Mode::Direct, ONE_TO_ONE, Load { batch, ..Load::of(60) }))
            .collect()
    })?;
    let served = bench.rounds(|| {
        sizes.iter().map(|&batch| ours.one_core(Load { batch, ..Load::of(60) })).collect()
    })?;
    for (who, found, note) in [(DIRECT, direct, "1→1"), (SERVED, served, "ends on one core")] {
        for (batch, spread) in sizes.iter().zip(found) {
            bench.figure(&format!("batch {batch}, 60 B"), who, "Mpps", &spread, note);
        }
    }
    Ok(())
}

fn latency(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    let mut memif = bench.optional(MEMIF.name, Memif::start(settings));
    let found = bench.rounds(|| {
        let mut row = Vec::new();
        for mode in [Mode::Served, Mode::Direct] {
            let rtt = ours.round_trips(mode)?;
            row.extend([rtt.p50, rtt.p99, rtt.mean]);
        }
        row.extend(memif.as_mut().map(|memif| memif.round_trip(settings)).transpose()?);
        Ok(row)
    })?;
    let work = |what| format!("round trip, 60 B, {what}");
    for (who, found, note) in
        [(SERVED, &found[..3], "ends on one core"), (DIRECT, &found[3..6], "")]
    {
        for (what, spread) in ["p50", "p99", "mean"].into_iter().zip(found) {
            bench.figure(&work(what), who, "µs", spread, note);
        }
    }
    if let Some(theirs) = found.get(6) {
        bench.figure(&work("mean"), MEMIF, "µs", theirs, "");
        bench.ratio(&work("mean"), (DIRECT, &found[5]), (MEMIF, theirs), None);
    }
    Ok(())
}

fn scan(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    for (work, size) in [("code, 256 KiB", 256 << 10), ("code, 64 MiB", 64 << 20)] {
        let code = search::code(&settings.program, size)?;
        let rates = bench.rounds(|| search::race(&code, settings.time))?;
        bench.figure(work, SCAN, "GB/s", &rates[0], "");
        bench.figure(work, MEMCHR, "GB/s", &rates[1], "its two fixed bytes, then the third");
        bench.ratio(work, (SCAN, &rates[0]), (MEMCHR, &rates[1]), Some(1.0));
    }
    Ok(())
}

fn idle(bench: &mut Bench<'_>) -> Result<()> {
    let found = bench.rounds(|| Ok(bench.ours.idle(&mut bench.ours.open_idle(16)?)?.into()))?;
    bench.figure("16 idle ports", SERVED, "% core", &found[0], "");
    bench.figure("16 idle ports", SERVED, "KiB", &found[1], "resident, for each port");
    Ok(())
}

/// Runs the benchmark. `progress` is told of each section, and of each shape on a NIC, as it starts.
pub fn run(settings: &Settings, progress: impl Fn(&str)) -> Result<Results> {
    let ours = Ours::start(settings, &[])?;
    let mut bench =
        Bench { settings, ours: &ours, progress: &progress, section: "", results: Results::new() };
    for (name, body) in SECTIONS {
        if settings.sections.is_empty() || settings.sections.iter().any(|wanted| wanted == name) {
            progress(name);
            bench.section = name;
            body(&mut bench)?;
        }
    }
    Ok(bench.results)
}
