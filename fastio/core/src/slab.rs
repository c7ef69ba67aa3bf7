// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A handle on one mapped slab, and the tickets by which its two sides sleep and wake each other.
//! `pvio/slab.h` defines the layout.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};

use crate::abi::{BUF_SMALL, BUF_STRIDE, SLAB_MAGIC, SLAB_SIZE, SLAB_VERSION};
use crate::sys::{SlabHeader, SlabQueue, SlabRing};
use crate::{Mapping, RawRing, Ring, RxRing, TxRing};

/// The last ticket in a sleep word, as the sleeper or the waker remembers it.
///
/// A side that is about to sleep stores a new ticket, and the other side rings its doorbell once
/// for each ticket. A busy sender therefore makes one system call for each sleep, not for each
/// frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticket(u32);

impl Ticket {
    /// Returns a starting point for a sleeper, whose tickets are unlikely to repeat those of an
    /// earlier one.
    pub fn fresh() -> Self {
        Self(RandomState::new().hash_one(std::process::id()) as u32)
    }

    /// Returns the sleeper's next ticket, which is never 0. The sleeper must store it, fence, and
    /// look at its ring once more before it sleeps.
    pub fn issue(&mut self) -> u32 {
        self.0 = self.0.wrapping_add(1).max(1);
        self.0
    }

    /// Returns whether `word` holds a ticket that this waker has not rung for, and remembers it.
    /// The waker must fence between moving its index and this call.
    #[inline]
    pub fn needs_ring(&mut self, word: &AtomicU32) -> bool {
        let ticket = word.load(Relaxed);
        ticket != 0 && std::mem::replace(&mut self.0, ticket) != ticket
    }
}

/// The memory is not a slab that this version can use.
#[derive(Debug)]
pub struct SlabError;

impl fmt::Display for SlabError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the port's memory is not a slab of version {SLAB_VERSION}")
    }
}

impl std::error::Error for SlabError {}

/// A mapped slab. It stays mapped while any clone, or any ring made from it, lives.
#[derive(Clone)]
pub struct Slab {
    start: NonNull<u8>,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: shared words are reached as atomics, and the rest only through a ring.
unsafe impl Send for Slab {}
// SAFETY: as above.
unsafe impl Sync for Slab {}

impl Slab {
    /// Wraps a slab that is mapped already. `owner` must keep `SLAB_SIZE` bytes mapped at `start`.
    pub(crate) fn within(start: NonNull<u8>, owner: Arc<dyn Send + Sync>) -> Self {
        Self { start, _owner: owner }
    }

    /// Maps a slab's file on its own, as a served program does. It fails if the file is too short.
    pub fn map(file: BorrowedFd<'_>) -> std::io::Result<Self> {
        let mapping = Mapping::of(file, SLAB_SIZE)?;
        Ok(Self::within(mapping.at(0), Arc::new(mapping)))
    }

    /// Returns the slab's header. The port can overwrite it, so the switch must not trust it.
    #[inline]
    pub fn header(&self) -> &SlabHeader {
        // SAFETY: mapped and aligned, and made of atomics, for which any bits will do.
        unsafe { self.start.cast().as_ref() }
    }

    fn part<T>(&self, offset: u32, count: usize) -> Result<NonNull<T>, SlabError> {
        let offset = offset as usize;
        if !offset.is_multiple_of(16) || offset + count * size_of::<T>() > SLAB_SIZE {
            return Err(SlabError);
        }
        // SAFETY: inside the slab, by the check above.
        Ok(unsafe { self.start.add(offset) }.cast())
    }

    fn ring(&self, shared: &SlabRing) -> Result<(Ring, usize), SlabError> {
        let count = shared.slot_count.load(Relaxed);
        let buffers = shared.buffers_offset.load(Relaxed);
        let size = shared.buffers_size.load(Relaxed) as usize;
        self.part::<u8>(buffers, size)?;
        if !count.is_power_of_two() {
            return Err(SlabError);
        }
        let raw = RawRing {
            slots: self.part(shared.slots_offset.load(Relaxed), count as usize)?.as_ptr(),
            head: shared.head.load(Relaxed),
            // Pairs with the release in show_tail().
            tail: shared.tail.load(Acquire),
            mask: count - 1,
            buffers,
            small_buffers: buffers + count * BUF_STRIDE as u32,
            origin: 0,
            slab: self.start.as_ptr(),
        };
        Ok((Ring::new(raw, shared, self.clone()), size))
    }

    /// Returns the transmit and receive rings of the first queue, at their present indices. It
    /// fails if the header has another version, or describes rings that do not fit the slab.
    ///
    /// # Safety
    /// Only one pair of rings may be in use for a slab, in all processes together.
    pub unsafe fn rings(&self) -> Result<(TxRing, RxRing), SlabError> {
        let header = self.header();
        if header.magic.load(Relaxed) != SLAB_MAGIC || header.version.load(Relaxed) != SLAB_VERSION
        {
            return Err(SlabError);
        }
        let queue = self.part::<SlabQueue>(header.queues_offset.load(Relaxed), 1)?;
        // SAFETY: as in header().
        let queue = unsafe { queue.as_ref() };
        let (tx, size) = self.ring(&queue.tx)?;
        if size < tx.slots() as usize * (BUF_STRIDE + BUF_SMALL) {
            return Err(SlabError);
        }
        Ok((TxRing::new(tx, size), RxRing::new(self.ring(&queue.rx)?.0)))
    }
}
