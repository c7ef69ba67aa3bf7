// SPDX-License-Identifier: MIT
//! Frames that a device has sent and the body has not yet taken: the rest of a flood that used up
//! its turn, or frames that a rate limit delays. A slab's frames wait on its ring. A device wants
//! its buffers back at once, so its frames wait here, as copies.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use pvio_core::abi::{GSO_MAX, RING_SLOTS, SLOT_MORE};
use pvio_core::{Bookmark, Leading, MappedPort, Piece, PortId, Reason};

use crate::rules;

/// The most that waits for a rate limit, where 100 ms of the rate would be more.
const PIECES_MAX: usize = RING_SLOTS as usize;
const BYTES_MAX: usize = 4 << 20;
/// A little over the 100 ms of its rate that the body lets wait. The body weighs each leader's queue
/// alone, so with several it would let more wait.
const LONGEST_STAY: Duration = Duration::from_millis(110);
/// The body may read to the end of a cache line.
const PADDING: usize = 63;

/// One leader's queue for one device.
pub struct Held {
    port: Arc<MappedPort>,
    lane: PortId,
    pieces: VecDeque<Piece>,
    /// What each piece points to, and when it came.
    copies: VecDeque<(Vec<u8>, Duration)>,
    bytes: usize,
    bookmark: Bookmark,
}

// SAFETY: the pieces point only into `copies`.
unsafe impl Send for Held {}

fn ends_frame(piece: &Piece) -> bool {
    piece.slot.flags & SLOT_MORE == 0
}

impl Held {
    /// The frames travel in the lanes of the ID `lane`.
    pub fn new(port: &Arc<MappedPort>, lane: PortId) -> Self {
        let (pieces, copies, bookmark) = Default::default();
        Self { port: port.clone(), lane, pieces, copies, bytes: 0, bookmark }
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Whether frames wait only for another turn. The device should then keep its next ones.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.pieces.is_empty() && self.bookmark.due().is_none()
    }

    /// When a rate limit lets the first frame go.
    pub fn due(&self) -> Option<Duration> {
        self.bookmark.due()
    }

    /// Sends frames after those that wait, and keeps what cannot go in this turn.
    ///
    /// # Safety
    /// Each piece, and the 63 bytes after it, must be readable.
    #[inline]
    pub unsafe fn send(&mut self, leading: &mut Leading, mut pieces: &[Piece]) {
        if self.pieces.is_empty() {
            // SAFETY: the caller's promise.
            let taken = unsafe { leading.send(&self.port, self.lane, pieces, &mut self.bookmark) };
            pieces = &pieces[taken..];
        }
        if !pieces.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.keep(pieces) };
        }
    }

    #[cold]
    unsafe fn keep(&mut self, pieces: &[Piece]) {
        let now = rules::now();
        for frame in pieces.split_inclusive(ends_frame) {
            // A chain with no end would swallow the frame that is kept after it.
            if !frame.last().is_some_and(ends_frame) {
                self.port.count_unsent(Reason::BadChain, 1);
                continue;
            }
            for piece in frame {
                // The body drops a piece of any other length without reading it.
                let len = Some(piece.slot.len as usize).filter(|len| (1..=GSO_MAX).contains(len));
                let mut copy = vec![0; len.unwrap_or(0) + PADDING];
                if let Some(len) = len {
                    // SAFETY: the caller's promise, and the copy is longer.
                    unsafe { piece.at.copy_to_nonoverlapping(copy.as_mut_ptr(), len) };
                }
                self.bytes += copy.len();
                self.pieces.push_back(Piece { at: copy.as_ptr(), slot: piece.slot });
                self.copies.push_back((copy, now));
            }
        }
        while self.due().is_some() && (self.pieces.len() > PIECES_MAX || self.bytes > BYTES_MAX) {
            self.drop_oldest();
        }
        if self.pieces.is_empty() {
            self.bookmark = Bookmark::default();
        }
    }

    /// The pieces of the oldest frame.
    fn oldest_len(&self) -> usize {
        1 + self.pieces.iter().take_while(|piece| !ends_frame(piece)).count()
    }

    fn drop_oldest(&mut self) {
        let copies = self.copies.iter().take(self.oldest_len());
        let parts = Vec::from_iter(copies.map(|(copy, _)| &copy[..copy.len() - PADDING]));
        match parts[..] {
            [whole] => self.port.drop_frame(Reason::OverRate, whole),
            _ => self.port.drop_frame(Reason::OverRate, &parts.concat()),
        }
        self.release(parts.len());
    }

    /// Drops the frames that a rate limit has delayed for too long, but for the newest.
    #[inline]
    pub fn drop_stale(&mut self, now: impl Fn() -> Duration) {
        while self.due().is_some()
            && self.oldest_len() < self.pieces.len()
            && self.copies[0].1 + LONGEST_STAY < now()
        {
            self.drop_oldest();
        }
    }

    fn release(&mut self, pieces: usize) {
        self.pieces.drain(..pieces);
        self.bytes -= self.copies.drain(..pieces).map(|(copy, _)| copy.len()).sum::<usize>();
    }

    /// Offers the frames that wait to the body. Returns whether it took any or wants another turn.
    #[inline]
    pub fn resume(&mut self, leading: &mut Leading) -> bool {
        if self.pieces.is_empty() {
            return false;
        }
        let pieces = self.pieces.make_contiguous();
        // SAFETY: each piece lies in its copy, which ends with the padding.
        let taken = unsafe { leading.send(&self.port, self.lane, pieces, &mut self.bookmark) };
        self.release(taken);
        if self.pieces.is_empty() {
            (self.pieces, self.copies) = Default::default();
        }
        taken > 0 || self.has_work()
    }
}

#[cfg(test)]
mod tests {
    use pvio_core::{Build, PortMemory, Rules, Slot, View, Wakes};

    use super::*;
    use crate::leader::device::Sinks;

    /// A port with that limit in bits, whose clock stands still, and which has used its burst.
    fn waiting(bits: u64) -> (Arc<MappedPort>, Held) {
        let (id, view) = (PortId::new(1).unwrap(), View::create(Build::Plain).unwrap().0);
        // SAFETY: only this thread runs the body.
        let port =
            unsafe { MappedPort::map(&view, id, 1, &PortMemory::create().unwrap()) }.unwrap();
        port.init(1, 0);
        port.set_rules(&Rules::NONE.rate(0, bits));
        let mut held = Held::new(&port, id);
        while held.due().is_none() {
            send(&mut held, 60_000, 0);
        }
        (port, held)
    }

    fn send(held: &mut Held, len: u32, flags: u8) {
        static FRAME: [u8; 1 << 16] = [2; _];
        let piece = Piece { at: FRAME.as_ptr(), slot: Slot { len, flags, ..Slot::default() } };
        let leading = &mut Leading { sink: &Sinks::new(), wakes: &mut Wakes::default() };
        // SAFETY: the frame is longer than any valid length that the tests give.
        unsafe { held.send(leading, &[piece]) };
    }

    #[test]
    fn what_waits_for_a_high_rate_is_bounded_and_the_rest_is_counted() {
        for (len, most) in [(60, PIECES_MAX), (60_000, BYTES_MAX / 60_063)] {
            let (port, mut held) = waiting(10_000_000_000);
            let before = port.counters().tx_frames;
            (1..2000).for_each(|_| send(&mut held, len, 0));
            assert_eq!(held.pieces.len(), most);
            let counters = port.counters();
            assert_eq!(
                [counters.tx_frames - before, counters.dropped(Reason::OverRate)],
                [2000 - most as u64; 2]
            );
        }
    }

    #[test]
    fn a_queue_with_small_frames_does_not_starve_another_with_a_large_one() {
        let (port, mut large) = waiting(10_000_000);
        let (mut small, due) = (Held::new(&port, PortId::new(2).unwrap()), large.due().unwrap());
        let leading = &mut Leading { sink: &Sinks::new(), wakes: &mut Wakes::default() };
        for step in 1..=100 {
            port.view().set_clock(due * step / 100 + Duration::from_nanos(1));
            (0..10).for_each(|_| send(&mut small, 200, 0));
            while small.resume(leading) {}
            large.resume(leading);
        }
        assert!(large.is_empty() && !small.is_empty());
    }

    #[test]
    fn of_frames_that_have_stayed_too_long_only_the_newest_is_kept() {
        let start = rules::now();
        let (port, mut held) = waiting(1_000_000);
        (0..2).for_each(|_| send(&mut held, 60, 0));
        held.drop_stale(|| start + LONGEST_STAY);
        assert_eq!(held.pieces.len(), 3);
        held.drop_stale(|| rules::now() + 2 * LONGEST_STAY);
        assert_eq!((held.pieces.len(), port.counters().dropped(Reason::OverRate)), (1, 2));
    }

    #[test]
    fn a_bad_frame_is_neither_read_nor_joined_to_the_next() {
        let (port, mut held) = waiting(1_000_000);
        send(&mut held, u32::MAX, 0);
        send(&mut held, 60, SLOT_MORE);
        send(&mut held, 60, 0);
        assert_eq!((held.pieces.len(), port.counters().dropped(Reason::BadChain)), (3, 1));
        assert!(held.bytes < 61_000);
    }
}
