// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The daemon's side of `pvio_nic.ko`: see `pvio/nic.h`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;

use crate::MappedPort;
use crate::abi::{self, DMA_PAGE, SLAB_SIZE};

#[derive(Default)]
#[repr(C)]
pub(crate) struct NicTake {
    pub version: u32,
    pub event_fd: i32,
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
    pub reserved: [u8; 17],
}

#[repr(C)]
pub(crate) struct NicPin {
    pub start: usize,
    pub size: usize,
    pub addresses: usize,
    pub reserved: u64,
}

/// Pages that stay until they are unpinned, or until the NIC has been given back.
#[must_use]
pub struct Pin(usize);

/// A NIC that we have taken from the host. It goes back once this and its mappings have gone.
pub struct NicDevice(File);

impl NicDevice {
    /// Where our module listens.
    pub const DEVICE: &str = "/dev/pvio-nic";

    /// `event` is signalled at each interrupt.
    pub fn take(
        (domain, bus, device, function): (u32, u8, u8, u8),
        event: BorrowedFd<'_>,
    ) -> io::Result<Self> {
        let nic = Self(File::options().read(true).write(true).open(Self::DEVICE)?);
        let event_fd = event.as_raw_fd();
        let take =
            NicTake { version: 1, event_fd, domain, bus, device, function, ..<_>::default() };
        // SAFETY: here and below, the argument is what the command takes.
        unsafe { nic.call(abi::NIC_TAKE, (&raw const take).expose_provenance()) }?;
        Ok(nic)
    }

    unsafe fn call(&self, command: u32, argument: usize) -> nix::Result<i32> {
        // SAFETY: passed on to the caller.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), command.into(), argument) })
    }

    /// Pins that part of a slab, and fills in the life's table of addresses.
    pub fn pin(&self, life: &MappedPort, part: Range<usize>) -> nix::Result<Pin> {
        let addresses = &life.dma()[part.start / DMA_PAGE..part.end / DMA_PAGE];
        let pin = NicPin {
            start: life.view.space.at(life.id().index() * SLAB_SIZE + part.start).addr().get(),
            size: part.len(),
            addresses: addresses.as_ptr().expose_provenance(),
            reserved: 0,
        };
        // SAFETY: see take(); it writes one address for each page.
        unsafe { self.call(abi::NIC_PIN, (&raw const pin).expose_provenance()) }
            .map(|handle| Pin(handle as usize))
    }

    /// # Safety
    /// The NIC must be done with those pages, and no driver may give them to it again.
    pub unsafe fn unpin(&self, pin: Pin) {
        // SAFETY: see take(). It fails only for a handle that it does not have.
        let _ = unsafe { self.call(abi::NIC_UNPIN, pin.0) };
    }

    /// Ends all its DMA. It fails if the NIC does not answer.
    pub fn reset(&self) -> nix::Result<()> {
        // SAFETY: see take().
        unsafe { self.call(abi::NIC_RESET, 0) }.map(drop)
    }
}

impl AsFd for NicDevice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
