// SPDX-License-Identifier: MIT
//! virtio's queues in a guest's memory, all of which is hostile.

mod gather;
pub mod layout;
pub mod memory;
mod packed;
pub mod queue;
pub mod receive;
pub mod regions;
mod split;
mod transmit;
