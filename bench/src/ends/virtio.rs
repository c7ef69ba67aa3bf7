// SPDX-License-Identifier: MIT
//! A polling virtio-net driver on a vhost-user socket: split rings, one descriptor for each frame,
//! and no offloads. Unlike testpmd, it can make and check `pvio gen`'s frames.

use std::collections::VecDeque;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicU16, Ordering::*, fence};

use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use pvio::BUF_SIZE;
use pvio_traffic::{Checker, Generator};
use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_net::{VIRTIO_NET_F_MRG_RXBUF, virtio_net_hdr_v1};
use virtio_bindings::virtio_ring::{
    VRING_AVAIL_F_NO_INTERRUPT, VRING_DESC_F_WRITE, VRING_USED_F_NO_NOTIFY, vring_desc,
    vring_used_elem,
};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::{End, await_readable};

const SLOTS: u16 = 1024;
const HEADER: usize = size_of::<virtio_net_hdr_v1>();
/// Frames that are checked in one call.
const BURST: usize = 64;

/// A frame starts on a cache line, and its header ends the line before, as in DPDK's driver.
#[repr(C, align(64))]
struct Buffer {
    headroom: [u8; 64],
    frame: [u8; BUF_SIZE],
}

#[repr(C, align(4096))]
struct Ring<T> {
    flags: AtomicU16,
    index: AtomicU16,
    entries: [T; SLOTS as usize],
}

/// The memory of one queue. Descriptor n always has buffer n.
#[repr(C)]
struct Shared {
    descriptors: [vring_desc; SLOTS as usize],
    available: Ring<u16>,
    used: Ring<vring_used_elem>,
    buffers: [Buffer; SLOTS as usize],
}

/// Stores a value only if it differs, so that the switch's core can keep its copy of the line.
///
/// # Safety
/// The place must be valid, and ours to write.
unsafe fn update<T: PartialEq>(place: *mut T, value: T) {
    // SAFETY: the caller's promise.
    unsafe {
        if place.read_volatile() != value {
            place.write_volatile(value);
        }
    }
}

struct Queue {
    shared: *mut Shared,
    offered: u16,
    published: u16,
    taken: u16,
    /// The used index at the last sync.
    returned: u16,
    kick: EventFd,
    call: EventFd,
}

impl Queue {
    /// The flags and the index of the available ring, and then those of the used ring.
    fn words(&self) -> [&AtomicU16; 4] {
        let shared = self.shared;
        // SAFETY: the memory stays mapped, and these are atomics.
        unsafe {
            let (available, used) = (&raw const (*shared).available, &raw const (*shared).used);
            [&(*available).flags, &(*available).index, &(*used).flags, &(*used).index]
        }
    }

    fn frame(&self, id: u16) -> *mut u8 {
        // SAFETY: the index is checked, and nothing is read.
        unsafe { (&raw mut (*self.shared).buffers[usize::from(id)].frame).cast() }
    }

    /// Offers a buffer that is ours, with a frame or with room of that size.
    fn offer(&mut self, id: u16, size: usize) {
        let slot = usize::from(self.offered % SLOTS);
        // SAFETY: the device only reads these, and not before the next sync.
        unsafe {
            update(
                &raw mut (*self.shared).descriptors[usize::from(id)].len,
                (HEADER + size) as u32,
            );
            update(&raw mut (*self.shared).available.entries[slot], id);
        }
        self.offered = self.offered.wrapping_add(1);
    }

    /// The next buffer that the device has returned, and the size of the frame that it wrote there.
    fn take(&mut self) -> Option<(u16, usize)> {
        if self.taken == self.returned {
            return None;
        }
        let slot = usize::from(self.taken % SLOTS);
        // SAFETY: the device has published this entry.
        let used = unsafe { (&raw const (*self.shared).used.entries[slot]).read_volatile() };
        self.taken = self.taken.wrapping_add(1);
        Some((used.id as u16 % SLOTS, (used.len as usize).saturating_sub(HEADER).min(BUF_SIZE)))
    }

    fn publish(&mut self) -> Result<()> {
        if self.published != self.offered {
            self.published = self.offered;
            let [_, available, flags, _] = self.words();
            // Pairs with the device's fence before it sleeps: it sees the index, or we see its flag.
            available.store(self.offered, SeqCst);
            if flags.load(SeqCst) & VRING_USED_F_NO_NOTIFY as u16 == 0 {
                self.kick.write(1)?;
            }
        }
        Ok(())
    }

    fn fetch(&mut self) {
        let [.., used] = self.words();
        self.returned = used.load(Acquire);
    }

    fn allow_interrupts(&self, allowed: bool) {
        let [flags, ..] = self.words();
        flags.store(if allowed { 0 } else { VRING_AVAIL_F_NO_INTERRUPT as u16 }, Relaxed);
    }
}

/// The guest's memory: the receive queue, and then the transmit queue.
struct Memory(NonNull<[Shared; 2]>);

impl Memory {
    const SIZE: NonZeroUsize = NonZeroUsize::new(size_of::<[Shared; 2]>()).unwrap();

    /// Makes it, and gives it to the switch at guest address 0.
    fn share(front_end: &Frontend) -> Result<Self> {
        let file = File::from(memfd_create("guest", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(Self::SIZE.get() as u64)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_POPULATE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let memory = Self(unsafe { mmap(None, Self::SIZE, access, flags, &file, 0) }?.cast());
        front_end.set_mem_table(&[VhostUserMemoryRegionInfo {
            guest_phys_addr: 0,
            memory_size: Self::SIZE.get() as u64,
            userspace_addr: memory.0.addr().get() as u64,
            mmap_offset: 0,
            mmap_handle: file.as_raw_fd(),
        }])?;
        Ok(memory)
    }

    /// Sets up a queue whose descriptors have those flags, and gives it to the switch.
    fn start_queue(&self, front_end: &Frontend, number: usize, flags: u16) -> Result<Queue> {
        let shared = self.0.as_ptr().cast::<Shared>().wrapping_add(number);
        let event = || EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC);
        let (kick, call) = (event()?, event()?);
        let queue = Queue { shared, offered: 0, published: 0, taken: 0, returned: 0, kick, call };
        for id in 0..SLOTS {
            let addr = (queue.frame(id).addr() - HEADER - self.0.addr().get()) as u64;
            let descriptor = vring_desc { addr, len: 0, flags, next: 0 };
            // SAFETY: the switch does not have the queue yet.
            unsafe { (*shared).descriptors[usize::from(id)] = descriptor };
        }
        queue.allow_interrupts(false);
        let address = |offset: usize| (shared.addr() + offset) as u64;
        let addresses = VringConfigData {
            queue_max_size: SLOTS,
            queue_size: SLOTS,
            flags: 0,
            desc_table_addr: address(std::mem::offset_of!(Shared, descriptors)),
            used_ring_addr: address(std::mem::offset_of!(Shared, used)),
            avail_ring_addr: address(std::mem::offset_of!(Shared, available)),
            log_addr: None,
        };
        front_end.set_vring_num(number, SLOTS)?;
        front_end.set_vring_base(number, 0)?;
        front_end.set_vring_addr(number, &addresses)?;
        front_end.set_vring_call(number, &queue.call)?;
        front_end.set_vring_kick(number, &queue.kick)?;
        Ok(queue)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the queues go with it.
        let _ = unsafe { munmap(self.0.cast(), Self::SIZE.get()) };
    }
}

pub struct Virtio {
    rx: Queue,
    tx: Queue,
    /// The transmit buffers that are ours.
    free: VecDeque<u16>,
    _front_end: Frontend,
    _memory: Memory,
}

// SAFETY: its pointers lead into its own memory.
unsafe impl Send for Virtio {}

impl Virtio {
    pub fn connect(socket: &Path) -> Result<Self> {
        let front_end = Frontend::connect(socket, 2)
            .with_context(|| format!("cannot connect to {socket:?}"))?;
        front_end.set_owner()?;
        let (offered, required) = (front_end.get_features()?, 1 << VIRTIO_F_VERSION_1);
        ensure!(offered & required != 0, "the switch does not offer virtio 1");
        front_end.set_features(required | offered & 1 << VIRTIO_NET_F_MRG_RXBUF)?;
        let memory = Memory::share(&front_end)?;
        let mut rx = memory.start_queue(&front_end, 0, VRING_DESC_F_WRITE as u16)?;
        let tx = memory.start_queue(&front_end, 1, 0)?;
        (0..SLOTS).for_each(|id| rx.offer(id, BUF_SIZE));
        // The answer shows that the switch has dealt with all the requests before it.
        front_end.get_features()?;
        rx.publish()?;
        Ok(Self { rx, tx, free: (0..SLOTS).collect(), _front_end: front_end, _memory: memory })
    }
}

impl End for Virtio {
    fn push(&mut self, generator: &mut dyn Generator, most: u32) -> Result<u32> {
        if self.free.len() < most as usize {
            self.tx.fetch();
            self.free.extend(std::iter::from_fn(|| self.tx.take()).map(|(id, _)| id));
        }
        let count = self.free.len().min(most as usize);
        for id in self.free.drain(..count) {
            // SAFETY: the buffer is ours until it is offered.
            let buffer = unsafe { slice::from_raw_parts_mut(self.tx.frame(id), BUF_SIZE) };
            self.tx.offer(id, generator.write_next(buffer));
        }
        Ok(count as u32)
    }

    fn check(&mut self, checker: &mut Checker, most: u32) -> Result<u32> {
        let count = most.min(self.rx.returned.wrapping_sub(self.rx.taken).into());
        for first in (0..count as usize).step_by(BURST) {
            let mut frames = [&[][..]; BURST];
            let frames = &mut frames[..BURST.min(count as usize - first)];
            for frame in frames.iter_mut() {
                let (id, size) = self.rx.take().expect("counted above");
                // SAFETY: the device gets the buffer back only with the next sync.
                *frame = unsafe { slice::from_raw_parts(self.rx.frame(id), size) };
                self.rx.offer(id, BUF_SIZE);
            }
            checker.check_frames(frames);
        }
        Ok(count)
    }

    fn sync(&mut self) -> Result<()> {
        self.tx.publish()?;
        self.rx.publish()?;
        self.rx.fetch();
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.rx.allow_interrupts(true);
        // Pairs with the device's fence after it returns buffers.
        fence(SeqCst);
        self.sync()?;
        if self.rx.taken == self.rx.returned {
            // SAFETY: the queue keeps it open.
            await_readable(unsafe { BorrowedFd::borrow_raw(self.rx.call.as_raw_fd()) })?;
            let _ = self.rx.call.read();
        }
        self.rx.allow_interrupts(false);
        Ok(())
    }
}
