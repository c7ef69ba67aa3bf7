// SPDX-License-Identifier: MIT
//! Mixed traffic, in which each frame has another size, source, destination and receiver.
#![forbid(unsafe_code)]

use fastrand::Rng;
use pvio::{BUF_SIZE, Slot, TxRing};
use pvio_control::Mac;

use crate::frame::{Header, Kind, SMALL, new_header, stamp, varied, write};
use crate::simd::vectorised;
use crate::{SIZE_MIN, Sizes};

/// The most addresses that a port can have.
pub const ADDRESSES_MAX: u32 = 1 << 16;
/// Frames before the order repeats: several times what a branch predictor can remember.
const PERIOD: usize = 1 << 17;

/// A port's address number `n`: its own, with `n` XORed into the third and fourth bytes. People
/// number ports in the last bytes, so these do not collide with the next port's.
pub fn nth_address(Mac([a, b, c, d, e, f]): Mac, n: u16) -> Mac {
    let [high, low] = n.to_be_bytes();
    Mac([a, b, c ^ high, d ^ low, e, f])
}

/// The choices for one frame.
#[derive(Clone, Copy)]
struct Pick {
    /// The numbers of the destination and the source, as bytes 20 to 23 of the frame have them.
    numbers: u32,
    receiver: u16,
    size_less_one: u16,
}

impl Pick {
    #[inline(always)]
    fn size(self) -> usize {
        usize::from(self.size_less_one) + 1
    }
}

/// `PERIOD` random numbers below `count`, of which no neighbours are equal, nor the first and last.
/// With two to choose from, that would be a pattern, so then they are only random.
fn without_repeats(random: &mut Rng, count: u32) -> Vec<u16> {
    let mut numbers: Vec<u16> = Vec::with_capacity(PERIOD);
    while numbers.len() < PERIOD {
        let number = random.u32(..count) as u16;
        let repeats = numbers.last() == Some(&number)
            || (numbers.len() == PERIOD - 1 && numbers[0] == number);
        if count <= 2 || !repeats {
            numbers.push(number);
        }
    }
    numbers
}

/// The frames for one receiver.
struct Stream {
    header: Header,
    next: u32,
}

impl Stream {
    #[inline(always)]
    fn next_header(&mut self, numbers: u32, size: usize) -> Header {
        let [first, second] = varied([self.header[0], self.header[1]], numbers);
        let sequence = u64::from(self.next) | u64::from(numbers) << 32;
        self.next = self.next.wrapping_add(1);
        [first, second, sequence, u64::from(self.header[3] as u32) | (size as u64) << 32]
    }
}

/// Makes a stream of mixed frames for each receiver, and interleaves them.
pub struct Mix {
    picks: Vec<Pick>,
    streams: Vec<Stream>,
    /// The frames' size, if they all have the same.
    size: Option<usize>,
    made: u64,
    stamps: bool,
    /// For frames that take several slots.
    large: Vec<u8>,
}

impl Mix {
    /// Frames come from the first `addresses` addresses of `from`, which is also the seed. They go
    /// to as many, shared equally among the receivers and rounded up. A group address is not
    /// varied. There must be 1 to [`ADDRESSES_MAX`] addresses and receivers.
    pub fn new(from: Mac, to: &[Mac], sizes: &Sizes, addresses: u32) -> Self {
        let receivers = to.len() as u32;
        assert!([addresses, receivers].iter().all(|count| (1..=ADDRESSES_MAX).contains(count)));
        let random = &mut Rng::with_seed(from.0.iter().fold(0, |all, &b| all << 8 | u64::from(b)));
        let mut shuffled = sizes.in_proportion(PERIOD);
        random.shuffle(&mut shuffled);
        let [source, destination, receiver] = [addresses, addresses.div_ceil(receivers), receivers]
            .map(|count| without_repeats(random, count));
        let pick = |at: usize| {
            let is_group = to[usize::from(receiver[at])].0[0] & 1 != 0;
            let [a, b] = if is_group { [0; 2] } else { destination[at].to_be_bytes() };
            let [c, d] = source[at].to_be_bytes();
            Pick {
                numbers: u32::from_le_bytes([a, b, c, d]),
                receiver: receiver[at],
                size_less_one: (shuffled[at] - 1) as u16,
            }
        };
        let stream = |&to| Stream { header: new_header(Kind::Mixed, from, to, 0), next: 0 };
        Self {
            picks: (0..PERIOD).map(pick).collect(),
            streams: to.iter().map(stream).collect(),
            size: sizes.single(),
            made: 0,
            stamps: false,
            large: vec![0; sizes.largest()],
        }
    }

    /// See [`Source::stamping`](crate::Source::stamping). A buffer's noise is also written again
    /// when its frame's size changes.
    pub fn stamping(self, stamps: bool) -> Self {
        Self { stamps, ..self }
    }

    /// How many frames it has made.
    pub fn made(&self) -> u64 {
        self.made
    }

    pub(crate) fn write_into(&mut self, buffer: &mut [u8]) -> usize {
        let pick = self.picks[self.made as usize % PERIOD];
        let header =
            self.streams[usize::from(pick.receiver)].next_header(pick.numbers, pick.size());
        write(header, &mut buffer[..pick.size()]);
        self.made += 1;
        pick.size()
    }

    /// Puts up to `most` frames on the ring, and returns how many.
    pub fn fill(&mut self, ring: &mut TxRing, most: u32) -> u32 {
        let picks = &self.picks[self.made as usize % PERIOD..];
        let picks = &picks[..picks.len().min(most as usize)];
        let (streams, count) = (&mut self.streams[..], picks.len() as u32);
        // One loop for each way of writing, with no choice left inside it.
        let pushed = match self.size {
            Some(size @ SIZE_MIN..=SMALL) => vectorised(
                #[inline(always)]
                || ring.push_each(count, size, picked(picks, streams, write)),
            ),
            Some(size @ ..=BUF_SIZE) if !self.stamps => {
                ring.write_each(count, size, picked(picks, streams, write))
            }
            _ if self.stamps => push_singly(ring, picks, streams, &mut self.large, stamp),
            _ => push_singly(ring, picks, streams, &mut self.large, write),
        };
        self.made += u64::from(pushed);
        pushed
    }
}

/// Gives each buffer the next pick's frame.
#[inline(always)]
fn picked(
    picks: &[Pick],
    streams: &mut [Stream],
    write: impl Fn(Header, &mut [u8]),
) -> impl FnMut(&mut [u8]) {
    let mut picks = picks.iter();
    #[inline(always)]
    move |frame| {
        let pick = picks.next().expect("one for each buffer");
        write(streams[usize::from(pick.receiver)].next_header(pick.numbers, frame.len()), frame);
    }
}

/// Pushes frames of any sizes until the ring is full, and returns how many.
#[inline(always)]
fn push_singly(
    ring: &mut TxRing,
    picks: &[Pick],
    streams: &mut [Stream],
    large: &mut [u8],
    write_buffer: impl Fn(Header, &mut [u8]),
) -> u32 {
    for (pushed, pick) in picks.iter().enumerate() {
        let size = pick.size();
        if (ring.space() as usize) < size.div_ceil(BUF_SIZE) {
            return pushed as u32;
        }
        let header = streams[usize::from(pick.receiver)].next_header(pick.numbers, size);
        if let Some(buffer) = ring.push(size) {
            write_buffer(header, buffer);
        } else {
            write(header, &mut large[..size]);
            ring.push_frame(&large[..size], Slot::default()).expect("counted above");
        }
    }
    picks.len() as u32
}
