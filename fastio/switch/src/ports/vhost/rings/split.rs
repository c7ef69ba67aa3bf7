// SPDX-License-Identifier: MIT
//! Split virtqueues (virtio 1.2, 2.7).

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;

use virtio_bindings::virtio_ring::{VRING_AVAIL_F_NO_INTERRUPT, VRING_USED_F_NO_NOTIFY};

use super::layout::{
    BAD_TABLE, CHAIN_MAX, CHAIN_TOO_LONG, INDIRECT, Layout, NEXT, Used, single_span, table_size,
    visit,
};
use super::memory::{Descriptor, Memory, RingError, Span, eviction_pays};
use crate::leader::device::BURST;
use crate::ports::span::EVICT_FROM;
use crate::ports::vhost::features::Features;

/// The byte offsets of the fields that the available and the used ring both have.
const FLAGS: usize = 0;
const INDEX: usize = 2;
const ENTRIES: usize = 4;

/// While a burst is being sent, `avail_event` holds the *record*: the index of the burst's end,
/// minus this lag. A driver takes that for an event long past, or ignores the field (2.7.10). No
/// real event of ours lies so far back, so `resume` can tell the two apart.
const RECORD_LAG: u16 = 0x4000;

pub struct Split {
    size: usize,
    table: Span,
    available: Span,
    used: Span,
    event_index: bool,
    wants_kicks: bool,
    /// The driver goes through its descriptors in order, and [`Span::evict`] helps it on this CPU.
    may_evict: bool,
    /// When the driver last added buffers, a quarter of the ring stayed empty. On a receive ring
    /// that means that it has not got to the frames which we gave it.
    is_short_of_buffers: bool,
    /// The available index, as we last read it.
    offered: u16,
    /// The index of the next buffer to take.
    next: u16,
    /// The used index, as we last published it.
    returned: u16,
}

impl Split {
    pub fn new(
        memory: &Memory,
        size: u16,
        addresses: [u64; 3],
        features: Features,
    ) -> Result<Self, RingError> {
        if !size.is_power_of_two() {
            return Err("a split ring's size is no power of two");
        }
        let size = usize::from(size);
        let table = memory.ring_part(addresses[0], 16 * size, 16)?;
        let available = memory.ring_part(addresses[1], ENTRIES + 2 * size + 2, 2)?;
        let used = memory.ring_part(addresses[2], ENTRIES + 8 * size + 2, 4)?;
        let next = used.load(INDEX);
        Ok(Self {
            size,
            table,
            available,
            used,
            event_index: features.event_index(),
            wants_kicks: false,
            may_evict: features.in_order() && eviction_pays(),
            is_short_of_buffers: false,
            offered: next,
            next,
            returned: next,
        })
    }

    fn store_used(&self, memory: &Memory, offset: usize, value: u16) {
        self.used.store(offset, value);
        memory.mark_dirty(self.used, offset, 2);
    }

    /// Returns the offset of `avail_event`. The used ring has room for it with any features (2.7).
    #[inline]
    fn avail_event_offset(&self) -> usize {
        ENTRIES + 8 * self.size
    }

    /// Reads and checks the available index. Returns whether the guest has added buffers.
    #[inline]
    fn fetch_available(&mut self, memory: &Memory) -> Result<bool, RingError> {
        let offered: u16 = self.available.load(INDEX);
        if offered == self.offered {
            return Ok(false);
        }
        // Pairs with the driver's barrier before it moves the index.
        fence(Acquire);
        let added = offered.wrapping_sub(self.offered);
        if usize::from(added) + usize::from(self.offered.wrapping_sub(self.returned)) > self.size {
            return Err("the available index is more than a ring ahead, or went back");
        }
        self.offered = offered;
        self.is_short_of_buffers = usize::from(offered.wrapping_sub(self.next)) < self.size / 4 * 3;
        if self.wants_kicks && self.event_index {
            self.ask_for_kicks(memory, true);
            fence(SeqCst);
        }
        Ok(true)
    }

    /// Walks a descriptor chain, and calls `each` for its spans. Returns how many of the ring's own
    /// descriptors it occupies, and how many descriptors were read in all.
    #[inline(never)]
    fn walk_chain(
        &self,
        memory: &Memory,
        mut descriptor: Descriptor,
        writable: bool,
        each: &mut impl FnMut(Span) -> Result<(), RingError>,
    ) -> Result<(u16, u16), RingError> {
        let (mut indirect, mut size, mut own) = (None, self.size, 1);
        // The limit is one higher, for the descriptor that points to an indirect table.
        for visited in 1..=self.size.max(CHAIN_MAX) as u16 + 1 {
            let (address, len, flags, mut next) = descriptor;
            if flags & INDIRECT != 0 {
                if indirect.replace(address).is_some() {
                    return Err(BAD_TABLE);
                }
                (size, next) = (table_size(len, flags)?, 0);
            } else {
                visit(memory, (address, len, flags), writable, each)?;
                if flags & NEXT == 0 {
                    return Ok((own, visited));
                }
                own += u16::from(indirect.is_none());
            }
            if usize::from(next) >= size {
                return Err("a descriptor's next is outside its table");
            }
            descriptor = match indirect {
                Some(table) => memory.descriptor(table, next.into())?,
                None => self.table.descriptor(next.into()),
            };
        }
        Err(CHAIN_TOO_LONG)
    }
}

impl Layout for Split {
    #[inline(always)]
    fn pop(
        &mut self,
        memory: &Memory,
        writable: bool,
        each: &mut impl FnMut(Span) -> Result<(), RingError>,
    ) -> Result<Option<Used>, RingError> {
        if self.next == self.offered && !self.fetch_available(memory)? {
            return Ok(None);
        }
        let id: u16 = self.available.load(ENTRIES + 2 * (usize::from(self.next) & (self.size - 1)));
        if usize::from(id) >= self.size {
            return Err("the available ring names a descriptor outside the table");
        }
        let first @ (address, len, flags, _) = self.table.descriptor(id.into());
        let (descriptors, visited) = if flags & (NEXT | INDIRECT) == 0 {
            visit(memory, (address, len, flags), writable, each)?;
            (1, 1)
        } else {
            self.walk_chain(memory, first, writable, each)?
        };
        self.next = self.next.wrapping_add(1);
        Ok(Some(Used { id, descriptors, visited, len: 0, more: false }))
    }

    #[inline(always)]
    fn pop_singles(
        &mut self,
        memory: &Memory,
        writable: bool,
        expected: usize,
        mut take: impl FnMut(u16, Span) -> bool,
    ) {
        if usize::from(self.offered.wrapping_sub(self.next)) < expected {
            // After an error nothing has changed, and `pop` meets it again.
            let _ = self.fetch_available(memory);
        }
        let (table, available, mask, first) =
            (self.table, self.available, self.size - 1, self.next);
        let count = usize::from(self.offered.wrapping_sub(first)).min(expected);
        let entry = |i: usize| ENTRIES + 2 * ((usize::from(first) + i) & mask);
        let evicts = self.may_evict && count >= EVICT_FROM;
        if evicts {
            let id = usize::from(available.load::<u16>(entry(0)));
            (0..count).step_by(4).for_each(|i| table.prefetch(16 * ((id + i) & mask)));
        }
        let mut taken = 0;
        while taken < count {
            let id: u16 = available.load(entry(taken));
            if usize::from(id) > mask {
                break;
            }
            let (address, len, flags, _) = table.descriptor(id.into());
            match single_span(memory, (address, len, flags), writable) {
                Some(span) if take(id, span) => {}
                _ => break,
            }
            // Each line goes once its last entry has been read.
            if evicts && id % 4 == 3 {
                table.evict(16 * usize::from(id));
            }
            if evicts && entry(taken) % 64 == 62 {
                available.evict(entry(taken));
            }
            taken += 1;
        }
        self.next = first.wrapping_add(taken as u16);
    }

    #[inline]
    fn should_evict_frames(&self, count: usize) -> bool {
        self.may_evict && self.is_short_of_buffers && count >= EVICT_FROM
    }

    fn unpop(&mut self, buffers: &[Used]) {
        self.next = self.next.wrapping_sub(buffers.len() as u16);
    }

    #[inline]
    fn record_taken(&mut self, memory: &Memory) {
        self.store_used(memory, self.avail_event_offset(), self.next.wrapping_sub(RECORD_LAG));
    }

    /// Ignores the front end's base, which it cannot know after a crash of ours. We never hold a
    /// buffer from one burst to the next, so the used index gives our position.
    fn resume(&mut self, memory: &Memory, writable: bool, _: u32) -> Result<usize, RingError> {
        let end = self.used.load::<u16>(self.avail_event_offset()).wrapping_add(RECORD_LAG);
        let taken = usize::from(end.wrapping_sub(self.returned));
        if writable || !(1..=BURST).contains(&taken) {
            return Ok(0);
        }
        let offered = self.available.load::<u16>(INDEX).wrapping_sub(self.returned);
        if taken > usize::from(offered).min(self.size) {
            return Ok(0);
        }
        let unread = |i: usize| {
            let entry = (usize::from(self.returned) + i) & (self.size - 1);
            let id = self.available.load(ENTRIES + 2 * entry);
            Used { id, descriptors: 1, visited: 0, len: 0, more: false }
        };
        let buffers: Vec<Used> = (0..taken).map(unread).collect();
        (self.offered, self.next) = (end, end);
        self.publish(memory, &buffers, false);
        Ok(buffers.len())
    }

    /// There is nothing to erase: `resume` ignores a record that the used index has reached.
    fn erase_record(&mut self, _: &Memory) {}

    #[inline]
    fn publish(&mut self, memory: &Memory, buffers: &[Used], written: bool) -> bool {
        let (old, new, used, mask) = (self.returned, self.next, self.used, self.size - 1);
        let entry = |i: usize| ENTRIES + 8 * ((usize::from(old) + i) & mask);
        for (i, buffer) in buffers.iter().enumerate() {
            let (id, at) = (u32::from(buffer.id), entry(i));
            // A driver that reuses its descriptors in order often left the same entry here a lap
            // ago. Skipping the write leaves the line in its cache.
            if used.load::<u32>(at) != id || used.load::<u32>(at + 4) != buffer.len {
                used.store(at, id);
                used.store(at + 4, buffer.len);
            }
        }
        if memory.log.is_some() {
            (0..buffers.len()).for_each(|i| memory.mark_dirty(used, entry(i), 8));
        }
        // Pairs with the driver's barrier after it reads the index.
        fence(Release);
        self.store_used(memory, INDEX, new);
        self.returned = new;
        if !written && self.wants_kicks && self.event_index {
            // Restore `avail_event`, which the record overwrote. A kick missed meanwhile does no
            // harm, because the leader polls again before it sleeps.
            self.store_used(memory, self.avail_event_offset(), self.offered);
        }
        // Pairs with the driver's barrier after it enables interrupts: either it sees the new used
        // index, or we see its request.
        fence(SeqCst);
        if self.event_index {
            let event: u16 = self.available.load(ENTRIES + 2 * self.size);
            event.wrapping_sub(old) < new.wrapping_sub(old)
        } else {
            self.available.load::<u16>(FLAGS) & VRING_AVAIL_F_NO_INTERRUPT as u16 == 0
        }
    }

    fn ask_for_kicks(&mut self, memory: &Memory, on: bool) {
        self.wants_kicks = on;
        // With EVENT_IDX the flags must be 0. Kicks then stop by themselves, once the guest has
        // passed `avail_event`.
        self.store_used(
            memory,
            FLAGS,
            if on || self.event_index { 0 } else { VRING_USED_F_NO_NOTIFY as u16 },
        );
        if on && self.event_index {
            self.store_used(memory, self.avail_event_offset(), self.offered);
        }
    }

    fn base(&self) -> u32 {
        self.next.into()
    }

    fn is_blank(&self) -> bool {
        self.available.load::<u16>(INDEX) == 0 && self.table.descriptor(0) == (0, 0, 0, 0)
    }
}
