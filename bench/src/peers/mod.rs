// SPDX-License-Identifier: MIT
//! What pvio is compared with.

pub mod bare_ring;
pub mod ovs;
pub mod testpmd_ends;
