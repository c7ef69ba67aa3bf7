// SPDX-License-Identifier: MIT
//! When a leader gives a port to another leader. Only a busy leader decides, so an idle one never
//! wakes up for it. A load is the percentage of the time that went on turns with work.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Nanos;

/// How long a load is measured for.
const PERIOD: Nanos = 50_000_000;
/// A leader keeps its ports until it has had this load for `PATIENCE` periods in a row.
const BUSY: u64 = 40;
const PATIENCE: u32 = 3;
/// A move must take at least this much off the higher of the two leaders' loads.
const WORTHWHILE: u64 = 10;
/// How long a port that has moved stays with its new leader.
pub const SETTLING: Nanos = 1_000_000_000;

/// A leader's load, for other threads to read. The leader writes it often, so it has cache lines of
/// its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Load {
    percent: AtomicU64,
    measured_at: AtomicU64,
    busy_time: AtomicU64,
}

impl Load {
    /// All the time that has gone on turns with work.
    pub fn busy_time(&self) -> Nanos {
        self.busy_time.load(Relaxed)
    }

    pub fn set_busy_time(&self, time: Nanos) {
        self.busy_time.store(time, Relaxed);
    }

    /// A leader that has not measured lately is asleep.
    fn get(&self, now: Nanos) -> u64 {
        let is_fresh = now < self.measured_at.load(Relaxed) + 2 * PERIOD;
        if is_fresh { self.percent.load(Relaxed) } else { 0 }
    }

    fn set(&self, percent: u64, now: Nanos) {
        self.percent.store(percent, Relaxed);
        self.measured_at.store(now, Relaxed);
    }
}

/// What one of a leader's ports has cost in a period.
pub struct Usage<P> {
    pub port: P,
    pub time: Nanos,
    pub may_move: bool,
}

/// One leader's side of the balancing.
pub struct Balancer {
    leader: usize,
    period_start: Nanos,
    busy_periods: u32,
}

impl Balancer {
    pub fn new(leader: usize) -> Self {
        Self { leader, period_start: 0, busy_periods: 0 }
    }

    pub fn is_due(&self, now: Nanos) -> bool {
        now - self.period_start >= PERIOD
    }

    /// Ends a period that is due, and publishes the leader's load among `loads`. Returns a port to
    /// give away, and the leader to give it to.
    pub fn end_period<P>(
        &mut self,
        now: Nanos,
        loads: &[Load],
        ports: impl Iterator<Item = Usage<P>> + Clone,
    ) -> Option<(P, usize)> {
        let length = now - std::mem::replace(&mut self.period_start, now);
        let percent = |time: Nanos| time * 100 / length;
        let ours = percent(ports.clone().map(|usage| usage.time).sum());
        loads[self.leader].set(ours, now);
        self.busy_periods = if ours >= BUSY { PATIENCE.min(self.busy_periods + 1) } else { 0 };
        if self.busy_periods < PATIENCE {
            return None;
        }
        let (theirs, other) = loads.iter().map(|load| load.get(now)).zip(0..).min()?;
        let higher_after = |usage: &Usage<P>| {
            let load = percent(usage.time);
            (ours - load).max(theirs + load)
        };
        let best = ports.filter(|usage| usage.may_move).min_by_key(higher_after)?;
        if higher_after(&best) + WORTHWHILE > ours {
            return None;
        }
        // Until the other has measured, this keeps a third leader from choosing it too.
        loads[other].set(theirs + percent(best.time), now);
        self.busy_periods = 0;
        Some((best.port, other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs leaders whose ports have those loads for that many periods. A port of load 33 may not
    /// move. Returns where the ports end up, and how many moves there were.
    fn run<const N: usize>(start: [&[u64]; N], periods: u64) -> ([Vec<u64>; N], usize) {
        let (mut ports, mut moves) = (start.map(<[u64]>::to_vec), 0);
        let loads = [(); N].map(|()| Load::default());
        let mut balancers: [_; N] = std::array::from_fn(Balancer::new);
        for now in (1..=periods).map(|period| period * PERIOD) {
            for (leader, balancer) in balancers.iter_mut().enumerate().rev() {
                let usage = ports[leader].iter().enumerate().map(|(port, &load)| Usage {
                    port,
                    time: load * PERIOD / 100,
                    may_move: load != 33,
                });
                if let Some((port, to)) = balancer.end_period(now, &loads, usage) {
                    let load = ports[leader].remove(port);
                    ports[to].push(load);
                    moves += 1;
                }
            }
        }
        (ports, moves)
    }

    #[test]
    fn busy_ports_end_up_apart_and_stay_there() {
        assert_eq!(run([&[45, 2, 50], &[]], 100), ([vec![45, 2], vec![50]], 1));
    }

    #[test]
    fn nothing_moves_for_a_burst_a_light_load_or_a_small_gain() {
        assert_eq!(run([&[45, 50], &[]], u64::from(PATIENCE) - 1).1, 0);
        for ports in [[&[15, 15][..], &[]], [&[95, 5], &[]], [&[45, 50], &[45]], [&[33, 33], &[]]] {
            assert_eq!(run(ports, 100).1, 0, "{ports:?}");
        }
    }

    #[test]
    fn two_leaders_do_not_choose_the_same_idle_one() {
        let (ports, moves) = run([&[45, 45], &[45, 45], &[], &[]], PATIENCE.into());
        assert_eq!((ports.map(|ports| ports.len()), moves), ([1; 4], 2));
    }

    #[test]
    fn a_leader_that_fell_asleep_while_busy_counts_as_idle() {
        let load = Load::default();
        load.set(90, PERIOD);
        assert_eq!([2, 3].map(|periods| load.get(periods * PERIOD)), [90, 0]);
    }
}
