// SPDX-License-Identifier: MIT
//! How long a leader with no work polls before it sleeps.
//!
//! Sleeping costs CPU time and delays the next frame, so a short gap is cheaper to poll through.
//! For each of a few time limits, the leader keeps a moving average of what polling for that long
//! would have gained over its recent gaps, and it uses the best.

use super::Nanos;

/// The limits are `--spin`, half of that, a quarter, and so on.
const LIMITS: usize = 7;
/// A sleep and a wake-up are taken to be as bad as polling for this percentage of `--spin`.
const SLEEP_COST_PERCENT: Nanos = 30;
/// Roughly how many gaps an average remembers.
const MEMORY: i64 = 16;
/// A gap that was slept through includes the time to wake up, so it may look too long only because
/// the leader slept. After this many of those, the leader polls anyway to find out.
const PROBE_EVERY: u32 = 128;

pub struct Polling {
    spin: Nanos,
    sleep_cost: Nanos,
    gains: [i64; LIMITS],
    limit: Nanos,
    is_probing: bool,
    sleeps: u32,
}

impl Polling {
    pub fn new(spin: Nanos) -> Self {
        let sleep_cost = spin / 100 * SLEEP_COST_PERCENT;
        Self { spin, sleep_cost, gains: [0; LIMITS], limit: 0, is_probing: false, sleeps: 0 }
    }

    /// How long to poll in the next gap. It is never more than `--spin`.
    pub fn limit(&self) -> Nanos {
        self.limit
    }

    /// Learns that the leader had no work for that long.
    #[inline]
    pub fn record(&mut self, gap: Nanos) {
        for (halvings, average) in self.gains.iter_mut().enumerate() {
            let limit = self.spin >> halvings;
            let gain =
                if gap <= limit { self.sleep_cost as i64 - gap as i64 } else { -(limit as i64) };
            *average += (gain - *average) / MEMORY;
        }
        let slept = gap > self.limit;
        self.sleeps = (self.sleeps + u32::from(slept)) % PROBE_EVERY;
        self.is_probing = if slept { self.sleeps == 0 } else { self.is_probing };
        self.limit = self.best_limit().max(if self.is_probing { self.sleep_cost } else { 0 });
    }

    /// The longest limit that gains nearly as much as any, or 0 if none gains.
    fn best_limit(&self) -> Nanos {
        let best = self.gains.into_iter().fold(0, i64::max);
        let enough = best - best / 16;
        self.gains
            .iter()
            .position(|&gain| gain > enough)
            .map_or(0, |halvings| self.spin >> halvings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Nanos = 1000;

    /// Runs through those gaps again and again, with `wake_up` added to each that is slept through.
    /// Returns the percentages of the gaps that were polled through, and of the time spent polling.
    fn run(polling: &mut Polling, micros: &[Nanos], wake_up: Nanos) -> (Nanos, Nanos) {
        let (mut hits, mut polled, mut total) = (0, 0, 0);
        for gap in micros.iter().cycle().take(10_000).map(|micros| micros * MICRO) {
            let is_hit = gap <= polling.limit();
            hits += Nanos::from(is_hit);
            polled += gap.min(polling.limit());
            total += gap;
            polling.record(if is_hit { gap } else { gap + wake_up * MICRO });
        }
        (hits / 100, polled * 100 / total)
    }

    fn by_default() -> Polling {
        Polling::new(100 * MICRO)
    }

    #[test]
    fn steady_slow_traffic_is_slept_through_even_after_fast_traffic() {
        for gaps in [&[45][..], &[20, 70, 40, 50], &[1000]] {
            let mut polling = by_default();
            run(&mut polling, &[1], 0);
            let (_, time) = run(&mut polling, gaps, 0);
            assert!(time <= 1, "{time}% for {gaps:?}");
        }
    }

    #[test]
    fn requests_and_replies_are_polled_even_if_sleeping_makes_them_look_slow() {
        for wake_up in [0, 10, 200] {
            let mut polling = by_default();
            run(&mut polling, &[1000], 0);
            let (hits, _) = run(&mut polling, &[10, 20, 14], wake_up);
            assert!(hits >= 98, "{hits}% with {wake_up}");
        }
    }

    #[test]
    fn a_quick_reply_to_a_rare_request_is_polled_for_but_the_next_request_is_not() {
        assert_eq!(run(&mut by_default(), &[2, 1000], 0), (49, 0));
    }

    #[test]
    fn spin_bounds_the_polling_and_a_larger_one_polls_through_longer_gaps() {
        assert_eq!(run(&mut Polling::new(0), &[1], 0), (0, 0));
        let mut polling = Polling::new(1000 * MICRO);
        assert_eq!(run(&mut polling, &[200], 0).0, 99);
        assert_eq!(polling.limit(), 1000 * MICRO);
    }
}
