// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The Rust binding of the fastio switch's core: a port's side of its slab ([`TxRing`],
//! [`RxRing`]), and a trusted caller's side of the whole switch ([`View`], [`MappedPort`]).

pub mod abi;
mod claim;
mod counters;
mod domain;
mod gate;
mod leading;
mod mapped_port;
mod memory;
mod nic;
mod nic_device;
mod probes;
mod ring;
mod rules;
mod search;
mod slab;
mod streaming;
mod view;

pub use claim::Claim;
pub use counters::{Counters, Reason};
pub use domain::Domain;
pub use gate::{GATE_CODE, GateHost, GateKey, HostStatus};
pub use leading::{Leading, Packet, Piece, Plain, Sink};
pub use mapped_port::{MappedPort, PortMemory, Synced, Wakes};
pub use memory::Mapping;
pub use nic::{Departure, Driving, Nic, NicLock};
pub use nic_device::{NicDevice, Pin};
pub use ring::{Frame, RawRing, Ring, RxRing, SendError, TxRing};
pub use rules::Rules;
pub use search::Opcode;
pub use slab::{Slab, SlabError, Slot, Ticket};
pub use view::{Address, Build, PortId, Route, View};
