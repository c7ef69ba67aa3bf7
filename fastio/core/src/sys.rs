// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The C functions and structs, as `make bindings` generates them from the headers.
//!
//! The rest of this crate wraps them. Use them directly only to lay out an image or a gate's view.
#![allow(missing_docs, non_camel_case_types, clippy::undocumented_unsafe_blocks, rustdoc::all)]

/// A checked frame, which only C looks into.
pub type chain = std::ffi::c_void;
/// Switch state, which only C looks into.
pub type pvio_switch = std::ffi::c_void;

include!("generated/declarations.rs");
