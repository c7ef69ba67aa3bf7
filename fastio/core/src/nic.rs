// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A shared NIC's port: driving the card, and the daemon's upkeep of it. See `body/nic/nic.h`.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::{DMA_PAGE, DRIVER_LEADER, NIC_COUNTER_NAMES, SLAB_SIZE, VIEW_NIC_SIZE};
use crate::view::REGISTERS;
use crate::{MappedPort, PortId, Synced, Wakes, sys};

type DmaTable = [AtomicU64; SLAB_SIZE / DMA_PAGE];

impl MappedPort {
    /// Returns the table of DMA addresses, with one for each page of the slab. A page that is not
    /// pinned has 0.
    pub fn dma(&self) -> &DmaTable {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { &*sys::fastio_port_dma(&self.view.raw, self.id().raw()).cast() }
    }

    /// Clears [`Self::dma`] and calls `pin` to fill it in. If that succeeds, `nic` may send from
    /// and receive into those pages without a copy. Otherwise its error is returned.
    pub fn pin_for<E>(&self, nic: &Nic, pin: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        // An earlier NIC may have had more pages, which are no longer pinned.
        self.dma().iter().for_each(|address| address.store(0, Relaxed));
        pin()?;
        // SAFETY: see dma().
        unsafe {
            sys::fastio_port_pinned(&self.view.raw, self.id().raw(), nic.mapped.generation())
        };
        Ok(())
    }

    /// Returns whether the NIC has finished with transmit slots that the port's next txsync would
    /// give back.
    pub fn has_returns(&self) -> bool {
        // SAFETY: see dma().
        unsafe { sys::fastio_port_has_returns(&self.view.raw, self.id().raw()) }
    }
}

/// A snapshot of the NIC's lock: who drives, and in which turn. Two equal snapshots mean that the
/// lock did not change hands between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NicLock(u64);

impl NicLock {
    /// Returns the port whose guest holds the lock, or `None` if no guest does.
    pub fn guest(self) -> Option<PortId> {
        PortId::new(self.0 as u32 as usize)
    }
}

/// Tracks the transmit buffers that a detached port has lent to the NIC. Its slab must stay pinned
/// until [`Driving::is_done_with`] says otherwise.
pub struct Departure {
    sender: PortId,
    lane_end: u64,
    slot: Option<u32>,
}

/// What the driver must know of a card.
#[derive(Clone, Copy, Default)]
pub struct NicCard {
    /// Its `CARD_` number.
    pub kind: u32,
    /// The address at which it finds its rings.
    pub rings: u64,
}

/// A NIC's port, with the card's registers mapped into its view until this is dropped.
pub struct Nic {
    /// The attachment through which the NIC sends and receives.
    pub mapped: Arc<MappedPort>,
}

/// A guard for the NIC's lock. The daemon is the driver until it is dropped.
pub struct Driving<'a>(&'a Nic);

impl Nic {
    /// Maps the card's `registers` and rings, and makes `port` the switch's NIC. With `borrows`, the
    /// card receives straight into other ports' slabs. The lock starts out held, so nobody can drive
    /// the card until the guard from [`Self::first_driver`] has been dropped.
    ///
    /// # Safety
    /// The port's memory must be freshly initialised, and its view must have no other NIC.
    pub unsafe fn new(
        port: Arc<MappedPort>,
        registers: BorrowedFd<'_>,
        NicCard { kind, rings }: NicCard,
        borrows: bool,
    ) -> io::Result<Self> {
        // SAFETY: the caller's promise. Here and below, the port and the registers are mapped.
        unsafe {
            port.view.space.place(REGISTERS, VIEW_NIC_SIZE, Some(registers))?;
            let (id, generation) = (port.id().raw(), port.generation());
            sys::fastio_nic_init(&port.view.raw, id, generation, kind, rings, borrows);
        }
        Ok(Self { mapped: port })
    }

    /// Returns the guard for the lock that [`Self::new`] took. Call it only once: dropping a second
    /// guard would release the lock under whoever holds it then.
    pub fn first_driver(&self) -> Driving<'_> {
        Driving(self)
    }

    fn view(&self) -> &sys::pvio_view {
        &self.mapped.view.raw
    }

    fn id(&self) -> u32 {
        self.mapped.id().raw()
    }

    pub(crate) fn registers(&self) -> NonNull<u8> {
        self.mapped.view.space.at(REGISTERS)
    }

    /// Moves frames between the card and the switch, and adds the receivers that must be woken to
    /// `wakes`. A leader passes `None`; a test can pass the port of the guest that it stands for.
    /// If another caller is driving, it does nothing and reports [`Synced::busy`].
    #[inline]
    pub fn drive(&self, guest: Option<PortId>, wakes: &mut Wakes) -> Synced {
        let driver = guest.map_or(DRIVER_LEADER, PortId::raw);
        // SAFETY: see new(); of other ports, it touches only those that the view has mapped.
        Synced(unsafe { sys::fastio_nic_drive(self.view(), self.id(), driver, &mut wakes.0) })
    }

    /// Returns a snapshot of the lock, without taking it.
    pub fn lock(&self) -> NicLock {
        // SAFETY: see new().
        NicLock(unsafe { sys::fastio_nic_lock(self.view(), self.id()) })
    }

    /// Takes the lock for the daemon. Returns `None` if the lock has changed since it was `seen`,
    /// or if the daemon or its leader holds it.
    ///
    /// If a guest holds it, that guest's calls must have been cut short since the snapshot, and the
    /// caller must afterwards wake every port.
    pub fn seize(&self, seen: NicLock) -> Option<Driving<'_>> {
        // SAFETY: see drive().
        unsafe { sys::fastio_nic_seize(self.view(), self.id(), seen.0) }.then(|| Driving(self))
    }

    /// Unmasks the card's interrupts. The kernel module masks them again after the next one.
    pub fn want_interrupt(&self) {
        // SAFETY: see new().
        unsafe { sys::fastio_nic_want_interrupt(self.view(), self.id()) }
    }

    /// Returns whether the leader must drive although guests have: since the last call, one has gone
    /// to sleep, or has left frames waiting for room on the card.
    pub fn is_leader_wanted(&self) -> bool {
        // SAFETY: see new().
        unsafe { sys::fastio_nic_is_leader_wanted(self.view(), self.id()) }
    }

    /// Does the periodic upkeep: it lets guests that were cut short drive again, and counts the
    /// frames that the card missed. Returns whether the link is up.
    pub fn review(&self) -> bool {
        // SAFETY: see new().
        unsafe { sys::fastio_nic_review(self.view(), self.id()) }
    }

    /// Returns the ring index of the oldest frame that the card has not sent yet, if there is one.
    /// An index that stays the same shows that the card has hung.
    pub fn unsent(&self) -> Option<u32> {
        let mut slot = 0;
        // SAFETY: see new().
        unsafe { sys::fastio_nic_is_sending(self.view(), self.id(), &mut slot) }.then_some(slot)
    }

    /// Returns the ring index of the card's next buffer, if it missed frames before the last review
    /// although it has one. An index that stays the same shows that its receiver has hung.
    pub fn unfilled(&self) -> Option<u32> {
        let mut index = 0;
        // SAFETY: see new().
        unsafe { sys::fastio_nic_is_missing(self.view(), self.id(), &mut index) }.then_some(index)
    }

    /// # Safety
    /// There must be a counter with that index.
    unsafe fn counter(&self, index: usize) -> u64 {
        // SAFETY: see new().
        let first = unsafe { sys::fastio_nic_counters(self.view(), self.id()) }.cast::<AtomicU64>();
        // SAFETY: the caller's promise.
        unsafe { &*first.add(index) }.load(Relaxed)
    }

    /// Returns how many turns guests have had as the driver.
    pub fn guest_turns(&self) -> u64 {
        // SAFETY: that is the first counter.
        unsafe { self.counter(0) }
    }

    /// Returns the name and value of each of the NIC's counters.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let names = NIC_COUNTER_NAMES.split_whitespace().enumerate();
        // SAFETY: there is one for each name.
        names.map(|(index, name)| (name, unsafe { self.counter(index) }))
    }

    /// Starts tracking the buffers that `sender` has lent. Call it after that port's last txsync,
    /// and before another attachment gets its ID.
    pub fn departure(&self, sender: PortId) -> Departure {
        // SAFETY: see new().
        let lane_end = unsafe { sys::fastio_nic_lane_end(self.view(), self.id(), sender.raw()) };
        Departure { sender, lane_end, slot: None }
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        // SAFETY: only this type's methods use the registers in this view.
        let _ = unsafe { self.mapped.view.space.place(REGISTERS, VIEW_NIC_SIZE, None) };
    }
}

impl Driving<'_> {
    /// Sets up the card's rings after a reset, and drops the frames that it had. `again` is false
    /// for the first start only. After a later one, the caller must wake every port.
    pub fn start(&self, again: bool) {
        // SAFETY: here and below, see Nic::drive().
        unsafe { sys::fastio_nic_start(self.0.view(), self.0.id(), again) }
    }

    /// Returns whether the card holds receive buffers in the slab of `lender`, and so may write to
    /// it.
    pub fn has_borrowed(&self, lender: PortId) -> bool {
        // SAFETY: see start().
        unsafe { sys::fastio_nic_has_borrowed(self.0.view(), self.0.id(), lender.raw()) }
    }

    /// Returns whether the card will read no more from the slab of the detached port.
    pub fn is_done_with(&self, departure: &mut Departure) -> bool {
        let (view, id, mut slot) = (self.0.view(), self.0.id(), 0);
        let Departure { sender, lane_end, .. } = *departure;
        // SAFETY: see start().
        unsafe {
            if departure.slot.is_none()
                && sys::fastio_nic_has_taken(view, id, sender.raw(), lane_end, &mut slot)
            {
                departure.slot = Some(slot);
            }
            departure.slot.is_some_and(|slot| sys::fastio_nic_has_passed(view, id, slot))
        }
    }
}

impl Drop for Driving<'_> {
    fn drop(&mut self) {
        // SAFETY: see start().
        unsafe { sys::fastio_nic_release(self.0.view(), self.0.id()) }
    }
}
