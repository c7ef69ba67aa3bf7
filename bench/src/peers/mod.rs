// SPDX-License-Identifier: MIT
//! What pvio is compared with.

pub mod bare_ring;
pub mod ovs;
pub mod qemu_hub;
pub mod testpmd_ends;
