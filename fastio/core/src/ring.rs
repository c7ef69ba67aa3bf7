// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A port's side of its rings: `pvio/ring.h` in Rust. Nothing is seen by the switch until a sync.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fmt, slice};

use crate::abi::{BUF_SIZE, BUF_SMALL, BUF_STRIDE, FRAME_MAX, FRAME_MIN, SLAB_SIZE, SLOT_MORE};
use crate::slab::SlabRing;
use crate::streaming::Gauge;
use crate::{Slab, Slot};

/// `struct pvio_ring`.
#[derive(Debug)]
#[repr(C)]
pub struct RawRing {
    pub(crate) head: u32,
    pub(crate) tail: u32,
    pub(crate) mask: u32,
    pub(crate) buffers: u32,
    pub(crate) small_buffers: u32,
    pub(crate) origin: u32,
    pub(crate) slots: NonNull<Slot>,
    pub(crate) slab: NonNull<u8>,
}

/// What both kinds of ring can do. The port owns the slots from head up to tail.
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

    /// How many slots the ring has.
    #[inline]
    pub fn slots(&self) -> u32 {
        self.raw.mask + 1
    }

    /// Empty slots on a transmit ring; frames on a receive ring.
    #[inline]
    pub fn space(&self) -> u32 {
        self.raw.tail.wrapping_sub(self.raw.head)
    }

    /// The index of the port's first slot. It counts up through all 32 bits.
    #[inline]
    pub fn head(&self) -> u32 {
        self.raw.head
    }

    /// The words that the port shares with the switch.
    #[doc(hidden)]
    #[inline]
    pub fn shared(&self) -> &SlabRing {
        // SAFETY: it lies in the slab, and is made of atomics.
        unsafe { self.shared.as_ref() }
    }

    /// The first half of a sync. Returns whether head had moved.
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

    /// The second half of a sync.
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
    fn slot(&self, index: u32) -> NonNull<Slot> {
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

    /// Slots that the switch had not yet sent at the last sync, and those pushed since.
    #[inline]
    pub fn pending(&self) -> u32 {
        self.slots().wrapping_sub(self.space())
    }

    /// Queues a slot that points wherever the caller likes. Returns false if the ring is full.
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

    /// Queues the slot at head with its own buffer, which is returned to be filled.
    /// `None` if the ring is full or `len` is above `BUF_SIZE`.
    #[inline]
    pub fn push(&mut self, len: usize) -> Option<&mut [u8]> {
        self.push_with(len, Slot::default())
    }

    /// As [`push`](Self::push), with the flags and offload fields of `like`.
    #[inline]
    pub fn push_with(&mut self, len: usize, like: Slot) -> Option<&mut [u8]> {
        let RawRing { head, mask, origin, slab, .. } = self.ring.raw;
        let (first, stride) = self.buffers_for(len);
        let offset = first + (head.wrapping_sub(origin) & mask) * stride;
        if len > BUF_SIZE || !self.push_slot(Slot { offset, len: len as u32, ..like }) {
            return None;
        }
        // SAFETY: Slab::rings() checked that the buffers fit, and the switch never writes them.
        Some(unsafe { slice::from_raw_parts_mut(slab.add(offset as usize).as_ptr(), len) })
    }

    /// As [`push`](Self::push) for up to `count` frames of one length, and faster. `fill` gets
    /// each buffer in turn. Returns how many were queued.
    #[inline(always)]
    pub fn push_each(&mut self, count: u32, len: usize, mut fill: impl FnMut(&mut [u8])) -> u32 {
        self.push_buffers(count, len, |buffer| {
            // SAFETY: as in push_with().
            fill(unsafe { slice::from_raw_parts_mut(buffer.as_ptr(), len) })
        })
    }

    #[inline(always)]
    pub(crate) fn push_buffers(
        &mut self,
        count: u32,
        len: usize,
        mut fill: impl FnMut(NonNull<u8>),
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

    /// The offset of the first buffer for that length, and the distance to the next.
    #[inline]
    fn buffers_for(&self, len: usize) -> (u32, u32) {
        match len {
            ..=BUF_SMALL => (self.ring.raw.small_buffers, BUF_SMALL as u32),
            _ => (self.ring.raw.buffers, BUF_STRIDE as u32),
        }
    }

    /// Queues a copy of a frame of any size, in as many slots as it takes, with the
    /// flags and offload fields of `like`.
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

    /// The whole transmit area and its offset, for those who lay it out themselves.
    /// [`push`](Self::push) uses it too.
    #[inline]
    pub fn buffers(&mut self) -> (u32, &mut [u8]) {
        let RawRing { buffers, slab, .. } = self.ring.raw;
        // SAFETY: as in push_with().
        (buffers, unsafe {
            slice::from_raw_parts_mut(slab.add(buffers as usize).as_ptr(), self.buffers_size)
        })
    }
}

/// A received frame, in place.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// Its bytes, from the Ethernet header on.
    pub data: &'a [u8],
    /// Its slot, with the offload fields.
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
        let data = unsafe { slice::from_raw_parts(self.ring.raw.slab.add(offset).as_ptr(), len) };
        Frame { data, slot }
    }

    /// The frame `ahead` slots after head, which stays on the ring.
    #[inline]
    pub fn peek(&self, ahead: u32) -> Option<Frame<'_>> {
        (ahead < self.space()).then(|| self.frame(self.head().wrapping_add(ahead)))
    }

    /// All the frames on the ring, which stay there.
    #[inline]
    pub fn frames(&self) -> impl ExactSizeIterator<Item = Frame<'_>> {
        let head = self.head();
        (0..self.space()).map(move |ahead| self.frame(head.wrapping_add(ahead)))
    }

    /// Advances head over that many frames, or all that there are. The next sync gives them back.
    #[inline]
    pub fn release(&mut self, frames: u32) {
        self.ring.raw.head = self.head().wrapping_add(frames.min(self.space()));
    }

    /// Takes the frame at head.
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
            /// For the library's syncs.
            #[doc(hidden)]
            #[inline]
            pub fn ring_mut(&mut self) -> &mut Ring {
                &mut self.ring
            }
        }
    )*};
}

is_a_ring!(TxRing, RxRing);
