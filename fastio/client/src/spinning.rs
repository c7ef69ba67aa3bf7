// SPDX-License-Identifier: MIT
//! A served program that spins on sync may be keeping the leader off its CPU, and then no sync can
//! succeed until the kernel preempts it. So the library yields after a run of fruitless syncs.
#![forbid(unsafe_code)]

use pvio_core::Yielder;

/// The length of that run while another thread takes the CPU when it is offered, and while none does.
const SHORTEST_RUN: u32 = 16;
const LONGEST_RUN: u32 = 1024;

pub(crate) struct Spinning {
    fruitless: u32,
    run: u32,
    yielder: Yielder,
}

impl Spinning {
    pub fn new() -> Self {
        Self { fruitless: 0, run: LONGEST_RUN, yielder: Yielder::default() }
    }

    /// The program has moved frames, or is about to sleep.
    #[inline]
    pub fn reset(&mut self) {
        self.fruitless = 0;
    }

    /// Counts a sync that moved nothing, and may yield.
    #[inline]
    pub fn count_fruitless(&mut self) {
        self.count_with(Yielder::offer_cpu);
    }

    #[inline]
    fn count_with(&mut self, offer_cpu: impl FnOnce(&mut Yielder) -> bool) {
        self.fruitless += 1;
        if self.fruitless >= self.run {
            let was_taken = offer_cpu(&mut self.yielder);
            self.run = if was_taken { SHORTEST_RUN } else { LONGEST_RUN.min(2 * self.run) };
            self.reset();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many fruitless syncs it takes to yield, when the CPU is then taken or not.
    fn syncs_to_yield(spinning: &mut Spinning, is_taken: bool) -> u32 {
        let mut outcome = Some(is_taken);
        let has_yielded = |_: &u32| {
            spinning.count_with(|_| outcome.take().unwrap());
            outcome.is_none()
        };
        (1..).find(has_yielded).unwrap()
    }

    #[test]
    fn a_program_yields_soon_only_while_another_thread_wants_its_cpu() {
        let (mut spinning, taken) = (Spinning::new(), [false, true, true, false, false, false]);
        let runs = taken.map(|is_taken| syncs_to_yield(&mut spinning, is_taken));
        assert_eq!(runs, [1024, 1024, 16, 16, 32, 64]);
    }
}
