// SPDX-License-Identifier: MIT
//! A driver's side of one virtqueue, split (virtio 1.2, 2.7) or packed (2.8).

use std::collections::VecDeque;

use pvio_fuzz::Tape;

use crate::memory::{Memory, Part, REGION};

const NEXT: u16 = 1;
const WRITE: u16 = 2;
const INDIRECT: u16 = 4;
const AVAILABLE: u16 = 1 << 7;
const USED: u16 = 1 << 15;

/// Where things are in a queue's half of the first region, for up to 1,024 descriptors.
const DRIVER: u64 = 16 << 10;
const DEVICE: u64 = 19 << 10;
const TABLES: u64 = 28 << 10;
const END: u64 = REGION / 2;

struct Buffer {
    parts: Vec<Part>,
    descriptors: u64,
}

pub struct Driver {
    packed: bool,
    writable: bool,
    pub size: u64,
    start: u64,
    /// Descriptors and buffers that were ever offered, and that ever came back.
    offered: (u64, u16),
    returned: (u64, u16),
    waiting: VecDeque<Buffer>,
    /// Where the next indirect table goes.
    free: u64,
}

impl Driver {
    pub fn new(tape: &mut Tape, packed: bool, writable: bool) -> Self {
        let size = 1 << tape.pick(&[3, 0, 1, 2, 5, 8, 10]);
        let size = if packed { size - u64::from(tape.u8()) % size } else { size };
        let (start, waiting) = (if writable { 0 } else { END }, VecDeque::new());
        Self { packed, writable, size, start, offered: (0, 0), returned: (0, 0), waiting, free: 0 }
    }

    /// Of the descriptors, the driver's area and the device's.
    pub fn addresses(&self) -> [u64; 3] {
        [0, DRIVER, DEVICE].map(|it| self.start + it)
    }

    /// What the device may write.
    pub fn device_areas(&self) -> [Part; 2] {
        let [table, _, device] = self.addresses();
        let sizes = if self.packed { [16 * self.size, 4] } else { [0, 6 + 8 * self.size] };
        [table..table + sizes[0], device..device + sizes[1]]
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    fn descriptor_at(&self, position: u64) -> u64 {
        self.start + 16 * (position % self.size)
    }

    fn is_first_lap(&self, position: u64) -> bool {
        (position / self.size).is_multiple_of(2)
    }

    /// `link` is the next descriptor in a split ring, and the buffer's ID in a packed one.
    fn put(&self, memory: &mut Memory, at: u64, part: &Part, flags: u16, link: u64) {
        let words = if self.packed { [link as u16, flags] } else { [flags, link as u16] };
        memory.write(at, &part.start.to_le_bytes());
        memory.write(at + 8, &(part.end.wrapping_sub(part.start) as u32).to_le_bytes());
        memory.write(at + 12, words.map(u16::to_le_bytes).as_flattened());
    }

    /// The parts after the first `direct` go in an indirect table. Returns false if there is no room.
    pub fn offer(&mut self, memory: &mut Memory, parts: Vec<Part>, direct: usize) -> bool {
        let direction = if self.writable { WRITE } else { 0 };
        let (own, others) = parts.split_at(direct.min(parts.len()));
        let mut chain: Vec<_> = own.iter().map(|part| (part.clone(), direction)).collect();
        self.free = if self.is_idle() { self.start + TABLES } else { self.free };
        let table = self.free..self.free + 16 * others.len() as u64;
        chain.extend((!others.is_empty()).then(|| (table.clone(), INDIRECT)));
        let (first, descriptors) = (self.offered.0, chain.len() as u64);
        if first + descriptors > self.returned.0 + self.size || table.end > self.start + END {
            return false;
        }

        // A table need not be aligned.
        self.free = table.end + 1;
        for (i, part) in (0..).zip(others) {
            let next = if !self.packed && i + 1 < others.len() as u64 { NEXT } else { 0 };
            self.put(memory, table.start + 16 * i, part, direction | next, i + 1);
        }
        for (position, (part, flags)) in (first..).zip(chain) {
            let flags = flags | if position + 1 < first + descriptors { NEXT } else { 0 };
            let (flags, link) = match (self.packed, self.is_first_lap(position)) {
                (false, _) => (flags, position + 1),
                (true, true) => (flags | AVAILABLE, first),
                (true, false) => (flags | USED, first),
            };
            self.put(memory, self.descriptor_at(position), &part, flags, link % self.size);
        }
        let entry = self.start + DRIVER + 4 + 2 * (u64::from(self.offered.1) % self.size);
        self.offered = (first + descriptors, self.offered.1.wrapping_add(1));
        if !self.packed {
            memory.write(entry, &((first % self.size) as u16).to_le_bytes());
            memory.write(self.start + DRIVER + 2, &self.offered.1.to_le_bytes());
        }
        self.waiting.push_back(Buffer { parts, descriptors });
        true
    }

    /// The next used buffer, and how much was written into it.
    pub fn take_back(&mut self, memory: &mut Memory) -> Option<(Vec<Part>, u64)> {
        let (position, count) = self.returned;
        let mut word = |at: u64| Tape(&memory.read(&(at..at + 4))).u32();
        let (id, len) = if self.packed {
            let at = self.descriptor_at(position);
            let used = if self.is_first_lap(position) { AVAILABLE | USED } else { 0 };
            let is_used = (word(at + 12) >> 16) as u16 & (AVAILABLE | USED) == used;
            is_used.then(|| (word(at + 12) & 0xffff, word(at + 8)))?
        } else {
            let at = self.start + DEVICE + 4 + 8 * (u64::from(count) % self.size);
            (word(self.start + DEVICE) >> 16 != u32::from(count))
                .then(|| (word(at), word(at + 4)))?
        };
        let buffer = self.waiting.pop_front().expect("a buffer came back that was not offered");
        assert_eq!(u64::from(id), position % self.size, "buffers came back out of order");
        self.returned = (position + buffer.descriptors, count.wrapping_add(1));
        Some((buffer.parts, len.into()))
    }

    /// Asks for interrupts in any way, which breaks no rule.
    pub fn ask_for_interrupts(&self, memory: &mut Memory, tape: &mut Tape) {
        let [flags, event] = if self.packed { [2, 0] } else { [0, 4 + 2 * self.size] };
        memory.write(self.start + DRIVER + flags, &[tape.u8()]);
        memory.write(self.start + DRIVER + event, &tape.array::<2>());
    }

    /// Changes a field of a descriptor, or anything else in the queue.
    pub fn scribble(&self, memory: &mut Memory, tape: &mut Tape) {
        let descriptor = match tape.u8() {
            back @ ..128 => self.descriptor_at(self.offered.0.saturating_sub(1 + u64::from(back))),
            index => self.start + TABLES + 16 * u64::from(index - 128),
        };
        let buffers = memory.buffers();
        let edges = [0, self.start + TABLES, REGION, buffers.start, buffers.end, descriptor];
        let (at, value, len) = match tape.below(8) {
            0 => (descriptor, tape.near(&edges), 8),
            1 => (descriptor + 8, tape.near(&[0, 16 << 10, 64 << 10, REGION, 2 * REGION]), 4),
            2 => (descriptor + 12, tape.u16().into(), 2),
            3 => (descriptor + 14, tape.u16().into(), 2),
            4 => (self.start + DRIVER + 2, tape.near(&[self.offered.1.into(), self.size]), 2),
            5 => (self.start + tape.near(&[DRIVER, DEVICE]), tape.u16().into(), 2),
            6 => {
                // As many copies of one descriptor as any limit allows, or more.
                let copies = memory.read(&(descriptor..descriptor + 16));
                let count = tape.near(&[128, 1024]) as usize;
                return memory.write(tape.pick(&edges), &copies.repeat(count));
            }
            _ => (tape.u16().into(), tape.u64(), 8),
        };
        memory.write(at, &value.to_le_bytes()[..len]);
    }
}
