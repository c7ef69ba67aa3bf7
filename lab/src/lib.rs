// SPDX-License-Identifier: MIT
//! The lab: runs experiments on patched Xen, Linux and KVM in an emulator.

mod bochs;
mod charts;
mod console;
pub mod fastio;
mod guest;
mod initramfs;
pub mod iosup;
mod lint;
pub mod page;
mod profile;
mod qemu;
mod sources;
mod verdicts;
mod vm;

pub use lint::lint;
pub use page::Table;
pub use qemu::Iommu;
pub use vm::make_guest;
