// SPDX-License-Identifier: MIT
//! Which receive queue gets a frame, and what becomes of a frame that the guest does not take.

use std::sync::atomic::Ordering::Relaxed;

use pvio_core::{Frame, MappedPort, Packet, Plain, Reason};

use super::device::{RX, Vhost};
use crate::frame::flow::{queue_for, spread};
use crate::ports::batch::Batch;

/// A GSO frame is segmented this many segments at a time, so that little work is wasted when the
/// ring fills.
const SEGMENTS_AT_ONCE: usize = 16;

/// The result of offering one frame to the guest.
enum Outcome {
    Delivered,
    /// The ring has no room for the frame yet.
    NoRoom,
    /// The frame is too long for the guest, or needs an offload that the guest lacks.
    Unfit,
    Dropped(Reason),
}

impl Outcome {
    /// Returns the outcome for a batch that holds one frame, or the segments of one frame.
    fn of(batch: Batch) -> Self {
        match batch {
            Batch { unfit: 1.., .. } => Self::Unfit,
            Batch { stalled: 1.., .. } => Self::Dropped(Reason::Refused),
            Batch { left: 1.., .. } => Self::NoRoom,
            _ => Self::Delivered,
        }
    }

    /// Counts the frame if it was dropped. Returns false if it must wait for room.
    fn count_if_dropped(self, port: &MappedPort, frame: &dyn Packet) -> bool {
        match self {
            Self::Delivered => {}
            Self::NoRoom => return false,
            Self::Unfit => port.drop_frame(Reason::TooLong, frame),
            Self::Dropped(why) => port.drop_frame(why, frame),
        }
        true
    }
}

impl Vhost {
    /// Offers the frames in `which` to the receive queue of `pair`. `pairs` is the bitmask of all
    /// running receive queues.
    #[inline]
    fn offer<'a, P: Packet + ?Sized + 'a>(
        &self,
        (pair, pairs): (usize, u64),
        frame: impl Fn(usize) -> &'a P,
        which: u64,
    ) -> Batch {
        let mut batch = Batch::of(which);
        self.with_queue(2 * pair + RX, |queue| {
            queue.receive(frame, &mut batch, pairs.is_power_of_two())
        });
        batch
    }

    /// Spreads the frames in `which` over the receive queues by flow. Returns those that found no
    /// room; the others have been delivered, or counted as dropped.
    #[inline]
    pub(super) fn deliver_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        let pairs = self.pairs(RX);
        if pairs == 0 {
            port.drop_frames(Reason::LinkDown, |i| &frames[i], which);
            return 0;
        }
        spread(frames, which, pairs, |pair, for_pair| {
            self.offer((pair, pairs), |i| &frames[i], for_pair).count_drops(port, |i| &frames[i])
        })
    }

    #[inline]
    fn offer_whole(&self, frame: &dyn Packet) -> Outcome {
        match self.pairs(RX) {
            0 => Outcome::Dropped(Reason::LinkDown),
            pairs => Outcome::of(self.offer((queue_for(frame, pairs), pairs), |_| frame, 1)),
        }
    }

    /// Segments the frame and completes its checksums in software, and offers the segments. It
    /// resumes at the segment where the last call found the ring full.
    #[cold]
    fn offer_segments(&self, frame: Frame) -> Outcome {
        let pairs = self.pairs(RX);
        if pairs == 0 {
            return Outcome::Dropped(Reason::LinkDown);
        }
        let pair = queue_for(&frame, pairs);
        loop {
            let first = self.segments_delivered.load(Relaxed) as u32;
            let numbers = (first..).take(SEGMENTS_AT_ONCE);
            let frames: Vec<_> = numbers.map_while(|nth| frame.finished(nth)).collect();
            if frames.is_empty() {
                return if first > 0 {
                    Outcome::Delivered
                } else {
                    Outcome::Dropped(Reason::Refused)
                };
            }
            let batch = self.offer((pair, pairs), |i| &frames[i], (1 << frames.len()) - 1);
            let delivered = frames.len() - batch.left.count_ones() as usize;
            self.segments_delivered.fetch_add(delivered, Relaxed);
            match Outcome::of(batch) {
                Outcome::Delivered => {}
                Outcome::NoRoom if delivered > 0 => {}
                outcome => return outcome,
            }
        }
    }

    /// Delivers a frame straight from its sender's memory. Returns false if the frame must be
    /// queued in the slab instead.
    #[inline]
    pub(super) fn deliver_direct(&self, port: &MappedPort, frame: &dyn Packet) -> bool {
        match self.offer_whole(frame) {
            // The frame needs its offloads done in software. Its segments may not all find room at
            // once, and a frame can wait only in the slab.
            Outcome::Unfit if frame.slot().flags != 0 => false,
            outcome => outcome.count_if_dropped(port, frame),
        }
    }

    /// Delivers the oldest frame in the slab, in segments if need be. Returns false if it must wait
    /// there, and the next call must then bring the same frame.
    pub(super) fn deliver_queued(&self, port: &MappedPort, frame: Frame) -> bool {
        let begun = self.segments_delivered.load(Relaxed) > 0;
        let outcome = match if begun { Outcome::Unfit } else { self.offer_whole(&frame) } {
            Outcome::Unfit if frame.slot.flags != 0 => self.offer_segments(frame),
            outcome => outcome,
        };
        let done = outcome.count_if_dropped(port, &frame);
        if done {
            self.segments_delivered.store(0, Relaxed);
        }
        done
    }
}
