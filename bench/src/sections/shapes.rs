// SPDX-License-Identifier: MIT
//! Several senders and receivers, each a process, as in the paper's Table 3.

use anyhow::Result;
use pvio::Mode;

use crate::load::Load;
use crate::ours::Shape;
use crate::rounds::Bench;
use crate::who::{DIRECT, SERVED};

pub fn all(bench: &mut Bench<'_>) -> Result<()> {
    let ours = bench.ours;
    let mut shapes =
        [(1, 1), (1, 3), (3, 1), (2, 2)].map(|(senders, receivers)| Shape { senders, receivers });
    for (mode, who) in [(Mode::Direct, DIRECT), (Mode::Served, SERVED)] {
        for load in [60, 1500].map(Load::of) {
            let found = bench.race(&mut shapes, |&mut shape| ours.processes(mode, shape, &load))?;
            for (Shape { senders, receivers }, spread) in shapes.into_iter().zip(found) {
                let note = match senders + receivers + usize::from(mode == Mode::Served) {
                    ..=2 => String::new(),
                    threads => format!("{threads} busy threads outnumber the 2 cores"),
                };
                let work = load.describe(&format!("{senders}→{receivers}"));
                bench.figure(&work, who, "Mpps", &spread, &note);
            }
        }
    }
    Ok(())
}
