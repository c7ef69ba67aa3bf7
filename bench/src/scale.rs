// SPDX-License-Identifier: MIT
//! What many ports and many addresses cost.

use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use pvio::{Events, Port};
use pvio_control::Mac;
use pvio_rig::PATIENCE;
use pvio_traffic::announce;

use crate::Settings;
use crate::ours::{Load, Ours, WINDOW};
use crate::results::Who;
use crate::rounds::Bench;
use crate::sections::{SERVED, SERVED_BATCH};

const PORTS: usize = 1000;
const ADDRESSES: u64 = 10_000;
pub const SMALL: Load = Load { size: 60, batch: SERVED_BATCH, stamp: false };

/// A switch with a keeper and that many ports, each of which a program has opened.
fn crowd(settings: &Settings, count: usize) -> Result<(Ours<'_>, Vec<Port>)> {
    let ports = (0..count).map(|n| format!("--port=app:idle{n}"));
    let ours = Ours::start(settings, &ports.chain(["--keep=60".into()]).collect::<Vec<_>>())?;
    let ports = ours.open_idle(count)?;
    Ok((ours, ports))
}

/// Seconds to start, percent of a core when idle, KiB a port, and seconds to restart and to stop.
fn life_cycle(settings: &Settings, count: usize) -> Result<[f64; 5]> {
    let start = Instant::now();
    let (mut ours, mut ports) = crowd(settings, count)?;
    let started = start.elapsed();
    let [busy, resident] = ours.idle(&mut ports)?;

    let [first, .., last] = &mut ports[..] else { unreachable!("there are several") };
    while last.recv()?.is_some() {}
    let start = Instant::now();
    ours.restart()?;
    announce(first, Mac::of_name("idle0"))?;
    ensure!(last.wait(Events::READ, Some(PATIENCE))? == Events::READ, "traffic has not resumed");
    let restarted = start.elapsed();

    let start = Instant::now();
    ours.daemon.process.signal(Signal::SIGTERM)?;
    ours.daemon.process.finish()?;
    Ok([
        started.as_secs_f64(),
        busy,
        resident,
        restarted.as_secs_f64(),
        start.elapsed().as_secs_f64(),
    ])
}

/// What follows the addresses in the frames of [`spread`].
const KIND: [u8; 4] = [0x88, 0xb5, 0, 0];

/// A frame's first 16 bytes, from one end's address with that number to the other's.
fn header(from: usize, number: u64) -> [u8; 16] {
    let [a, b, ..] = number.to_le_bytes();
    let [w, x, y, z] = KIND;
    [2, 0, 0, 1 - from as u8, b, a, 2, 0, 0, from as u8, b, a, w, x, y, z]
}

/// As [`Ours::one_core`], with each end going round that many addresses, frame by frame. Receivers
/// check the header and the number.
fn spread(ours: &Ours<'_>, settings: &Settings, each: u64) -> Result<f64> {
    let headers = [0, 1].map(|end| (0..each).map(|n| header(end, n)).collect::<Vec<_>>());
    let next = |at: &mut (u64, usize)| {
        let now = *at;
        *at = (now.0 + 1, if now.1 + 1 == each as usize { 0 } else { now.1 + 1 });
        now
    };
    ours.with_pair(|pair| {
        let (mut ports, mut sent, mut got) = (pair.map(|it| it.0), [(0, 0); 2], [(0, 0); 2]);
        let mut run = |until: &dyn Fn(u64) -> bool| {
            let before = got[0].0 + got[1].0;
            while !until(got[0].0.min(got[1].0)) {
                for end in (0..64).map(|turn| turn % 2) {
                    let (tx, rx) = ports[end].rings();
                    // Not announcements, nor the loop probes that a full bucket brings on.
                    for frame in rx.frames().filter(|it| it.data[12..16] == KIND) {
                        let (number, address) = next(&mut got[1 - end]);
                        let is_right = frame.data[..16] == headers[1 - end][address]
                            && frame.data[16..24] == number.to_le_bytes();
                        ensure!(is_right, "frame {number} is wrong, or missing");
                    }
                    rx.release(u32::MAX);
                    if (sent[end].0 - got[end].0) as u32 + SERVED_BATCH <= WINDOW {
                        tx.push_each(SERVED_BATCH, 60, |frame| {
                            let (number, address) = next(&mut sent[end]);
                            frame[..16].copy_from_slice(&headers[end][address]);
                            frame[16..24].copy_from_slice(&number.to_le_bytes());
                        });
                    }
                    ports[end].sync()?;
                }
            }
            Ok(got[0].0 + got[1].0 - before)
        };
        // Until each address has been learned.
        run(&|frames| frames > each)?;
        let start = Instant::now();
        let frames = run(&|_| start.elapsed() >= settings.time)?;
        Ok(frames as f64 / start.elapsed().as_secs_f64() / 1e6)
    })
}

pub fn ports(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, alone) = (bench.settings, bench.ours);
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let Some((crowded, _neighbours)) = bench.optional("1,000 ports", crowd(settings, PORTS - 2))
    else {
        return Ok(());
    };
    let found = bench.rounds(|| Ok(vec![alone.one_core(SMALL)?, crowded.one_core(SMALL)?]))?;
    bench.figure("a pair alone, 60 B", SERVED, "Mpps", &found[0], "");
    bench.figure("beside 998 idle ports, 60 B", SERVED, "Mpps", &found[1], "");
    let base = (Who { name: "a pair alone", ..SERVED }, &found[0]);
    bench.ratio("beside 998 idle ports, 60 B", (SERVED, &found[1]), base, Some(0.9));
    drop((crowded, _neighbours));

    let found = bench
        .rounds(|| [1, ADDRESSES / 2].iter().map(|&it| spread(alone, settings, it)).collect())?;
    bench.figure("2 addresses, 60 B", SERVED, "Mpps", &found[0], "");
    bench.figure(
        "10,000 addresses, 60 B",
        SERVED,
        "Mpps",
        &found[1],
        "both change with each frame",
    );
    let base = (Who { name: "2 addresses", ..SERVED }, &found[0]);
    bench.ratio("10,000 addresses, 60 B", (SERVED, &found[1]), base, Some(0.7));

    let found = bench.rounds(|| {
        let [few, many] = [life_cycle(settings, PORTS / 10)?, life_cycle(settings, PORTS)?];
        Ok(vec![many[0] + many[4], many[1], many[3], few[2], many[2]])
    })?;
    for (what, unit, spread, limit) in [
        ("started, opened, stopped", "s", &found[0], 5.0),
        ("idle", "% core", &found[1], 1.0),
        ("from a kill to a frame", "s", &found[2], 1.0),
    ] {
        bench.figure("1,000 ports", SERVED, unit, spread, what);
        bench.below(limit);
    }
    bench.figure("100 ports", SERVED, "KiB", &found[3], "resident, for each port");
    bench.figure("1,000 ports", SERVED, "KiB", &found[4], "resident, for each port");
    let base = (Who { name: "1,000 ports", ..SERVED }, &found[4]);
    bench.ratio("memory a port, 100 ports", (SERVED, &found[3]), base, Some(0.9));
    Ok(())
}
