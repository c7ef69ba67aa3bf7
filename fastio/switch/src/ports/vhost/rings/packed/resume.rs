// SPDX-License-Identifier: MIT
//! Finding our place in a packed ring, and finishing what a killed daemon left half done.
//!
//! A packed ring has no used index, and after a crash the front end's base is an old one. Two
//! things in the guest's memory say where we were:
//!
//! - We mark every descriptor that we pass as used, so the USED bit changes at our place.
//! - The *record* is the end of what we have taken: of each burst before it is sent, and of each
//!   received frame of several descriptors before it is published. It lies in the offset of the
//!   device's event structure, which a driver reads only under a flag that we never set (2.8.10).

use super::{AVAILABLE, Packed, USED};
use crate::ports::vhost::rings::layout::{CHAIN_MAX, CHAIN_TOO_LONG, Layout, NEXT, Used};
use crate::ports::vhost::rings::memory::{Memory, RingError, Span};

const BAD_BASE: RingError = "a ring's base is outside the ring";

impl Packed {
    /// Writes the record, or erases it with `None`. The position is stored inverted, so that
    /// neither a new ring's zero nor another back end's event offset is mistaken for a record.
    #[inline]
    pub(super) fn set_record(&self, memory: &Memory, position: Option<usize>) {
        self.device.store(0, position.map_or(0, |position| !(position as u16)));
        memory.mark_dirty(self.device, 0, 2);
    }

    fn record(&self) -> Option<usize> {
        let word: u16 = self.device.load(0);
        Some(usize::from(!word)).filter(|&position| word != 0 && position < 2 * self.size)
    }

    /// Returns the positions of the lap that ends just before `end`, oldest first.
    fn lap_before(&self, end: usize) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let size = self.size;
        (end + size..end + 2 * size).map(move |position| position % (2 * size))
    }

    /// Returns whether no descriptor has been used in the lap that starts at `position`.
    fn may_resume_at(&self, position: usize) -> bool {
        self.lap_before(position + self.size).all(|position| {
            let (index, wrap) = self.index_and_wrap(position);
            self.flags(index) & (AVAILABLE | USED) != if wrap { AVAILABLE | USED } else { 0 }
        })
    }

    /// Returns the position where the USED bit changes, or `None` if it changes in several places.
    fn used_edge(&self) -> Option<usize> {
        let used = |index| self.flags(index) & USED != 0;
        let mut edges = (1..self.size).filter(|&index| used(index) != used(index - 1));
        match (edges.next(), edges.next()) {
            (None, _) => Some(if used(0) { self.size } else { 0 }),
            (Some(index), None) => Some(if used(0) { index } else { self.size + index }),
            _ => None,
        }
    }

    /// Returns whether the descriptors from `start` to `end` look like exactly one available chain.
    fn is_one_chain(&self, start: usize, end: usize) -> bool {
        let len = self.distance(start, end);
        (0..len).all(|step| {
            let (index, wrap) = self.index_and_wrap((start + step) % (2 * self.size));
            let flags = self.flags(index);
            Self::is_available(flags, wrap) && (flags & NEXT == 0) == (step + 1 == len)
        })
    }

    /// Moves our position to `end`, and marks as used, without reading them, the buffers that are
    /// still available before it. Returns how many there were.
    fn skip_to(&mut self, memory: &Memory, end: usize) -> usize {
        let (mut id, mut buffers) = (0, 0);
        // Newest first: a chain's ID is in its last descriptor, and the guest waits for the oldest.
        for position in self.lap_before(end).rev() {
            let (index, wrap) = self.index_and_wrap(position);
            let word: u64 = self.table.load(16 * index + 8);
            let flags = (word >> 48) as u16;
            let is_last = flags & NEXT == 0;
            id = if is_last { (word >> 32) as u16 } else { id };
            if Self::is_available(flags, wrap) {
                // This may be the tail of a chain that another back end returned without marking
                // it. The guest could be overwriting it now, so store only if it is unchanged.
                self.table.compare_exchange(
                    16 * index + 8,
                    word,
                    Self::used_word(wrap, id, 0, false),
                );
                memory.mark_dirty(self.table, 16 * index + 8, 8);
                buffers += usize::from(is_last);
            }
        }
        (self.next, self.returned) = (end, end);
        buffers
    }

    /// Finds our position in a transmit ring. Returns how many buffers went back to the guest
    /// unread.
    pub(super) fn resume_transmit(
        &mut self,
        memory: &Memory,
        base: u16,
    ) -> Result<usize, RingError> {
        let (record, base) = (self.record(), self.position(base));
        // While no back end is connected, QEMU discards frames from its old base on, wherever we
        // were. Then its base is the furthest place, and what lies before it must be given back.
        let known = record.and_then(|record| {
            [Some(record), base]
                .into_iter()
                .flatten()
                .find(|&position| self.may_resume_at(position))
        });
        // Without a record, the base may be stale too, so go by the USED bit. But another back end
        // marks only the first descriptor of a chain, so that bit may change within the last chain
        // that it returned. The base is then right.
        let edge = || {
            let edge = self.used_edge()?;
            base.filter(|&base| self.is_one_chain(edge, base)).or(Some(edge))
        };
        let end = known.or_else(edge).or(base).ok_or(BAD_BASE)?;
        self.set_record(memory, Some(end));
        Ok(self.skip_to(memory, end))
    }

    /// Finds our position in a receive ring, after repairing any frame that was half published.
    pub(super) fn resume_receive(&mut self, memory: &Memory, base: u16) -> Result<(), RingError> {
        if let Some(end) = self.record().filter(|&end| self.may_resume_at(end)) {
            self.recover_frame(memory, end)?;
        }
        self.set_record(memory, None);
        let end = self.used_edge().or(self.position(base)).ok_or(BAD_BASE)?;
        self.skip_to(memory, end);
        Ok(())
    }

    /// Finishes or undoes the publishing of the frame that ends at `end`.
    fn recover_frame(&mut self, memory: &Memory, end: usize) -> Result<(), RingError> {
        let is_available = |&position: &usize| {
            let (index, wrap) = self.index_and_wrap(position);
            Self::is_available(self.flags(index), wrap)
        };
        let Some(start) = self.lap_before(end).find(is_available) else { return Ok(()) };
        (self.next, self.returned) = (start, start);
        let (mut unmarked, descriptors) = (Vec::new(), self.distance(start, end));
        let mut visited = 0;
        while self.distance(start, self.next) < descriptors {
            // No frame of ours takes more descriptors. The bound matters, because a leader may be
            // waiting for this queue's lock.
            if visited >= CHAIN_MAX {
                return Err(CHAIN_TOO_LONG);
            }
            let mut len = 0u32;
            let mut add = |span: Span| {
                len = len.saturating_add(span.len);
                Ok(())
            };
            match self.pop(memory, true, &mut add)? {
                Some(buffer) => {
                    visited += usize::from(buffer.visited);
                    unmarked.push(Used { len, ..buffer });
                }
                None => {
                    // The last buffer is marked first, and all before it are full (5.1.6.4.1).
                    self.mark_frame(memory, start, &unmarked, true);
                    return Ok(());
                }
            }
        }
        // The frame's length was lost, so its buffers will take the next frame.
        for step in 0..descriptors {
            self.set_used_bit(memory, (start + step) % (2 * self.size), false);
        }
        Ok(())
    }
}
