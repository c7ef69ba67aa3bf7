// SPDX-License-Identifier: MIT
//! From a guest's transmit ring into the switch.

use pvio_core::abi::{CHAIN_MAX, SLOT_MORE};
use pvio_core::{Piece, Slot};

use super::memory::{Offence, Span};
use super::queue::Context;
use super::ring::Layout;
use crate::device::{BURST_BYTES, Sending};
use crate::net_header::{NetHeader, slot_from};

/// A burst ends at this many pieces or descriptors. Its last frame adds what the body takes, and one.
const PIECES: usize = 256;
pub const PIECES_ROOM: usize = PIECES + CHAIN_MAX + 1;

/// Sends one burst. Returns whether the guest wants an interrupt.
#[inline]
pub fn transmit(
    ring: &mut impl Layout,
    context: &mut Context,
    to: &mut Sending,
) -> Result<bool, Offence> {
    let Context { memory, features, used, pieces, .. } = context;
    let (pieces, header_len, unfinished) =
        (&mut pieces.0, features.header_len(), features.sends_unfinished());
    let (mut bytes, mut visited) = (0, 0);
    pieces.clear();
    while used.len() < *to.burst && pieces.len().max(visited) < PIECES && bytes < BURST_BYTES {
        let (first, mut header, mut skipped) = (pieces.len(), NetHeader::default(), 0);
        let mut add = |span: Span| {
            let skip = (header_len - skipped).min(span.len as usize);
            if unfinished && skipped < header.len() {
                header[skipped..]
                    .iter_mut()
                    .take(skip)
                    .enumerate()
                    .for_each(|(i, byte)| *byte = span.load(i));
            }
            skipped += skip;
            // One too many is enough for the body to drop the frame.
            if span.len as usize > skip && pieces.len() - first <= CHAIN_MAX {
                let rest =
                    Span { at: span.at.wrapping_add(skip), len: span.len - skip as u32, ..span };
                rest.prefetch();
                bytes += rest.len as usize;
                pieces.push(Piece {
                    at: rest.at,
                    slot: Slot { len: rest.len, flags: SLOT_MORE, ..Slot::default() },
                });
            }
            Ok(())
        };
        let Some(buffer) = ring.pop(memory, false, &mut add)? else { break };
        used.push(buffer);
        visited += usize::from(buffer.visited);
        match &mut pieces[first..] {
            [] => pieces.push(Piece { at: std::ptr::null(), slot: Slot::default() }),
            [.., last] => last.slot.flags = 0,
        }
        if header[..2] != [0, 0] {
            let (slot, offloads) = (&mut pieces[first].slot, slot_from(header));
            *slot = Slot { len: slot.len, flags: slot.flags | offloads.flags, ..offloads };
        }
    }
    if used.is_empty() {
        return Ok(false);
    }
    // SAFETY: each piece is empty or lies in a mapping, after which a page is readable.
    unsafe { to.send(pieces) };
    Ok(ring.publish(memory, used, false))
}
