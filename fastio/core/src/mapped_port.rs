// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! One life of a port, mapped into a view, and the calls into the body for it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use nix::fcntl::{FallocateFlags, fallocate};

use crate::abi::{self, PORT_STATE_SIZE, PORTS, SLAB_SIZE};
use crate::memory::sealed_file;
use crate::slab::SlabQueue;
use crate::view::{RawView, STATES};
use crate::{Counters, PortId, Reason, Slab, View};

unsafe extern "C" {
    fn fastio_rxsync(view: &RawView, id: u32) -> u32;
    fn fastio_sleeps(view: &RawView, id: u32) -> *const AtomicU32;
    fn fastio_queue(view: &RawView, id: u32) -> *const SlabQueue;
    fn fastio_port_init(view: &RawView, id: u32, epoch: u32, offloads: u32);
    fn fastio_port_resume(view: &RawView, id: u32);
    fn fastio_port_count(view: &RawView, id: u32, out: &mut Counters);
    fn fastio_port_drop(view: &RawView, id: u32, why: u32, frames: u64);
    fn fastio_port_unsent(view: &RawView, id: u32, why: u32, frames: u64);
    fn fastio_port_is_link_up(view: &RawView, id: u32) -> bool;
    fn fastio_port_carrier(view: &RawView, id: u32, on: bool);
}

/// The two files of a life.
#[derive(Debug)]
pub struct PortMemory {
    /// The port may map this one.
    pub slab: OwnedFd,
    /// Only trusted callers may map this one.
    pub state: OwnedFd,
}

impl PortMemory {
    /// Fresh memory, of which nothing is resident yet.
    pub fn create() -> io::Result<Self> {
        Ok(Self {
            slab: sealed_file("pvio-slab", SLAB_SIZE)?,
            state: sealed_file("pvio-port", PORT_STATE_SIZE)?,
        })
    }

    /// Frees an ended life's slab now, though a stopped direct sender may still have it mapped.
    pub fn discard(&self) -> io::Result<()> {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        // The first page tells a client that outlives its port what became of it.
        Ok(fallocate(&self.slab, punch, 4096, SLAB_SIZE as i64 - 4096)?)
    }
}

/// What a sync did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Synced(pub(crate) u32);

impl Synced {
    /// The ring's tail moved.
    #[inline]
    pub fn moved(self) -> bool {
        self.0 & abi::SYNC_MOVED != 0
    }

    /// txsync used up its budget with slots left.
    #[inline]
    pub fn again(self) -> bool {
        self.0 & abi::SYNC_AGAIN != 0
    }

    /// txsync delivered to a sleeper.
    #[inline]
    pub fn wake(self) -> bool {
        self.0 & abi::SYNC_WAKE != 0
    }

    /// The receive ring has no room.
    #[inline]
    pub fn full(self) -> bool {
        self.0 & abi::SYNC_FULL != 0
    }

    /// Another driver has the NIC.
    #[inline]
    pub fn busy(self) -> bool {
        self.0 & abi::SYNC_BUSY != 0
    }

    /// Chunks wait for the port to give frames back.
    #[inline]
    pub fn holds(self) -> bool {
        self.0 & abi::SYNC_HOLDS != 0
    }
}

/// The receivers that got frames while they slept. Iterating takes them out.
#[derive(Debug, Default)]
pub struct Wakes(pub(crate) [u64; PORTS / 64]);

impl Wakes {
    /// For when it is not known who must be woken.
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

/// A port's slab and state, mapped at its ID's place in a view until this is dropped.
pub struct MappedPort {
    pub(crate) view: Arc<View>,
    id: PortId,
    generation: u32,
}

impl MappedPort {
    /// Maps a life. It fails if the view has one for that ID.
    ///
    /// # Safety
    /// The result must not be dropped while another thread is in a call to the body on this view
    /// that began when the port was up, since that call may be delivering to it.
    pub unsafe fn map(
        view: &Arc<View>,
        id: PortId,
        generation: u32,
        memory: &PortMemory,
    ) -> io::Result<Arc<Self>> {
        if view.mapped[id.index()].load(SeqCst) != 0 {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let life = Self { view: view.clone(), id, generation };
        // SAFETY: the body keeps away from an ID while `mapped` is 0.
        unsafe { life.place(Some(memory)) }?;
        view.mapped[id.index()].store(generation, SeqCst);
        Ok(Arc::new(life))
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

    /// Sets up fresh memory, before anybody else has it.
    pub fn init(&self, epoch: u32, offloads: u32) {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { fastio_port_init(&self.view.raw, self.id.raw(), epoch, offloads) }
    }

    /// Takes over rxsync from a caller that was killed.
    pub fn resume(&self) {
        // SAFETY: see init().
        unsafe { fastio_port_resume(&self.view.raw, self.id.raw()) }
    }

    /// The port's ID.
    #[inline]
    pub fn id(&self) -> PortId {
        self.id
    }

    /// What tells this life from the ID's others.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// The port's slab.
    pub fn slab(self: &Arc<Self>) -> Slab {
        Slab::within(self.view.space.at(self.id.index() * SLAB_SIZE), self.clone())
    }

    /// The slab's shared words, found without trusting its header.
    #[inline]
    pub fn queue(&self) -> &SlabQueue {
        // SAFETY: see init().
        unsafe { &*fastio_queue(&self.view.raw, self.id.raw()) }
    }

    /// The sleep word of whoever runs this port's rxsync.
    #[inline]
    pub fn sleeps(&self) -> &AtomicU32 {
        // SAFETY: see init().
        unsafe { &*fastio_sleeps(&self.view.raw, self.id.raw()) }
    }

    /// Sends what is on the transmit ring. One caller at a time.
    #[inline]
    pub fn txsync(&self, wakes: &mut Wakes) -> Synced {
        // SAFETY: see init(); of other ports, it touches only those that the view has mapped.
        Synced(unsafe { (self.view.txsync)(&self.view.raw, self.id.raw(), &mut wakes.0) })
    }

    /// Takes back the receive slots that the port has passed, and fills more. One caller at a time.
    #[inline]
    pub fn rxsync(&self) -> Synced {
        // SAFETY: see init().
        Synced(unsafe { fastio_rxsync(&self.view.raw, self.id.raw()) })
    }

    /// This life's counters.
    pub fn counters(&self) -> Counters {
        let mut counters = Counters::default();
        // SAFETY: see init().
        unsafe { fastio_port_count(&self.view.raw, self.id.raw(), &mut counters) };
        counters
    }

    /// Counts frames that were taken for the port and could not be passed on.
    pub fn count_drops(&self, why: Reason, frames: u32) {
        // SAFETY: see init().
        unsafe { fastio_port_drop(&self.view.raw, self.id.raw(), why as u32, frames.into()) }
    }

    /// Counts as sent and dropped the frames from the port that the body never saw.
    pub fn count_unsent(&self, why: Reason, frames: u64) {
        // SAFETY: see init().
        unsafe { fastio_port_unsent(&self.view.raw, self.id.raw(), why as u32, frames) }
    }

    /// What [`View::set_link`] last said.
    #[inline]
    pub fn is_link_up(&self) -> bool {
        // SAFETY: see init().
        unsafe { fastio_port_is_link_up(&self.view.raw, self.id.raw()) }
    }

    /// The switch that it is in.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Tells the port's program or guest whether the far side of its link is up.
    pub fn set_carrier(&self, on: bool) {
        // SAFETY: see init().
        unsafe { fastio_port_carrier(&self.view.raw, self.id.raw(), on) }
    }
}

impl Drop for MappedPort {
    fn drop(&mut self) {
        self.view.mapped[self.id.index()].store(0, SeqCst);
        // SAFETY: no call that starts now goes there, and map() rules out those under way.
        let _ = unsafe { self.place(None) };
    }
}
