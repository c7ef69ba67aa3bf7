// SPDX-License-Identifier: MIT
//! Guest memory. No address from a guest becomes a pointer but here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Release};

use super::mapped::Mapped;

/// The dirty log has a bit for each page of this size.
const LOG_PAGE: u64 = 4096;

/// What a guest did wrong.
pub type Offence = &'static str;
pub const OUTSIDE: Offence = "a descriptor points outside guest memory";

#[derive(Clone)]
pub struct Region {
    pub guest_address: u64,
    /// Where the front end has it, which is how it names the rings.
    pub user_address: u64,
    pub map: Arc<Mapped>,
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

    /// Reads one descriptor of a table, which need not be aligned: its address, length and two words.
    #[inline]
    pub fn descriptor(self, index: usize) -> (u64, u32, u16, u16) {
        #[derive(Clone, Copy)]
        #[repr(C, packed)]
        struct Raw(u64, u64);
        // SAFETY: as in load().
        let Raw(address, rest) = unsafe { self.item::<Raw>(16 * index).read_volatile() };
        (address, rest as u32, (rest >> 32) as u16, (rest >> 48) as u16)
    }
}

#[derive(Clone, Default)]
pub struct Memory {
    /// The largest first.
    pub regions: Vec<Region>,
    /// While a migration wants to know what we write.
    pub log: Option<Arc<Mapped>>,
}

impl Memory {
    /// As much as one region has of `len` bytes.
    #[inline]
    fn front(&self, address: u64, len: u32) -> Result<Span, Offence> {
        for region in &self.regions {
            let offset = address.wrapping_sub(region.guest_address);
            if offset < region.map.size {
                let len = u64::from(len).min(region.map.size - offset) as u32;
                return Ok(Span {
                    at: region.map.start.wrapping_add(offset as usize),
                    address,
                    len,
                });
            }
        }
        Err(OUTSIDE)
    }

    /// Calls `each` for the parts of a buffer, which may go on in the next region.
    #[inline(always)]
    pub fn spans(
        &self,
        mut address: u64,
        mut len: u32,
        each: &mut impl FnMut(Span) -> Result<(), Offence>,
    ) -> Result<(), Offence> {
        while len > 0 {
            let span = self.front(address, len)?;
            each(span)?;
            (address, len) = (address.wrapping_add(span.len.into()), len - span.len);
        }
        Ok(())
    }

    pub fn whole(&self, address: u64, len: u32) -> Result<Span, Offence> {
        Some(self.front(address, len)?).filter(|span| span.len == len).ok_or(OUTSIDE)
    }

    /// A part of a ring, by the front end's address for it.
    pub fn ring_part(
        &self,
        user_address: u64,
        len: usize,
        alignment: usize,
    ) -> Result<Span, Offence> {
        let address = self.regions.iter().find_map(|region| {
            let offset = user_address.wrapping_sub(region.user_address);
            (offset < region.map.size).then(|| region.guest_address.wrapping_add(offset))
        });
        let span = address.and_then(|address| self.whole(address, len as u32).ok());
        span.filter(|span| span.at.addr().is_multiple_of(alignment))
            .ok_or("a ring is misaligned, or outside guest memory")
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
        self.regions.iter().map(|region| &region.map).chain(&self.log).any(|map| map.has_shrunk())
    }
}
