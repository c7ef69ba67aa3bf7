// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The public layout of `pvio/slab.h`, and a handle on one mapped slab.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};

use crate::abi::{BUF_SMALL, BUF_STRIDE, SLAB_MAGIC, SLAB_SIZE, SLAB_VERSION};
use crate::{Mapping, RawRing, Ring, RxRing, TxRing};

/// `struct pvio_slot`: where a frame lies, and what is unfinished in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Slot {
    /// From the start of the slab.
    pub offset: u32,
    /// In bytes.
    pub len: u32,
    /// The `SLOT_` constants.
    pub flags: u8,
    /// From `csum_start` to the checksum field.
    pub csum_offset: u8,
    /// Where the checksummed bytes start.
    pub csum_start: u16,
    /// Payload bytes in each segment.
    pub gso_size: u16,
    /// The tag to insert.
    pub vlan_tci: u16,
}

/// `struct pvio_slab_ring`.
#[derive(Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct SlabRing {
    pub slots_offset: AtomicU32,
    pub slot_count: AtomicU32,
    pub buffers_offset: AtomicU32,
    pub buffers_size: AtomicU32,
    reserved0: [AtomicU32; 28],
    pub head: AtomicU32,
    reserved1: [AtomicU32; 31],
    pub tail: AtomicU32,
    reserved2: [AtomicU32; 31],
    pub port_sleeps: AtomicU32,
    reserved3: [AtomicU32; 15],
    pub switch_sleeps: AtomicU32,
    reserved4: [AtomicU32; 15],
}

/// `struct pvio_slab_queue`.
#[derive(Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct SlabQueue {
    pub tx: SlabRing,
    pub rx: SlabRing,
}

/// `struct pvio_slab_header`.
#[derive(Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct SlabHeader {
    pub magic: AtomicU32,
    pub version: AtomicU32,
    pub size: AtomicU32,
    pub epoch: AtomicU32,
    pub state: AtomicU32,
    pub offloads: AtomicU32,
    pub queue_count: AtomicU32,
    pub queues_offset: AtomicU32,
    pub features: AtomicU32,
    pub claim_offset: AtomicU32,
    for_guests: [AtomicU32; 20],
    pub no_carrier: AtomicU32,
    reserved: [AtomicU32; 33],
}

/// The last ticket on a sleep word, as either of its two sides remembers it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticket(u32);

impl Ticket {
    /// A sleeper's ticket that is unlikely to repeat one of an earlier process.
    pub fn fresh() -> Self {
        Self(std::process::id().wrapping_mul(0x9e37_79b9))
    }

    /// The sleeper's side: the next ticket to store. A fence must follow the store.
    pub fn issue(&mut self) -> u32 {
        self.0 = self.0.wrapping_add(1).max(1);
        self.0
    }

    /// The waker's side, after its fence: whether the word holds a ticket not yet rung for.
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
    /// `owner` must keep `SLAB_SIZE` bytes mapped at `start`.
    pub(crate) fn within(start: NonNull<u8>, owner: Arc<dyn Send + Sync>) -> Self {
        Self { start, _owner: owner }
    }

    /// Maps a slab's file on its own, as a served port does.
    pub fn map(file: BorrowedFd<'_>) -> std::io::Result<Self> {
        let mapping = Mapping::of(file, SLAB_SIZE)?;
        Ok(Self::within(mapping.at(0), Arc::new(mapping)))
    }

    /// The header.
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
            slots: self.part(shared.slots_offset.load(Relaxed), count as usize)?,
            head: shared.head.load(Relaxed),
            // Pairs with the release in show_tail().
            tail: shared.tail.load(Acquire),
            mask: count - 1,
            buffers,
            small_buffers: buffers + count * BUF_STRIDE as u32,
            origin: 0,
            slab: self.start,
        };
        Ok((Ring::new(raw, shared, self.clone()), size))
    }

    /// Takes up the rings of the first queue where they stand.
    ///
    /// # Safety
    /// Only one pair may be in use for a slab, in all processes together.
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
