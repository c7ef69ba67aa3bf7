// SPDX-License-Identifier: MIT
//! Ordinary programs between two `tap` ports and two `netdev` ports, against a Linux bridge.

use std::time::Duration;

use anyhow::Result;

use crate::network::Network;
use crate::programs::MESSAGE;
use crate::rounds::Bench;
use crate::spread::{NO_TARGET, Target, at_least};
use crate::who::{BRIDGE, NETDEV, TAP};

fn race(
    bench: &mut Bench<'_>,
    work: &str,
    unit: &'static str,
    [over_bridge, netdev_over_tap]: [Target; 2],
    run: impl Fn(&Network, Duration) -> Result<f64>,
) -> Result<()> {
    let settings = bench.settings;
    let all = || {
        let taps = Network::of_taps(settings, ["", ""], &[])?;
        Ok([taps, Network::of_veths(settings, &[])?, Network::of_bridge()?])
    };
    let Some(mut networks) = bench.optional("namespaces", all()) else { return Ok(()) };
    let found = bench.race(&mut networks, |network| run(network, settings.time))?;
    let pairs = [(TAP, BRIDGE, over_bridge), (NETDEV, BRIDGE, NO_TARGET)];
    bench.compare(work, unit, [TAP, NETDEV, BRIDGE].into_iter().zip(&found), &pairs);
    bench.ratio(work, (NETDEV, &found[1]), (TAP.called("pvio tap"), &found[0]), netdev_over_tap);
    Ok(())
}

pub fn stream(bench: &mut Bench<'_>) -> Result<()> {
    race(bench, "one TCP stream", "Gbit/s", [1.0, 0.8].map(at_least), |network, time| {
        Ok(network.stream(time)? / 1e9)
    })
}

pub fn datagrams(bench: &mut Bench<'_>) -> Result<()> {
    let work = format!("UDP datagrams, {MESSAGE} B");
    race(bench, &work, "k/s", [at_least(1.2), NO_TARGET], |network, time| {
        Ok(network.datagrams(time)? / 1e3)
    })
}

pub fn requests(bench: &mut Bench<'_>) -> Result<()> {
    let work = format!("TCP requests and replies, {MESSAGE} B");
    race(bench, &work, "k/s", [at_least(1.0), NO_TARGET], |network, time| {
        Ok(network.requests(time, Duration::ZERO)?.0 / 1e3)
    })
}
