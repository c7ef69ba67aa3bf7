// SPDX-License-Identifier: MIT
//! Doorbell moderation, which is to a port what interrupt moderation is to a NIC.
//!
//! A light, steady stream is too slow to poll for, yet wakes the leader for each frame. Such a port
//! *naps* instead: it does not ring, and is served on a timer. That would slow down traffic that
//! waits for replies, so the naps go on only while the port keeps the rate that it had without them.

use super::Nanos;

/// Naps end at multiples of this, so that all ports that nap share one wake-up.
const NAP: Nanos = 300_000;
/// A port tries naps after this many wake-ups, if they came less than `DENSE` apart on average.
const WAKE_UPS: u64 = 128;
const DENSE: Nanos = 180_000;
/// Traffic with more bytes than this in one nap is not light, and could fill a window or a queue.
const LIGHT_BYTES: u64 = 24 << 10;
/// How often the rate is checked, and within which percentages of the earlier rate it must be.
const CHECK_EVERY: Nanos = 24 * NAP;
const STEADY: std::ops::RangeInclusive<u64> = 80..=140;
/// After this long the rate is measured again without naps. Traffic that waits for replies may have
/// begun meanwhile, and it cannot show its own rate while it is delayed.
const LONGEST_NAPS: Nanos = 500_000_000;
/// The wait after naps have failed their first check. It grows with each such failure.
const FIRST_WAIT: Nanos = 16_000_000;
const LONGEST_WAIT: Nanos = 2_000_000_000;

/// All that a port has sent and received.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub frames: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Moderation {
    /// While the port naps: its frames a second before that.
    rate: Option<u64>,
    naps_end: Nanos,
    /// The start of the present measurement.
    since: Nanos,
    before: Traffic,
    wake_ups: u64,
    next_try: Nanos,
    /// How long to wait if the next check fails.
    wait: Nanos,
}

impl Moderation {
    /// The port has rung while it was not polled.
    pub fn count_wake_up(&mut self) {
        self.wake_ups += 1;
    }

    /// The port has no work. Returns when its nap ends, or `None` if it should sleep until it rings.
    pub fn nap_until(&mut self, now: Nanos, traffic: impl FnOnce() -> Traffic) -> Option<Nanos> {
        let is_measured = match self.rate {
            Some(_) => now - self.since >= CHECK_EVERY,
            None => self.wake_ups >= WAKE_UPS,
        };
        if is_measured {
            self.judge(now, traffic());
        }
        self.rate.map(|_| (now + 1).next_multiple_of(NAP))
    }

    fn judge(&mut self, now: Nanos, traffic: Traffic) {
        let time = (now - self.since).max(1);
        let per =
            |count: u64, before, period| count.wrapping_sub(before).saturating_mul(period) / time;
        let rate = per(traffic.frames, self.before.frames, 1_000_000_000);
        let is_light = per(traffic.bytes, self.before.bytes, NAP) <= LIGHT_BYTES;
        match self.rate {
            Some(earlier) if is_light && STEADY.contains(&(rate / earlier.div_ceil(100))) => {
                self.wait = 0;
                self.rate.take_if(|_| now >= self.naps_end);
            }
            Some(_) => (self.rate, self.next_try) = (None, now + self.wait),
            None if is_light
                && rate > 0
                && time < self.wake_ups * DENSE
                && now >= self.next_try =>
            {
                (self.rate, self.naps_end) = (Some(rate), now + LONGEST_NAPS);
                self.wait = (4 * self.wait).clamp(FIRST_WAIT, LONGEST_WAIT);
            }
            None => {}
        }
        (self.since, self.before, self.wake_ups) = (now, traffic, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Nanos = 1000;
    const SECOND: Nanos = 1_000_000_000;

    #[derive(Default)]
    struct Model {
        moderation: Moderation,
        now: Nanos,
        traffic: Traffic,
    }

    impl Model {
        /// Runs for ten seconds with frames of that size and gap. A sender that waits starts its gap
        /// only when its frame has been served. Returns the frames and the wake-ups in a second.
        fn run(&mut self, size: u64, gap: Nanos, waits: bool) -> (u64, u64) {
            let (end, mut next) = (self.now + 10 * SECOND, self.now + gap);
            let (first, mut wake_ups) = (self.traffic.frames, 0);
            while self.now < end {
                self.now =
                    self.moderation.nap_until(self.now, || self.traffic).unwrap_or_else(|| {
                        self.moderation.count_wake_up();
                        next
                    });
                wake_ups += 1;
                while next <= self.now {
                    self.traffic.frames += 1;
                    self.traffic.bytes += size;
                    next = gap + if waits { self.now } else { next };
                }
            }
            ((self.traffic.frames - first) / 10, wake_ups / 10)
        }
    }

    #[test]
    fn a_light_steady_stream_is_served_in_batches_until_it_ends() {
        let mut model = Model::default();
        let (frames, wake_ups) = model.run(1500, 50 * MICRO, false);
        assert!(frames == 20_000 && wake_ups < 3600, "{frames} in {wake_ups}");
        let (_, wake_ups) = model.run(0, 10 * SECOND, false);
        assert!(wake_ups * 10 <= 2 * CHECK_EVERY / NAP, "{wake_ups}");
    }

    #[test]
    fn traffic_that_waits_for_replies_keeps_its_rate() {
        for micros in [40, 100] {
            let (frames, _) = Model::default().run(60, micros * MICRO, true);
            assert!(frames * micros >= 990_000, "{frames} with {micros}");
        }
    }

    #[test]
    fn even_the_steadiest_stream_is_measured_again_without_naps() {
        let (_, wake_ups) = Model::default().run(60, 50 * MICRO, false);
        assert!(wake_ups > SECOND / NAP + WAKE_UPS, "{wake_ups}");
    }

    #[test]
    fn sparse_or_heavy_traffic_is_never_delayed() {
        assert_eq!(Model::default().run(60, 200 * MICRO, false), (5000, 5000));
        assert_eq!(Model::default().run(65_000, 50 * MICRO, false), (20_000, 20_000));
    }
}
