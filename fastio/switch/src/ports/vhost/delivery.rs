// SPDX-License-Identifier: MIT
//! Which receive queue gets a frame, and what becomes of a frame that the guest does not take.

use std::sync::atomic::Ordering::Relaxed;

use pvio_core::{Frame, MappedPort, Packet, Plain, Reason};

use super::device::{RX, Vhost};
use super::rings::receive::Batch;
use crate::frame::flow::{queue_for, spread};

/// Segments are made this many at a time, so that little work is wasted when the ring fills.
const SEGMENTS_AT_ONCE: usize = 16;

/// What became of one frame.
enum Fate {
    Delivered,
    Waits,
    /// The guest does not take it as it is.
    Unfit,
    Dropped(Reason),
}

impl Fate {
    /// Of the frame that is all those in the batch.
    fn of(batch: Batch) -> Self {
        match batch {
            Batch { unfit: 1.., .. } => Self::Unfit,
            Batch { stalled: 1.., .. } => Self::Dropped(Reason::Refused),
            Batch { left: 1.., .. } => Self::Waits,
            _ => Self::Delivered,
        }
    }

    /// Counts a drop. Returns false if the frame must wait.
    fn settle(self, port: &MappedPort) -> bool {
        match self {
            Self::Delivered => {}
            Self::Waits => return false,
            Self::Unfit => port.count_drops(Reason::TooLong, 1),
            Self::Dropped(why) => port.count_drops(why, 1),
        }
        true
    }
}

impl Vhost {
    /// Offers the frames in `which` to one of the `pairs` that run.
    #[inline]
    fn offer<'a, P: Packet + ?Sized + 'a>(
        &self,
        (pair, pairs): (usize, u64),
        frame: impl Fn(usize) -> &'a P,
        which: u64,
    ) -> Batch {
        let mut batch = Batch { left: which, unfit: 0, stalled: 0 };
        self.with_queue(2 * pair + RX, |queue| {
            queue.receive(frame, &mut batch, pairs.is_power_of_two())
        });
        batch
    }

    #[inline]
    pub(super) fn deliver_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        let pairs = self.pairs(RX);
        if pairs == 0 {
            port.count_drops(Reason::LinkDown, which.count_ones());
            return 0;
        }
        spread(frames, which, pairs, |pair, theirs| {
            let Batch { left, unfit, stalled } = self.offer((pair, pairs), |i| &frames[i], theirs);
            if unfit | stalled != 0 {
                port.count_drops(Reason::TooLong, unfit.count_ones());
                port.count_drops(Reason::Refused, stalled.count_ones());
            }
            left
        })
    }

    #[inline]
    fn offer_whole(&self, frame: &dyn Packet) -> Fate {
        match self.pairs(RX) {
            0 => Fate::Dropped(Reason::LinkDown),
            pairs => Fate::of(self.offer((queue_for(frame, pairs), pairs), |_| frame, 1)),
        }
    }

    /// Goes on from the segment where the last call found the ring full.
    #[cold]
    fn offer_segments(&self, frame: Frame) -> Fate {
        let pairs = self.pairs(RX);
        if pairs == 0 {
            return Fate::Dropped(Reason::LinkDown);
        }
        let pair = queue_for(&frame, pairs);
        loop {
            let first = self.segments_delivered.load(Relaxed) as u32;
            let numbers = (first..).take(SEGMENTS_AT_ONCE);
            let frames: Vec<_> = numbers.map_while(|nth| frame.finished(nth)).collect();
            if frames.is_empty() {
                return if first > 0 { Fate::Delivered } else { Fate::Dropped(Reason::Refused) };
            }
            let batch = self.offer((pair, pairs), |i| &frames[i], (1 << frames.len()) - 1);
            let delivered = frames.len() - batch.left.count_ones() as usize;
            self.segments_delivered.fetch_add(delivered, Relaxed);
            match Fate::of(batch) {
                Fate::Delivered => {}
                Fate::Waits if delivered > 0 => {}
                fate => return fate,
            }
        }
    }

    /// For a frame that is still in its sender's memory. Returns false if it must go to the slab.
    #[inline]
    pub(super) fn deliver_direct(&self, port: &MappedPort, frame: &dyn Packet) -> bool {
        match self.offer_whole(frame) {
            // Its segments may not all find room at once, and only in the slab can it wait.
            Fate::Unfit if frame.slot().flags != 0 => false,
            fate => fate.settle(port),
        }
    }

    /// For the oldest frame in the slab. Returns false if it must wait there.
    pub(super) fn deliver_queued(&self, port: &MappedPort, frame: Frame) -> bool {
        let begun = self.segments_delivered.load(Relaxed) > 0;
        let fate = match if begun { Fate::Unfit } else { self.offer_whole(&frame) } {
            Fate::Unfit if frame.slot.flags != 0 => self.offer_segments(frame),
            fate => fate,
        };
        let done = fate.settle(port);
        if done {
            self.segments_delivered.store(0, Relaxed);
        }
        done
    }
}
