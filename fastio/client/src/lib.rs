// SPDX-License-Identifier: MIT
//! libpvio: a port on the fastio switch, with netmap-style rings.
//!
//! ```no_run
//! # fn main() -> Result<(), pvio::Error> {
//! let mut port = pvio::Options::new().open("web")?;
//! port.send(&[0xff; 60])?;
//! loop {
//!     port.wait(pvio::Events::READ, None)?;
//!     while let Some(frame) = port.rx().pop() {
//!         println!("{} bytes", frame.data.len());
//!     }
//! }
//! # }
//! ```
//!
//! `docs/libpvio.md` has the rules of the rings.

mod attachment;
mod direct;
mod each;
mod error;
mod ffi;
mod guest;
mod options;
mod port;
mod spinning;
mod wait;

pub use error::Error;
pub use options::Options;
pub use port::Port;
pub use pvio_control::Mode;
pub use pvio_core::abi::{
    BUF_SIZE, CHAIN_MAX, FRAME_MAX, FRAME_MIN, OFFLOAD_ALL, OFFLOAD_CSUM, OFFLOAD_ECN,
    OFFLOAD_TCP4, OFFLOAD_TCP6, OFFLOAD_UDP, SLOT_CSUM, SLOT_GSO_ECN, SLOT_GSO_MASK, SLOT_GSO_TCP4,
    SLOT_GSO_TCP6, SLOT_GSO_UDP, SLOT_MORE, SLOT_VLAN,
};
pub use pvio_core::{Frame, Ring, RxRing, SendError, Slot, TxRing};
pub use wait::Events;
