// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A NIC's port: driving it, and its upkeep. See `body/nic.h`.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::{DMA_PAGE, DRIVER_LEADER, NIC_COUNTERS, PORTS, SLAB_SIZE, VIEW_NIC_SIZE};
use crate::view::{REGISTERS, RawView};
use crate::{MappedPort, PortId, Synced, Wakes};

type DmaTable = [AtomicU64; SLAB_SIZE / DMA_PAGE];

unsafe extern "C" {
    fn fastio_nic_drive(view: &RawView, id: u32, driver: u32, wake: &mut [u64; PORTS / 64]) -> u32;
    fn fastio_port_dma(view: &RawView, id: u32) -> *const DmaTable;
    fn fastio_port_pinned(view: &RawView, id: u32, generation: u32);
    fn fastio_port_has_returns(view: &RawView, id: u32) -> bool;
    fn fastio_nic_init(view: &RawView, id: u32, generation: u32, borrows: bool);
    fn fastio_nic_lock(view: &RawView, id: u32) -> u64;
    fn fastio_nic_seize(view: &RawView, id: u32, seen: u64) -> bool;
    fn fastio_nic_release(view: &RawView, id: u32);
    fn fastio_nic_want_interrupt(view: &RawView, id: u32);
    fn fastio_nic_review(view: &RawView, id: u32) -> bool;
    fn fastio_nic_is_sending(view: &RawView, id: u32, slot: &mut u32) -> bool;
    fn fastio_nic_counters(view: &RawView, id: u32) -> *const AtomicU64;
    fn fastio_nic_start(view: &RawView, id: u32, again: bool);
    fn fastio_nic_has_borrowed(view: &RawView, id: u32, lender: u32) -> bool;
    fn fastio_nic_lane_end(view: &RawView, id: u32, sender: u32) -> u64;
    fn fastio_nic_has_taken(view: &RawView, id: u32, sender: u32, end: u64, slot: &mut u32)
    -> bool;
    fn fastio_nic_has_passed(view: &RawView, id: u32, slot: u32) -> bool;
}

impl MappedPort {
    /// The NIC's address for each page of the slab, or 0.
    pub fn dma(&self) -> &DmaTable {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { &*fastio_port_dma(&self.view.raw, self.id().raw()) }
    }

    /// Lets that NIC use the pages that `pin` puts in [`Self::dma`], if it succeeds.
    pub fn pin_for<E>(&self, nic: &Nic, pin: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        // An earlier NIC may have had more pages, which are no longer pinned.
        self.dma().iter().for_each(|address| address.store(0, Relaxed));
        pin()?;
        // SAFETY: see dma().
        unsafe { fastio_port_pinned(&self.view.raw, self.id().raw(), nic.life.generation()) };
        Ok(())
    }

    /// Whether the NIC has given back slots that no txsync has shown yet.
    pub fn has_returns(&self) -> bool {
        // SAFETY: see dma().
        unsafe { fastio_port_has_returns(&self.view.raw, self.id().raw()) }
    }
}

/// Who drives, and in which turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NicLock(u64);

impl NicLock {
    /// The port whose guest drives, if any does.
    pub fn guest(self) -> Option<PortId> {
        PortId::new(self.0 as u32 as usize)
    }
}

/// How far the NIC has got with the loans of a port that has left.
pub struct Departure {
    sender: PortId,
    lane_end: u64,
    slot: Option<u32>,
}

/// A life whose view has a card's registers, until this is dropped. A view has one at most.
pub struct Nic {
    /// Its port's.
    pub life: Arc<MappedPort>,
}

/// The daemon is the driver until this is dropped.
pub struct Driving<'a>(&'a Nic);

impl Nic {
    /// Nobody can drive it before [`Self::first_driver`] has been dropped.
    ///
    /// # Safety
    /// The life must be fresh, and its view must have no other NIC.
    pub unsafe fn new(
        life: Arc<MappedPort>,
        registers: BorrowedFd<'_>,
        borrows: bool,
    ) -> io::Result<Self> {
        // SAFETY: the caller's promise. Here and below, the life and the registers are mapped.
        unsafe {
            life.view.space.place(REGISTERS, VIEW_NIC_SIZE, Some(registers))?;
            fastio_nic_init(&life.view.raw, life.id().raw(), life.generation(), borrows);
        }
        Ok(Self { life })
    }

    /// Only once.
    pub fn first_driver(&self) -> Driving<'_> {
        Driving(self)
    }

    fn view(&self) -> &RawView {
        &self.life.view.raw
    }

    fn id(&self) -> u32 {
        self.life.id().raw()
    }

    pub(crate) fn registers(&self) -> NonNull<u8> {
        self.life.view.space.at(REGISTERS)
    }

    /// As the leader, or as a guest's port would.
    #[inline]
    pub fn drive(&self, guest: Option<PortId>, wakes: &mut Wakes) -> Synced {
        let driver = guest.map_or(DRIVER_LEADER, PortId::raw);
        // SAFETY: see new(); of other ports, it touches only those that the view has mapped.
        Synced(unsafe { fastio_nic_drive(self.view(), self.id(), driver, &mut wakes.0) })
    }

    /// How the lock stands.
    pub fn lock(&self) -> NicLock {
        // SAFETY: see new().
        NicLock(unsafe { fastio_nic_lock(self.view(), self.id()) })
    }

    /// Fails if the lock has changed, or if the daemon has it. A guest that has it must have been
    /// cut short since it was `seen`, and everybody must then be woken.
    pub fn seize(&self, seen: NicLock) -> Option<Driving<'_>> {
        // SAFETY: see drive().
        unsafe { fastio_nic_seize(self.view(), self.id(), seen.0) }.then(|| Driving(self))
    }

    /// For one interrupt.
    pub fn want_interrupt(&self) {
        // SAFETY: see new().
        unsafe { fastio_nic_want_interrupt(self.view(), self.id()) }
    }

    /// Lets guests that were cut short drive again, and returns whether the link is up.
    pub fn review(&self) -> bool {
        // SAFETY: see new().
        unsafe { fastio_nic_review(self.view(), self.id()) }
    }

    /// A number for the frame that the card has and has not sent, if there is one.
    pub fn unsent(&self) -> Option<u32> {
        let mut slot = 0;
        // SAFETY: see new().
        unsafe { fastio_nic_is_sending(self.view(), self.id(), &mut slot) }.then_some(slot)
    }

    /// Its counters, by name. The first counts the turns that guests have had.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        // SAFETY: see new(); there is one for each name.
        let count =
            |i| unsafe { &*fastio_nic_counters(self.view(), self.id()).add(i) }.load(Relaxed);
        NIC_COUNTERS.split_whitespace().zip((0..).map(count))
    }

    /// For a port whose last txsync has ended, before another life has its ID.
    pub fn departure(&self, sender: PortId) -> Departure {
        // SAFETY: see new().
        let lane_end = unsafe { fastio_nic_lane_end(self.view(), self.id(), sender.raw()) };
        Departure { sender, lane_end, slot: None }
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        // SAFETY: only this type's methods use the registers in this view.
        let _ = unsafe { self.life.view.space.place(REGISTERS, VIEW_NIC_SIZE, None) };
    }
}

impl Driving<'_> {
    /// After a reset of the card. If that was not the first, everybody must be woken.
    pub fn start(&self, again: bool) {
        // SAFETY: here and below, see Nic::drive().
        unsafe { fastio_nic_start(self.0.view(), self.0.id(), again) }
    }

    /// Whether the card may write to that port's slab.
    pub fn has_borrowed(&self, lender: PortId) -> bool {
        // SAFETY: see start().
        unsafe { fastio_nic_has_borrowed(self.0.view(), self.0.id(), lender.raw()) }
    }

    /// Whether the card will read no more of that port's slab.
    pub fn is_done_with(&self, departure: &mut Departure) -> bool {
        let (view, id, mut slot) = (self.0.view(), self.0.id(), 0);
        let Departure { sender, lane_end, .. } = *departure;
        // SAFETY: see start().
        unsafe {
            if departure.slot.is_none()
                && fastio_nic_has_taken(view, id, sender.raw(), lane_end, &mut slot)
            {
                departure.slot = Some(slot);
            }
            departure.slot.is_some_and(|slot| fastio_nic_has_passed(view, id, slot))
        }
    }
}

impl Drop for Driving<'_> {
    fn drop(&mut self) {
        // SAFETY: see start().
        unsafe { fastio_nic_release(self.0.view(), self.0.id()) }
    }
}
