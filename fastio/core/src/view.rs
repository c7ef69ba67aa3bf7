// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A trusted caller's view of the whole switch.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};
use std::{fmt, io};

use crate::abi::{self, PORT_STATE_SIZE, PORTS, SLAB_SIZE, SWITCH_SIZE};
use crate::domain::Domain;
use crate::evidence::DumpLanes;
use crate::memory::{Mapping, sealed_file};
use crate::sys;

pub(crate) const STATES: usize = PORTS * SLAB_SIZE;
const SWITCH: usize = STATES + PORTS * PORT_STATE_SIZE;
pub(crate) const REGISTERS: usize = SWITCH + SWITCH_SIZE;

pub(crate) type TxSync =
    unsafe extern "C" fn(*const sys::pvio_view, u32, *mut [u64; PORTS / 64]) -> u32;

/// A port's number, from 1 to `PORTS` − 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(u16);

impl PortId {
    /// Returns the ID with that number, or `None` if no port can have it.
    #[inline]
    pub fn new(number: usize) -> Option<Self> {
        (1..PORTS).contains(&number).then_some(Self(number as u16))
    }

    /// Returns every ID, in ascending order.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..PORTS as u16).map(Self)
    }

    /// Returns the ID's number, for use as an index.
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

/// How a port's frames are forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// By the address table. The port receives floods.
    Switched,
    /// To that one peer, or nowhere. The port receives no floods.
    Wired(Option<PortId>),
}

/// A build of the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    /// The build without vector registers, which guests run.
    Plain,
    /// The fastest build that this CPU can run.
    Best,
    /// For benchmarks only: like `Best`, but with AVX2 its txsync ignores tenants' rules.
    Unruled,
}

impl Build {
    /// Returns whether this build uses AVX2 on this CPU.
    pub fn has_avx2(self) -> bool {
        self != Self::Plain && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2")
    }

    pub(crate) fn txsync(self) -> TxSync {
        match self {
            _ if !self.has_avx2() => sys::fastio_txsync_plain,
            Self::Unruled => sys::fastio_txsync_unruled,
            _ => sys::fastio_txsync_avx2,
        }
    }
}

/// One entry of the MAC address table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The MAC address.
    pub mac: [u8; 6],
    /// The broadcast domain in which it was learned.
    pub domain: Domain,
    /// The ID of the port that last sent from it.
    pub port: u16,
    /// The number of [ticks](View::tick) since that port last sent from it.
    pub age: u16,
}

impl Address {
    pub(crate) fn of(sys::pvio_address { mac, domain, port, age }: sys::pvio_address) -> Self {
        Self { mac, domain: Domain(domain), port, age }
    }
}

/// One process's mapping of a switch: its shared state, and address space for every port's slab and
/// state. The body delivers only to the ports that are [mapped](crate::MappedPort) here.
///
/// The methods that change the switch are for the daemon's control thread, and allow [one caller at
/// a time](crate#concurrent-calls). Syncs may run meanwhile.
pub struct View {
    pub(crate) raw: sys::pvio_view,
    pub(crate) space: Mapping,
    pub(crate) mapped: Box<[AtomicU32]>,
    pub(crate) txsync: TxSync,
    pub(crate) avx2: bool,
    pub(crate) dump_lanes: DumpLanes,
    topology: *const AtomicU32,
}

// SAFETY: the C treats all shared words as atomics.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl View {
    /// Creates a switch with no ports. Returns a view that runs that `build` of the body, and the
    /// file with which other processes can [`open`](Self::open) the switch.
    pub fn create(build: Build) -> io::Result<(Arc<Self>, OwnedFd)> {
        let file = sealed_file("pvio-switch", SWITCH_SIZE)?;
        let view = Self::open(file.as_fd(), build)?;
        // SAFETY: here and below, switch state is mapped for as long as the view lives.
        unsafe { sys::fastio_switch_init(view.raw.sw, RandomState::new().hash_one(0)) };
        Ok((view, file))
    }

    /// Maps an existing switch, with no port mapped yet. The caller must have checked that the
    /// switch's layout is [`abi::LAYOUT`].
    pub fn open(file: BorrowedFd<'_>, build: Build) -> io::Result<Arc<Self>> {
        let space = Mapping::reserve(REGISTERS + abi::VIEW_NIC_SIZE)?;
        // SAFETY: nothing refers to the new range yet.
        unsafe { space.place(SWITCH, SWITCH_SIZE, Some(file)) }?;
        let mapped: Box<[AtomicU32]> = (0..PORTS).map(|_| AtomicU32::new(0)).collect();
        let raw = sys::pvio_view {
            sw: space.at(SWITCH).as_ptr().cast(),
            states: space.at(STATES).as_ptr(),
            slabs: space.at(0).as_ptr(),
            mapped: mapped.as_ptr().cast(),
        };
        // SAFETY: see create().
        let topology = unsafe { sys::fastio_topology(raw.sw) }.cast_const().cast();
        Ok(Arc::new(Self {
            raw,
            space,
            mapped,
            txsync: build.txsync(),
            avx2: build.has_avx2(),
            dump_lanes: DumpLanes::default(),
            topology,
        }))
    }

    /// Returns a number that changes whenever a port is published or unpublished.
    #[inline]
    pub fn topology(&self) -> u32 {
        // SAFETY: see create().
        unsafe { &*self.topology }.load(Acquire)
    }

    /// Returns the generation of the port's published attachment, or 0 if it has none.
    pub fn generation(&self, id: PortId) -> u32 {
        // SAFETY: see create().
        let generations =
            unsafe { &*sys::fastio_generations(self.raw.sw).cast::<[AtomicU32; PORTS]>() };
        // Pairs with the release in fastio_port_publish(), as does topology().
        generations[id.index()].load(Acquire)
    }

    /// Sets how the port's frames are forwarded. The setting outlasts its attachments.
    pub fn route(&self, id: PortId, route: Route) {
        let (role, peer) = match route {
            Route::Switched => (abi::ROLE_SWITCHED, None),
            Route::Wired(peer) => (abi::ROLE_WIRED, peer),
        };
        // SAFETY: see create().
        unsafe { sys::fastio_port_route(self.raw.sw, id.raw(), role, peer.map_or(0, PortId::raw)) }
    }

    /// Lets other ports send to the attachment with that `generation`. Generation 0 unpublishes the
    /// port, though calls that are under way may still deliver to it.
    pub fn publish(&self, id: PortId, generation: u32) {
        // SAFETY: see create().
        unsafe { sys::fastio_port_publish(self.raw.sw, id.raw(), generation) }
    }

    /// Closes the lanes that `sender` left open, and frees the chunks that it had claimed but not
    /// published. Whoever ran its txsync must have finished or died.
    pub fn recover(&self, sender: PortId) {
        // SAFETY: it touches only the ports that this view has mapped.
        unsafe { sys::fastio_port_recover(&self.raw, sender.raw()) }
    }

    /// Ages the address table by one tick, and removes the entries that are then more than `oldest`
    /// ticks old. It panics unless `oldest + 1` is below [`abi::TICKS`].
    pub fn tick(&self, oldest: u32) {
        assert!(oldest + 1 < abi::TICKS, "stamps would wrap");
        // SAFETY: see create().
        unsafe { sys::fastio_table_tick(&self.raw, oldest) }
    }

    /// Removes all the addresses that were learned on the port.
    pub fn flush_addresses(&self, id: PortId) {
        // SAFETY: see create().
        unsafe { sys::fastio_table_flush(&self.raw, id.raw(), &[u64::MAX; _]) }
    }

    /// Removes the addresses that were learned on the port in those domains.
    pub fn flush_addresses_in(&self, id: PortId, domains: impl IntoIterator<Item = Domain>) {
        // SAFETY: see create().
        unsafe { sys::fastio_table_flush(&self.raw, id.raw(), &Domain::bits(domains)) }
    }

    /// Removes each entry whose address is reserved by another port's list of allowed addresses.
    /// Call it when a port with such a list comes up, or when its list changes.
    pub fn evict_reserved(&self) {
        // SAFETY: it touches only the ports that this view has mapped.
        unsafe { sys::fastio_table_reserve(&self.raw) }
    }

    /// Sets the port's link state. While the link is down, frames to the port's addresses are
    /// flooded, and its list of allowed addresses reserves none.
    pub fn set_link(&self, id: PortId, up: bool) {
        // SAFETY: see create().
        unsafe { sys::fastio_port_link(self.raw.sw, id.raw(), up) }
    }

    /// Returns the entries of the address table, in no particular order.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        (0..abi::TABLE_ENTRIES).filter_map(|index| {
            let mut entry = sys::pvio_address::default();
            // SAFETY: see create().
            let is_used = unsafe { sys::fastio_table_read(self.raw.sw, index, &mut entry) };
            is_used.then(|| Address::of(entry))
        })
    }
}
