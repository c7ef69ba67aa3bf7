// SPDX-License-Identifier: MIT
//! Packed virtqueues (virtio 1.2, 2.8).

mod resume;

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;

use virtio_bindings::virtio_ring::{
    VRING_PACKED_EVENT_FLAG_DESC, VRING_PACKED_EVENT_FLAG_DISABLE, VRING_PACKED_EVENT_FLAG_ENABLE,
};

use super::layout::{
    CHAIN_MAX, CHAIN_TOO_LONG, INDIRECT, Layout, NEXT, Used, WRITE, single_span, table_size, visit,
};
use super::memory::{Memory, RingError, Span};

const AVAILABLE: u16 = 1 << 7;
const USED: u16 = 1 << 15;
/// The wrap counter's bit, which a vring base and an event offset keep above the index.
const WRAP: u16 = 1 << 15;

/// A packed ring. A *position* is an index and a wrap counter in one number: it counts through two
/// laps of the ring, and the wrap counter is 1 in the first.
pub struct Packed {
    size: usize,
    table: Span,
    driver: Span,
    device: Span,
    next: usize,
    returned: usize,
}

impl Packed {
    pub fn new(memory: &Memory, size: u16, addresses: [u64; 3]) -> Result<Self, RingError> {
        let size = usize::from(size);
        let table = memory.ring_part(addresses[0], 16 * size, 16)?;
        let driver = memory.ring_part(addresses[1], 4, 4)?;
        let device = memory.ring_part(addresses[2], 4, 4)?;
        Ok(Self { size, table, driver, device, next: 0, returned: 0 })
    }

    /// Decodes a vring base or an event offset. Returns `None` if its index is outside the ring.
    fn position(&self, word: u16) -> Option<usize> {
        let index = usize::from(word & !WRAP);
        (index < self.size).then_some(if word & WRAP != 0 { index } else { self.size + index })
    }

    /// Returns a position's index and wrap counter.
    #[inline]
    fn index_and_wrap(&self, position: usize) -> (usize, bool) {
        if position < self.size { (position, true) } else { (position - self.size, false) }
    }

    #[inline]
    fn after(&self, position: usize) -> usize {
        if position + 1 == 2 * self.size { 0 } else { position + 1 }
    }

    fn distance(&self, from: usize, to: usize) -> usize {
        if to >= from { to - from } else { to + 2 * self.size - from }
    }

    #[inline]
    fn flags(&self, index: usize) -> u16 {
        self.table.load(16 * index + 14)
    }

    #[inline]
    fn is_available(flags: u16, wrap: bool) -> bool {
        flags & (AVAILABLE | USED) == if wrap { AVAILABLE } else { USED }
    }

    /// Packs a used descriptor's length, ID and flags into one word. They are written with one
    /// store, so that a crash cannot leave the descriptor half updated.
    #[inline]
    fn used_word(wrap: bool, id: u16, len: u32, written: bool) -> u64 {
        let flags = if wrap { AVAILABLE | USED } else { 0 } | if written { WRITE } else { 0 };
        u64::from(len) | u64::from(id) << 32 | u64::from(flags) << 48
    }

    #[inline]
    fn mark_used(&self, memory: &Memory, position: usize, buffer: &Used, written: bool) {
        let (index, wrap) = self.index_and_wrap(position);
        self.table.store(16 * index + 8, Self::used_word(wrap, buffer.id, buffer.len, written));
        memory.mark_dirty(self.table, 16 * index + 8, 8);
    }

    /// Changes only the USED flag, so a chain can still be walked until its first descriptor is
    /// used.
    #[inline]
    fn set_used_bit(&self, memory: &Memory, position: usize, used: bool) {
        let (index, wrap) = self.index_and_wrap(position);
        let bit = if wrap == used { USED } else { 0 };
        self.table.store(16 * index + 14, self.flags(index) & !USED | bit);
        memory.mark_dirty(self.table, 16 * index + 14, 2);
    }

    /// Returns the position after the buffers that begin at `start`.
    #[inline]
    fn end_of(&self, start: usize, buffers: &[Used]) -> usize {
        let end =
            start + buffers.iter().map(|buffer| usize::from(buffer.descriptors)).sum::<usize>();
        if end >= 2 * self.size { end - 2 * self.size } else { end }
    }

    /// Marks all of a frame's descriptors as used. It goes backwards, because the guest may take
    /// the frame as soon as its first descriptor is used (2.8.9).
    fn mark_frame(&self, memory: &Memory, start: usize, buffers: &[Used], written: bool) {
        let mut position = self.end_of(start, buffers);
        for buffer in buffers.iter().rev() {
            for _ in 1..buffer.descriptors {
                position = self.distance(1, position);
                self.set_used_bit(memory, position, true);
            }
            position = self.distance(1, position);
            self.mark_used(memory, position, buffer, written);
        }
    }
}

impl Layout for Packed {
    #[inline(always)]
    fn pop(
        &mut self,
        memory: &Memory,
        writable: bool,
        each: &mut impl FnMut(Span) -> Result<(), RingError>,
    ) -> Result<Option<Used>, RingError> {
        let (index, wrap) = self.index_and_wrap(self.next);
        if !Self::is_available(self.flags(index), wrap) {
            return Ok(None);
        }
        // Pairs with the driver's barrier before it sets the first descriptor's flags.
        fence(Acquire);
        let room = self.size - self.distance(self.returned, self.next);
        let (mut position, mut in_table) = (self.next, 0);
        for descriptors in 1..=room as u16 {
            let (address, len, id, flags) = self.table.descriptor(self.index_and_wrap(position).0);
            position = self.after(position);
            if flags & INDIRECT == 0 {
                visit(memory, (address, len, flags), writable, each)?;
            } else {
                let count = table_size(len, flags)?;
                if count > self.size.max(CHAIN_MAX) {
                    break;
                }
                in_table = count as u16;
                for index in 0..count {
                    let (address, len, _, flags) = memory.descriptor(address, index)?;
                    visit(memory, (address, len, flags), writable, each)?;
                }
            }
            if flags & NEXT == 0 {
                self.next = position;
                let visited = descriptors.saturating_add(in_table);
                return Ok(Some(Used { id, descriptors, visited, len: 0, more: false }));
            }
        }
        Err(CHAIN_TOO_LONG)
    }

    #[inline(always)]
    fn pop_singles(
        &mut self,
        memory: &Memory,
        writable: bool,
        expected: usize,
        mut take: impl FnMut(u16, Span) -> bool,
    ) {
        for _ in 0..expected.min(self.size - self.distance(self.returned, self.next)) {
            let (index, wrap) = self.index_and_wrap(self.next);
            if !Self::is_available(self.flags(index), wrap) {
                return;
            }
            // As in `pop`.
            fence(Acquire);
            let (address, len, id, flags) = self.table.descriptor(index);
            if !single_span(memory, (address, len, flags), writable).is_some_and(|it| take(id, it))
            {
                return;
            }
            self.next = self.after(self.next);
        }
    }

    fn unpop(&mut self, buffers: &[Used]) {
        let descriptors: usize = buffers.iter().map(|buffer| usize::from(buffer.descriptors)).sum();
        self.next = self.distance(descriptors, self.next);
    }

    #[inline]
    fn record_taken(&mut self, memory: &Memory) {
        self.set_record(memory, Some(self.next));
    }

    fn resume(&mut self, memory: &Memory, writable: bool, base: u32) -> Result<usize, RingError> {
        if writable {
            self.resume_receive(memory, base as u16).map(|()| 0)
        } else {
            self.resume_transmit(memory, base as u16)
        }
    }

    fn erase_record(&mut self, memory: &Memory) {
        self.set_record(memory, None);
    }

    #[inline]
    fn publish(&mut self, memory: &Memory, buffers: &[Used], written: bool) -> bool {
        // Pairs with the driver's barrier after it reads a descriptor's flags.
        fence(Release);
        let (old, mut position, mut recorded) = (self.returned, self.returned, false);
        for frame in buffers.split_inclusive(|buffer| !buffer.more) {
            if let [only @ Used { descriptors: 1, .. }] = frame {
                self.mark_used(memory, position, only, written);
                position = self.after(position);
                continue;
            }
            let end = self.end_of(position, frame);
            if written {
                self.set_record(memory, Some(end));
                recorded = true;
            }
            self.mark_frame(memory, position, frame, written);
            position = end;
        }
        if recorded {
            // Positions repeat after two laps, when a stale record would be mistaken for a new one.
            self.set_record(memory, None);
        }
        self.returned = position;
        // Pairs with the driver's barrier after it enables interrupts: either it sees the used
        // descriptors, or we see its request.
        fence(SeqCst);
        let event: u32 = self.driver.load(0);
        match event >> 16 & 3 {
            VRING_PACKED_EVENT_FLAG_DISABLE => false,
            VRING_PACKED_EVENT_FLAG_DESC => self
                .position(event as u16)
                .is_none_or(|event| self.distance(old, event) < self.distance(old, position)),
            _ => true,
        }
    }

    fn ask_for_kicks(&mut self, memory: &Memory, on: bool) {
        let flags =
            if on { VRING_PACKED_EVENT_FLAG_ENABLE } else { VRING_PACKED_EVENT_FLAG_DISABLE };
        self.device.store(2, flags as u16);
        memory.mark_dirty(self.device, 2, 2);
    }

    fn base(&self) -> u32 {
        let (index, wrap) = self.index_and_wrap(self.next);
        let word = index as u32 | if wrap { WRAP.into() } else { 0 };
        word << 16 | word
    }

    fn is_blank(&self) -> bool {
        self.table.descriptor(0) == (0, 0, 0, 0)
    }
}
