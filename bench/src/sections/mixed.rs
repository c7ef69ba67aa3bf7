// SPDX-License-Identifier: MIT
//! Direct mode when every header differs, against one pair of addresses.

use anyhow::Result;
use pvio::{Mode, Port};
use pvio_control::Mac;
use pvio_traffic::{Checker, Plan, announce_all};

use crate::Settings;
use crate::load::{ADDRESSES, ensure_sound};
use crate::ours::Ours;
use crate::rounds::Bench;
use crate::spread::at_least;
use crate::threads::{Apart, on_both_cpus, per_second};
use crate::who::DIRECT;

/// A sender and its receivers.
struct Star {
    sender: Apart<Port>,
    receivers: Vec<Port>,
    plan: Plan,
}

impl Star {
    fn open(ours: &Ours<'_>, receivers: u32, addresses: u32) -> Result<Self> {
        let open = |name: String| ours.daemon.options().mode(Mode::Direct).open(&name);
        let sender = open(format!("tx-to-{receivers}"))?;
        let mut plan = Plan { addresses, ..Plan::new(Mac::of_name(sender.name())) };
        let mut ports = Vec::new();
        for n in 0..receivers {
            let mut port = open(format!("rx{n}-of-{receivers}"))?;
            let mac = Mac::of_name(port.name());
            announce_all(&mut port, mac, addresses / receivers)?;
            plan.to.push(mac);
            ports.push(port);
        }
        Ok(Self { sender: Apart(sender), receivers: ports, plan })
    }

    /// The sender is `pvio gen`'s, on one CPU. One thread on the other polls all the receivers, so
    /// that the scheduler is not measured. Returns the Mpps that they checked.
    fn run(&mut self, settings: &Settings) -> Result<f64> {
        let Self { sender, receivers, plan } = self;
        let (_, rate) = on_both_cpus(
            settings,
            |over| pvio_traffic::send(&mut sender.0, &Plan { stop: over.clone(), ..plan.clone() }),
            |_| {
                let mut checkers: Vec<_> = receivers.iter().map(|_| Checker::default()).collect();
                let rate = per_second(settings.time, || {
                    let mut checked = 0;
                    for (port, checker) in receivers.iter_mut().zip(&mut checkers) {
                        let before = checker.tally.checked;
                        port.rxsync()?;
                        checker.check(port.rx(), 256);
                        checked += checker.tally.checked - before;
                    }
                    Ok(checked)
                })?;
                checkers.iter().try_for_each(|checker| ensure_sound(&checker.tally))?;
                Ok(rate)
            },
        )?;
        Ok(rate / 1e6)
    }
}

pub fn direct(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    let mut stars = [Star::open(ours, 4, ADDRESSES)?, Star::open(ours, 1, 1)?];
    let found = bench.race(&mut stars, |star| star.run(settings))?;
    let work = "1024 addresses, 1→4, 60 B";
    bench.figure(work, DIRECT, "Mpps", &found[0], "each header differs");
    bench.figure("one pair, 1→1, 60 B", DIRECT, "Mpps", &found[1], "");
    bench.ratio(work, (DIRECT, &found[0]), (DIRECT.called("one pair"), &found[1]), at_least(0.5));
    Ok(())
}
