// SPDX-License-Identifier: MIT
//! What a gate needs in user space: keys, signed bodies, and a scanner for opcodes.
#![forbid(unsafe_code)]

mod image;
mod keys;
mod program;
mod scan;
mod unpack;

pub use image::{Description, Image};
pub use keys::{PrivateKey, PublicKey};
pub use scan::{Kind, Match, Scanned, scan};
