// SPDX-License-Identifier: MIT
//! Checked access to guest memory. Only this module turns a guest's address into a pointer.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Release;

use super::regions::{Backing, Extent, Regions};
pub use crate::ports::span::{Span, eviction_pays};
use crate::sys::guest_file::{GuestFile, ShrinkWatch};

/// The dirty log has a bit for each page of this size.
const LOG_PAGE: u64 = 4096;

/// The most regions that one descriptor may run through, which bounds the work for it.
const SPANS_MAX: usize = 8;

/// Why a ring or buffer cannot be used, worded for the port's status and the log.
pub type RingError = &'static str;
pub const OUTSIDE: RingError = "a descriptor points outside guest memory";
pub const UNMAPPED: RingError = "a ring or buffer lies in memory whose file could stall the switch; \
    the guest's RAM must be a memfd, or on tmpfs or hugetlbfs";
/// The one error that does not disable the device: the front end may be about to add the region
/// again, so the queue waits.
pub const REMOVED: RingError = "a ring or buffer lies in memory that its front end has removed";

/// A descriptor's address and length, then `flags` and `next` in a split ring, or `id` and `flags`
/// in a packed ring.
pub type Descriptor = (u64, u32, u16, u16);

#[inline]
fn descriptor_of(address: u64, rest: u64) -> Descriptor {
    (address, rest as u32, (rest >> 32) as u16, (rest >> 48) as u16)
}

impl Span {
    /// Reads one descriptor of a table, which need not be aligned.
    #[inline]
    pub fn descriptor(self, index: usize) -> Descriptor {
        let (address, rest) = self.load_pair(16 * index);
        descriptor_of(address, rest)
    }
}

/// The fields of a mapped region that the fast path needs to translate an address.
#[derive(Clone, Copy)]
struct CachedRegion {
    guest_address: u64,
    size: u64,
    start: *mut u8,
}

// SAFETY: as for a span.
unsafe impl Send for CachedRegion {}

/// One queue's view of the guest's memory.
pub struct Memory {
    regions: Regions,
    /// The dirty log, while a live migration needs to know which pages we write.
    pub log: Option<Arc<GuestFile>>,
    /// The region of the last address that was translated. The next address is usually in it too.
    recent: Cell<CachedRegion>,
    allows_unmapped: Cell<bool>,
    shrinking: ShrinkWatch,
}

impl Memory {
    pub fn new(regions: Regions, log: Option<Arc<GuestFile>>) -> Self {
        let recent = CachedRegion { guest_address: 0, size: 0, start: std::ptr::null_mut() }.into();
        Self {
            regions,
            log,
            recent,
            allows_unmapped: false.into(),
            shrinking: ShrinkWatch::default(),
        }
    }

    #[inline(never)]
    fn translate_uncached(&self, address: u64, len: u32) -> Result<Span, RingError> {
        let region = self.regions.find(address).ok_or(OUTSIDE)?;
        let Extent { guest_address, size, .. } = region.extent;
        let offset = address - guest_address;
        let at = match &region.backing {
            Backing::GuestFile(map) => {
                self.recent.set(CachedRegion { guest_address, size, start: map.start });
                map.start.wrapping_add(offset as usize)
            }
            Backing::Unmapped if self.allows_unmapped.get() => std::ptr::null_mut(),
            Backing::Unmapped => return Err(UNMAPPED),
            Backing::Removed => return Err(REMOVED),
        };
        Ok(Span { at, address, len: u64::from(len).min(size - offset) as u32 })
    }

    /// Translates `len` bytes at a guest-physical address. The span is shorter if the region ends
    /// first.
    #[inline]
    fn translate(&self, address: u64, len: u32) -> Result<Span, RingError> {
        let CachedRegion { guest_address, size, start } = self.recent.get();
        let offset = address.wrapping_sub(guest_address);
        if offset >= size {
            return self.translate_uncached(address, len);
        }
        let len = u64::from(len).min(size - offset) as u32;
        Ok(Span { at: start.wrapping_add(offset as usize), address, len })
    }

    /// Translates `len` bytes at a guest-physical address, if they all lie in the region of the last
    /// address that was translated.
    #[inline(always)]
    pub fn span_nearby(&self, address: u64, len: u32) -> Option<Span> {
        let CachedRegion { guest_address, size, start } = self.recent.get();
        let offset = address.wrapping_sub(guest_address);
        let fits = offset < size && u64::from(len) <= size - offset;
        fits.then(|| Span { at: start.wrapping_add(offset as usize), address, len })
    }

    /// Runs `work`, during which a buffer in an unmapped region is not an error. Such a buffer's
    /// spans have null pointers, and may be used only with [`Span::append_to`].
    pub fn allowing_unmapped<T>(&self, work: impl FnOnce() -> T) -> T {
        self.allows_unmapped.set(true);
        let result = work();
        self.allows_unmapped.set(false);
        result
    }

    /// Calls `each` for the spans of `len` bytes at a guest-physical address: one for each region
    /// that they cross.
    #[inline(always)]
    pub fn spans(
        &self,
        mut address: u64,
        mut len: u32,
        each: &mut impl FnMut(Span) -> Result<(), RingError>,
    ) -> Result<(), RingError> {
        let mut parts = 0;
        while len > 0 {
            parts += 1;
            if parts > SPANS_MAX {
                return Err("a descriptor runs through over 8 memory regions");
            }
            let span = self.translate(address, len)?;
            each(span)?;
            (address, len) = (address.wrapping_add(span.len.into()), len - span.len);
        }
        Ok(())
    }

    /// Reads a descriptor of an indirect table. The descriptor may straddle two regions.
    #[inline]
    pub fn descriptor(&self, table: u64, index: usize) -> Result<Descriptor, RingError> {
        let address = table.checked_add(16 * index as u64).ok_or(OUTSIDE)?;
        match self.translate(address, 16)? {
            span if span.len == 16 && !span.at.is_null() => Ok(span.descriptor(0)),
            _ => self.descriptor_in_parts(address),
        }
    }

    #[cold]
    fn descriptor_in_parts(&self, address: u64) -> Result<Descriptor, RingError> {
        let mut bytes = Vec::new();
        let mut add =
            |span: Span| if span.append_to(&mut bytes, 16) { Ok(()) } else { Err(UNMAPPED) };
        self.spans(address, 16, &mut add)?;
        let word = |start: usize| u64::from_le_bytes(std::array::from_fn(|at| bytes[start + at]));
        Ok(descriptor_of(word(0), word(8)))
    }

    /// Translates one of a ring's three areas from the front end's virtual address. Fails unless
    /// the area is aligned, and lies within one mapped region.
    pub fn ring_part(
        &self,
        user_address: u64,
        len: usize,
        alignment: usize,
    ) -> Result<Span, RingError> {
        const MISPLACED: RingError =
            "a ring is misaligned, or not within one region of guest memory";
        let holders = self.regions.all().iter().filter(|region| {
            user_address.wrapping_sub(region.extent.user_address) < region.extent.size
        });
        // The front end may have reused the addresses of a region that it has removed.
        let extent = holders.max_by_key(|region| region.map().is_some()).ok_or(MISPLACED)?.extent;
        let offset = user_address.wrapping_sub(extent.user_address);
        let span = self.translate(extent.guest_address.wrapping_add(offset), len as u32)?;
        let fits = span.len as usize == len && span.at.addr().is_multiple_of(alignment);
        if fits { Ok(span) } else { Err(MISPLACED) }
    }

    /// Marks the pages of `len` bytes at `offset` in the dirty log, if there is one. Call it after
    /// the write, or a migration could copy the page too early and miss the change.
    #[inline]
    pub fn mark_dirty(&self, span: Span, offset: usize, len: usize) {
        let Some(log) = self.log.as_ref().filter(|_| len > 0) else { return };
        let start = span.address.wrapping_add(offset as u64);
        for page in start / LOG_PAGE..=start.saturating_add(len as u64 - 1) / LOG_PAGE {
            if page / 8 < log.size {
                // Pairs with the exchange with which QEMU takes the bits.
                // SAFETY: within the log, by the line above.
                unsafe { AtomicU8::from_ptr(log.start.add(page as usize / 8)) }
                    .fetch_or(1 << (page % 8), Release);
            }
        }
    }

    /// Returns whether the front end has truncated a file that we map, which then reads as zeros.
    #[inline]
    pub fn has_shrunk(&self) -> bool {
        let maps = self.regions.all().iter().filter_map(|region| region.map());
        self.shrinking.has_shrunk(maps.chain(self.log.as_deref()))
    }
}
