// SPDX-License-Identifier: MIT
//! Ordinary programs between two `tap` ports, against a Linux bridge.

use std::time::Duration;

use anyhow::Result;

use crate::network::Network;
use crate::programs::MESSAGE;
use crate::rounds::Bench;
use crate::spread::at_least;
use crate::who::{BRIDGE, TAP};

fn race(
    bench: &mut Bench<'_>,
    work: &str,
    unit: &'static str,
    target: f64,
    run: impl Fn(&Network, Duration) -> Result<f64>,
) -> Result<()> {
    let settings = bench.settings;
    let both = || Ok([Network::of_taps(settings, ["", ""], &[])?, Network::of_bridge()?]);
    let Some(mut networks) = bench.optional("namespaces", both()) else { return Ok(()) };
    let found = bench.race(&mut networks, |network| run(network, settings.time))?;
    let found = [TAP, BRIDGE].into_iter().zip(&found);
    bench.compare(work, unit, found, &[(TAP, BRIDGE, at_least(target))]);
    Ok(())
}

pub fn stream(bench: &mut Bench<'_>) -> Result<()> {
    race(bench, "one TCP stream", "Gbit/s", 1.0, |network, time| Ok(network.stream(time)? / 1e9))
}

pub fn datagrams(bench: &mut Bench<'_>) -> Result<()> {
    let work = format!("UDP datagrams, {MESSAGE} B");
    race(bench, &work, "k/s", 1.2, |network, time| Ok(network.datagrams(time)? / 1e3))
}

pub fn requests(bench: &mut Bench<'_>) -> Result<()> {
    let work = format!("TCP requests and replies, {MESSAGE} B");
    race(bench, &work, "k/s", 1.0, |network, time| {
        Ok(network.requests(time, Duration::ZERO)?.0 / 1e3)
    })
}
