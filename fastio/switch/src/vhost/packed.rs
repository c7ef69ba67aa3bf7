// SPDX-License-Identifier: MIT
//! Packed virtqueues (virtio 1.2, 2.8).

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;

use virtio_bindings::virtio_ring::{
    VRING_PACKED_EVENT_FLAG_DESC, VRING_PACKED_EVENT_FLAG_DISABLE, VRING_PACKED_EVENT_FLAG_ENABLE,
};

use super::memory::{Memory, Offence, Span};
use super::ring::{CHAIN_MAX, ENDLESS, INDIRECT, Layout, NEXT, Used, WRITE, indirect_table, visit};

const AVAILABLE: u16 = 1 << 7;
const USED: u16 = 1 << 15;
/// In a base and in an event, beside the index.
const WRAP: u16 = 1 << 15;

/// Positions count through two laps. The wrap counter is 1 in the first.
pub struct Packed {
    size: usize,
    table: Span,
    driver: Span,
    device: Span,
    next: usize,
    returned: usize,
}

impl Packed {
    pub fn new(
        memory: &Memory,
        size: u16,
        addresses: [u64; 3],
        base: u32,
    ) -> Result<Self, Offence> {
        let size = usize::from(size);
        let table = memory.ring_part(addresses[0], 16 * size, 16)?;
        let driver = memory.ring_part(addresses[1], 4, 4)?;
        let device = memory.ring_part(addresses[2], 4, 4)?;
        let mut ring = Self { size, table, driver, device, next: 0, returned: 0 };
        let given = ring.position(base as u16);
        ring.next = ring.find_place().or(given).ok_or("a ring's base is outside the ring")?;
        ring.returned = ring.next;
        Ok(ring)
    }

    /// After a crash of ours the front end has no base. But we set or clear USED in each
    /// descriptor that we pass, and the guest leaves that bit as it is, so it changes where we are.
    fn find_place(&self) -> Option<usize> {
        let used = |index| self.flags(index) & USED != 0;
        let mut edges = (1..self.size).filter(|&index| used(index) != used(index - 1));
        match (edges.next(), edges.next()) {
            (None, _) => Some(if used(0) { self.size } else { 0 }),
            (Some(index), None) => Some(if used(0) { index } else { self.size + index }),
            _ => None,
        }
    }

    fn position(&self, word: u16) -> Option<usize> {
        let index = usize::from(word & !WRAP);
        (index < self.size).then_some(if word & WRAP != 0 { index } else { self.size + index })
    }

    /// The index, and the wrap counter.
    #[inline]
    fn split(&self, position: usize) -> (usize, bool) {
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

    /// Length, ID and flags in one store, so that a crash cannot part them.
    #[inline]
    fn mark_used(&self, memory: &Memory, position: usize, buffer: &Used, written: bool) {
        let (index, wrap) = self.split(position);
        let flags = if wrap { AVAILABLE | USED } else { 0 } | if written { WRITE } else { 0 };
        self.table.store(
            16 * index + 8,
            u64::from(buffer.len) | u64::from(buffer.id) << 32 | u64::from(flags) << 48,
        );
        memory.mark_dirty(self.table, 16 * index + 8, 8);
    }
}

impl Layout for Packed {
    #[inline(always)]
    fn pop(
        &mut self,
        memory: &Memory,
        writable: bool,
        each: &mut impl FnMut(Span) -> Result<(), Offence>,
    ) -> Result<Option<Used>, Offence> {
        let (index, wrap) = self.split(self.next);
        if self.flags(index) & (AVAILABLE | USED) != if wrap { AVAILABLE } else { USED } {
            return Ok(None);
        }
        // Pairs with the driver's barrier before it sets the first descriptor's flags.
        fence(Acquire);
        let room = self.size - self.distance(self.returned, self.next);
        let (mut position, mut in_table) = (self.next, 0);
        for descriptors in 1..=room.min(CHAIN_MAX) as u16 {
            let (address, len, id, flags) = self.table.descriptor(self.split(position).0);
            position = self.after(position);
            if flags & INDIRECT == 0 {
                visit(memory, (address, len, flags), writable, each)?;
            } else {
                let (table, count) = indirect_table(memory, address, len, flags)?;
                if count > CHAIN_MAX {
                    break;
                }
                in_table = count as u16;
                for (address, len, _, flags) in (0..count).map(|index| table.descriptor(index)) {
                    visit(memory, (address, len, flags), writable, each)?;
                }
            }
            if flags & NEXT == 0 {
                self.next = position;
                let visited = descriptors + in_table;
                return Ok(Some(Used { id, descriptors, visited, len: 0, more: false }));
            }
        }
        Err(ENDLESS)
    }

    fn unpop(&mut self, buffers: &[Used]) {
        let descriptors: usize = buffers.iter().map(|it| usize::from(it.descriptors)).sum();
        self.next = self.distance(descriptors, self.next);
    }

    #[inline]
    fn publish(&mut self, memory: &Memory, buffers: &[Used], written: bool) -> bool {
        // Pairs with the driver's barrier after it reads a descriptor's flags.
        fence(Release);
        let (old, mut position) = (self.returned, self.returned);
        for frame in buffers.split_inclusive(|buffer| !buffer.more) {
            // The guest may take the frame once its first descriptor is used, so that comes last.
            let first = position;
            for buffer in frame {
                for _ in 0..buffer.descriptors {
                    if position != first {
                        self.mark_used(memory, position, buffer, written);
                    }
                    position = self.after(position);
                }
            }
            self.mark_used(memory, first, &frame[0], written);
        }
        self.returned = position;
        // Pairs with the driver's barrier after it asks for interrupts: it sees the flags, or we see that.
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
        let (index, wrap) = self.split(self.next);
        let word = index as u32 | if wrap { WRAP.into() } else { 0 };
        word << 16 | word
    }

    fn is_blank(&self) -> bool {
        self.table.descriptor(0) == (0, 0, 0, 0)
    }
}
