// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Sealed memory files, and the address space that they are mapped into.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

/// Mappings are aligned to this size, so that a kernel that is set to back shared memory with huge
/// pages can do so.
const HUGE_PAGE: usize = 2 << 20;
const RESERVED: MapFlags = MapFlags::MAP_PRIVATE.union(MapFlags::MAP_NORESERVE);

/// Creates a memfd of a fixed size. A port that could shrink the file would make the others who map
/// it fault.
pub(crate) fn sealed_file(name: &str, size: usize) -> io::Result<OwnedFd> {
    let file = memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
    nix::unistd::ftruncate(&file, size as i64)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// A reserved range of addresses. An access faults wherever no file has been placed.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    skipped: usize,
    size: usize,
}

// SAFETY: a mapping belongs to the process, and this type never reads or writes it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Reserves `size` bytes of address space, which take no memory.
    pub fn reserve(size: usize) -> io::Result<Self> {
        let whole = NonZeroUsize::MIN.saturating_add(size + HUGE_PAGE - 1);
        // SAFETY: the kernel picks addresses that are not in use.
        let start =
            unsafe { mmap_anonymous(None, whole, ProtFlags::PROT_NONE, RESERVED) }?.cast::<u8>();
        Ok(Self { start, skipped: start.align_offset(HUGE_PAGE), size })
    }

    /// Maps the first `size` bytes of a file, shared and writable. It fails if the file is shorter.
    pub fn of(file: BorrowedFd<'_>, size: usize) -> io::Result<Self> {
        let mapping = Self::reserve(size)?;
        // SAFETY: nothing refers to the new range yet.
        unsafe { mapping.place(0, size, Some(file)) }?;
        Ok(mapping)
    }

    /// Returns the address of the byte at `offset`. It panics if that is outside the range.
    pub fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.size);
        // SAFETY: inside the reserved range, by the line above.
        unsafe { self.start.add(self.skipped + offset) }
    }

    /// Maps the first `size` bytes of `file` at `offset`, in place of what was there. With `None`,
    /// that part faults again. It fails if the file is too short, and panics if the part is outside
    /// the range.
    ///
    /// # Safety
    /// Nothing may be using that part of the range.
    pub unsafe fn place(
        &self,
        offset: usize,
        size: usize,
        file: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        assert!(offset + size <= self.size);
        let address = Some(self.at(offset).addr());
        let length = NonZeroUsize::new(size).ok_or(io::ErrorKind::InvalidInput)?;
        let Some(file) = file else {
            // SAFETY: the range is ours, and the caller says that it is unused.
            unsafe {
                mmap_anonymous(
                    address,
                    length,
                    ProtFlags::PROT_NONE,
                    RESERVED | MapFlags::MAP_FIXED,
                )
            }?;
            return Ok(());
        };
        // A character device has no size. Its driver checks the length instead.
        let about = nix::sys::stat::fstat(file)?;
        if about.st_mode & nix::libc::S_IFMT != nix::libc::S_IFCHR && about.st_size < size as i64 {
            return Err(io::Error::other("the shared memory file is too small"));
        }
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: as above.
        unsafe {
            mmap(address, length, access, MapFlags::MAP_SHARED | MapFlags::MAP_FIXED, file, 0)
        }?;
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: all that points into the range keeps the mapping alive.
        let _ = unsafe { munmap(self.start.cast(), self.size + HUGE_PAGE) };
    }
}
