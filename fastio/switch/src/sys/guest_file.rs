// SPDX-License-Identifier: MIT
//! Maps a peer's file so that the daemon survives the SIGBUS that follows if it is truncated.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use nix::libc;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction, signal};
use nix::sys::statfs::{HUGETLBFS_MAGIC, TMPFS_MAGIC, fstatfs};

const GUEST_MAX: usize = 4 << 40;
/// A process has 128 TiB of address space. A guest larger than `SMALL_GUEST` is refused once all
/// mappings would exceed this, so that there is still room for a small guest on every port.
const SHARED_ROOM: usize = 32 << 40;
const SMALL_GUEST: usize = 64 << 30;
/// Likewise, a guest with more regions than this is refused once half of `RANGES` is in use.
const FEW_REGIONS: usize = 8;
const ANONYMOUS: MapFlags = MapFlags::MAP_PRIVATE.union(MapFlags::MAP_NORESERVE);
const ACCESS: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// One mapping's address range, in a form that the SIGBUS handler can read without a lock.
struct Range {
    taken: AtomicBool,
    start: AtomicUsize,
    /// The length is 0 while nothing is mapped.
    len: AtomicUsize,
    shrunk: AtomicBool,
}

static RANGES: [Range; 16384] = [const {
    Range {
        taken: AtomicBool::new(false),
        start: AtomicUsize::new(0),
        len: AtomicUsize::new(0),
        shrunk: AtomicBool::new(false),
    }
}; _];

/// How often any file was found truncated. While it stays the same, a queue need not check each of
/// its files.
static SHRINK_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Tells cheaply whether any of a queue's files has been truncated. It holds the value of
/// `SHRINK_COUNT` at which they were last found intact.
#[derive(Default)]
pub struct ShrinkWatch(Cell<usize>);

impl ShrinkWatch {
    /// Returns whether one of these files, which must be the same in each call, now reads as zeros.
    #[inline]
    pub fn has_shrunk<'a>(&self, mut files: impl Iterator<Item = &'a GuestFile>) -> bool {
        let count = SHRINK_COUNT.load(SeqCst);
        let shrunk = count != self.0.get() && files.any(GuestFile::has_shrunk);
        if !shrunk {
            self.0.set(count);
        }
        shrunk
    }
}

/// Replaces a truncated file's mapping with zero pages, so that the faulting access can continue.
extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel has filled it in.
    let address = unsafe { (*info).si_addr() } as usize;
    let replaced = RANGES.iter().any(|range| {
        let len = NonZeroUsize::new(range.len.load(SeqCst));
        let start = range.start.load(SeqCst);
        len.filter(|len| address.wrapping_sub(start) < len.get()).is_some_and(|len| {
            range.shrunk.store(true, SeqCst);
            SHRINK_COUNT.fetch_add(1, SeqCst);
            // SAFETY: the range stays mapped while this thread is using it.
            unsafe {
                mmap_anonymous(
                    NonZeroUsize::new(start),
                    len,
                    ACCESS,
                    ANONYMOUS | MapFlags::MAP_FIXED,
                )
            }
            .is_ok()
        })
    });
    if !replaced {
        // SAFETY: it is none of ours, so the access will fault again and end the daemon.
        let _ = unsafe { signal(Signal::SIGBUS, SigHandler::SigDfl) };
    }
}

/// Checks that a guest whose mapped regions have these `sizes` may map another of `size` bytes. The
/// error says which limit it would exceed.
pub fn check_room(sizes: impl Iterator<Item = u64>, size: u64) -> Result<(), &'static str> {
    let add = |(count, bytes): (usize, usize), size| (count + 1, bytes.saturating_add(size));
    let (regions, bytes) = sizes.chain([size]).map(|size| size as usize).fold((0, 0), add);
    let lens = RANGES.iter().map(|range| range.len.load(SeqCst));
    let (all_regions, all_bytes) = lens.filter(|&len| len > 0).fold((1, size as usize), add);
    if bytes > GUEST_MAX {
        Err("its guest has over 4 TiB of memory")
    } else if bytes > SMALL_GUEST && all_bytes > SHARED_ROOM {
        Err("its guest has over 64 GiB, and all guests together would have over 32 TiB")
    } else if regions > FEW_REGIONS && all_regions > RANGES.len() / 2 {
        Err("its guest has over 8 memory regions, and all guests together would have over 8192; \
             give guests fewer and larger DIMMs")
    } else {
        Ok(())
    }
}

/// Returns whether this is a regular file on tmpfs or hugetlbfs, as a memfd is. Only those may be
/// mapped: a page fault on any other file could stall a leader for ever.
pub fn is_in_memory(file: &File) -> io::Result<bool> {
    // Device files lie on a tmpfs too.
    Ok([TMPFS_MAGIC, HUGETLBFS_MAGIC].contains(&fstatfs(file)?.filesystem_type())
        && file.metadata()?.is_file())
}

/// A shared mapping of part of a peer's file. At least one page after its end is readable too,
/// because the body may read past the end of a frame.
pub struct GuestFile {
    pub start: *mut u8,
    pub size: u64,
    reserved: (NonNull<c_void>, usize),
    range: &'static Range,
}

// SAFETY: a mapping belongs to the process, and this type never reads or writes it.
unsafe impl Send for GuestFile {}
// SAFETY: as above.
unsafe impl Sync for GuestFile {}

impl GuestFile {
    /// Maps `size` bytes of the file from `offset`. Fails if the file is not in memory, or the
    /// range is empty or goes beyond the file's end.
    pub fn new(file: &File, offset: u64, size: u64) -> io::Result<Self> {
        if !is_in_memory(file)? {
            return Err(io::Error::other(
                "a shared file must be a memfd, or on tmpfs or hugetlbfs",
            ));
        }
        let file_size = file.metadata()?.len();
        if size == 0 || offset.checked_add(size).is_none_or(|end| end > file_size) {
            return Err(io::Error::other("a memory region is empty, or beyond its file's end"));
        }

        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            let action = SigAction::new(
                SigHandler::SigAction(on_bus_error),
                SaFlags::SA_ONSTACK,
                SigSet::empty(),
            );
            // SAFETY: the handler uses only atomics and system calls.
            let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
        });

        let page = fstatfs(file)?.block_size() as usize;
        let skipped = offset as usize % page;
        let len =
            NonZeroUsize::MIN.saturating_add((skipped + size as usize).next_multiple_of(page) - 1);
        let whole = len.saturating_add(2 * page);
        let range = RANGES.iter().find(|range| !range.taken.swap(true, SeqCst));
        let range = range.ok_or(io::Error::other("the switch has too many memory regions"))?;
        // SAFETY: the kernel picks addresses that are not in use.
        let reserved = unsafe { mmap_anonymous(None, whole, ProtFlags::PROT_READ, ANONYMOUS) }
            .inspect_err(|_| range.taken.store(false, SeqCst))?;
        let mut mapped =
            Self { start: std::ptr::null_mut(), size, reserved: (reserved, whole.get()), range };

        let place = NonZeroUsize::new(reserved.addr().get().next_multiple_of(page));
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
        // SAFETY: the place is within what was just reserved.
        unsafe {
            let first = mmap(place, len, ACCESS, flags, file, offset as i64 - skipped as i64)?;
            madvise(first, len.get(), MmapAdvise::MADV_DONTDUMP)?;
            mapped.start = first.as_ptr().cast::<u8>().add(skipped);
            range.start.store(first.addr().get(), SeqCst);
        }
        range.shrunk.store(false, SeqCst);
        range.len.store(len.get(), SeqCst);
        Ok(mapped)
    }

    /// Returns whether an access has found the file truncated. Zero pages have then replaced it.
    #[inline]
    fn has_shrunk(&self) -> bool {
        self.range.shrunk.load(Relaxed)
    }
}

impl Drop for GuestFile {
    fn drop(&mut self) {
        self.range.len.store(0, SeqCst);
        // SAFETY: all that points into the mapping keeps it alive.
        let _ = unsafe { munmap(self.reserved.0, self.reserved.1) };
        self.range.taken.store(false, SeqCst);
    }
}
