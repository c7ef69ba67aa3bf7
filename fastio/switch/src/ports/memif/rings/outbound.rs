// SPDX-License-Identifier: MIT
//! Moves frames from the switch into a ring on which the peer receives.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Duration;

use pvio_core::Packet;
use pvio_core::abi::CHAIN_MAX;

use super::backoff::{Backoff, LONGEST};
use super::ring::{Descriptor, Ring, RingError};
use crate::frame::flow::bits;
use crate::leader::device::BURST;
use crate::ports::batch::{Batch, StallTimer};
use crate::ports::span::Span;
use crate::sys::eventfd;

pub struct Outbound {
    ring: Ring,
    /// The buffers for a burst or for a chain, each cut to what it will hold. It never outgrows its
    /// initial capacity.
    buffers: Vec<(Descriptor, Span)>,
    /// The slots that have been filled and not yet published.
    filled: usize,
    stall: StallTimer,
    backoff: Backoff,
}

impl Outbound {
    pub fn new(ring: Ring) -> Self {
        let (stall, backoff) = Default::default();
        Self { ring, buffers: Vec::with_capacity(BURST.max(CHAIN_MAX)), filled: 0, stall, backoff }
    }

    /// Takes the next empty buffer for at most `len` bytes, and returns how many it holds. The slot
    /// must be ready.
    #[inline(always)]
    fn reserve(&mut self, len: u32) -> Result<u32, RingError> {
        let empty = self.ring.empty_buffer(self.filled + self.buffers.len());
        let descriptor = Descriptor { has_next: len > empty.len, len: len.min(empty.len), ..empty };
        let span = self.ring.bytes(descriptor)?;
        span.prefetch_to_write(0);
        self.buffers.push((descriptor, span));
        Ok(span.len)
    }

    #[inline(always)]
    fn has_ready_slot(&self) -> bool {
        self.filled + self.buffers.len() < self.ring.ready
    }

    /// Writes the batch's first frames, for as long as each fits one buffer.
    #[inline(always)]
    fn write_singles<'a, P: Packet + ?Sized + 'a>(
        &mut self,
        frame: &impl Fn(usize) -> &'a P,
        batch: &mut Batch,
    ) -> Result<(), RingError> {
        // All the buffers are found first, so that their cache lines are fetched in parallel.
        self.buffers.clear();
        for len in bits(batch.left).map(|i| frame(i).slot().len) {
            if !self.has_ready_slot() {
                break;
            }
            if self.reserve(len)? < len {
                self.buffers.pop();
                break;
            }
        }
        let (all, buffers) = (batch.left, &self.buffers);
        let mut ahead = bits(all).zip(buffers).skip(1);
        for (i, &(descriptor, span)) in bits(all).zip(buffers) {
            if let Some((next, (_, buffer))) = ahead.next().filter(|(_, it)| it.1.len > 64) {
                frame(next).prefetch();
                (64..buffer.len as usize).step_by(64).for_each(|at| buffer.prefetch_to_write(at));
            }
            // SAFETY: the span is as long as the frame.
            unsafe { frame(i).copy_to(span.at, 0, span.len as usize) };
            self.ring.write(self.filled, descriptor);
            self.filled += 1;
            batch.left &= batch.left - 1;
        }
        Ok(())
    }

    /// Writes the batch's first frame into as many buffers as it needs, or marks it as unfit.
    /// Returns false if it must wait for more buffers.
    #[inline(never)]
    fn write_chain(
        &mut self,
        frame: &(impl Packet + ?Sized),
        batch: &mut Batch,
    ) -> Result<bool, RingError> {
        let (mut needed, most) = (frame.slot().len, CHAIN_MAX.min(self.ring.size));
        self.buffers.clear();
        self.ring.fetch(self.filled + most)?;
        while needed > 0 && self.buffers.len() < most {
            if !self.has_ready_slot() {
                return Ok(false);
            }
            needed -= self.reserve(needed)?;
        }
        if needed > 0 {
            batch.unfit |= 1 << batch.left.trailing_zeros();
            self.buffers.clear();
        }
        let mut at = 0;
        for &(descriptor, span) in &self.buffers {
            // SAFETY: together the spans are as long as the frame.
            unsafe { frame.copy_to(span.at, at, span.len as usize) };
            self.ring.write(self.filled, descriptor);
            (at, self.filled) = (at + span.len as usize, self.filled + 1);
        }
        batch.left &= batch.left - 1;
        Ok(true)
    }

    #[inline(always)]
    fn write_all<'a, P: Packet + ?Sized + 'a>(
        &mut self,
        frame: impl Fn(usize) -> &'a P,
        batch: &mut Batch,
    ) -> Result<(), RingError> {
        let count = batch.left.count_ones() as usize;
        self.ring.fetch(count)?;
        self.ring.prefetch(count.min(self.ring.ready), true);
        loop {
            self.write_singles(&frame, batch)?;
            if batch.left == 0
                || self.filled >= self.ring.ready
                || !self.write_chain(frame(batch.left.trailing_zeros() as usize), batch)?
            {
                return Ok(());
            }
        }
    }

    /// Writes the frames that are left in the batch, up to the first that finds no room, and
    /// interrupts the peer if it wants that.
    #[inline]
    pub fn receive<'a, P: Packet + ?Sized + 'a>(
        &mut self,
        frame: impl Fn(usize) -> &'a P,
        batch: &mut Batch,
        only_queue: bool,
    ) -> Result<(), RingError> {
        let written = self.write_all(frame, batch);
        let filled = std::mem::take(&mut self.filled);
        if filled > 0 {
            self.ring.publish(filled);
            self.backoff.reset();
            // Either the peer sees the new index, or we see that it has unmasked its interrupt.
            fence(SeqCst);
            if self.ring.wants_interrupt() {
                eventfd::ring(&self.ring.interrupt);
            }
        }
        // A peer need not fill its ring, so a chain may wait for buffers that never come.
        self.stall.judge(batch, filled > 0 || only_queue && self.ring.ready == 0);
        self.ring.check_files().and(written)
    }

    /// When to look for room again. memif has no interrupt for that.
    pub fn wake_after(&mut self) -> Duration {
        self.backoff.next(LONGEST)
    }
}
