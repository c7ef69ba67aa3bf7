// SPDX-License-Identifier: MIT
//! Two `stream` ports, against the hub with which QEMU itself joins such sockets.

use std::path::PathBuf;

use anyhow::Result;

use crate::ends::Stream;
use crate::exchange::exchange;
use crate::load::Load;
use crate::ours::Ours;
use crate::peers::qemu_hub::Hub;
use crate::rounds::Bench;
use crate::spread::at_least;
use crate::threads::on_first_cpu;
use crate::who::{HUB, STREAM};

fn connect([first, second]: &[PathBuf; 2]) -> Result<[Stream; 2]> {
    Ok([Stream::connect(first)?, Stream::connect(second)?])
}

pub fn both_ways(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let ours = Ours::start(settings, &[0, 1].map(|n| format!("--port=stream:{n}")))?.daemon;
    let mut links = vec![connect(&[0, 1].map(|n| ours.dir().join(format!("{n}.sock"))))?];
    let hub = Hub::start(settings).and_then(|hub| Ok((connect(&hub.sockets)?, hub)));
    let (ends, _hub) = bench.optional(&HUB.to_string(), hub).unzip();
    links.extend(ends);
    // Each switch accepts its clients in its own time, and drops what comes before that.
    links.iter_mut().try_for_each(|[a, b]| crate::link::await_traffic([a, b]))?;
    let loads =
        [60, 1500].map(|size| (Load::served(size).describe("both ways"), Load::served(size)));
    for (work, load) in loads.into_iter().chain([(super::kinds::IMIX.to_owned(), Load::imix())]) {
        let found = bench.race(&mut links, |[a, b]| {
            on_first_cpu(settings, || exchange([a, b], &load, settings.time))
        })?;
        let found = [STREAM, HUB].into_iter().zip(&found);
        bench.compare(&work, "Mpps", found, &[(STREAM, HUB, at_least(2.0))]);
    }
    Ok(())
}
