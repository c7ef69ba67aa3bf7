// SPDX-License-Identifier: MIT
//! The lab: gets, patches and builds upstream trees, and runs experiments on them in an emulator.

mod backported_qemu;
mod bochs;
mod cache;
mod charts;
mod console;
mod debian;
pub mod fastio;
mod files;
mod guest;
pub mod host;
mod initramfs;
mod interrupt;
pub mod iosup;
mod kvm;
mod lint;
mod linux;
mod needs;
pub mod page;
mod profile;
mod qemu;
mod step;
mod tree;
mod verdicts;
mod vm;
mod xen;

pub use backported_qemu::backported_qemu;
pub use cache::Cache;
pub use lint::lint;
pub use linux::Kernel;
pub use needs::missing_packages;
pub use page::Table;
pub use qemu::Iommu;
pub use vm::make_guest;
