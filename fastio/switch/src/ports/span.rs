// SPDX-License-Identifier: MIT
//! Bounds-checked access to memory that a guest or a program shares with us, and may change at any
//! time.

use std::arch::x86_64::{__cpuid, __cpuid_count, _MM_HINT_T0, _mm_prefetch};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A burst of fewer buffers is about latency, and its lines stay in the caches.
pub const EVICT_FROM: usize = 16;

/// Whether this CPU has [`Span::evict`]'s instruction, and is AMD's, where it is known to pay.
pub fn eviction_pays() -> bool {
    const CLFLUSHOPT: u32 = 1 << 23;
    let vendor = __cpuid(0);
    vendor.ebx.to_le_bytes() == *b"Auth"
        && vendor.eax >= 7
        && __cpuid_count(7, 0).ebx & CLFLUSHOPT != 0
}

/// A range of the peer's memory that is contiguous in our address space. `at` is our pointer to it,
/// and `address` is the peer's name for that place, such as a guest-physical address.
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
    pub fn prefetch(self, offset: usize) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.at.wrapping_add(offset).cast()) }
    }

    #[inline]
    pub fn prefetch_to_write(self, offset: usize) {
        let line = self.at.wrapping_add(offset);
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags))
        }
    }

    /// Sends the line at `offset` from every cache to memory. Call it only if [`eviction_pays`].
    ///
    /// It is for a line that the peer will write next. While we have a copy, that store must first
    /// take the line from us, and such stores wait one after another. From memory the peer's CPU
    /// prefetches many lines at once, and gets them ready for writing.
    #[inline]
    pub fn evict(self, offset: usize) {
        let line = self.item::<u8>(offset);
        // SAFETY: item() checks the bounds, and the instruction changes no byte.
        unsafe {
            std::arch::asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags))
        }
    }

    #[inline]
    fn item<T>(self, offset: usize) -> *mut T {
        assert!(offset + size_of::<T>() <= self.len as usize);
        self.at.wrapping_add(offset).cast()
    }

    /// Reads an integer exactly once, since the peer may change it. The span and the offset must
    /// be aligned for it. On x86-64 this is an acquire load, provided that a fence keeps the
    /// compiler from moving it.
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

    /// Stores `new`, unless the peer has changed the word from `old`. The word must be aligned.
    pub fn compare_exchange(self, offset: usize, old: u64, new: u64) {
        // SAFETY: item() checks the bounds.
        let word = unsafe { AtomicU64::from_ptr(self.item(offset)) };
        let _ = word.compare_exchange(old, new, Release, Relaxed);
    }

    /// Appends the span to `bytes`, but does not let `bytes` grow beyond `most`. Returns false, and
    /// copies nothing, if the span lies in an unmapped region.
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

    /// Reads two 64-bit words exactly once. They need not be aligned.
    #[inline]
    pub fn load_pair(self, offset: usize) -> (u64, u64) {
        #[derive(Clone, Copy)]
        #[repr(C, packed)]
        struct Raw(u64, u64);
        // SAFETY: as in load().
        let Raw(first, second) = unsafe { self.item::<Raw>(offset).read_volatile() };
        (first, second)
    }

    /// Returns the `len` bytes at `offset`, if they all lie within this span.
    #[inline(always)]
    pub fn part(self, offset: u32, len: u32) -> Option<Self> {
        let (at, address) = (self.at.wrapping_add(offset as usize), self.address + offset as u64);
        (u64::from(offset) + u64::from(len) <= self.len.into()).then_some(Self { at, address, len })
    }
}
