// SPDX-License-Identifier: MIT
//! The peer's side of one ring.

use pvio_fuzz::{SharedFile, Tape};

const BUFFER: usize = 2048;
pub const LOG2_SIZE_MAX: usize = 7;
const RING_SPACE: usize = 4096 + (BUFFER << LOG2_SIZE_MAX);
/// What a client shares of its file. It is no whole number of pages, so the port maps a little more.
pub const REGION: usize = 2 * RING_SPACE + 100;
const FLAGS: usize = 4;
const HEAD: usize = 6;
const TAIL: usize = 64;

pub struct Ring {
    pub at: usize,
    pub size: u16,
    is_client: bool,
    /// Each slot's buffer.
    buffers: Vec<usize>,
    /// The index that the peer moves.
    index: u16,
    /// The first slot that the peer has not taken back or read.
    done: u16,
}

fn load(memory: &mut SharedFile, at: usize) -> u32 {
    Tape(&memory.bytes()[at..]).u32()
}

impl Ring {
    /// Makes the first or the second ring of a client.
    pub fn make(memory: &mut SharedFile, nth: usize, size: u16) -> Self {
        let at = nth * RING_SPACE;
        memory.put(at, &0x3e3_1f20u32.to_le_bytes());
        let buffers = (0..size.into()).map(|slot: usize| at + 4096 + slot * BUFFER).collect();
        Self { at, size, is_client: true, buffers, index: 0, done: 0 }
    }

    /// A ring that the port has made.
    pub fn found(memory: &mut SharedFile, at: usize, size: u16) -> Self {
        let buffer = |slot| load(memory, at + 128 + 16 * usize::from(slot) + 8) as usize;
        let buffers = (0..size).map(buffer).collect();
        Self { at, size, is_client: false, buffers, index: 0, done: 0 }
    }

    /// Where a slot's descriptor and its buffer are.
    fn slot(&self, slot: u16) -> (usize, usize) {
        let position = usize::from(slot % self.size);
        (self.at + 128 + 16 * position, self.buffers[position])
    }

    fn ports_index(&self, memory: &mut SharedFile) -> u16 {
        load(memory, self.at + if self.is_client { TAIL } else { HEAD }) as u16
    }

    /// How many slots the peer may fill or offer.
    pub fn room(&self, memory: &mut SharedFile) -> u16 {
        let lap = if self.is_client { self.size } else { 0 };
        self.ports_index(memory).wrapping_add(lap).wrapping_sub(self.index).min(self.size)
    }

    fn advance(&mut self, memory: &mut SharedFile, slots: u16) {
        self.index = self.index.wrapping_add(slots);
        memory.put(self.at + if self.is_client { HEAD } else { TAIL }, &self.index.to_le_bytes());
    }

    /// Gives the port one descriptor. A client has shared its file twice, as two regions.
    pub fn push(&mut self, memory: &mut SharedFile, has_next: bool, len: u32, offset: usize) {
        let flags = u32::from(has_next) | u32::from(self.is_client && len % 2 == 1) << 16;
        let words = [flags, len, offset as u32].map(u32::to_le_bytes);
        memory.put(self.slot(self.index).0, words.as_flattened());
        self.advance(memory, 1);
    }

    /// Sends a frame in parts of `cut` bytes, if there is room. Returns how many.
    pub fn send(&mut self, memory: &mut SharedFile, frame: &[u8], cut: usize) -> Option<u16> {
        let count = frame.len().div_ceil(cut);
        (1..=self.room(memory).into()).contains(&count).then(|| {
            for (nth, part) in frame.chunks(cut).enumerate() {
                let buffer = self.slot(self.index).1;
                memory.put(buffer, part);
                self.push(memory, nth + 1 < count, part.len() as u32, buffer);
            }
            count as u16
        })
    }

    /// As a client, offers up to that many empty buffers.
    pub fn offer(&mut self, memory: &mut SharedFile, count: u16, len: u32) {
        for _ in 0..count.min(self.room(memory)) * u16::from(self.is_client) {
            let buffer = self.slot(self.index).1;
            memory.put(buffer + len as usize, &[0xee][..usize::from(len < BUFFER as u32)]);
            self.push(memory, false, len, buffer);
        }
    }

    /// Takes all the frames that have come, in buffers that were offered with `offered` bytes.
    pub fn receive(&mut self, memory: &mut SharedFile, offered: u32) -> Vec<Vec<u8>> {
        let (mut frames, mut frame) = (Vec::new(), Vec::new());
        while self.done != self.ports_index(memory) {
            let (descriptor, buffer) = self.slot(self.done);
            let [flags, len, offset] = [0, 4, 8].map(|at| load(memory, descriptor + at));
            assert_eq!(offset as usize, buffer);
            if self.is_client && offered < BUFFER as u32 {
                assert!(len <= offered && memory.bytes()[buffer + offered as usize] == 0xee);
            }
            frame.extend(&memory.bytes()[buffer..][..len as usize]);
            frames.extend((flags & 1 == 0).then(|| std::mem::take(&mut frame)));
            self.done = self.done.wrapping_add(1);
            self.advance(memory, (!self.is_client).into());
        }
        assert!(frame.is_empty(), "only a part of a frame came");
        frames
    }

    pub fn mask_interrupt(&self, memory: &mut SharedFile, is_masked: bool) {
        memory.put(self.at + FLAGS, &[is_masked.into()]);
    }

    /// Changes an index, the port's record or a field of a descriptor.
    pub fn scribble(&self, memory: &mut SharedFile, tape: &mut Tape) {
        let (index, end) = (u64::from(self.index), memory.bytes().len().min(REGION) as u64);
        let descriptor = self.slot(self.index.wrapping_sub(tape.u8().into())).0;
        let (at, len, value) = match tape.below(4) {
            0 => (self.at + tape.pick(&[HEAD, TAIL, HEAD + 2, TAIL + 2]), 2, tape.near(&[index])),
            1 => (descriptor + tape.pick(&[0, 2]), 2, tape.near(&[0])),
            2 => (descriptor + 4, 4, tape.near(&[0, 65536, end])),
            _ => (descriptor + 8, 4, tape.near(&[0, end, end - 128, self.at as u64 + 128])),
        };
        memory.put(at, &value.to_le_bytes()[..len]);
    }
}
