// SPDX-License-Identifier: MIT
//! The upstream versions that pvio is built for.

/// The Xen series that our patches are for: Debian 12's, and Debian 13's.
pub const XENS: [&str; 2] = ["4.17", "4.20"];
/// The Linux series that our patches for the page-table cache are for.
pub const LINUX: &str = "6.12";
/// The Linux series that our patches for KVM are for. Debian 13's backports have the second.
pub const KVM_LINUXES: [&str; 2] = [LINUX, "6.18"];
/// The Bochs that our fixes are for.
pub(crate) const BOCHS: &str = "3.0";
/// The code names of Debian 12 and 13.
pub(crate) const DEBIAN: [&str; 2] = ["bookworm", "trixie"];
/// The oldest major version of QEMU that is taken from Debian 12's backports.
pub(crate) const BACKPORTED_QEMU: u32 = 10;

/// Whether the first two numbers of `version` are `series`.
pub fn is_in_series(version: &str, series: &str) -> bool {
    version.split('.').take(2).eq(series.split('.'))
}
