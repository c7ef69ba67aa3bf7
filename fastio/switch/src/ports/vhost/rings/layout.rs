// SPDX-License-Identifier: MIT
//! What the two layouts of a virtqueue share. Buffers are always used in the order given.

use virtio_bindings::virtio_ring::{VRING_DESC_F_INDIRECT, VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};

use super::memory::{Memory, Offence, Span};

pub const NEXT: u16 = VRING_DESC_F_NEXT as u16;
pub const WRITE: u16 = VRING_DESC_F_WRITE as u16;
pub const INDIRECT: u16 = VRING_DESC_F_INDIRECT as u16;

/// The most descriptors in one buffer, unless its ring has more (2.7.5.3.1, 2.8.17).
pub const CHAIN_MAX: usize = 1024;
pub const ENDLESS: Offence =
    "a descriptor chain loops, or has over 1024 descriptors and more than its ring";
pub const BAD_TABLE: Offence = "an indirect descriptor is malformed";

/// A buffer that is to go back to the guest.
#[derive(Clone, Copy)]
pub struct Used {
    pub id: u16,
    /// How many of the ring's own descriptors it took.
    pub descriptors: u16,
    /// How many were read, those of an indirect table too.
    pub visited: u16,
    /// What was written into it.
    pub len: u32,
    /// The frame goes on in the next buffer.
    pub more: bool,
}

/// Where the front end says that a ring is.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub size: u16,
    /// Of the descriptors, the driver's area and the device's area.
    pub addresses: Option<[u64; 3]>,
    /// As in VHOST_USER_SET_VRING_BASE.
    pub base: u32,
}

pub trait Layout {
    /// Takes the next buffer, and calls `each` for its parts. They must all be `writable`, or none.
    fn pop(
        &mut self,
        memory: &Memory,
        writable: bool,
        each: &mut impl FnMut(Span) -> Result<(), Offence>,
    ) -> Result<Option<Used>, Offence>;

    /// Puts back the last buffers that were taken.
    fn unpop(&mut self, buffers: &[Used]);

    /// Notes in the guest's memory that the buffers taken so far are about to be sent. Should we
    /// be killed before they are published, `resume` will not let them be sent again.
    fn record_taken(&mut self, memory: &Memory);

    /// Finds where the ring stands, and finishes what a killed daemon left half done. Call it
    /// first. Returns how many transmit buffers it gave back unread.
    fn resume(&mut self, memory: &Memory, writable: bool, base: u32) -> Result<usize, Offence>;

    /// The front end is about to be told the base, and may give the ring to another back end.
    fn erase_record(&mut self, memory: &Memory);

    /// Gives back all that were taken. Returns whether the guest wants an interrupt.
    fn publish(&mut self, memory: &Memory, buffers: &[Used], written: bool) -> bool;

    /// Whether the guest should kick when it adds a buffer.
    fn ask_for_kicks(&mut self, memory: &Memory, on: bool);

    /// As in VHOST_USER_GET_VRING_BASE.
    fn base(&self) -> u32;

    /// Whether the guest seems never to have offered a buffer.
    fn is_blank(&self) -> bool;
}

/// One descriptor that is no table.
#[inline(always)]
pub fn visit(
    memory: &Memory,
    (address, len, flags): (u64, u32, u16),
    writable: bool,
    each: &mut impl FnMut(Span) -> Result<(), Offence>,
) -> Result<(), Offence> {
    if (flags & WRITE != 0) != writable {
        return Err("a descriptor is read-only where it must be writable, or the other way round");
    }
    memory.spans(address, len, each)
}

/// How many descriptors the table of an indirect one holds.
#[inline]
pub fn table_size(len: u32, flags: u16) -> Result<usize, Offence> {
    if flags & NEXT != 0 || len == 0 || !len.is_multiple_of(16) {
        return Err(BAD_TABLE);
    }
    Ok(len as usize / 16)
}
