// SPDX-License-Identifier: MIT
//! Test frames. After the Ethernet header come:
//!
//! | Bytes | Field |
//! |---|---|
//! | 14–15 | `p`, and the kind |
//! | 16–23 | sequence number; or in a mix, 4 bytes of it, then the numbers of the destination and the source |
//! | 24–27 | stream: a number that a sender picks at random |
//! | 28–30 | the frame's length |
//! | 31 | 0; or for a stamped frame, 1 + its place in the table of noise |
//! | 32– | noise, from a place in that table that otherwise depends on the sequence number |
#![forbid(unsafe_code)]

use std::hash::{BuildHasher, RandomState};

use pvio::{BUF_SIZE, FRAME_MAX, Mode, Port, Slot, TxRing};
use pvio_control::Mac;

use crate::simd::vectorised;

/// The smallest test frame: its header.
pub const SIZE_MIN: usize = 32;
/// Up to here, a frame is its header and its last 32 bytes.
pub(crate) const SMALL: usize = 64;
/// IEEE 802's first type for local experiments.
const ETHER_TYPE: [u8; 2] = [0x88, 0xb5];
const PLACES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Data = b'D',
    Mixed = b'M',
    Announcement = b'A',
    Ping = b'Q',
    Pong = b'R',
}

impl Kind {
    pub fn marker(self) -> [u8; 4] {
        [ETHER_TYPE[0], ETHER_TYPE[1], b'p', self as u8]
    }

    pub fn of(frame: &[u8]) -> Option<Self> {
        let marker = frame.get(12..16)?;
        [Self::Data, Self::Mixed, Self::Announcement, Self::Ping, Self::Pong]
            .into_iter()
            .find(|kind| kind.marker() == marker)
    }
}

#[repr(align(64))]
struct Noise([u8; FRAME_MAX + PLACES * 64]);

static NOISE: Noise = {
    let (mut bytes, mut state, mut i) = ([0; FRAME_MAX + PLACES * 64], 1u64, 0);
    while i < bytes.len() {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        bytes[i] = (state >> 56) as u8;
        i += 1;
    }
    Noise(bytes)
};

/// Numbers that are one apart, or one lap of a ring apart, get different places, so a stale
/// line in a buffer shows.
#[inline(always)]
pub(crate) fn place_of(number: u64) -> usize {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize
}

/// What a frame holds after its header, indexed from the frame's start.
#[inline(always)]
pub(crate) fn noise(place: usize) -> &'static [u8] {
    &NOISE.0[place % PLACES * 64..][..FRAME_MAX]
}

/// A frame's first 32 bytes, as little-endian words.
pub(crate) type Header = [u64; 4];

#[inline(always)]
pub(crate) fn words(bytes: &[u8]) -> [u64; 4] {
    let (words, _) = bytes[..32].as_chunks();
    [words[0], words[1], words[2], words[3]].map(u64::from_le_bytes)
}

/// The header of a new stream's first frame.
pub(crate) fn new_header(kind: Kind, from: Mac, to: Mac, size: usize) -> Header {
    let mut header = [0; SIZE_MIN];
    header[..6].copy_from_slice(&to.0);
    header[6..12].copy_from_slice(&from.0);
    header[12..16].copy_from_slice(&kind.marker());
    header[24..28].copy_from_slice(&(RandomState::new().hash_one(0) as u32).to_le_bytes());
    header[28..].copy_from_slice(&(size as u32).to_le_bytes());
    words(&header)
}

/// Applies [`nth_address`](crate::nth_address) to both addresses in a header's first two words.
/// Doing so again undoes it.
#[inline(always)]
pub(crate) fn varied([first, second]: [u64; 2], numbers: u32) -> [u64; 2] {
    [first ^ u64::from(numbers << 16), second ^ u64::from(numbers >> 16)]
}

#[inline(always)]
fn write_header(header: Header, frame: &mut [u8]) {
    for (bytes, word) in frame[..SIZE_MIN].as_chunks_mut().0.iter_mut().zip(header) {
        *bytes = word.to_le_bytes();
    }
}

/// Writes every byte of a frame.
#[inline(always)]
pub(crate) fn write(header: Header, frame: &mut [u8]) {
    let (size, noise) = (frame.len(), noise(place_of(header[2])));
    if size <= SMALL {
        frame[size - 32..].copy_from_slice(&noise[size - 32..size]);
    } else {
        frame[SIZE_MIN..].copy_from_slice(&noise[SIZE_MIN..size]);
    }
    write_header(header, frame);
}

/// Writes a frame's header, and its noise unless the buffer has that from its last frame.
#[inline(always)]
pub(crate) fn stamp(mut header: Header, frame: &mut [u8]) {
    let (size, place) = (frame.len(), place_of(frame.as_ptr().addr() as u64));
    header[3] |= (1 + place as u64) << 56;
    if words(frame)[3] >> 32 != header[3] >> 32 {
        frame[SIZE_MIN..].copy_from_slice(&noise(place)[SIZE_MIN..size]);
    }
    write_header(header, frame);
}

/// Makes one stream of frames, writing every byte of each.
pub struct Source {
    header: Header,
    size: usize,
    next: u64,
    stamps: bool,
    /// For frames that take several slots.
    large: Vec<u8>,
}

impl Source {
    /// `size` is from [`SIZE_MIN`] to [`FRAME_MAX`].
    pub fn new(from: Mac, to: Mac, size: usize) -> Self {
        Self::of_kind(Kind::Data, from, to, size)
    }

    pub(crate) fn of_kind(kind: Kind, from: Mac, to: Mac, size: usize) -> Self {
        assert!((SIZE_MIN..=FRAME_MAX).contains(&size));
        Self {
            header: new_header(kind, from, to, size),
            size,
            next: 0,
            stamps: false,
            large: vec![0; if size > BUF_SIZE { size } else { 0 }],
        }
    }

    /// Writes a buffer's noise only once, and from then on just the header, as testpmd does.
    pub fn stamping(self, stamps: bool) -> Self {
        Self { stamps, ..self }
    }

    pub(crate) fn readdress(&mut self, to: Mac) {
        let mut first = self.header[0].to_le_bytes();
        first[..6].copy_from_slice(&to.0);
        self.header[0] = u64::from_le_bytes(first);
    }

    /// Whether that frame is an answer to our last.
    pub(crate) fn is_last(&self, frame: &[u8]) -> bool {
        frame.get(16..24) == Some(&self.next.wrapping_sub(1).to_le_bytes())
            && frame.get(24..28) == Some(&(self.header[3] as u32).to_le_bytes())
    }

    /// How many frames it has made.
    pub fn made(&self) -> u64 {
        self.next
    }

    #[inline(always)]
    fn header_of(&self, sequence: u64) -> Header {
        [self.header[0], self.header[1], sequence, self.header[3]]
    }

    /// Gives each buffer the next number.
    #[inline(always)]
    fn numbered<W: Fn(Header, &mut [u8])>(&self, write: W) -> impl FnMut(&mut [u8]) + use<W> {
        let mut header = self.header_of(self.next);
        #[inline(always)]
        move |frame| {
            write(header, frame);
            header[2] += 1;
        }
    }

    pub(crate) fn write_into(&mut self, buffer: &mut [u8]) -> usize {
        write(self.header_of(self.next), &mut buffer[..self.size]);
        self.next += 1;
        self.size
    }

    /// Sends up to `most` frames, in the fastest way that the port has, and returns how many.
    pub fn send(&mut self, port: &mut Port, most: u32) -> Result<u32, pvio::Error> {
        if self.size <= SMALL || port.mode() != Mode::Direct {
            let pushed = self.fill(port.tx(), most);
            return port.txsync().map(|()| pushed);
        }
        let mut header = [0; SIZE_MIN];
        write_header(self.header, &mut header);
        let header = header.first_chunk().expect("it is longer");
        let sent = match self.stamps {
            true => port.send_each(header, most, self.size, self.numbered(stamp))?,
            false => port.send_each(header, most, self.size, self.numbered(write))?,
        };
        self.next += u64::from(sent);
        Ok(sent)
    }

    /// Puts up to `most` frames on the ring, and returns how many.
    pub fn fill(&mut self, ring: &mut TxRing, most: u32) -> u32 {
        let count = most.min(ring.space() / self.size.div_ceil(BUF_SIZE) as u32);
        // One loop for each way of writing, with no choice left inside it.
        match self.size {
            size @ SIZE_MIN..=SMALL => vectorised(
                #[inline(always)]
                || ring.push_each(count, size, self.numbered(write)),
            ),
            size @ ..=BUF_SIZE if self.stamps => ring.push_each(count, size, self.numbered(stamp)),
            size @ ..=BUF_SIZE => ring.write_each(count, size, self.numbered(write)),
            _ => {
                for sequence in self.next..self.next + u64::from(count) {
                    write(self.header_of(sequence), &mut self.large);
                    ring.push_frame(&self.large, Slot::default()).expect("counted above");
                }
                count
            }
        };
        self.next += u64::from(count);
        count
    }
}

/// Broadcasts one frame, so that the switch learns where an address is.
pub fn announce(port: &mut Port, mac: Mac) -> Result<(), pvio::Error> {
    Source::of_kind(Kind::Announcement, mac, Mac::BROADCAST, 60).fill(port.tx(), 1);
    port.txsync()
}
