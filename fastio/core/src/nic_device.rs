// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The daemon's interface to `pvio_nic.ko`, which `pvio/nic.h` defines.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;

use crate::abi::{self, DMA_PAGE, SLAB_SIZE};
use crate::{MappedPort, NicCard, sys};

/// A handle on pages that are pinned for DMA. They stay pinned until [`NicDevice::unpin`], or until
/// the NIC goes back to the host.
#[must_use]
pub struct Pin(usize);

/// A NIC that was taken from its host driver. It goes back once this is dropped and its registers
/// are unmapped. Mapping the descriptor gives those registers, and the rings.
pub struct NicDevice {
    file: File,
    /// Which card it is, and where its rings are.
    pub card: NicCard,
}

impl NicDevice {
    /// The device that `pvio_nic.ko` creates.
    pub const DEVICE: &str = "/dev/pvio-nic";

    /// Takes the NIC at that PCI address. The eventfd `event` is signalled at each interrupt.
    /// `pvio/nic.h` lists the errors.
    pub fn take(
        (domain, bus, device, function): (u32, u8, u8, u8),
        event: BorrowedFd<'_>,
    ) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(Self::DEVICE)?;
        let nic = Self { file, card: NicCard::default() };
        let event_fd = event.as_raw_fd();
        let take = sys::pvio_nic_take {
            version: abi::NIC_VERSION,
            event_fd,
            domain,
            bus,
            device,
            function,
            ..<_>::default()
        };
        // SAFETY: here and below, the argument is what the command takes.
        let kind =
            unsafe { nic.call(abi::NIC_TAKE, (&raw const take).expose_provenance()) }? as u32;
        // A later module may know cards that we cannot drive.
        if kind >= abi::CARDS {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let mut rings = 0u64;
        // SAFETY: as above.
        unsafe { nic.call(abi::NIC_RINGS, (&raw mut rings).expose_provenance()) }?;
        Ok(Self { card: NicCard { kind, rings }, ..nic })
    }

    unsafe fn call(&self, command: u32, argument: usize) -> nix::Result<i32> {
        // SAFETY: passed on to the caller.
        Errno::result(unsafe { libc::ioctl(self.file.as_raw_fd(), command.into(), argument) })
    }

    /// Pins `part` of the port's slab, given in bytes and made of whole pages, and writes the
    /// pages' addresses into [`MappedPort::dma`].
    pub fn pin(&self, port: &MappedPort, part: Range<usize>) -> nix::Result<Pin> {
        let addresses = &port.dma()[part.start / DMA_PAGE..part.end / DMA_PAGE];
        let pin = sys::pvio_nic_pin {
            start: port.view.space.at(port.id().index() * SLAB_SIZE + part.start).addr().get()
                as u64,
            size: part.len() as u64,
            addresses: addresses.as_ptr().expose_provenance() as u64,
            reserved: 0,
        };
        // SAFETY: see take(); it writes one address for each page.
        unsafe { self.call(abi::NIC_PIN, (&raw const pin).expose_provenance()) }
            .map(|handle| Pin(handle as usize))
    }

    /// Unpins pages that [`Self::pin`] pinned.
    ///
    /// # Safety
    /// The NIC must be done with those pages, and no driver may give them to it again.
    pub unsafe fn unpin(&self, pin: Pin) {
        // SAFETY: see take(). It fails only for a handle that it does not have.
        let _ = unsafe { self.call(abi::NIC_UNPIN, pin.0) };
    }

    /// Resets the card, which ends all its DMA. It fails if the card does not answer.
    pub fn reset(&self) -> nix::Result<()> {
        // SAFETY: see take().
        unsafe { self.call(abi::NIC_RESET, 0) }.map(drop)
    }
}

impl AsFd for NicDevice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
