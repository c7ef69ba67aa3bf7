// SPDX-License-Identifier: MIT
//! Each kind of port beside its peer, with the same frames both ways and every byte checked.

use anyhow::Result;

use crate::link::{ALL, Link};
use crate::load::Load;
use crate::rounds::Bench;
use crate::spread::{NO_TARGET, Target, at_least};
use crate::who::{BRIDGE, NETDEV, OVS, SERVED, TAP, VHOST, Who, XDP};

pub const IMIX: &str = "IMIX, 1,024 addresses";

/// Each kind that has a peer, with that target against OVS.
pub const fn pairs(over_ovs: Target) -> [(Who, Who, Target); 5] {
    [
        (SERVED, OVS, over_ovs),
        (VHOST, OVS, over_ovs),
        (TAP, BRIDGE, NO_TARGET),
        (NETDEV, BRIDGE, NO_TARGET),
        (XDP, BRIDGE, NO_TARGET),
    ]
}

fn race(
    bench: &mut Bench<'_>,
    links: &mut [Link],
    work: &str,
    load: &Load,
    target: Target,
) -> Result<()> {
    let settings = bench.settings;
    let found = bench.race(links, |link| link.exchange(settings, load))?;
    bench.compare(work, "Mpps", links.iter().map(|link| link.who).zip(&found), &pairs(target));
    Ok(())
}

pub fn imix(bench: &mut Bench<'_>) -> Result<()> {
    let mut links = Link::start_all(bench, &[SERVED, OVS, VHOST]);
    race(bench, &mut links, IMIX, &Load::imix(), at_least(2.0))
}

pub fn all(bench: &mut Bench<'_>) -> Result<()> {
    let mut links = Link::start_all(bench, &ALL);
    for load in [60, 1500].map(Load::served) {
        race(bench, &mut links, &load.describe("both ways"), &load, NO_TARGET)?;
    }
    Ok(())
}
