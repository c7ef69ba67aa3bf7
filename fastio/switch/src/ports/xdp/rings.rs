// SPDX-License-Identifier: MIT
//! One AF_XDP socket, with its UMEM and its four rings. They are shared only with the kernel.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

use nix::errno::Errno;
use nix::libc::{self, SOL_XDP, xdp_desc, xdp_mmap_offsets, xdp_ring_offset};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use nix::sys::socket::{MsgFlags, recv, send};
use pvio_core::{MappedPort, Packet, Piece, Reason, Slot};

use super::unfinished::{self, Unfinished};
use crate::leader::device::{BURST, Sending};
use crate::sys::interface::set_option;

const ACCESS: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);
/// The shortest Ethernet frame, without the FCS (IEEE 802.3, 3.2.8). We pad to it, because not
/// every NIC pads a shorter frame, or pads it with zeros.
const FRAME_MIN: u32 = 60;

struct Mapping(NonNull<c_void>, usize);

// SAFETY: a mapping belongs to the process, and each part of it is used behind one lock.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn at<T>(&self, offset: u64) -> *mut T {
        assert!(offset as usize + size_of::<T>() <= self.1);
        self.0.as_ptr().wrapping_byte_add(offset as usize).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no pointer into it outlives it.
        let _ = unsafe { munmap(self.0, self.1) };
    }
}

/// One of the four rings. Each has room for all the buffers of its direction, so none overflows.
struct Ring<T> {
    mapping: Mapping,
    offsets: xdp_ring_offset,
    mask: u32,
    /// Our producer index in the fill and TX rings, and our consumer index in the other two.
    next: u32,
    entry: std::marker::PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    fn map(
        fd: &OwnedFd,
        offsets: xdp_ring_offset,
        size: u32,
        page_offset: u64,
    ) -> nix::Result<Self> {
        let len = NonZeroUsize::MIN
            .saturating_add(offsets.desc as usize + size as usize * size_of::<T>() - 1);
        // SAFETY: the kernel picks addresses that are not in use.
        let start =
            unsafe { mmap(None, len, ACCESS, MapFlags::MAP_SHARED, fd, page_offset as i64) }?;
        Ok(Self {
            mapping: Mapping(start, len.get()),
            offsets,
            mask: size - 1,
            next: 0,
            entry: Default::default(),
        })
    }

    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: mapped, and aligned by the kernel.
        unsafe { AtomicU32::from_ptr(self.mapping.at(offset)) }
    }

    fn advance(&mut self) -> *mut T {
        let index = self.next & self.mask;
        self.next = self.next.wrapping_add(1);
        self.mapping.at(self.offsets.desc + u64::from(index) * size_of::<T>() as u64)
    }

    fn push(&mut self, entry: T) {
        // SAFETY: at() checks the bounds.
        unsafe { self.advance().write(entry) }
    }

    /// Pairs with the kernel's acquire of the producer's index.
    fn submit(&self) {
        self.word(self.offsets.producer).store(self.next, Release);
    }

    /// Consumes up to `most` entries, calls `each` for them, and returns how many there were.
    fn take(&mut self, most: usize, mut each: impl FnMut(T)) -> usize {
        // Pairs with the kernel's release of the producer's index.
        let ready = self.word(self.offsets.producer).load(Acquire).wrapping_sub(self.next);
        let count = most.min(ready as usize);
        if count > 0 {
            // SAFETY: as in push().
            (0..count).for_each(|_| each(unsafe { self.advance().read() }));
            self.word(self.offsets.consumer).store(self.next, Release);
        }
        count
    }

    fn needs_wakeup(&self) -> bool {
        self.word(self.offsets.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

/// The half of a socket that receives from the NIC: the RX ring and the fill ring.
pub struct Incoming {
    pub fd: Arc<OwnedFd>,
    frames: Ring<xdp_desc>,
    fill: Ring<u64>,
    buffers: Arc<Mapping>,
    buffer_size: u64,
}

/// The half of a socket that sends to the NIC: the TX ring and the completion ring.
pub struct Outgoing {
    fd: Arc<OwnedFd>,
    frames: Ring<xdp_desc>,
    completion: Ring<u64>,
    buffers: Arc<Mapping>,
    buffer_size: u32,
    free: Vec<u64>,
}

/// How many UMEM buffers a queue has for each direction, and their size. All are powers of two.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub incoming: u32,
    pub outgoing: u32,
    pub size: u32,
}

/// The frames that the kernel could not give to a socket, since it was opened.
#[derive(Default)]
pub struct Losses {
    pub all: u64,
    /// How many of those frames were longer than a buffer.
    pub too_long: u64,
}

/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn get_option<T>(fd: &OwnedFd, name: libc::c_int) -> nix::Result<T> {
    // SAFETY: the caller's promise, and the pointer and the size describe `value`.
    unsafe {
        let (mut value, mut len) = (std::mem::zeroed::<T>(), size_of::<T>() as u32);
        let at = (&raw mut value).cast();
        Errno::result(libc::getsockopt(fd.as_raw_fd(), SOL_XDP, name, at, &mut len))?;
        Ok(value)
    }
}

/// Reads a socket's drop counters from XDP_STATISTICS.
pub fn losses(socket: &OwnedFd) -> nix::Result<Losses> {
    // SAFETY: the struct holds only numbers.
    let counts: libc::xdp_statistics = unsafe { get_option(socket, libc::XDP_STATISTICS) }?;
    // `rx_dropped` has the frames that were too long, and those that found the fill ring empty.
    Ok(Losses {
        all: counts.rx_dropped + counts.rx_ring_full,
        too_long: counts.rx_dropped.saturating_sub(counts.rx_fill_ring_empty_descs),
    })
}

/// Opens an AF_XDP socket and binds it to one queue of an interface. The kernel uses zero-copy mode
/// if the driver supports it.
pub fn open(
    interface: u32,
    queue: u32,
    Buffers { incoming: rx_count, outgoing: tx_count, size: buffer_size }: Buffers,
) -> nix::Result<(Incoming, Outgoing)> {
    // SAFETY: a new descriptor that nothing else owns.
    let fd = Arc::new(unsafe {
        OwnedFd::from_raw_fd(Errno::result(libc::socket(
            libc::AF_XDP,
            libc::SOCK_RAW | libc::SOCK_CLOEXEC,
            0,
        ))?)
    });
    let size = (rx_count + tx_count) as usize * buffer_size as usize;
    // Map one more page, because the body reads to the end of a frame's last cache line.
    let whole = NonZeroUsize::MIN.saturating_add(size + 4095);
    // SAFETY: the kernel picks addresses that are not in use.
    let buffers = Arc::new(Mapping(
        unsafe { mmap_anonymous(None, whole, ACCESS, MapFlags::MAP_PRIVATE) }?,
        whole.get(),
    ));
    // `struct xdp_umem_reg`: the address, the length, and the chunk size with no headroom.
    set_option(
        &fd,
        SOL_XDP,
        libc::XDP_UMEM_REG,
        &[buffers.0.addr().get() as u64, size as u64, buffer_size.into()],
    )?;
    for (ring, count) in [
        (libc::XDP_UMEM_FILL_RING, rx_count),
        (libc::XDP_RX_RING, rx_count),
        (libc::XDP_UMEM_COMPLETION_RING, tx_count),
        (libc::XDP_TX_RING, tx_count),
    ] {
        set_option(&fd, SOL_XDP, ring, &count)?;
    }
    // SAFETY: the struct holds only numbers.
    let offsets: xdp_mmap_offsets = unsafe { get_option(&fd, libc::XDP_MMAP_OFFSETS) }?;

    let mut addresses = (0..u64::from(rx_count + tx_count)).map(|i| i * u64::from(buffer_size));
    let mut incoming = Incoming {
        fd: fd.clone(),
        frames: Ring::map(&fd, offsets.rx, rx_count, libc::XDP_PGOFF_RX_RING as u64)?,
        fill: Ring::map(&fd, offsets.fr, rx_count, libc::XDP_UMEM_PGOFF_FILL_RING)?,
        buffers: buffers.clone(),
        buffer_size: buffer_size.into(),
    };
    addresses.by_ref().take(rx_count as usize).for_each(|address| incoming.fill.push(address));
    incoming.fill.submit();
    let outgoing = Outgoing {
        frames: Ring::map(&fd, offsets.tx, tx_count, libc::XDP_PGOFF_TX_RING as u64)?,
        completion: Ring::map(&fd, offsets.cr, tx_count, libc::XDP_UMEM_PGOFF_COMPLETION_RING)?,
        buffers,
        buffer_size,
        free: addresses.collect(),
        fd,
    };

    let address = libc::sockaddr_xdp {
        sxdp_family: libc::AF_XDP as u16,
        sxdp_flags: libc::XDP_USE_NEED_WAKEUP,
        sxdp_ifindex: interface,
        sxdp_queue_id: queue,
        sxdp_shared_umem_fd: 0,
    };
    // SAFETY: the pointer and the size describe `address`.
    Errno::result(unsafe {
        libc::bind(
            incoming.fd.as_raw_fd(),
            (&raw const address).cast(),
            size_of_val(&address) as u32,
        )
    })?;
    Ok((incoming, outgoing))
}

/// Sets the offload fields of each frame that has a partial TCP or UDP checksum. Returns whether
/// any frame was SCTP without its CRC, which a slot cannot ask for.
///
/// # Safety
/// Each piece must be readable, and not change meanwhile.
unsafe fn mark_unfinished(pieces: &mut [Piece]) -> bool {
    let mut sctp = false;
    for Piece { at, slot } in pieces {
        // SAFETY: the caller's promise.
        match unfinished::find(unsafe { std::slice::from_raw_parts(*at, slot.len as usize) }) {
            Some(Unfinished::TcpOrUdp(checksum)) => {
                *slot = Slot { len: slot.len, ..checksum.slot() }
            }
            Some(Unfinished::Sctp) => sctp = true,
            None => {}
        }
    }
    sctp
}

impl Incoming {
    fn refill(&mut self) {
        self.fill.submit();
        if self.fill.needs_wakeup() {
            let _ = recv(self.fd.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT);
        }
    }

    /// Throws away the frames that wait, and returns how many there were.
    #[cold]
    pub fn discard(&mut self) -> usize {
        let count = self
            .frames
            .take(usize::MAX, |frame| self.fill.push(frame.addr & !(self.buffer_size - 1)));
        self.refill();
        count
    }

    /// Sends one burst into the switch, and returns whether there were any frames. Pass
    /// `unfinished_sctp` only for a software interface: partial checksums are then detected, and
    /// the flag is set on seeing an SCTP packet without its CRC.
    pub fn transmit(&mut self, to: &mut Sending, unfinished_sctp: Option<&AtomicBool>) -> bool {
        let mut pieces = [Piece { at: std::ptr::null(), slot: Slot::default() }; BURST];
        let mut slots = pieces.iter_mut();
        let count = self.frames.take(BURST, |frame| {
            // The kernel takes these buffers again only at the submit below.
            self.fill.push(frame.addr & !(self.buffer_size - 1));
            let slot = Slot { len: frame.len, ..Slot::default() };
            slots
                .next()
                .into_iter()
                .for_each(|piece| *piece = Piece { at: self.buffers.at::<u8>(frame.addr), slot });
        });
        if count > 0 {
            if let Some(seen) = unfinished_sctp
                // SAFETY: the kernel keeps each frame within its buffer, which is ours for now.
                && unsafe { mark_unfinished(&mut pieces[..count]) }
            {
                seen.store(true, Relaxed);
            }
            // SAFETY: as above, and a page follows the last buffer.
            unsafe { to.send(&pieces[..count]) };
            self.refill();
        }
        count > 0
    }
}

impl Outgoing {
    /// Copies a frame onto the TX ring, for [`Outgoing::flush`] to send. Returns false if there is
    /// no free buffer. Panics if the frame is longer than a buffer.
    pub fn push(&mut self, frame: &(impl Packet + ?Sized)) -> bool {
        self.completion.take(usize::MAX, |address| self.free.push(address));
        let Some(addr) = self.free.pop() else { return false };
        let (len, buffer) = (frame.slot().len, self.buffers.at::<u8>(addr));
        assert!(len <= self.buffer_size);
        // SAFETY: the frame fits the buffer, and so does the padding.
        unsafe {
            if len < FRAME_MIN {
                buffer.write_bytes(0, FRAME_MIN as usize);
            }
            frame.copy_to(buffer, 0, len as usize);
        }
        self.frames.push(xdp_desc { addr, len: len.max(FRAME_MIN), options: 0 });
        true
    }

    fn unsent(&self) -> u32 {
        self.frames.next.wrapping_sub(self.frames.word(self.frames.offsets.consumer).load(Relaxed))
    }

    /// Has the kernel send the pushed frames, and counts those that it drops. Returns false if some
    /// are still on the ring, and the caller must then flush again later.
    pub fn flush(&mut self, port: &MappedPort) -> bool {
        self.frames.submit();
        let mut before = u32::MAX;
        // In copy mode, each system call sends only a few frames, and fails with EBUSY if it drops
        // one.
        while (1..before).contains(&self.unsent()) && self.frames.needs_wakeup() {
            before = self.unsent();
            if send(self.fd.as_raw_fd(), &[], MsgFlags::MSG_DONTWAIT) == Err(Errno::EBUSY) {
                port.count_drops(Reason::Refused, 1);
            }
        }
        self.unsent() == 0
    }
}
