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
use crate::ports::vhost::rings::layout::{CHAIN_MAX, ENDLESS, Layout, NEXT, Used};
use crate::ports::vhost::rings::memory::{Memory, Offence, Span};

const NO_BASE: Offence = "a ring's base is outside the ring";

impl Packed {
    /// Inverted, so that neither a new ring's zero nor another back end's offset passes for one.
    #[inline]
    pub(super) fn set_record(&self, memory: &Memory, position: Option<usize>) {
        self.device.store(0, position.map_or(0, |position| !(position as u16)));
        memory.mark_dirty(self.device, 0, 2);
    }

    fn record(&self) -> Option<usize> {
        let word: u16 = self.device.load(0);
        Some(usize::from(!word)).filter(|&position| word != 0 && position < 2 * self.size)
    }

    /// The lap that ends just before `end`, oldest first.
    fn lap_before(&self, end: usize) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let size = self.size;
        (end + size..end + 2 * size).map(move |position| position % (2 * size))
    }

    /// Whether nothing from there on has been used.
    fn may_resume_at(&self, position: usize) -> bool {
        self.lap_before(position + self.size).all(|position| {
            let (index, wrap) = self.split(position);
            self.flags(index) & (AVAILABLE | USED) != if wrap { AVAILABLE | USED } else { 0 }
        })
    }

    /// Where the USED bit changes, if it does so in one place alone.
    fn used_edge(&self) -> Option<usize> {
        let used = |index| self.flags(index) & USED != 0;
        let mut edges = (1..self.size).filter(|&index| used(index) != used(index - 1));
        match (edges.next(), edges.next()) {
            (None, _) => Some(if used(0) { self.size } else { 0 }),
            (Some(index), None) => Some(if used(0) { index } else { self.size + index }),
            _ => None,
        }
    }

    /// Whether the descriptors from `start` to `end` look available, and only the last ends a chain.
    fn is_one_chain(&self, start: usize, end: usize) -> bool {
        let len = self.distance(start, end);
        (0..len).all(|step| {
            let (index, wrap) = self.split((start + step) % (2 * self.size));
            let flags = self.flags(index);
            Self::is_available(flags, wrap) && (flags & NEXT == 0) == (step + 1 == len)
        })
    }

    /// Goes on from `end`, and gives back unread whatever is still available before it.
    /// Returns how many buffers that was.
    fn skip_to(&mut self, memory: &Memory, end: usize) -> usize {
        let (mut id, mut buffers) = (0, 0);
        // Newest first: a chain's ID is in its last descriptor, and the guest waits for the oldest.
        for position in self.lap_before(end).rev() {
            let (index, wrap) = self.split(position);
            let word: u64 = self.table.load(16 * index + 8);
            let flags = (word >> 48) as u16;
            let is_last = flags & NEXT == 0;
            id = if is_last { (word >> 32) as u16 } else { id };
            if Self::is_available(flags, wrap) {
                // It may be the rest of a chain that another device has given back without marking
                // it, and which the guest is overwriting now.
                self.table.replace(16 * index + 8, word, Self::used_word(wrap, id, 0, false));
                memory.mark_dirty(self.table, 16 * index + 8, 8);
                buffers += usize::from(is_last);
            }
        }
        (self.next, self.returned) = (end, end);
        buffers
    }

    /// Returns how many buffers were given back unread.
    pub(super) fn resume_transmit(&mut self, memory: &Memory, base: u16) -> Result<usize, Offence> {
        let (record, base) = (self.record(), self.position(base));
        // While no back end is connected, QEMU discards frames from its old base on, wherever we
        // were. Then its base is the furthest place, and what lies before it must be given back.
        let known = record.and_then(|record| {
            [Some(record), base].into_iter().flatten().find(|&it| self.may_resume_at(it))
        });
        // Without a record the base may be old too. But another device marks only the first
        // descriptor of a chain, so the edge may lie within the last chain that it gave back.
        let edge = || {
            let edge = self.used_edge()?;
            base.filter(|&base| self.is_one_chain(edge, base)).or(Some(edge))
        };
        let end = known.or_else(edge).or(base).ok_or(NO_BASE)?;
        self.set_record(memory, Some(end));
        Ok(self.skip_to(memory, end))
    }

    pub(super) fn resume_receive(&mut self, memory: &Memory, base: u16) -> Result<(), Offence> {
        if let Some(end) = self.record().filter(|&end| self.may_resume_at(end)) {
            self.settle_frame(memory, end)?;
        }
        self.set_record(memory, None);
        let end = self.used_edge().or(self.position(base)).ok_or(NO_BASE)?;
        self.skip_to(memory, end);
        Ok(())
    }

    /// Finishes or undoes the publishing of the frame that ends at `end`.
    fn settle_frame(&mut self, memory: &Memory, end: usize) -> Result<(), Offence> {
        let is_available = |&position: &usize| {
            let (index, wrap) = self.split(position);
            Self::is_available(self.flags(index), wrap)
        };
        let Some(start) = self.lap_before(end).find(is_available) else { return Ok(()) };
        (self.next, self.returned) = (start, start);
        let (mut unmarked, descriptors) = (Vec::new(), self.distance(start, end));
        let mut visited = 0;
        while self.distance(start, self.next) < descriptors {
            // No frame of ours takes more, and a leader waits for this queue's lock.
            if visited >= CHAIN_MAX {
                return Err(ENDLESS);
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
