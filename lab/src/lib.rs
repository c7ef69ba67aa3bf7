// SPDX-License-Identifier: MIT
//! The lab: gets, patches and builds upstream trees, and runs experiments on them in an emulator.

mod cache;
mod console;
mod debian;
mod files;
mod guest;
mod initramfs;
pub mod iosup;
mod linux;
mod profile;
mod qemu;
mod step;
mod tree;
mod xen;

pub use cache::Cache;
pub use linux::Kernel;
pub use qemu::Iommu;
