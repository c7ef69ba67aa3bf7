// SPDX-License-Identifier: MIT
//! What the fuzzers share. `docs/assurance.md` lists them and their oracles.
#![cfg(feature = "libfuzzer")]

mod frames;
mod network;
mod reference;
mod shared_file;
mod tape;
mod tenant;
mod unfinished;

pub use frames::{frame, net_header};
pub use network::{Network, Port, assert_among};
pub use reference::Reference;
pub use shared_file::SharedFile;
pub use tape::Tape;
pub use tenant::{Tenant, mac};
pub use unfinished::{Frame, SLOT_FLAGS, longest};
