// SPDX-License-Identifier: MIT
//! Guest memory. No address from a guest becomes a pointer but here.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::regions::{Backing, Extent, Regions};
use crate::sys::guest_file::{self, GuestFile};

/// The dirty log has a bit for each page of this size.
const LOG_PAGE: u64 = 4096;

/// The most regions that one descriptor may run through, which bounds the work for it.
const PARTS_MAX: usize = 8;

/// What a guest did wrong.
pub type Offence = &'static str;
pub const OUTSIDE: Offence = "a descriptor points outside guest memory";
pub const LEFT_OUT: Offence = "a ring or buffer lies in memory whose file could stall the switch; \
    the guest's RAM must be a memfd, or on tmpfs or hugetlbfs";
/// The region may be about to come back, so the queue only waits.
pub const REMOVED: Offence = "a ring or buffer lies in memory that its front end has removed";

/// An address, a length and two words, whose meaning depends on the ring's layout.
pub type Descriptor = (u64, u32, u16, u16);

#[inline]
fn descriptor_of(address: u64, rest: u64) -> Descriptor {
    (address, rest as u32, (rest >> 32) as u16, (rest >> 48) as u16)
}

/// Guest memory that is in one piece here.
#[derive(Clone, Copy)]
pub struct Span {
    pub at: *mut u8,
    pub address: u64,
    pub len: u32,
}

// SAFETY: whatever holds a span holds its memory too.
unsafe impl Send for Span {}

impl Span {
    #[inline]
    pub fn prefetch(self) {
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(self.at.cast())
        }
    }

    #[inline]
    pub fn prefetch_to_write(self, offset: usize) {
        let line = self.at.wrapping_add(offset);
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags))
        }
    }

    #[inline]
    fn item<T>(self, offset: usize) -> *mut T {
        assert!(offset + size_of::<T>() <= self.len as usize);
        self.at.wrapping_add(offset).cast()
    }

    /// Reads a number once. The span and the offset must be aligned for it.
    /// On x86-64 this is an acquire, once the compiler is kept from moving it.
    #[inline]
    pub fn load<T: Copy + Into<u64>>(self, offset: usize) -> T {
        // SAFETY: item() checks the bounds, and any bits make a number.
        unsafe { self.item::<T>(offset).read_volatile() }
    }

    #[inline]
    pub fn store<T: Copy + Into<u64>>(self, offset: usize, value: T) {
        // SAFETY: item() checks the bounds.
        unsafe { self.item::<T>(offset).write_volatile(value) }
    }

    /// Stores `new`, unless the guest has changed the word from `old`. It must be aligned.
    pub fn replace(self, offset: usize, old: u64, new: u64) {
        // SAFETY: item() checks the bounds.
        let word = unsafe { AtomicU64::from_ptr(self.item(offset)) };
        let _ = word.compare_exchange(old, new, Release, Relaxed);
    }

    /// Copies it, until `bytes` has `most`. Returns false if it lies in a region that is left out.
    pub fn append_to(self, bytes: &mut Vec<u8>, most: usize) -> bool {
        if self.at.is_null() {
            return false;
        }
        let (start, len) = (bytes.len(), most.saturating_sub(bytes.len()).min(self.len as usize));
        bytes.resize(start + len, 0);
        // SAFETY: `len` is within both.
        unsafe { self.at.copy_to_nonoverlapping(bytes[start..].as_mut_ptr(), len) };
        true
    }

    /// Reads one descriptor of a table, which need not be aligned.
    #[inline]
    pub fn descriptor(self, index: usize) -> Descriptor {
        #[derive(Clone, Copy)]
        #[repr(C, packed)]
        struct Raw(u64, u64);
        // SAFETY: as in load().
        let Raw(address, rest) = unsafe { self.item::<Raw>(16 * index).read_volatile() };
        descriptor_of(address, rest)
    }
}

/// A mapped region, as the fast path needs it.
#[derive(Clone, Copy)]
struct Window {
    guest_address: u64,
    size: u64,
    start: *mut u8,
}

// SAFETY: as for a span.
unsafe impl Send for Window {}

/// One queue's view of the guest's memory.
pub struct Memory {
    regions: Regions,
    /// While a migration wants to know what we write.
    pub log: Option<Arc<GuestFile>>,
    /// The region of the last address, which mostly has the next too.
    recent: Cell<Window>,
    passes_left_out: Cell<bool>,
    /// `guest_file::shrinkings()` when none of our files had shrunk.
    sound_at: Cell<usize>,
}

impl Memory {
    pub fn new(regions: Regions, log: Option<Arc<GuestFile>>) -> Self {
        let recent = Window { guest_address: 0, size: 0, start: std::ptr::null_mut() }.into();
        Self { regions, log, recent, passes_left_out: false.into(), sound_at: 0.into() }
    }

    #[inline(never)]
    fn search(&self, address: u64, len: u32) -> Result<Span, Offence> {
        let region = self.regions.find(address).ok_or(OUTSIDE)?;
        let Extent { guest_address, size, .. } = region.extent;
        let offset = address - guest_address;
        let at = match &region.backing {
            Backing::GuestFile(map) => {
                self.recent.set(Window { guest_address, size, start: map.start });
                map.start.wrapping_add(offset as usize)
            }
            Backing::LeftOut if self.passes_left_out.get() => std::ptr::null_mut(),
            Backing::LeftOut => return Err(LEFT_OUT),
            Backing::Removed => return Err(REMOVED),
        };
        Ok(Span { at, address, len: u64::from(len).min(size - offset) as u32 })
    }

    /// As much as one region has of `len` bytes.
    #[inline]
    fn front(&self, address: u64, len: u32) -> Result<Span, Offence> {
        let Window { guest_address, size, start } = self.recent.get();
        let offset = address.wrapping_sub(guest_address);
        if offset >= size {
            return self.search(address, len);
        }
        let len = u64::from(len).min(size - offset) as u32;
        Ok(Span { at: start.wrapping_add(offset as usize), address, len })
    }

    /// During `work`, a buffer in a region that is left out is no offence. Its spans are null, and
    /// may be given only to [`Span::append_to`].
    pub fn with_left_out<T>(&self, work: impl FnOnce() -> T) -> T {
        self.passes_left_out.set(true);
        let result = work();
        self.passes_left_out.set(false);
        result
    }

    /// Calls `each` for the parts of a buffer, which may go on in the next region.
    #[inline(always)]
    pub fn spans(
        &self,
        mut address: u64,
        mut len: u32,
        each: &mut impl FnMut(Span) -> Result<(), Offence>,
    ) -> Result<(), Offence> {
        let mut parts = 0;
        while len > 0 {
            parts += 1;
            if parts > PARTS_MAX {
                return Err("a descriptor runs through over 8 memory regions");
            }
            let span = self.front(address, len)?;
            each(span)?;
            (address, len) = (address.wrapping_add(span.len.into()), len - span.len);
        }
        Ok(())
    }

    /// Reads a descriptor of an indirect table, which may go on in the next region.
    #[inline]
    pub fn descriptor(&self, table: u64, index: usize) -> Result<Descriptor, Offence> {
        let address = table.checked_add(16 * index as u64).ok_or(OUTSIDE)?;
        match self.front(address, 16)? {
            span if span.len == 16 && !span.at.is_null() => Ok(span.descriptor(0)),
            _ => self.descriptor_in_parts(address),
        }
    }

    #[cold]
    fn descriptor_in_parts(&self, address: u64) -> Result<Descriptor, Offence> {
        let mut bytes = Vec::new();
        let mut add =
            |span: Span| if span.append_to(&mut bytes, 16) { Ok(()) } else { Err(LEFT_OUT) };
        self.spans(address, 16, &mut add)?;
        let word = |start: usize| u64::from_le_bytes(std::array::from_fn(|at| bytes[start + at]));
        Ok(descriptor_of(word(0), word(8)))
    }

    /// A part of a ring, by the front end's address for it.
    pub fn ring_part(
        &self,
        user_address: u64,
        len: usize,
        alignment: usize,
    ) -> Result<Span, Offence> {
        const MISPLACED: Offence = "a ring is misaligned, or not within one region of guest memory";
        let holders = self.regions.all().iter().filter(|region| {
            user_address.wrapping_sub(region.extent.user_address) < region.extent.size
        });
        // The front end may have reused the addresses of a region that it has removed.
        let extent = holders.max_by_key(|region| region.map().is_some()).ok_or(MISPLACED)?.extent;
        let offset = user_address.wrapping_sub(extent.user_address);
        let span = self.front(extent.guest_address.wrapping_add(offset), len as u32)?;
        let fits = span.len as usize == len && span.at.addr().is_multiple_of(alignment);
        if fits { Ok(span) } else { Err(MISPLACED) }
    }

    /// Call it after the write.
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

    #[inline]
    pub fn has_shrunk(&self) -> bool {
        let shrinkings = guest_file::shrinkings();
        shrinkings != self.sound_at.get() && self.look_for_shrunk(shrinkings)
    }

    #[cold]
    fn look_for_shrunk(&self, shrinkings: usize) -> bool {
        let maps = self.regions.all().iter().filter_map(|region| region.map());
        let shrunk = maps.chain(self.log.as_deref()).any(GuestFile::has_shrunk);
        if !shrunk {
            self.sound_at.set(shrinkings);
        }
        shrunk
    }
}
