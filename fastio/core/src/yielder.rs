// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Offering the CPU while polling, since the leader or program that is waited for may share it.

use std::thread;
use std::time::Duration;

use nix::time::ClockId;

/// A yield that took longer than this let another thread run.
const SWITCH: Duration = Duration::from_micros(2);
/// A yield that took longer than this gave the CPU to something that keeps it.
const LONG_ABSENCE: Duration = Duration::from_millis(1);
/// How far back short absences, and earlier pauses, are taken into account.
const MEMORY: Duration = Duration::from_millis(50);
/// A pause ends at a multiple of one of these milliseconds, on the clock that all processes share.
/// Two threads that pause each look to the other like one that keeps the CPU, so unless they start
/// yielding again together they never will.
const PAUSES: [u64; 4] = [16, 64, 256, 1024];

/// Yields the CPU, unless that mostly gives it to a thread that keeps it, such as a compiler. The
/// kernel takes a time slice from whoever yields, so even a thread of the lowest priority would
/// then get much of the caller's time.
#[derive(Debug, Default)]
pub struct Yielder {
    /// The time lately given to threads that soon gave the CPU back. It excuses as much in long
    /// absences.
    well_spent: Duration,
    /// The last pause: its index in `PAUSES`, and its end.
    pause: usize,
    paused_until: Duration,
}

impl Yielder {
    /// May yield. Returns whether another thread ran.
    pub fn offer_cpu(&mut self) -> bool {
        let clock = || ClockId::CLOCK_MONOTONIC.now().map_or(Duration::ZERO, Duration::from);
        let now = clock();
        self.offer_at(now, || {
            thread::yield_now();
            clock().saturating_sub(now)
        })
    }

    fn offer_at(&mut self, now: Duration, leave: impl FnOnce() -> Duration) -> bool {
        let away = (now >= self.paused_until).then(leave);
        let Some(away) = away.filter(|&away| away > SWITCH) else { return false };
        if away <= LONG_ABSENCE {
            self.well_spent = MEMORY.min(self.well_spent + away);
        } else if let Some(left) = self.well_spent.checked_sub(away) {
            self.well_spent = left;
        } else {
            let is_repeated = now < self.paused_until + MEMORY;
            self.pause = if is_repeated { (self.pause + 1).min(PAUSES.len() - 1) } else { 0 };
            let back = (now + away).as_millis() as u64 + 1;
            self.paused_until = Duration::from_millis(back.next_multiple_of(PAUSES[self.pause]));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers the CPU once in each of those milliseconds, to a thread that keeps it for that many
    /// microseconds. Returns when it was taken.
    fn offers(
        yielder: &mut Yielder,
        times: impl IntoIterator<Item = u64>,
        micros: u64,
    ) -> Vec<u64> {
        let is_taken = |&at: &u64| {
            yielder.offer_at(Duration::from_millis(at), || Duration::from_micros(micros))
        };
        times.into_iter().filter(is_taken).collect()
    }

    #[test]
    fn a_thread_that_keeps_the_cpu_is_offered_it_ever_more_rarely_until_it_has_gone() {
        let mut yielder = Yielder::default();
        assert_eq!(offers(&mut yielder, 100..3000, 4000), [100, 112, 128, 256, 1024, 2048]);
        assert_eq!(offers(&mut yielder, 5000..5010, 4000), [5000, 5008]);
    }

    #[test]
    fn two_threads_that_pause_at_different_times_yield_again_together() {
        let resumed = [97, 103].map(|start| offers(&mut Yielder::default(), start..200, 4000)[1]);
        assert_eq!(resumed[0], resumed[1]);
    }

    #[test]
    fn a_few_long_absences_among_many_short_ones_do_not_stop_the_yielding() {
        let mut yielder = Yielder::default();
        assert_eq!(offers(&mut yielder, [90; 100], 50).len(), 100);
        assert_eq!(offers(&mut yielder, [96, 100, 104], 4000), [96, 100]);
    }
}
