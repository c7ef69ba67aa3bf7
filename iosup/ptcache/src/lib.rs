// SPDX-License-Identifier: MIT
//! The page-table cache of a Xen PV guest, as user space sees it.

pub mod bench;
mod sysfs;

pub use sysfs::{Level, PtCache, Status, Threshold, Xen};
