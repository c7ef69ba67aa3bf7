// SPDX-License-Identifier: MIT
//! What the fuzzers share. `docs/assurance.md` lists them and their oracles.
#![cfg(feature = "libfuzzer")]

mod frames;
mod leader;
mod network;
mod shared_file;
mod tape;
mod tenant;

pub use frames::{frame, net_header};
pub use leader::Leader;
pub use network::{Network, Port, assert_among};
pub use pvio_reference::{Frame, Reference, SLOT_FLAGS, Tenant, longest};
pub use shared_file::SharedFile;
pub use tape::Tape;
pub use tenant::{any_receiver, any_sender, mac};
