// SPDX-License-Identifier: MIT
//! Running the same flows through each network. `PVIO_SEED` picks the first flow's seed, and
//! `PVIO_FLOWS` their number.

use std::time::Duration;

use super::flow::Flow;
use super::network::{Layer, Network};
use crate::rig::*;

/// A flow that has not crossed the veth by then is left out, so a short time fails no test.
const VETH_PATIENCE: Duration = Duration::from_secs(1);

fn from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

pub fn compare(layers: &[Layer], flows: u64) {
    let (first, flows) = (from_env("PVIO_SEED", 0), from_env("PVIO_FLOWS", flows));
    let veth = Network::veth(layers);
    let switched = [
        Network::one_switch(layers, "on"),
        Network::one_switch(layers, "off"),
        Network::veths(layers),
        Network::trunk(layers, "on", "on"),
        Network::trunk(layers, "on", "off"),
        Network::trunk(layers, "off", "on"),
    ];
    switched.iter().chain([&veth]).for_each(|network| network.await_neighbours(layers));
    let mut crossed = vec![0; layers.len()];
    for seed in first..first + flows {
        let flow = Flow::random(seed, layers);
        if let Err(why) = flow.run(&veth.ends, VETH_PATIENCE) {
            println!("left out, since Linux does not carry it ({why:#}): {flow:?}");
            continue;
        }
        crossed[flow.layer] += 1;
        for network in switched.iter().filter(|it| it.carries(&layers[flow.layer])) {
            let (outcome, faults) = (flow.run(&network.ends, PATIENCE / 3), network.faults());
            let outcome = outcome.map_err(|why| format!("{why:#}"));
            assert!(
                outcome.is_ok() && faults.is_empty(),
                "{}, over {:?}: {outcome:?}, {faults:?}\n{flow:?}",
                network.name,
                layers[flow.layer].links
            );
        }
    }
    println!("of {flows} flows, each layer carried {crossed:?}");
    // A run of a few flows is for repeating a failure.
    if flows >= 100 {
        assert!(crossed.iter().sum::<u64>() > flows * 2 / 3 && !crossed.contains(&0));
        let (sent, received) = switched[1].frames();
        assert!(
            received > sent,
            "the switch had nothing to segment: {sent} frames, and {received}"
        );
    }
}
