// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Offering the CPU while polling, since the leader or program that is waited for may share it.

use std::thread;
use std::time::{Duration, Instant};

/// A yield that took longer than this let another thread run.
const SWITCH: Duration = Duration::from_micros(2);
/// A yield that took longer than this gave the CPU to something that keeps it.
const LONG_ABSENCE: Duration = Duration::from_millis(1);
/// How far back short absences, and earlier pauses, are taken into account.
const MEMORY: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Yields the CPU, unless that mostly gives it to a thread that keeps it, such as a compiler. The
/// kernel takes a time slice from whoever yields, so even a thread of the lowest priority would
/// then get much of the caller's time.
#[derive(Debug, Default)]
pub struct Yielder {
    /// The time lately given to threads that soon gave the CPU back. It excuses as much in long
    /// absences.
    well_spent: Duration,
    pause: Duration,
    paused_until: Option<Instant>,
}

impl Yielder {
    /// May yield. Returns whether another thread ran.
    pub fn offer_cpu(&mut self) -> bool {
        let now = Instant::now();
        self.offer_at(now, || {
            thread::yield_now();
            now.elapsed()
        })
    }

    fn offer_at(&mut self, now: Instant, leave: impl FnOnce() -> Duration) -> bool {
        let away = self.paused_until.is_none_or(|until| now >= until).then(leave);
        let Some(away) = away.filter(|&away| away > SWITCH) else { return false };
        if away <= LONG_ABSENCE {
            self.well_spent = MEMORY.min(self.well_spent + away);
        } else if let Some(left) = self.well_spent.checked_sub(away) {
            self.well_spent = left;
        } else {
            let is_repeated = self.paused_until.is_some_and(|until| now < until + MEMORY);
            self.pause = LONGEST_PAUSE.min(if is_repeated { 4 * self.pause } else { 2 * away });
            self.paused_until = Some(now + away + self.pause);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers the CPU once in each of those milliseconds, to a thread that keeps it for that many
    /// microseconds. Returns when it was taken.
    fn offers(yielder: &mut Yielder, start: Instant, times: &[u64], micros: u64) -> Vec<u64> {
        let is_taken = |&at: &u64| {
            yielder.offer_at(start + Duration::from_millis(at), || Duration::from_micros(micros))
        };
        times.iter().copied().filter(is_taken).collect()
    }

    #[test]
    fn a_thread_that_keeps_the_cpu_is_offered_it_ever_more_rarely_until_it_has_gone() {
        let (start, mut yielder) = (Instant::now(), Yielder::default());
        let taken = offers(&mut yielder, start, &Vec::from_iter(0..2000), 4000);
        assert_eq!(taken, [0, 12, 48, 180, 696, 1700]);
        assert_eq!(offers(&mut yielder, start, &[5000, 5011, 5012], 4000), [5000, 5012]);
    }

    #[test]
    fn a_few_long_absences_among_many_short_ones_do_not_stop_the_yielding() {
        let (start, mut yielder) = (Instant::now(), Yielder::default());
        assert_eq!(offers(&mut yielder, start, &[0; 100], 50).len(), 100);
        assert_eq!(offers(&mut yielder, start, &[5, 9, 13], 4000), [5, 9]);
    }
}
