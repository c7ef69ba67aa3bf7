// SPDX-License-Identifier: MIT
//! The lab: gets, patches and builds upstream trees, and runs experiments on them in an emulator.

mod cache;
mod console;
mod debian;
mod files;
mod guest;
mod initramfs;
pub mod iosup;
mod lint;
mod linux;
mod profile;
mod qemu;
mod step;
mod tree;
mod vm;
mod xen;

pub use cache::Cache;
pub use lint::lint;
pub use linux::Kernel;
pub use qemu::Iommu;
pub use vm::make_guest;
