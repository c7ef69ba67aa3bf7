// SPDX-License-Identifier: MIT
//! The reference switch: a slow and simple statement of what the body must do.
//!
//! The body's property tests and the fuzzers give the same frames to the body and to
//! [`Reference`], and compare what each port gets and counts. A change to how the body forwards
//! frames belongs here too.
#![forbid(unsafe_code)]

mod frame;
mod ip;
mod packets;
mod switch;
mod tenant;

pub use frame::{Frame, SLOT_FLAGS, TAGS, longest};
pub use ip::link_local_of;
pub use packets::{PREFIXES, any_packet};
pub use switch::{Entry, Expected, Reference};
pub use tenant::Tenant;
