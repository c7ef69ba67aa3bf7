// SPDX-License-Identifier: MIT
//! Traffic for a port: numbered frames that a receiver checks, round trips, and capture files.

mod capture;
mod check;
mod dump;
mod filter;
mod frame;
mod generator;
mod mix;
mod ping;
mod plan;
mod receive;
mod send;
mod simd;
mod sizes;

pub use capture::Capture;
pub use check::{Checker, Tally};
pub use dump::{Drops, Recorder, Traffic, dump};
pub use filter::Filter;
pub use frame::{SIZE_MIN, Source, announce};
pub use generator::Generator;
pub use mix::{ADDRESSES_MAX, Mix, nth_address};
pub use ping::{RoundTrips, Rtt, answer, ping, pong};
pub use plan::Plan;
pub use receive::{Received, announce_all, receive};
pub use send::{Sent, replay, send};
pub use sizes::{Sizes, parse_size};
