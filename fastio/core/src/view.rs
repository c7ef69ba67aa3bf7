// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A trusted caller's view of the whole switch.

use std::ffi::c_void;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};
use std::{fmt, io};

use crate::abi::{self, PORT_STATE_SIZE, PORTS, SLAB_SIZE, SWITCH_SIZE};
use crate::domain::{Domain, DomainBits};
use crate::memory::{Mapping, sealed_file};

pub(crate) const STATES: usize = PORTS * SLAB_SIZE;
const SWITCH: usize = STATES + PORTS * PORT_STATE_SIZE;
pub(crate) const REGISTERS: usize = SWITCH + SWITCH_SIZE;

/// `struct pvio_view`.
#[repr(C)]
pub(crate) struct RawView {
    pub sw: *mut c_void,
    pub states: *mut u8,
    pub slabs: *mut u8,
    pub mapped: *const AtomicU32,
}

pub(crate) type TxSync = unsafe extern "C" fn(&RawView, u32, &mut [u64; PORTS / 64]) -> u32;

unsafe extern "C" {
    fn fastio_txsync_plain(view: &RawView, id: u32, wake: &mut [u64; PORTS / 64]) -> u32;
    fn fastio_txsync_avx2(view: &RawView, id: u32, wake: &mut [u64; PORTS / 64]) -> u32;
    fn fastio_txsync_unruled(view: &RawView, id: u32, wake: &mut [u64; PORTS / 64]) -> u32;
    fn fastio_topology(sw: *mut c_void) -> *const AtomicU32;
    fn fastio_generations(sw: *mut c_void) -> *const [AtomicU32; PORTS];
    fn fastio_switch_init(sw: *mut c_void, seed: u64);
    fn fastio_port_route(sw: *mut c_void, id: u32, role: u32, peer: u32);
    fn fastio_port_publish(sw: *mut c_void, id: u32, generation: u32);
    fn fastio_port_recover(view: &RawView, id: u32);
    fn fastio_monitor_set(sw: *mut c_void, index: u32, id: u32, watched: u32);
    fn fastio_port_link(sw: *mut c_void, id: u32, up: bool);
    fn fastio_table_tick(view: &RawView, oldest: u32);
    fn fastio_table_forget(view: &RawView, id: u32, domains: &DomainBits);
    fn fastio_table_reserve(view: &RawView);
    fn fastio_table_read(sw: *const c_void, index: u32, out: &mut Address) -> bool;
}

/// A port's number, from 1 to `PORTS` − 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(u16);

impl PortId {
    /// `None` if no port can have that number.
    #[inline]
    pub fn new(number: usize) -> Option<Self> {
        (1..PORTS).contains(&number).then_some(Self(number as u16))
    }

    /// Every number, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..PORTS as u16).map(Self)
    }

    /// The number.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn raw(self) -> u32 {
        self.0.into()
    }
}

impl fmt::Display for PortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How a port's frames find their way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// By the address table. The port gets floods.
    Switched,
    /// To that port, or nowhere. The port gets no floods.
    Wired(Option<PortId>),
}

/// A build of the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    /// No vector registers, as in a guest.
    Plain,
    /// The fastest that this CPU can run.
    Best,
    /// Only for measuring: `Best`, whose txsync ignores tenants' rules if the CPU has AVX2.
    Unruled,
}

impl Build {
    /// Whether it uses AVX2 on this CPU.
    pub fn has_avx2(self) -> bool {
        self != Self::Plain && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2")
    }

    pub(crate) fn txsync(self) -> TxSync {
        match self {
            _ if !self.has_avx2() => fastio_txsync_plain,
            Self::Unruled => fastio_txsync_unruled,
            _ => fastio_txsync_avx2,
        }
    }
}

/// `struct pvio_address`: one entry of the address table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Address {
    /// The address.
    pub mac: [u8; 6],
    /// Where it was learned.
    pub domain: Domain,
    /// The ID of the port that last sent from it.
    pub port: u16,
    /// Ticks since then.
    pub age: u16,
}

/// Switch state, and room for every port's slab and state.
pub struct View {
    pub(crate) raw: RawView,
    pub(crate) space: Mapping,
    pub(crate) mapped: Box<[AtomicU32]>,
    pub(crate) txsync: TxSync,
    pub(crate) avx2: bool,
    topology: *const AtomicU32,
}

// SAFETY: the C treats all shared words as atomics.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl View {
    /// Makes an empty switch. The file lets others open it.
    pub fn create(build: Build) -> io::Result<(Arc<Self>, OwnedFd)> {
        let file = sealed_file("pvio-switch", SWITCH_SIZE)?;
        let view = Self::open(file.as_fd(), build)?;
        // SAFETY: here and below, switch state is mapped for as long as the view lives.
        unsafe { fastio_switch_init(view.raw.sw, RandomState::new().hash_one(0)) };
        Ok((view, file))
    }

    /// Maps the state of a switch whose layout is [`abi::LAYOUT`].
    pub fn open(file: BorrowedFd<'_>, build: Build) -> io::Result<Arc<Self>> {
        let space = Mapping::reserve(REGISTERS + abi::VIEW_NIC_SIZE)?;
        // SAFETY: nothing refers to the new range yet.
        unsafe { space.place(SWITCH, SWITCH_SIZE, Some(file)) }?;
        let mapped: Box<[AtomicU32]> = (0..PORTS).map(|_| AtomicU32::new(0)).collect();
        let raw = RawView {
            sw: space.at(SWITCH).as_ptr().cast(),
            states: space.at(STATES).as_ptr(),
            slabs: space.at(0).as_ptr(),
            mapped: mapped.as_ptr(),
        };
        // SAFETY: see create().
        let topology = unsafe { fastio_topology(raw.sw) };
        Ok(Arc::new(Self {
            raw,
            space,
            mapped,
            txsync: build.txsync(),
            avx2: build.has_avx2(),
            topology,
        }))
    }

    /// A number that changes whenever a port goes up or down.
    #[inline]
    pub fn topology(&self) -> u32 {
        // SAFETY: see create().
        unsafe { &*self.topology }.load(Acquire)
    }

    /// The generation of a port's present life, or 0 if it is down.
    pub fn generation(&self, id: PortId) -> u32 {
        // SAFETY: see create().
        let generations = unsafe { &*fastio_generations(self.raw.sw) };
        // Pairs with the release in fastio_port_publish(), as does topology().
        generations[id.index()].load(Acquire)
    }

    /// Sets how a port's frames find their way.
    pub fn route(&self, id: PortId, route: Route) {
        let (role, peer) = match route {
            Route::Switched => (abi::ROLE_SWITCHED, None),
            Route::Wired(peer) => (abi::ROLE_WIRED, peer),
        };
        // SAFETY: see create().
        unsafe { fastio_port_route(self.raw.sw, id.raw(), role, peer.map_or(0, PortId::raw)) }
    }

    /// Lets others send to that life of a port; generation 0 takes the port down.
    pub fn publish(&self, id: PortId, generation: u32) {
        // SAFETY: see create().
        unsafe { fastio_port_publish(self.raw.sw, id.raw(), generation) }
    }

    /// Gives back what a sender left behind. Whoever ran its txsync must be dead or done.
    pub fn recover(&self, sender: PortId) {
        // SAFETY: it touches only the ports that this view has mapped.
        unsafe { fastio_port_recover(&self.raw, sender.raw()) }
    }

    /// Has `monitor` get a copy of the frames from and to `watched`, or of all frames.
    pub fn monitor(&self, index: usize, monitor: Option<PortId>, watched: Option<PortId>) {
        let [monitor, watched] = [monitor, watched].map(|id| id.map_or(0, PortId::raw));
        // SAFETY: see create().
        unsafe { fastio_monitor_set(self.raw.sw, index as u32, monitor, watched) }
    }

    /// Advances the clock, and forgets addresses that are then more than `oldest` ticks old.
    pub fn tick(&self, oldest: u32) {
        assert!(oldest + 1 < abi::TICKS, "stamps would wrap");
        // SAFETY: see create().
        unsafe { fastio_table_tick(&self.raw, oldest) }
    }

    /// Forgets the addresses that were learned on a port.
    pub fn flush_addresses(&self, id: PortId) {
        // SAFETY: see create().
        unsafe { fastio_table_forget(&self.raw, id.raw(), &[u64::MAX; _]) }
    }

    /// The same, but only in those domains.
    pub fn flush_addresses_in(&self, id: PortId, domains: impl IntoIterator<Item = Domain>) {
        // SAFETY: see create().
        unsafe { fastio_table_forget(&self.raw, id.raw(), &Domain::bits(domains)) }
    }

    /// Removes the entries whose addresses the lists of other ports now reserve.
    pub fn evict_reserved(&self) {
        // SAFETY: it touches only the ports that this view has mapped.
        unsafe { fastio_table_reserve(&self.raw) }
    }

    /// While a link is down, frames to the port's addresses are flooded, and its list reserves none.
    pub fn set_link(&self, id: PortId, up: bool) {
        // SAFETY: see create().
        unsafe { fastio_port_link(self.raw.sw, id.raw(), up) }
    }

    /// The address table, in no order.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        (0..abi::TABLE_ENTRIES).filter_map(|index| {
            let mut address = Address::default();
            // SAFETY: see create().
            unsafe { fastio_table_read(self.raw.sw, index, &mut address) }.then_some(address)
        })
    }
}
