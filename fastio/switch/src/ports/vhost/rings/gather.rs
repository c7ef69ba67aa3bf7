// SPDX-License-Identifier: MIT
//! The transmit slow path: copies a frame that the body cannot take in place into one buffer.

use pvio_core::abi::FRAME_MAX;
use pvio_core::{Piece, Reason, Slot};

use super::layout::Layout;
use super::memory::{RingError, Span};
use super::queue::Context;
use crate::frame::net_header::{NetHeader, finish_unsupported_checksum, slot_from};
use crate::leader::device::Sending;

/// Larger than any valid frame with its header, so that an oversized frame is dropped as too long
/// instead of being truncated.
const COPY_MAX: usize = FRAME_MAX + 4096;
/// The body may read to the end of a cache line.
const PADDING: usize = 64;

/// Takes the next buffer, and sends a copy of its frame or counts it as dropped. The caller must
/// then publish `context.used`.
#[cold]
#[inline(never)]
pub fn send_copy(
    ring: &mut impl Layout,
    context: &mut Context,
    to: &mut Sending,
) -> Result<(), RingError> {
    let Context { memory, features, used, .. } = context;
    let (mut bytes, mut readable) = (Vec::new(), true);
    let mut add = |span: Span| {
        readable &= span.append_to(&mut bytes, COPY_MAX);
        Ok(())
    };
    let Some(buffer) = memory.allowing_unmapped(|| ring.pop(memory, false, &mut add))? else {
        return Ok(());
    };
    used.push(buffer);
    ring.record_taken(memory);
    if !readable {
        context.sent_from_unmapped = true;
        to.discard(Reason::BadOffset, 1);
        return Ok(());
    }

    let start = features.header_len().min(bytes.len());
    let mut header: NetHeader =
        bytes.first_chunk().copied().filter(|_| features.sends_offloads()).unwrap_or_default();
    finish_unsupported_checksum(&mut header, &mut bytes[start..]);
    let slot = Slot { len: (bytes.len() - start) as u32, ..slot_from(header) };
    bytes.resize(bytes.len() + PADDING, 0);
    // SAFETY: the padding follows the frame.
    unsafe { to.send(&[Piece { at: bytes[start..].as_ptr(), slot }]) };
    Ok(())
}
