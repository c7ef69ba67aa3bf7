// SPDX-License-Identifier: MIT
//! Virtqueues in a guest's memory. The guest is untrusted, and may change any of it at any time.

mod gather;
pub mod layout;
pub mod memory;
mod packed;
pub mod queue;
pub mod receive;
pub mod regions;
mod split;
mod transmit;
