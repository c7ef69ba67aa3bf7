// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The Rust side of the fastio switch's core.
//!
//! A port's program uses [`TxRing`] and [`RxRing`], which touch only its own slab. A trusted
//! caller, such as the daemon or a direct program, uses [`View`] and [`MappedPort`] to run the body
//! on the whole switch.
//!
//! An *attachment* is one program's or device's time on a port. Each has fresh memory
//! ([`PortMemory`]) and a new generation number, so a sender that was paused during an earlier
//! attachment cannot write into a later one.
//!
//! # Concurrent calls
//!
//! Several methods, such as [`MappedPort::txsync`], allow only one caller at a time for each port.
//! Rust cannot enforce that, because the callers may be in other processes or in guests: the daemon
//! decides whose turn it is. These methods are safe all the same. The body treats every shared word
//! as hostile and checks each index that it reads, so overlapping calls stay inside the switch's
//! shared memory. They can lose, repeat or garble that port's frames, miscount them, and stall its
//! lanes.

pub mod abi;
mod chunks;
mod claim;
mod counters;
mod domain;
mod evidence;
mod gate;
mod in_place;
mod leading;
mod mapped_port;
mod memory;
mod monitor;
mod nic;
mod nic_device;
mod probes;
mod ring;
mod rules;
mod search;
mod slab;
mod streaming;
pub mod sys;
mod view;
mod yielder;

pub use chunks::Chunk;
pub use claim::Claim;
pub use counters::Reason;
pub use domain::Domain;
pub use evidence::{DropRecord, Offender};
pub use gate::{BODY_ID, GATE_CODE, GateHost, GateKey, HostStatus};
pub use leading::{Bookmark, Leading, Packet, Sink};
pub use mapped_port::{MappedPort, PortMemory, Synced, Wakes};
pub use memory::Mapping;
pub use monitor::Monitor;
pub use nic::{Departure, Driving, Nic, NicCard, NicLock};
pub use nic_device::{NicDevice, Pin};
pub use ring::{Frame, Ring, RxRing, SendError, TxRing};
pub use search::Opcode;
pub use slab::{Slab, SlabError, Ticket};
pub use sys::{Counters, Piece, Plain, Rules, Slot, pvio_ring as RawRing};
pub use view::{Address, Build, PortId, Route, View};
pub use yielder::Yielder;

/// The compiler flags that keep the body free of vector registers and of outside calls. They are
/// for programs that compile the body's sources themselves.
pub const PLAIN_FLAGS: &[&str] = include!(concat!(env!("OUT_DIR"), "/plain_flags.rs"));
