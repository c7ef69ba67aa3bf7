// SPDX-License-Identifier: MIT
//! memif's rings. The peer is untrusted, and may change any of their memory at any time.

mod backoff;
mod distance;
mod inbound;
mod outbound;
mod ring;

pub use self::inbound::Inbound;
pub use self::outbound::Outbound;
pub use self::ring::{LOG2_SIZE_MAX, Ring, RingError, own_ring_len};
