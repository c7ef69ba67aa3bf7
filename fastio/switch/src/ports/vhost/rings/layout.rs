// SPDX-License-Identifier: MIT
//! What split and packed virtqueues have in common. We always use buffers in the order in which the
//! guest made them available.

use virtio_bindings::virtio_ring::{VRING_DESC_F_INDIRECT, VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};

use super::memory::{Memory, RingError, Span};

pub const NEXT: u16 = VRING_DESC_F_NEXT as u16;
pub const WRITE: u16 = VRING_DESC_F_WRITE as u16;
pub const INDIRECT: u16 = VRING_DESC_F_INDIRECT as u16;

/// The most descriptors in one chain, unless the ring itself has more (2.7.5.3.1, 2.8.17).
pub const CHAIN_MAX: usize = 1024;
pub const CHAIN_TOO_LONG: RingError =
    "a descriptor chain loops, or has over 1024 descriptors and more than its ring";
pub const BAD_TABLE: RingError = "an indirect descriptor is malformed";

/// A buffer that has been taken from a ring, and is to be returned to the guest as used.
#[derive(Clone, Copy)]
pub struct Used {
    pub id: u16,
    /// How many of the ring's own descriptors the buffer occupies.
    pub descriptors: u16,
    /// How many descriptors we read for it, including those in an indirect table.
    pub visited: u16,
    /// How many bytes we wrote into it.
    pub len: u32,
    /// The frame continues in the next buffer (mergeable receive buffers).
    pub more: bool,
}

impl Used {
    /// A buffer of one descriptor, into which we wrote `len` bytes.
    #[inline(always)]
    pub fn single(id: u16, len: u32) -> Self {
        Self { id, descriptors: 1, visited: 1, len, more: false }
    }
}

/// A ring's size, addresses and starting position, as the front end has set them.
#[derive(Clone, Copy, Default)]
pub struct VringConfig {
    pub size: u16,
    /// The front end's virtual addresses of the descriptor area, driver area and device area.
    pub addresses: Option<[u64; 3]>,
    /// As in VHOST_USER_SET_VRING_BASE.
    pub base: u32,
}

/// The device's side of a split or packed virtqueue.
pub trait Layout {
    /// Takes the next available buffer, and calls `each` for every span of it. Returns `None` if
    /// the ring is empty. The descriptors must all be device-writable if `writable` is true, and
    /// all read-only otherwise. After an error the buffer stays on the ring, though `each` may have
    /// run.
    fn pop(
        &mut self,
        memory: &Memory,
        writable: bool,
        each: &mut impl FnMut(Span) -> Result<(), RingError>,
    ) -> Result<Option<Used>, RingError>;

    /// The short path of `pop`. Offers `take` the ID and span of one buffer after another, and takes
    /// each for which it returns true. It stops at the first buffer that is not one descriptor in
    /// [`Memory::span_nearby`], and leaves it to `pop` to report a broken rule. `expected` is
    /// the most buffers that `take` will want.
    fn pop_singles(
        &mut self,
        memory: &Memory,
        writable: bool,
        expected: usize,
        take: impl FnMut(u16, Span) -> bool,
    );

    /// Returns whether to [evict](Span::evict) the first line of each of `count` frames that were
    /// just written. That costs us time, so it is for a driver that is slower than we are.
    #[inline]
    fn should_evict_frames(&self, _count: usize) -> bool {
        false
    }

    /// Undoes `pop` for `buffers`, which must be the last ones taken and not yet published.
    fn unpop(&mut self, buffers: &[Used]);

    /// Records in the guest's memory that the buffers taken so far are about to be sent. If the
    /// daemon is killed before it publishes them, `resume` will not let them be sent twice.
    fn record_taken(&mut self, memory: &Memory);

    /// Finds our position in the ring, and finishes what a killed daemon left half done. It must be
    /// called before any other method. `writable` is true for a receive ring, and `base` is from
    /// SET_VRING_BASE. Returns how many transmit buffers it returned to the guest unread.
    fn resume(&mut self, memory: &Memory, writable: bool, base: u32) -> Result<usize, RingError>;

    /// Removes what `record_taken` wrote. It is called at GET_VRING_BASE, after which the front end
    /// may give the ring to another back end.
    fn erase_record(&mut self, memory: &Memory);

    /// Returns `buffers` to the guest as used. They must be all that were taken since the last
    /// call, in order. `written` is true on a receive ring. Returns whether the guest wants an
    /// interrupt.
    fn publish(&mut self, memory: &Memory, buffers: &[Used], written: bool) -> bool;

    /// Tells the guest whether to kick when it makes a buffer available.
    fn ask_for_kicks(&mut self, memory: &Memory, on: bool);

    /// Returns our position in the ring, encoded for the reply to VHOST_USER_GET_VRING_BASE.
    fn base(&self) -> u32;

    /// Returns whether the ring still reads as zeros, as if the guest had never offered a buffer.
    fn is_blank(&self) -> bool;
}

/// Checks the direction of a descriptor that is not indirect, and calls `each` for its spans.
#[inline(always)]
pub fn visit(
    memory: &Memory,
    (address, len, flags): (u64, u32, u16),
    writable: bool,
    each: &mut impl FnMut(Span) -> Result<(), RingError>,
) -> Result<(), RingError> {
    if (flags & WRITE != 0) != writable {
        return Err("a descriptor is read-only where it must be writable, or the other way round");
    }
    memory.spans(address, len, each)
}

/// Returns the span of a descriptor that is a whole buffer in that direction, if it is nearby.
#[inline(always)]
pub fn single_span(
    memory: &Memory,
    (address, len, flags): (u64, u32, u16),
    writable: bool,
) -> Option<Span> {
    let is_single = flags & (NEXT | INDIRECT | WRITE) == if writable { WRITE } else { 0 };
    memory.span_nearby(address, len).filter(|_| is_single)
}

/// Checks an indirect descriptor, and returns how many descriptors its table holds.
#[inline]
pub fn table_size(len: u32, flags: u16) -> Result<usize, RingError> {
    if flags & NEXT != 0 || len == 0 || !len.is_multiple_of(16) {
        return Err(BAD_TABLE);
    }
    Ok(len as usize / 16)
}
