// SPDX-License-Identifier: MIT
//! How much of a `bitrate=` one TCP stream gets.

use anyhow::Result;

use crate::network::Network;
use crate::rounds::Bench;
use crate::spread::Target;
use crate::who::TAP;

const LIMITS: [(&str, f64); 4] = [("2M", 2e6), ("10M", 1e7), ("100M", 1e8), ("1G", 1e9)];
const TARGET: Target = Target { at_least: Some(90.0), below: Some(105.0) };

pub fn stream(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    for (name, limit) in LIMITS {
        let started = Network::of_taps(settings, [&format!(",bitrate={name}"), ""], &[]);
        let Some(network) = bench.optional("namespaces", started) else { return Ok(()) };
        // Long enough for the first burst and TCP's slow start to pass in the warm-up.
        let run = || Ok(100.0 * network.stream(10 * settings.time)? / limit);
        let found = bench.long_rounds(|round| round.run(run).map(drop))?;
        let work = format!("one TCP stream, bitrate={name}");
        bench.figure(&work, TAP, "%", &found[0], "its payload, of the limit").aim(TARGET);
    }
    Ok(())
}
