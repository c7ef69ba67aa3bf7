// SPDX-License-Identifier: MIT
//! The rate by frames in each sync.

use anyhow::Result;
use pvio::Mode;

use crate::load::Load;
use crate::ours::ONE_TO_ONE;
use crate::rounds::Bench;
use crate::who::{DIRECT, SERVED};

pub fn all(bench: &mut Bench<'_>) -> Result<()> {
    let ours = bench.ours;
    let mut loads = [1, 2, 4, 8, 16, 32, 64, 128, 256].map(|batch| Load { batch, ..Load::of(60) });
    let direct = bench.race(&mut loads, |load| ours.processes(Mode::Direct, ONE_TO_ONE, load))?;
    let served = bench.race(&mut loads, |load| ours.one_core(load))?;
    for (who, found, note) in [(DIRECT, direct, "1→1"), (SERVED, served, "ends on one core")] {
        for (load, spread) in loads.iter().zip(found) {
            bench.figure(
                &load.describe(&format!("batch {}", load.batch)),
                who,
                "Mpps",
                &spread,
                note,
            );
        }
    }
    Ok(())
}
