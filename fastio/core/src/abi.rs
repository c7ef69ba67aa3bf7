// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The C headers' constants, without their `PVIO_` prefix. The headers document them.
#![allow(missing_docs)]
#![forbid(unsafe_code)]

include!("generated/constants.rs");

/// Identifies the layout of shared state. Two builds may work on the same switch only if they
/// agree on it.
///
/// It is a hash of the shared structs' offsets and sizes, and of the constants. [`REVISION`] is
/// one of those; `body/state.h` says when to raise it.
pub const LAYOUT: u64 = include!(concat!(env!("OUT_DIR"), "/layout.rs"));
