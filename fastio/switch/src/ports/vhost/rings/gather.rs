// SPDX-License-Identifier: MIT
//! The slow way out of a transmit ring: one frame, copied, that the body could not take in place.

use pvio_core::abi::FRAME_MAX;
use pvio_core::{Piece, Reason, Slot};

use super::layout::Layout;
use super::memory::{Offence, Span};
use super::queue::Context;
use crate::frame::net_header::{NetHeader, finish_odd_checksum, slot_from};
use crate::leader::device::Sending;

/// More than any frame and its header, so that a longer one is dropped as too long and not cut.
const COPY_MAX: usize = FRAME_MAX + 4096;
/// The body may read to the end of a cache line.
const PADDING: usize = 64;

/// Takes the next buffer, and sends it or counts it as dropped.
#[cold]
#[inline(never)]
pub fn send_copy(
    ring: &mut impl Layout,
    context: &mut Context,
    to: &mut Sending,
) -> Result<(), Offence> {
    let Context { memory, features, used, .. } = context;
    let (mut bytes, mut readable) = (Vec::new(), true);
    let mut add = |span: Span| {
        readable &= span.append_to(&mut bytes, COPY_MAX);
        Ok(())
    };
    let Some(buffer) = memory.with_left_out(|| ring.pop(memory, false, &mut add))? else {
        return Ok(());
    };
    used.push(buffer);
    ring.record_taken(memory);
    if !readable {
        context.sent_from_left_out = true;
        to.discard(Reason::BadOffset, 1);
        return Ok(());
    }

    let start = features.header_len().min(bytes.len());
    let mut header: NetHeader =
        bytes.first_chunk().copied().filter(|_| features.sends_unfinished()).unwrap_or_default();
    finish_odd_checksum(&mut header, &mut bytes[start..]);
    let slot = Slot { len: (bytes.len() - start) as u32, ..slot_from(header) };
    bytes.resize(bytes.len() + PADDING, 0);
    // SAFETY: the padding follows the frame.
    unsafe { to.send(&[Piece { at: bytes[start..].as_ptr(), slot }]) };
    Ok(())
}
