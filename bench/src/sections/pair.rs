// SPDX-License-Identifier: MIT
//! The best case: one pair of addresses and one size, against DPDK's testpmd.

use anyhow::Result;
use pvio::Mode;

use crate::dpdk::{BURSTS, Memif};
use crate::load::Load;
use crate::ours::ONE_TO_ONE;
use crate::peers::bare_ring;
use crate::peers::testpmd_ends::{Switched, ThroughOvs, Wire};
use crate::rounds::Bench;
use crate::spread::{NO_TARGET, Spread, Target, at_least};
use crate::who::{BARE, DIRECT, MEMIF, MEMIF_PORTS, OVS, SERVED, VHOST, WIRE, Who};

/// Records the peer, if it ran, and the ratio of each of our figures to it. Of its figures
/// for each of `BURSTS`, the one over which we lead least counts.
fn against_best_burst(
    bench: &mut Bench<'_>,
    works: &[String],
    (who, ours): (Who, &[Spread]),
    (peer, bursts): (Who, &[Spread]),
    target: Target,
) {
    let lead = |spread: &Spread| ours[0].over(spread).all.median;
    let best = bursts.iter().zip(BURSTS).min_by(|a, b| lead(a.0).total_cmp(&lead(b.0)));
    let Some((best, burst)) = best else { return };
    bench.figure(&works[0], peer, "Mpps", best, &format!("burst {burst}, its best"));
    for (work, ours) in works.iter().zip(ours) {
        bench.ratio(work, (who, ours), (peer, best), target);
    }
}

/// Records our figure for each load, and returns what each is called.
fn record(
    bench: &mut Bench<'_>,
    layout: &str,
    loads: &[Load],
    who: Who,
    found: &[Spread],
) -> Vec<String> {
    let record = |(load, spread): (&Load, _)| {
        let note = format!("batch {}", load.batch);
        bench.figure(&load.describe(layout), who, "Mpps", spread, &note).work.clone()
    };
    loads.iter().zip(found).map(record).collect()
}

pub fn direct(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    let mut memif = bench.optional(MEMIF.name, Memif::start(settings));
    for (size, over_memif, of_bare) in [(60, 5.0, 0.8), (1500, 2.0, 0.7)] {
        let loads = Load::of(size).and_stamped();
        let found = bench.rounds(|round| {
            round.run(|| bare_ring::measure(settings, size))?;
            round.run_each(&loads, |load| ours.processes(Mode::Direct, ONE_TO_ONE, load))?;
            let Some(memif) = &mut memif else { return Ok(()) };
            round.run_each(BURSTS, |burst| memif.throughput(settings, size, burst))
        })?;
        let (bare, (mine, bursts)) = (&found[0], found[1..].split_at(loads.len()));
        let works = record(bench, "1→1", &loads, DIRECT, mine);
        against_best_burst(bench, &works, (DIRECT, mine), (MEMIF, bursts), at_least(over_memif));
        bench.figure(&works[0], BARE, "Mpps", bare, "");
        for (work, mine) in works.iter().zip(mine) {
            bench.ratio(work, (DIRECT, mine), (BARE, bare), at_least(of_bare));
        }
    }
    Ok(())
}

pub fn served(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    let mut ovs = bench.optional(OVS.name, ThroughOvs::start(settings));
    for (size, target) in [(60, 3.0), (1500, 1.3)] {
        let loads = Load::served(size).and_stamped();
        let found = bench.rounds(|round| {
            round.run_each(&loads, |load| ours.one_core(load))?;
            let Some(ovs) = &mut ovs else { return Ok(()) };
            round.run_each(BURSTS, |burst| ovs.throughput(settings, size, burst))
        })?;
        let (mine, bursts) = found.split_at(loads.len());
        let works = record(bench, "ends on one core", &loads, SERVED, mine);
        against_best_burst(bench, &works, (SERVED, mine), (OVS, bursts), at_least(target));
    }
    Ok(())
}

/// One run of testpmd with frames of that size and that burst, in Mpps.
type Run<'a> = &'a mut dyn FnMut(usize, u32) -> Result<f64>;

/// Races our ports against peers, each with its target. Each contender is credited
/// with its best burst.
fn race<const PEERS: usize>(
    bench: &mut Bench<'_>,
    ends: &str,
    (who, ours): (Who, Run<'_>),
    mut peers: [(Who, Target, Run<'_>); PEERS],
) -> Result<()> {
    for size in [60, 1500] {
        let found = bench.rounds(|round| {
            for burst in BURSTS {
                round.run(|| ours(size, burst))?;
                round.run_each(&mut peers, |(_, _, run)| run(size, burst))?;
            }
            Ok(())
        })?;
        let of = |contender| {
            found.iter().skip(contender).step_by(1 + PEERS).cloned().collect::<Vec<_>>()
        };
        let works = [format!("{ends} ends, {size} B")];
        let fastest =
            of(0).into_iter().zip(BURSTS).max_by(|a, b| a.0.all.median.total_cmp(&b.0.all.median));
        let Some((mine, burst)) = fastest else { continue };
        bench.figure(&works[0], who, "Mpps", &mine, &format!("burst {burst}, its best"));
        let mine = (who, &[mine][..]);
        for (n, &(peer, target, _)) in peers.iter().enumerate() {
            against_best_burst(bench, &works, mine, (peer, &of(1 + n)), target);
        }
    }
    Ok(())
}

/// All contenders have the same ends.
pub fn vhost(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let all = || {
        Ok((Switched::by_vhost(settings)?, ThroughOvs::start(settings)?, Wire::start(settings)?))
    };
    let Some((mut ours, mut ovs, mut wire)) = bench.optional("vhost-user", all()) else {
        return Ok(());
    };
    race(
        bench,
        "virtio-user",
        (VHOST, &mut |size, burst| ours.ends.throughput(settings, size, burst)),
        [
            (OVS, at_least(2.0), &mut |size, burst| ovs.throughput(settings, size, burst)),
            (WIRE, at_least(1.0), &mut |size, burst| wire.throughput(settings, size, burst)),
        ],
    )
}

/// OVS has virtio ends. DPDK's own pair has no switch and a core for each end, so it is only for scale.
pub fn memif(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let all = || {
        let ours = [Switched::by_memif(settings, true)?, Switched::by_memif(settings, false)?];
        Ok((ours, ThroughOvs::start(settings)?, Memif::start(settings)?))
    };
    let Some(([mut lending, mut copying], mut ovs, mut pair)) = bench.optional("memif", all())
    else {
        return Ok(());
    };
    let mut ovs = |size, burst| ovs.throughput(settings, size, burst);
    race(
        bench,
        "copying",
        (MEMIF_PORTS, &mut |size, burst| copying.ends.throughput(settings, size, burst)),
        [
            (OVS, at_least(2.0), &mut ovs),
            (MEMIF, NO_TARGET, &mut |size, burst| pair.throughput(settings, size, burst)),
        ],
    )?;
    race(
        bench,
        "zero-copy",
        (MEMIF_PORTS, &mut |size, burst| lending.ends.throughput(settings, size, burst)),
        [(OVS, at_least(2.0), &mut ovs)],
    )
}
