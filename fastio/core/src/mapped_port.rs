// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! One attachment of a port, mapped into a view, and the calls into the body for it.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use nix::fcntl::{FallocateFlags, fallocate};

use crate::abi::{self, PORT_STATE_SIZE, PORTS, SLAB_SIZE};
use crate::memory::sealed_file;
use crate::sys::{self, SlabQueue};
use crate::view::STATES;
use crate::{Counters, PortId, Reason, Slab, View};

/// The two shared-memory files of one attachment.
#[derive(Debug)]
pub struct PortMemory {
    /// The rings and buffers. The port's program may map this file.
    pub slab: OwnedFd,
    /// The port's state and counters. Only trusted callers may map this file.
    pub state: OwnedFd,
}

impl PortMemory {
    /// Creates both files, zeroed and sealed against resizing. No page is resident yet.
    pub fn create() -> io::Result<Self> {
        Ok(Self {
            slab: sealed_file("pvio-slab", SLAB_SIZE)?,
            state: sealed_file("pvio-port", PORT_STATE_SIZE)?,
        })
    }

    /// Frees the slab's pages after the attachment has ended. Closing the file would not free them
    /// while a stopped direct sender still has it mapped.
    pub fn discard(&self) -> io::Result<()> {
        // Keep the first page: its header tells a client why the port has gone.
        self.punch(4096..SLAB_SIZE)
    }

    /// Gives those bytes of the slab back to the kernel, after which they read as zeros.
    pub fn punch(&self, bytes: Range<usize>) -> io::Result<()> {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        Ok(fallocate(&self.slab, punch, bytes.start as i64, bytes.len() as i64)?)
    }
}

/// The outcome of a sync.
#[derive(Clone, Copy, Debug, Default)]
pub struct Synced(pub(crate) u32);

impl Synced {
    /// Returns whether the ring's tail moved.
    #[inline]
    pub fn moved(self) -> bool {
        self.0 & abi::SYNC_MOVED != 0
    }

    /// Returns whether the call used up its budget with work left, and so should be repeated.
    #[inline]
    pub fn again(self) -> bool {
        self.0 & abi::SYNC_AGAIN != 0
    }

    /// Returns whether a rate limit delays frames, until [`MappedPort::due`].
    #[inline]
    pub fn delayed(self) -> bool {
        self.0 & abi::SYNC_DELAYED != 0
    }

    /// Returns whether the call added a sleeping receiver to its [`Wakes`].
    #[inline]
    pub fn wake(self) -> bool {
        self.0 & abi::SYNC_WAKE != 0
    }

    /// Returns whether the receive ring is full.
    #[inline]
    pub fn full(self) -> bool {
        self.0 & abi::SYNC_FULL != 0
    }

    /// Returns whether the call did nothing because another caller is driving the NIC.
    #[inline]
    pub fn busy(self) -> bool {
        self.0 & abi::SYNC_BUSY != 0
    }

    /// Returns whether chunks are waiting for the port to release frames. If so, another rxsync is
    /// due when it does.
    #[inline]
    pub fn holds(self) -> bool {
        self.0 & abi::SYNC_HOLDS != 0
    }
}

/// The set of receivers that got frames while they slept. Iterating removes them from the set.
#[derive(Debug, Default)]
pub struct Wakes(pub(crate) [u64; PORTS / 64]);

impl Wakes {
    /// Adds every port ID. Use it after a takeover, when it is unknown who got frames.
    pub fn add_everybody(&mut self) {
        self.0.fill(u64::MAX);
        self.0[0] &= !1;
    }
}

impl Iterator for Wakes {
    type Item = PortId;

    fn next(&mut self) -> Option<PortId> {
        let (i, word) = self.0.iter_mut().enumerate().find(|(_, word)| **word != 0)?;
        let bit = word.trailing_zeros() as usize;
        *word &= *word - 1;
        PortId::new(i * 64 + bit)
    }
}

/// One attachment's slab and state, mapped into a [`View`] until this is dropped.
pub struct MappedPort {
    pub(crate) view: Arc<View>,
    id: PortId,
    generation: u32,
    /// The untagged VLAN of the last rules that this process gave the port.
    pub(crate) vlan: AtomicU16,
}

impl MappedPort {
    /// Maps `memory` as the attachment of port `id` with that `generation`, which must not be 0. It
    /// fails with `AlreadyExists` if the view already maps an attachment of that port.
    ///
    /// # Safety
    /// The result must not be dropped while another thread is in a call to the body on this view
    /// that began while the port was published, since that call may be delivering to it.
    pub unsafe fn map(
        view: &Arc<View>,
        id: PortId,
        generation: u32,
        memory: &PortMemory,
    ) -> io::Result<Arc<Self>> {
        if view.mapped[id.index()].load(SeqCst) != 0 {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let port = Self { view: view.clone(), id, generation, vlan: 0.into() };
        // SAFETY: the body keeps away from an ID while `mapped` is 0.
        unsafe { port.place(Some(memory)) }?;
        view.mapped[id.index()].store(generation, SeqCst);
        Ok(Arc::new(port))
    }

    unsafe fn place(&self, memory: Option<&PortMemory>) -> io::Result<()> {
        let (space, index) = (&self.view.space, self.id.index());
        // SAFETY: passed on to the caller.
        unsafe {
            space.place(index * SLAB_SIZE, SLAB_SIZE, memory.map(|memory| memory.slab.as_fd()))?;
            space.place(
                STATES + index * PORT_STATE_SIZE,
                PORT_STATE_SIZE,
                memory.map(|memory| memory.state.as_fd()),
            )
        }
    }

    /// Sets up the rings in fresh memory. Call it once, before the memory is shared or published.
    /// The port accepts the `OFFLOAD_` flags in `offloads`, and its program sees `epoch`.
    pub fn init(&self, epoch: u32, offloads: u32) {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { sys::fastio_port_init(&self.view.raw, self.id.raw(), epoch, offloads) }
    }

    /// Repairs the receive side after the caller of its rxsync was killed, so that another can
    /// carry on. No rxsync of the port may be under way.
    pub fn resume(&self) {
        // SAFETY: see init().
        unsafe { sys::fastio_port_resume(&self.view.raw, self.id.raw()) }
    }

    /// Returns the port's ID.
    #[inline]
    pub fn id(&self) -> PortId {
        self.id
    }

    /// Returns the number that tells this attachment from others of the same ID.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// Returns a handle on the slab, which keeps this attachment mapped.
    pub fn slab(self: &Arc<Self>) -> Slab {
        Slab::within(self.view.space.at(self.id.index() * SLAB_SIZE), self.clone())
    }

    /// Returns the rings' shared indices and sleep words. They are found at a fixed offset, since
    /// the port can overwrite the slab's header.
    #[inline]
    pub fn queue(&self) -> &SlabQueue {
        // SAFETY: see init().
        unsafe { &*sys::fastio_queue(&self.view.raw, self.id.raw()) }
    }

    /// Returns the word in which the caller of this port's rxsync stores a
    /// [`Ticket`](crate::Ticket) before it sleeps.
    #[inline]
    pub fn sleeps(&self) -> &AtomicU32 {
        // SAFETY: see init().
        unsafe { AtomicU32::from_ptr(sys::fastio_sleeps(&self.view.raw, self.id.raw())) }
    }

    /// Switches the frames on the transmit ring, up to a budget, and adds the receivers that must
    /// be woken to `wakes`. It never waits: a frame that finds no room is dropped and counted.
    ///
    /// A port's txsync allows [one caller at a time](crate#concurrent-calls).
    #[inline]
    pub fn txsync(&self, wakes: &mut Wakes) -> Synced {
        // SAFETY: see init(); of other ports, it touches only those that the view has mapped.
        Synced(unsafe { (self.view.txsync)(&self.view.raw, self.id.raw(), &mut wakes.0) })
    }

    /// Takes back the receive slots that the port has released, and fills free slots with queued
    /// frames.
    ///
    /// A port's rxsync allows [one caller at a time](crate#concurrent-calls).
    #[inline]
    pub fn rxsync(&self) -> Synced {
        // SAFETY: see init().
        Synced(unsafe { sys::fastio_rxsync(&self.view.raw, self.id.raw()) })
    }

    /// Returns this attachment's counters. Under traffic they are not all from the same instant.
    pub fn counters(&self) -> Counters {
        let mut counters = Counters::default();
        // SAFETY: see init().
        unsafe { sys::fastio_port_count(&self.view.raw, self.id.raw(), &mut counters) };
        counters
    }

    /// Counts as dropped frames that the port's device has taken and lost. For a frame that is still
    /// at hand, use [`drop_frame`](Self::drop_frame).
    pub fn count_drops(&self, why: Reason, frames: u32) {
        // SAFETY: see init().
        unsafe { sys::fastio_port_drop(&self.view.raw, self.id.raw(), why as u32, frames.into()) }
    }

    /// Counts as both sent and dropped frames from the port that were lost before the body saw
    /// them.
    pub fn count_unsent(&self, why: Reason, frames: u64) {
        // SAFETY: see init().
        unsafe { sys::fastio_port_unsent(&self.view.raw, self.id.raw(), why as u32, frames) }
    }

    /// Returns the link state that [`View::set_link`] last set for the port.
    #[inline]
    pub fn is_link_up(&self) -> bool {
        // SAFETY: see init().
        unsafe { sys::fastio_port_is_link_up(&self.view.raw, self.id.raw()) }
    }

    /// Returns the view that the port is mapped into.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Tells the port's program or guest whether it has carrier, which means that its peer is up.
    pub fn set_carrier(&self, on: bool) {
        // SAFETY: see init().
        unsafe { sys::fastio_port_carrier(&self.view.raw, self.id.raw(), on) }
    }
}

impl Drop for MappedPort {
    fn drop(&mut self) {
        self.view.mapped[self.id.index()].store(0, SeqCst);
        // SAFETY: no call that starts now goes there, and map() rules out those under way.
        let _ = unsafe { self.place(None) };
    }
}
