// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The chunks of a receiver's slab, as the daemon sees them when it gives memory back to the kernel.
//! See `host/reclaim.c`.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::CHUNKS;
use crate::{MappedPort, sys};

/// One chunk of any slab: a chunk of the pool, or after those a sender's reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk(u32);

impl Chunk {
    /// Returns every chunk, in the order in which they lie in a slab.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        (0..CHUNKS).map(Self)
    }

    /// Returns its place in [`Chunk::all`].
    pub fn number(self) -> u32 {
        self.0
    }

    /// Returns where it lies in the slab. That is a whole number of pages.
    pub fn bytes(self) -> Range<usize> {
        // SAFETY: both only calculate.
        let (start, size) =
            unsafe { (sys::fastio_chunk_offset(self.0), sys::fastio_chunk_size(self.0)) };
        start as usize..(start + size) as usize
    }
}

impl MappedPort {
    /// Returns the receive ring's head and tail, as of the last rxsync.
    pub fn rx_indices(&self) -> (u32, u32) {
        let (view, id) = (&self.view.raw, self.id().raw());
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { (sys::fastio_reclaim_head(view, id), sys::fastio_reclaim_tail(view, id)) }
    }

    /// Returns whether the port has released frames since the last rxsync.
    pub fn has_unseen_releases(&self) -> bool {
        self.queue().rx.head.load(Relaxed) != self.rx_indices().0
    }

    /// Returns a number that changes each time that the receiver is done with the chunk. It is 0
    /// before the first time.
    pub fn last_use(&self, chunk: Chunk) -> u64 {
        // SAFETY: see rx_indices().
        unsafe { sys::fastio_chunk_last_use(&self.view.raw, self.id().raw(), chunk.0) }
    }

    /// Returns how many bytes of the chunk a lane has filled if it is that lane's last, or else 0.
    pub fn filled_by_lane(&self, chunk: Chunk) -> usize {
        // SAFETY: see rx_indices().
        unsafe { sys::fastio_chunk_filled(&self.view.raw, self.id().raw(), chunk.0) as usize }
    }

    /// Keeps senders out of a chunk until [`release_chunks`](Self::release_chunks), so that it may
    /// be [cleared](crate::PortMemory::punch). Returns false unless the chunk is free and so is
    /// over half of the pool.
    ///
    /// With `from_lanes` it also takes the last chunk of an idle lane, and closes the lane, if an
    /// rxsync has seen all of the port's frames come back.
    pub fn hold_chunk(&self, chunk: Chunk, from_lanes: bool) -> bool {
        // SAFETY: see rx_indices().
        unsafe { sys::fastio_chunk_hold(&self.view.raw, self.id().raw(), chunk.0, from_lanes) }
    }

    /// Frees all the chunks that are held, by this process or by one that has ended.
    pub fn release_chunks(&self) {
        // SAFETY: see rx_indices().
        unsafe { sys::fastio_chunks_release(&self.view.raw, self.id().raw()) }
    }
}
