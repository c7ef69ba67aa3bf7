// SPDX-License-Identifier: MIT
//! Checking every byte of every test frame, and each sender's order.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use pvio::RxRing;
use serde::{Deserialize, Serialize};

use crate::frame::{Kind, SIZE_MIN, SMALL, noise, place_of, varied, words};
use crate::simd::vectorised;

/// Senders whose order is followed. The frames of any more are only checked one by one.
const STREAMS_MAX: usize = 65536;
/// A mixed stream's numbers wrap round. One that is up to this far behind is late, not far ahead.
const LATE_MAX: u32 = 1 << 28;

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
    addresses: [u64; 2],
    next: u64,
    /// The stream's number and the frame's length.
    identity: u64,
}

impl Stream {
    fn is_mixed(&self) -> bool {
        self.addresses[1] >> 56 == Kind::Mixed as u64
    }

    /// What all frames of a mixed stream have in common, and the 32 bits of this one's number.
    #[inline(always)]
    fn unmixed(self) -> Self {
        Self {
            addresses: varied(self.addresses, (self.next >> 32) as u32),
            next: u64::from(self.next as u32),
            identity: u64::from(self.identity as u32),
        }
    }
}

/// A mask for the last 32 bytes of a small frame, of which the first few may be header.
#[inline(always)]
fn noise_mask(size: usize) -> [u64; 4] {
    static MASK: [[u8; SIZE_MIN]; 2] = [[0; SIZE_MIN], [0xff; SIZE_MIN]];
    words(&MASK.as_flattened()[size - 32..])
}

#[inline(always)]
fn split(header: &[u8; SIZE_MIN]) -> Stream {
    let [first, second, next, identity] = words(header);
    Stream { addresses: [first, second], next, identity: identity << 8 >> 8 }
}

/// Whether a frame's length and noise are what its header says.
#[inline(always)]
pub(crate) fn is_whole(frame: &[u8]) -> bool {
    let Some(seen) = frame.first_chunk().map(split) else { return false };
    let expected = noise(usize::from(frame[31]).checked_sub(1).unwrap_or(place_of(seen.next)));
    seen.identity >> 32 == frame.len() as u64
        && expected.get(SIZE_MIN..frame.len()) == Some(&frame[SIZE_MIN..])
}

/// How many frames from the first on are small, whole and next in that stream.
#[inline(always)]
fn small_in_order<'a>(stream: Stream, frames: impl Iterator<Item = &'a [u8]>) -> usize {
    let size = (stream.identity >> 32) as usize;
    if !(SIZE_MIN..=SMALL).contains(&size) {
        return 0;
    }
    let is_noise = noise_mask(size);
    let mut header = [stream.addresses[0], stream.addresses[1], stream.next, stream.identity];
    let mut next = stream.next;
    for data in frames {
        if data.len() != size {
            break;
        }
        let (start, end, expected) =
            (words(data), words(&data[size - 32..]), words(&noise(place_of(next))[size - 32..]));
        let wrong: [u64; 4] =
            std::array::from_fn(|i| start[i] ^ header[i] | (end[i] ^ expected[i]) & is_noise[i]);
        if wrong.into_iter().fold(0, |all, word| all | word) != 0 {
            break;
        }
        header = std::array::from_fn(|i| header[i].wrapping_add([0, 0, 1, 0][i]));
        next = next.wrapping_add(1);
    }
    next.wrapping_sub(stream.next) as usize
}

/// How many frames from the first on are whole and next in that mixed stream.
#[inline(always)]
fn mixed_in_order<'a>(stream: Stream, frames: impl Iterator<Item = &'a [u8]>) -> usize {
    let mut next = stream.next as u32;
    for data in frames {
        let size = data.len();
        if size < SIZE_MIN {
            break;
        }
        let [first, second, sequence, identity] = words(data);
        let [first, second] = varied([first, second], (sequence >> 32) as u32);
        let wrong = (first ^ stream.addresses[0])
            | (second ^ stream.addresses[1])
            | u64::from(sequence as u32 ^ next);
        let whole = if size <= SMALL && identity == stream.identity | (size as u64) << 32 {
            let (end, mask) = (words(&data[size - 32..]), noise_mask(size));
            let expected = words(&noise(place_of(sequence))[size - 32..]);
            (0..4).fold(0, |all, i| all | (end[i] ^ expected[i]) & mask[i]) == 0
        } else {
            identity as u32 == stream.identity as u32 && is_whole(data)
        };
        if wrong != 0 || !whole {
            break;
        }
        next = next.wrapping_add(1);
    }
    next.wrapping_sub(stream.next as u32) as usize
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
        let count = ring.space().min(most);
        let mut left = count;
        while left > 0 {
            let usual = self
                .accept_in_order(ring.frames().take(left as usize).map(|frame| frame.data))
                as u32;
            ring.release(usual);
            left -= usual;
            if left > 0 {
                ring.pop().inspect(|frame| self.check_one(frame.data));
                left -= 1;
            }
        }
        count
    }

    /// Checks frames that are not on a port's ring.
    pub fn check_frames(&mut self, mut frames: &[&[u8]]) {
        while let [unusual, rest @ ..] = &frames[self.accept_in_order(frames.iter().copied())..] {
            self.check_one(unusual);
            frames = rest;
        }
    }

    /// The fast path: counts the frames from the first on that continue the current stream.
    #[inline(always)]
    fn accept_in_order<'a>(&mut self, frames: impl Iterator<Item = &'a [u8]>) -> usize {
        let stream = self.current;
        let usual = match stream.is_mixed() {
            true => vectorised(
                #[inline(always)]
                || mixed_in_order(stream, frames),
            ),
            false => vectorised(
                #[inline(always)]
                || small_in_order(stream, frames),
            ),
        };
        self.current.next = self.current.next.wrapping_add(usual as u64);
        self.tally.checked += usual as u64;
        usual
    }

    fn check_one(&mut self, frame: &[u8]) {
        match Kind::of(frame) {
            Some(Kind::Data | Kind::Mixed) => match frame.first_chunk().filter(|_| is_whole(frame))
            {
                Some(header) => self.follow(split(header)),
                None => self.tally.corrupt += 1,
            },
            Some(_) => {}
            None => self.tally.other += 1,
        }
    }

    fn follow(&mut self, seen: Stream) {
        let seen = if seen.is_mixed() { seen.unmixed() } else { seen };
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
        let gap = match seen.is_mixed() {
            true => Some((seen.next as u32).wrapping_sub(self.current.next as u32))
                .filter(|&gap| gap <= u32::MAX - LATE_MAX)
                .map(u64::from),
            false => seen.next.checked_sub(self.current.next),
        };
        if let Some(gap) = gap {
            self.tally.lost = self.tally.lost.saturating_add(gap);
            self.current.next = seen.next.wrapping_add(1);
        } else {
            self.tally.reordered += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use pvio_control::Mac;

    use super::*;
    use crate::frame::{new_header, write};

    #[test]
    fn gaps_and_late_frames_are_counted_where_a_mixed_streams_numbers_wrap_round() {
        let mut header = new_header(Kind::Mixed, Mac::of_name("a"), Mac::of_name("b"), 60);
        let frames = [-3, -2, 1, -1, 2].map(|number: i32| {
            let mut frame = [0; 60];
            header[2] = number.cast_unsigned().into();
            write(header, &mut frame);
            frame
        });
        let mut checker = Checker::default();
        checker.check_frames(&frames.each_ref().map(|frame| &frame[..]));
        assert_eq!(checker.tally, Tally { checked: 5, lost: 2, reordered: 1, ..Tally::default() });
    }
}
