// SPDX-License-Identifier: MIT
//! Reading the headers of frames, for the kinds of port that must.

#[allow(unsafe_code, reason = "it copies a header out of a sender's ring")]
pub mod flow;
#[forbid(unsafe_code)]
pub mod net_header;
#[forbid(unsafe_code)]
pub mod transport;
