// SPDX-License-Identifier: MIT
//! What tenants' rules cost, when they are off and when they are on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pvio_control::Mac;
use pvio_core::{Build, MappedPort, PortId, PortMemory, RxRing, TxRing, View, Wakes};
use pvio_traffic::{Checker, Source};

use crate::load::{SERVED_BATCH, ensure_sound};
use crate::rounds::Bench;
use crate::spread::at_least;
use crate::threads::on_first_cpu;
use crate::who::DIRECT;

/// A port whose body this thread calls.
struct End {
    mapped: Arc<MappedPort>,
    tx: TxRing,
    rx: RxRing,
    source: Source,
    checker: Checker,
    wakes: Wakes,
}

impl End {
    /// Port 1 or 2, which sends to the other.
    fn new(view: &Arc<View>, number: usize) -> Result<Self> {
        let id = PortId::new(number).context("no such port")?;
        // SAFETY: one thread calls the body on this view, and drops its ports afterwards.
        let mapped = unsafe { MappedPort::map(view, id, 1, &PortMemory::create()?) }?;
        mapped.init(1, 0);
        view.publish(id, 1);
        // SAFETY: the only pair.
        let (tx, rx) = unsafe { mapped.slab().rings() }?;
        let [from, to] = [number, 3 - number].map(|it| Mac::of_name(&it.to_string()));
        let source = Source::new(from, to, 60);
        Ok(Self { mapped, tx, rx, source, checker: Checker::default(), wakes: Wakes::default() })
    }

    fn turn(&mut self) {
        self.rx.ring_mut().publish_head();
        self.mapped.rxsync();
        self.rx.ring_mut().fetch_tail();
        self.checker.check(&mut self.rx, SERVED_BATCH);
        self.source.fill(&mut self.tx, SERVED_BATCH);
        self.tx.ring_mut().publish_head();
        self.mapped.txsync(&mut self.wakes);
        self.tx.ring_mut().fetch_tail();
    }
}

/// Mpps with the real body, and with one that has no rules in it. They take short turns.
fn race(time: Duration) -> Result<[f64; 2]> {
    let pair = |build| {
        let (view, _) = View::create(build)?;
        anyhow::Ok(([End::new(&view, 1)?, End::new(&view, 2)?], Duration::ZERO))
    };
    let mut pairs = [pair(Build::Best)?, pair(Build::Unruled)?];
    while pairs[0].1 <= time {
        for (ends, spent) in &mut pairs {
            let start = Instant::now();
            (0..2048).for_each(|turn| ends[turn % 2].turn());
            *spent += start.elapsed();
        }
    }
    let rate = |(ends, spent): &([End; 2], Duration)| {
        ends.iter().try_for_each(|end| ensure_sound(&end.checker.tally))?;
        let checked: u64 = ends.iter().map(|end| end.checker.tally.checked).sum();
        ensure!(checked > 0, "nothing arrived");
        Ok(checked as f64 / spent.as_secs_f64() / 1e6)
    };
    Ok([rate(&pairs[0])?, rate(&pairs[1])?])
}

fn off(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let usable = || {
        ensure!(Build::Unruled.has_avx2(), "this CPU has no AVX2");
        Ok(())
    };
    let without = DIRECT.called("no rules built");
    if bench.optional(without.name, usable()).is_some() {
        let run = || on_first_cpu(settings, || race(settings.time));
        let found = bench.rounds(|round| round.run_for_several(run).map(drop))?;
        let work = "rules off, 60 B";
        bench.figure(work, DIRECT, "Mpps", &found[0], "one thread does all");
        bench.figure(work, without, "Mpps", &found[1], "");
        bench.ratio(work, (DIRECT, &found[0]), (without, &found[1]), at_least(0.98));
    }
    Ok(())
}

pub fn rules(bench: &mut Bench<'_>) -> Result<()> {
    off(bench)?;
    super::guarded::guarded(bench)
}
