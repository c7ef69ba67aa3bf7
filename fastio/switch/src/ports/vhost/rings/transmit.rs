// SPDX-License-Identifier: MIT
//! Moves frames from a guest's transmit ring into the switch.

use pvio_core::abi::{CHAIN_MAX, SLOT_MORE};
use pvio_core::{Piece, Reason, Slot};

use super::gather::send_copy;
use super::layout::{Layout, Used};
use super::memory::{REMOVED, RingError, Span, UNMAPPED};
use super::queue::Context;
use crate::frame::net_header::{NetHeader, slot_from, unsupported_checksum};
use crate::leader::device::{BURST, BURST_BYTES, Sending};

/// A burst ends once it has this many pieces, or has read this many descriptors.
const PIECES: usize = 256;
/// The most pieces in a burst: its last frame may add the longest chain that the body takes, and
/// one more piece that shows the chain to be too long.
pub const PIECES_ROOM: usize = PIECES + CHAIN_MAX + 1;

/// Why a burst ended before a buffer that the guest has offered.
enum StopReason {
    /// The body cannot take the frame where it lies.
    NeedsCopy,
    Error(RingError),
}

/// Takes a burst of buffers into `context.used`, and their frames into `context.pieces`. It
/// stops early at a buffer that cannot be sent in place, and leaves that one on the ring.
#[inline(always)]
fn take_burst(ring: &mut impl Layout, context: &mut Context) -> Result<(), StopReason> {
    let Context { memory, features, used, pieces, .. } = context;
    let (pieces, header_len, has_offloads) =
        (&mut pieces.0, features.header_len(), features.sends_offloads());
    let (mut bytes, mut visited) = (0, 0);
    pieces.clear();
    // The common frame is one descriptor, and asks for no offload.
    ring.pop_singles(memory, false, BURST, |id, span| {
        let is_plain = span.len as usize > header_len
            && bytes < BURST_BYTES
            && (!has_offloads || span.load::<u8>(0) | span.load::<u8>(1) == 0);
        if is_plain {
            let (at, len) = (span.at.wrapping_add(header_len), span.len - header_len as u32);
            span.prefetch(header_len);
            bytes += len as usize;
            pieces.push(Piece { at, slot: Slot { len, ..Slot::default() } });
            used.push(Used::single(id, 0));
        }
        is_plain
    });
    while used.len() < BURST && pieces.len().max(visited) < PIECES && bytes < BURST_BYTES {
        let (first, mut header, mut skipped) = (pieces.len(), NetHeader::default(), 0);
        let mut add = |span: Span| {
            let skip = (header_len - skipped).min(span.len as usize);
            if has_offloads && skipped < header.len() {
                header[skipped..]
                    .iter_mut()
                    .take(skip)
                    .enumerate()
                    .for_each(|(i, byte)| *byte = span.load(i));
            }
            skipped += skip;
            // Collect one piece more than the body takes, to detect a frame that needs a copy.
            if span.len as usize > skip && pieces.len() - first <= CHAIN_MAX {
                let rest =
                    Span { at: span.at.wrapping_add(skip), len: span.len - skip as u32, ..span };
                rest.prefetch(0);
                bytes += rest.len as usize;
                pieces.push(Piece {
                    at: rest.at,
                    slot: Slot { len: rest.len, flags: SLOT_MORE, ..Slot::default() },
                });
            }
            Ok(())
        };
        let buffer = match ring.pop(memory, false, &mut add) {
            Ok(Some(buffer)) => buffer,
            Ok(None) => break,
            Err(error) => {
                pieces.truncate(first);
                return Err(match error {
                    UNMAPPED => StopReason::NeedsCopy,
                    _ => StopReason::Error(error),
                });
            }
        };
        if pieces.len() - first > CHAIN_MAX || unsupported_checksum(header).is_some() {
            ring.unpop(&[buffer]);
            pieces.truncate(first);
            return Err(StopReason::NeedsCopy);
        }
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
    Ok(())
}

/// Counts one frame as sent and as dropped for a bad chain, by giving the body a chain with no end.
#[cold]
fn count_bad_chain(to: &mut Sending) {
    let endless = Slot { flags: SLOT_MORE, ..Slot::default() };
    // SAFETY: the piece is empty.
    unsafe { to.send(&[Piece { at: std::ptr::null(), slot: endless }]) };
}

/// Sends one burst. Returns whether the guest wants an interrupt.
#[inline]
pub fn transmit(
    ring: &mut impl Layout,
    context: &mut Context,
    to: &mut Sending,
) -> Result<bool, RingError> {
    let taken = take_burst(ring, context);
    if !context.used.is_empty() {
        // Send the frames before any buffer that stopped the burst. The next turn begins with that
        // one.
        ring.record_taken(&context.memory);
        // SAFETY: each piece is empty or lies in a mapping, after which a page is readable.
        unsafe { to.send(&context.pieces.0) };
    } else {
        match taken {
            Ok(()) => return Ok(false),
            Err(StopReason::NeedsCopy) => send_copy(ring, context, to),
            Err(StopReason::Error(error)) => Err(error),
        }
        .inspect_err(|&error| {
            if error != REMOVED {
                count_bad_chain(to);
            }
        })?;
    }
    Ok(ring.publish(&context.memory, &context.used, false))
}

/// As `transmit`, for a disabled ring: its frames are counted as dropped, and not sent.
#[cold]
pub fn discard(
    ring: &mut impl Layout,
    context: &mut Context,
    to: &mut Sending,
) -> Result<bool, RingError> {
    let Context { memory, used, .. } = context;
    let mut visited = 0;
    while used.len() < BURST && visited < PIECES {
        match memory.allowing_unmapped(|| ring.pop(memory, false, &mut |_| Ok(()))) {
            Ok(Some(buffer)) => {
                visited += usize::from(buffer.visited);
                used.push(buffer);
            }
            Err(error) if used.is_empty() => return Err(error),
            Ok(None) | Err(_) => break,
        }
    }
    if used.is_empty() {
        return Ok(false);
    }
    ring.record_taken(memory);
    to.discard(Reason::NoReceiver, used.len() as u32);
    Ok(ring.publish(memory, used, false))
}
