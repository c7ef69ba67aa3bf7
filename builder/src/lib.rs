// SPDX-License-Identifier: MIT
//! Gets upstream's Xen, Linux and KVM, patches them and builds them, for the lab and for real hosts.

mod backported_qemu;
pub mod bochs;
mod cache;
pub mod debian;
mod debian_kernel;
pub mod files;
pub mod host;
mod interrupt;
pub mod kvm;
pub mod linux;
pub mod needs;
pub mod ours;
pub mod step;
pub mod tree;
pub mod versions;
pub mod xen;

pub use backported_qemu::{backported_qemu, recent_qemu};
pub use cache::Cache;
pub use debian_kernel::DebianKernel;
pub use linux::Kernel;
