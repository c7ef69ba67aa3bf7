// SPDX-License-Identifier: MIT
//! A memory file that the product maps too.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::unistd::{Whence, ftruncate, lseek};
use pvio_core::Mapping;

/// With more than this in memory, freeing it is quicker than zeroing it for each input.
const RESIDENT_MAX: i64 = 768 << 10;

/// The fuzzers have one thread, so the product never runs while this reads or writes.
pub struct SharedFile {
    file: OwnedFd,
    mapping: Mapping,
    size: usize,
}

impl SharedFile {
    /// A new one.
    pub fn create(size: usize) -> Self {
        let file = memfd_create("fuzz", MFdFlags::empty()).unwrap();
        ftruncate(&file, size as i64).unwrap();
        Self::of(file)
    }

    /// One that the product has made.
    pub fn of(file: OwnedFd) -> Self {
        let size = fstat(&file).unwrap().st_size as usize;
        Self { mapping: Mapping::of(file.as_fd(), size).unwrap(), file, size }
    }

    /// Its descriptor.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// All of it. The result must not be kept across a call of the product.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is mapped, and nothing else runs.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.at(0).as_ptr(), self.size) }
    }

    /// Writes there.
    pub fn put(&mut self, at: usize, bytes: &[u8]) {
        self.bytes()[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Makes it as good as new, without the page faults of a new one.
    pub fn wipe(&mut self) {
        if fstat(&self.file).unwrap().st_blocks * 512 > RESIDENT_MAX {
            let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            fallocate(&self.file, punch, 0, self.size as i64).unwrap();
        }
        let mut end = 0;
        while let Ok(start) = lseek(&self.file, end, Whence::SeekData) {
            end = lseek(&self.file, start, Whence::SeekHole).unwrap();
            self.bytes()[start as usize..end as usize].fill(0);
        }
    }
}
