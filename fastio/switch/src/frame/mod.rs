// SPDX-License-Identifier: MIT
//! Parses frame headers, for the kinds of port that hash flows or translate offloads.

#[allow(unsafe_code, reason = "it copies a header out of a sender's ring")]
pub mod flow;
#[allow(unsafe_code, reason = "it copies tags out of a sender's ring")]
pub mod mtu;
#[forbid(unsafe_code)]
pub mod net_header;
#[forbid(unsafe_code)]
pub mod transport;
