// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Filling transmit buffers that another core will read, with cached or with non-temporal stores,
//! whichever has been faster. `body/tx/gauge.h` explains why that varies.

use std::arch::x86_64::{__m128i, _mm_load_si128, _mm_mfence, _mm_stream_si128};
use std::time::Instant;

use crate::TxRing;
use crate::abi::BUF_SIZE;

/// A batch of fewer bytes is not worth timing.
const BULK_BYTES: usize = 8192;
/// Shorter frames gain nothing from non-temporal stores.
const BULK_FRAME: usize = 256;
/// One batch in this many uses the slower kind of store, to see whether it is still slower.
const TRIAL: u32 = 64;

#[derive(Debug, Default)]
pub(crate) struct Gauge {
    /// Nanoseconds for each byte, with cached stores and with non-temporal ones.
    cost: [f32; 2],
    batches: u32,
}

impl Gauge {
    fn streams(&mut self) -> bool {
        self.batches = self.batches.wrapping_add(1);
        (self.cost[1] < self.cost[0]) != self.batches.is_multiple_of(TRIAL)
    }

    fn record(&mut self, streamed: bool, sample: f32) {
        let cost = &mut self.cost[usize::from(streamed)];
        // An interrupt or a page fault must not count for much.
        *cost = if *cost == 0.0 { sample } else { 0.75 * *cost + 0.25 * sample.min(2.0 * *cost) };
    }
}

#[repr(align(64))]
struct Scratch([u8; BUF_SIZE]);

impl TxRing {
    /// Does what [`push_each`](Self::push_each) does, for a `fill` that writes every byte and reads
    /// none. On a served port whose leader shares no cache with this core, it is twice as fast.
    #[inline(always)]
    pub fn write_each(&mut self, count: u32, len: usize, mut fill: impl FnMut(&mut [u8])) -> u32 {
        let bulk = (BULK_FRAME..=BUF_SIZE).contains(&len)
            && count.min(self.space()) as usize * len >= BULK_BYTES;
        let Some(gauge) = self.gauge.as_mut().filter(|_| bulk) else {
            return self.push_each(count, len, fill);
        };
        let (streaming, start) = (gauge.streams(), Instant::now());
        let pushed = if streaming {
            let mut scratch = Scratch([0; BUF_SIZE]);
            self.push_buffers(count, len, |buffer| {
                fill(&mut scratch.0[..len]);
                let (from, to) = (scratch.0.as_ptr().cast::<__m128i>(), buffer.cast::<__m128i>());
                for part in 0..len.next_multiple_of(64) / size_of::<__m128i>() {
                    // SAFETY: both have BUF_SIZE bytes and are aligned, and the fence follows.
                    unsafe { _mm_stream_si128(to.add(part), _mm_load_si128(from.add(part))) };
                }
            })
        } else {
            self.push_each(count, len, fill)
        };
        // SAFETY: every x86-64 CPU has it. It also makes the time include the last stores.
        unsafe { _mm_mfence() };
        let sample = start.elapsed().as_nanos() as f32 / (pushed as usize * len) as f32;
        self.gauge.get_or_insert_default().record(streaming, sample);
        pushed
    }

    /// Records that a leader on another core will read the buffers, which lets
    /// [`write_each`](Self::write_each) try non-temporal stores.
    #[doc(hidden)]
    pub fn set_served(&mut self) {
        self.gauge = Some(Gauge::default());
    }
}
