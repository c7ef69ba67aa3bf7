// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A port's side of its rings, like `pvio/ring.h` for C. The switch sees no change until a sync.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fmt, slice};

use crate::abi::{BUF_SIZE, BUF_SMALL, BUF_STRIDE, FRAME_MAX, FRAME_MIN, SLAB_SIZE, SLOT_MORE};
use crate::streaming::Gauge;
use crate::sys::SlabRing;
use crate::{RawRing, Slab, Slot};

/// The part that transmit and receive rings have in common. The port owns the slots from the head
/// up to the tail.
#[repr(C)]
pub struct Ring {
    raw: RawRing,
    shared: NonNull<SlabRing>,
    published: u32,
    _slab: Slab,
}

// SAFETY: the pointers lead into the slab, which the ring keeps mapped.
unsafe impl Send for Ring {}

impl Ring {
    pub(crate) fn new(raw: RawRing, shared: &SlabRing, slab: Slab) -> Self {
        Self { published: raw.head, raw, shared: shared.into(), _slab: slab }
    }

    /// Returns the number of slots in the ring, which is a power of two.
    #[inline]
    pub fn slots(&self) -> u32 {
        self.raw.mask + 1
    }

    /// Returns how many slots the port owns: empty ones on a transmit ring, and frames on a receive
    /// ring.
    #[inline]
    pub fn space(&self) -> u32 {
        self.raw.tail.wrapping_sub(self.raw.head)
    }

    /// Returns the index of the port's first slot. Indices count up through all 32 bits.
    #[inline]
    pub fn head(&self) -> u32 {
        self.raw.head
    }

    /// Returns the indices and sleep words that the port shares with the switch.
    #[doc(hidden)]
    #[inline]
    pub fn shared(&self) -> &SlabRing {
        // SAFETY: it lies in the slab, and is made of atomics.
        unsafe { self.shared.as_ref() }
    }

    /// Shows the head to the switch, which is the first half of a sync. Returns whether it had
    /// moved.
    #[doc(hidden)]
    #[inline]
    pub fn publish_head(&mut self) -> bool {
        let moved = self.published != self.raw.head;
        if moved {
            self.published = self.raw.head;
            // Pairs with the acquire in checked_head().
            self.shared().head.store(self.raw.head, Release);
        }
        moved
    }

    /// Reads the switch's tail, which is the second half of a sync.
    #[doc(hidden)]
    #[inline]
    pub fn fetch_tail(&mut self) {
        // Pairs with the release in show_tail().
        self.raw.tail = self.shared().tail.load(Acquire);
        if self.space() == self.slots() {
            self.raw.origin = self.raw.head;
        }
    }

    #[inline]
    fn slot(&self, index: u32) -> *mut Slot {
        // SAFETY: Slab::ring() checked that mask + 1 slots fit.
        unsafe { self.raw.slots.add((index & self.raw.mask) as usize) }
    }
}

/// Why a frame was not put on the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError {
    /// Too few slots are empty. Sync, or wait.
    Full,
    /// The frame is shorter than 14 bytes or longer than 65536.
    Length,
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => write!(f, "the transmit ring is full"),
            Self::Length => write!(f, "a frame must have {FRAME_MIN} to {FRAME_MAX} bytes"),
        }
    }
}

impl std::error::Error for SendError {}

/// The ring from the port to the switch.
#[repr(C)]
pub struct TxRing {
    ring: Ring,
    buffers_size: usize,
    pub(crate) gauge: Option<Gauge>,
}

impl TxRing {
    pub(crate) fn new(ring: Ring, buffers_size: usize) -> Self {
        Self { ring, buffers_size, gauge: None }
    }

    /// Returns the number of slots that the switch had not sent at the last sync, plus those pushed
    /// since.
    #[inline]
    pub fn pending(&self) -> u32 {
        self.slots().wrapping_sub(self.space())
    }

    /// Queues a slot as it is, for a buffer that the caller has filled. Returns false if the ring
    /// is full. The switch drops and counts a slot that points outside the slab's buffers.
    #[inline]
    pub fn push_slot(&mut self, slot: Slot) -> bool {
        if self.space() == 0 {
            return false;
        }
        // SAFETY: the slot at head is ours.
        unsafe { self.slot(self.head()).write(slot) };
        self.ring.raw.head = self.head().wrapping_add(1);
        true
    }

    /// Queues a frame of `len` bytes, and returns its buffer, which the caller must fill before the
    /// next sync. Returns `None` if the ring is full or `len` is above `BUF_SIZE`.
    #[inline]
    pub fn push(&mut self, len: usize) -> Option<&mut [u8]> {
        self.push_with(len, Slot::default())
    }

    /// Does what [`push`](Self::push) does, with the flags and offload fields of `like`.
    #[inline]
    pub fn push_with(&mut self, len: usize, like: Slot) -> Option<&mut [u8]> {
        let RawRing { head, mask, origin, slab, .. } = self.ring.raw;
        let (first, stride) = self.buffers_for(len);
        let offset = first + (head.wrapping_sub(origin) & mask) * stride;
        if len > BUF_SIZE || !self.push_slot(Slot { offset, len: len as u32, ..like }) {
            return None;
        }
        // SAFETY: Slab::rings() checked that the buffers fit, and the switch never writes them.
        Some(unsafe { slice::from_raw_parts_mut(slab.add(offset as usize), len) })
    }

    /// Queues up to `count` frames of `len` bytes, and calls `fill` with each buffer in turn. It is
    /// faster than repeating [`push`](Self::push). Returns how many frames were queued: fewer if
    /// the ring fills up, and none if `len` is above `BUF_SIZE`.
    #[inline(always)]
    pub fn push_each(&mut self, count: u32, len: usize, mut fill: impl FnMut(&mut [u8])) -> u32 {
        self.push_buffers(count, len, |buffer| {
            // SAFETY: as in push_with().
            fill(unsafe { slice::from_raw_parts_mut(buffer, len) })
        })
    }

    #[inline(always)]
    pub(crate) fn push_buffers(
        &mut self,
        count: u32,
        len: usize,
        mut fill: impl FnMut(*mut u8),
    ) -> u32 {
        let RawRing { head, mask, origin, slots, slab, .. } = self.ring.raw;
        let (first, stride) = self.buffers_for(len);
        let count = if len > BUF_SIZE { 0 } else { count.min(self.space()) };
        for index in (0..count).map(|i| head.wrapping_add(i)) {
            let offset = first + (index.wrapping_sub(origin) & mask) * stride;
            // SAFETY: as in push_slot() and push_with().
            fill(unsafe {
                slots.add((index & mask) as usize).write(Slot {
                    offset,
                    len: len as u32,
                    ..Slot::default()
                });
                slab.add(offset as usize)
            });
        }
        self.ring.raw.head = head.wrapping_add(count);
        count
    }

    /// Returns the offset of the first buffer for frames of that length, and the buffers' stride.
    #[inline]
    fn buffers_for(&self, len: usize) -> (u32, u32) {
        match len {
            ..=BUF_SMALL => (self.ring.raw.small_buffers, BUF_SMALL as u32),
            _ => (self.ring.raw.buffers, BUF_STRIDE as u32),
        }
    }

    /// Queues a copy of a frame in as many slots as it needs, with the flags and offload fields of
    /// `like`. If it fails, nothing was queued.
    #[inline]
    pub fn push_frame(&mut self, frame: &[u8], like: Slot) -> Result<(), SendError> {
        if !(FRAME_MIN..=FRAME_MAX).contains(&frame.len()) {
            return Err(SendError::Length);
        }
        let parts = frame.len().div_ceil(BUF_SIZE);
        if parts > self.space() as usize {
            return Err(SendError::Full);
        }
        for (i, part) in frame.chunks(BUF_SIZE).enumerate() {
            let flags = like.flags & !SLOT_MORE | if i + 1 < parts { SLOT_MORE } else { 0 };
            self.push_with(part.len(), Slot { flags, ..like })
                .ok_or(SendError::Full)?
                .copy_from_slice(part);
        }
        Ok(())
    }

    /// Returns the transmit area's offset in the slab and its bytes, for a program that lays out
    /// its own buffers for [`push_slot`](Self::push_slot). The other methods use the same area, so
    /// do not mix them.
    #[inline]
    pub fn buffers(&mut self) -> (u32, &mut [u8]) {
        let RawRing { buffers, slab, .. } = self.ring.raw;
        // SAFETY: as in push_with().
        (buffers, unsafe {
            slice::from_raw_parts_mut(slab.add(buffers as usize), self.buffers_size)
        })
    }
}

/// A received frame, borrowed from the slab.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// The frame's bytes, from the Ethernet header on.
    pub data: &'a [u8],
    /// The slot that the frame came in, which has its offload fields.
    pub slot: Slot,
}

/// The ring from the switch to the port. Each frame is one slot.
#[repr(C)]
pub struct RxRing {
    ring: Ring,
}

impl RxRing {
    pub(crate) fn new(ring: Ring) -> Self {
        Self { ring }
    }

    #[inline]
    fn frame(&self, index: u32) -> Frame<'_> {
        // SAFETY: the callers pass only slots that are ours until the next sync.
        let slot = unsafe { self.slot(index).read() };
        let offset = slot.offset as usize % SLAB_SIZE;
        let len = (slot.len as usize).min(SLAB_SIZE - offset);
        // SAFETY: inside the slab, and not written again until a sync, which needs `&mut self`.
        let data = unsafe { slice::from_raw_parts(self.ring.raw.slab.add(offset), len) };
        Frame { data, slot }
    }

    /// Returns the frame `ahead` slots after the head and leaves it on the ring, or returns `None`
    /// if the ring has no such frame.
    #[inline]
    pub fn peek(&self, ahead: u32) -> Option<Frame<'_>> {
        (ahead < self.space()).then(|| self.frame(self.head().wrapping_add(ahead)))
    }

    /// Returns all the frames on the ring, oldest first, and leaves them there.
    #[inline]
    pub fn frames(&self) -> impl ExactSizeIterator<Item = Frame<'_>> {
        let head = self.head();
        (0..self.space()).map(move |ahead| self.frame(head.wrapping_add(ahead)))
    }

    /// Releases the oldest `frames` frames, or all if there are fewer. The next sync gives their
    /// buffers back to the switch.
    #[inline]
    pub fn release(&mut self, frames: u32) {
        self.ring.raw.head = self.head().wrapping_add(frames.min(self.space()));
    }

    /// Releases the oldest frame and returns it, or returns `None` if the ring is empty. Its bytes
    /// stay valid until the next sync.
    #[inline]
    pub fn pop(&mut self) -> Option<Frame<'_>> {
        let head = self.head();
        if self.space() == 0 {
            return None;
        }
        self.release(1);
        Some(self.frame(head))
    }
}

macro_rules! is_a_ring {
    ($($kind:ty),*) => {$(
        impl Deref for $kind {
            type Target = Ring;

            #[inline]
            fn deref(&self) -> &Ring {
                &self.ring
            }
        }

        impl $kind {
            /// Returns the common part of the ring, on which libpvio runs its syncs.
            #[doc(hidden)]
            #[inline]
            pub fn ring_mut(&mut self) -> &mut Ring {
                &mut self.ring
            }
        }
    )*};
}

is_a_ring!(TxRing, RxRing);
