// SPDX-License-Identifier: MIT
//! Checking every byte of every test frame, and each sender's order.

use std::collections::HashMap;

use pvio::RxRing;
use serde::{Deserialize, Serialize};

use crate::frame::{Kind, SIZE_MIN, SMALL, noise};

/// Senders whose order is followed. The frames of any more are only checked one by one.
const STREAMS_MAX: usize = 65536;

/// What a receiver has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Test frames that were whole.
    pub checked: u64,
    /// Gaps in a sender's numbers, after its first frame that arrived.
    pub lost: u64,
    /// Test frames with a wrong byte or length.
    pub corrupt: u64,
    /// Whole frames that came after a later one, or twice.
    pub reordered: u64,
    /// Frames that `pvio gen` did not make.
    pub other: u64,
}

/// The header that a sender's next frame should have.
#[derive(Clone, Copy, Default)]
struct Stream {
    addresses: u128,
    next: u64,
    /// The stream's number and the frame's length.
    identity: u64,
}

#[inline(always)]
fn split(header: &[u8; SIZE_MIN]) -> Stream {
    let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| header[at + i]));
    Stream {
        addresses: u128::from_le_bytes(std::array::from_fn(|i| header[i])),
        next: word(16),
        identity: word(24),
    }
}

/// For a frame that has its header: whether the rest is right.
#[inline(always)]
pub(crate) fn is_whole(frame: &[u8]) -> bool {
    let Some(seen) = frame.first_chunk().map(split) else { return false };
    let (size, expected) = (frame.len(), noise(seen.next));
    if seen.identity >> 32 != size as u64 || size > expected.len() {
        return false;
    }
    // Two overlapping blocks of fixed size compare without a call.
    let same = |at: usize| frame[at..at + 16] == expected[at..at + 16];
    if (SIZE_MIN + 16..=SMALL).contains(&size) {
        same(SIZE_MIN) & same(size - 16)
    } else {
        frame[SIZE_MIN..] == expected[SIZE_MIN..size]
    }
}

/// Checks frames from any number of senders.
#[derive(Default)]
pub struct Checker {
    /// The counts so far.
    pub tally: Tally,
    current: Stream,
    /// By stream number. The entry for `current` is stale.
    others: HashMap<u32, Stream>,
}

impl Checker {
    /// Checks up to `most` frames, releases them, and returns how many.
    pub fn check(&mut self, ring: &mut RxRing, most: u32) -> u32 {
        let (mut current, mut usual) = (self.current, 0);
        let count = ring.space().min(most);
        for frame in ring.frames().take(count as usize) {
            let expected = |seen: Stream| {
                (seen.addresses == current.addresses)
                    & (seen.next == current.next)
                    & (seen.identity == current.identity)
            };
            if frame.data.first_chunk().map(split).is_some_and(expected) && is_whole(frame.data) {
                current.next += 1;
                usual += 1;
            } else {
                self.current = current;
                self.check_unusual(frame.data);
                current = self.current;
            }
        }
        self.current = current;
        self.tally.checked += usual;
        ring.release(count);
        count
    }

    #[cold]
    fn check_unusual(&mut self, frame: &[u8]) {
        match Kind::of(frame) {
            Some(Kind::Data) => match frame.first_chunk().filter(|_| is_whole(frame)) {
                Some(header) => self.follow(split(header)),
                None => self.tally.corrupt += 1,
            },
            Some(_) => {}
            None => self.tally.other += 1,
        }
    }

    fn follow(&mut self, seen: Stream) {
        let (number, current) = (seen.identity as u32, self.current.identity as u32);
        if self.tally.checked == 0 {
            self.current = seen;
        } else if number != current {
            if self.others.len() < STREAMS_MAX || self.others.contains_key(&current) {
                self.others.insert(current, self.current);
            }
            self.current = self.others.get(&number).copied().unwrap_or(seen);
        }
        if seen.addresses != self.current.addresses {
            self.tally.corrupt += 1;
            return;
        }
        self.tally.checked += 1;
        if seen.next < self.current.next {
            self.tally.reordered += 1;
        } else {
            self.tally.lost = self.tally.lost.saturating_add(seen.next - self.current.next);
            self.current.next = seen.next.wrapping_add(1);
        }
    }
}
