// SPDX-License-Identifier: MIT
//! What one VLAN keeps while a tenant floods 100 ports of another.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pvio_control::Mac;
use pvio_traffic::Source;

use crate::ends::{End, Virtio};
use crate::network::{Container, Network};
use crate::rounds::Bench;
use crate::spread::{at_least, below};
use crate::threads::{side_by_side, until_over};
use crate::trial::percentile;
use crate::who::{SERVED, TAP, VHOST};

const FLOODED: usize = 100;
/// Between pings; and a flooder's sleep when its ring is full, which takes longer to empty.
const PAUSE: Duration = Duration::from_millis(1);

/// Gbit/s of one stream, and then the mean and the 99th percentile of a round trip in ms.
fn neighbours(network: &Network, time: Duration) -> Result<[f64; 3]> {
    let rate = network.stream(time)?;
    let (_, mut times) = network.requests(time, PAUSE)?;
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    Ok([rate / 1e9, mean / 1e3, percentile(&mut times, 0.99) / 1e3])
}

/// The same under a flood, and then the thousands of frames a second that the flooder sent.
fn flooded(network: &Network, flooder: &mut dyn End, time: Duration) -> Result<[f64; 4]> {
    let mut source = Source::new(Mac::of_name("flooder"), Mac::BROADCAST, 60);
    let mut flood = || {
        if flooder.push(&mut source, 256)? == 0 {
            sleep(PAUSE);
        }
        flooder.sync()
    };
    let start = Instant::now();
    let ((), [rate, mean, p99]) =
        side_by_side(|over| until_over(over, &mut flood), |_| neighbours(network, time))?;
    await_quiet(network)?;
    Ok([rate, mean, p99, source.made() as f64 / start.elapsed().as_secs_f64() / 1e3])
}

/// Waits until the switch has flooded what was left on the flooder's ring.
fn await_quiet(network: &Network) -> Result<()> {
    let daemon = &network.daemon.as_ref().context("there is no switch")?.process;
    pvio_rig::await_some("the flood to end", || {
        let before = daemon.cpu_time()?;
        sleep(20 * PAUSE);
        Ok((daemon.cpu_time()? - before < PAUSE).then_some(()))
    })
}

pub fn fairness(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let start = || {
        let tenant = Container::start()?;
        let mut ports = tenant.silent_taps(FLOODED, ",vlan=20");
        ports.extend(
            ["app:program", "vhost-user:guest"].map(|port| format!("--port={port},vlan=20")),
        );
        Ok((Network::of_taps(settings, [",vlan=10"; 2], &ports)?, tenant))
    };
    let Some((network, _tenant)) = bench.optional("namespaces", start()) else { return Ok(()) };
    let daemon = network.daemon.as_ref().context("there is no switch")?;
    let mut program = daemon.options().open("program")?;
    let mut guest = Virtio::connect(&daemon.dir().join("guest.sock"))?;
    let found = bench.rounds(|round| {
        round.run_for_several(|| neighbours(&network, settings.time))?;
        round.run_for_several(|| flooded(&network, &mut program, settings.time))?;
        round.run_for_several(|| flooded(&network, &mut guest, settings.time)).map(drop)
    })?;
    let (quiet, floods) = found.split_at(3);
    bench.figure("TCP, no flood", TAP, "Gbit/s", &quiet[0], "");
    bench.figure("round trip, no flood", TAP, "ms", &quiet[1], "mean");
    bench.figure("round trip, no flood", TAP, "ms", &quiet[2], "p99");
    for (flooder, found) in [SERVED, VHOST].into_iter().zip(floods.chunks(4)) {
        let work = |what| format!("{what}, {} flood", flooder.mode);
        bench.figure(&work("TCP"), TAP, "Gbit/s", &found[0], "");
        bench.figure(&work("round trip"), TAP, "ms", &found[1], "mean").aim(below(1.0));
        bench.figure(&work("round trip"), TAP, "ms", &found[2], "p99");
        bench.figure("the flood itself", flooder, "k/s", &found[3], "each to 100 tap ports");
        let base = (TAP.called("no flood"), &quiet[0]);
        bench.ratio(&work("TCP"), (TAP, &found[0]), base, at_least(0.25));
    }
    Ok(())
}
