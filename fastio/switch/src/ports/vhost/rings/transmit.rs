// SPDX-License-Identifier: MIT
//! From a guest's transmit ring into the switch.

use pvio_core::abi::{CHAIN_MAX, SLOT_MORE};
use pvio_core::{Piece, Reason, Slot};

use super::gather::send_copy;
use super::layout::Layout;
use super::memory::{LEFT_OUT, Offence, REMOVED, Span};
use super::queue::Context;
use crate::frame::net_header::{NetHeader, odd_checksum, slot_from};
use crate::leader::device::{BURST_BYTES, Sending};

/// A burst ends at this many pieces or descriptors. Its last frame adds what the body takes, and one.
const PIECES: usize = 256;
pub const PIECES_ROOM: usize = PIECES + CHAIN_MAX + 1;

/// Why a burst ended before a buffer that the guest has offered.
enum Obstacle {
    /// The body cannot take the frame where it lies.
    NeedsCopy,
    Offence(Offence),
}

/// Takes buffers into the context's lists, and leaves on the ring the one that is an obstacle.
#[inline(always)]
fn take_burst(ring: &mut impl Layout, context: &mut Context, burst: usize) -> Result<(), Obstacle> {
    let Context { memory, features, used, pieces, .. } = context;
    let (pieces, header_len, unfinished) =
        (&mut pieces.0, features.header_len(), features.sends_unfinished());
    let (mut bytes, mut visited) = (0, 0);
    pieces.clear();
    while used.len() < burst && pieces.len().max(visited) < PIECES && bytes < BURST_BYTES {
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
            // One too many shows that the frame needs a copy.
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
        let buffer = match ring.pop(memory, false, &mut add) {
            Ok(Some(buffer)) => buffer,
            Ok(None) => break,
            Err(offence) => {
                pieces.truncate(first);
                return Err(match offence {
                    LEFT_OUT => Obstacle::NeedsCopy,
                    _ => Obstacle::Offence(offence),
                });
            }
        };
        if pieces.len() - first > CHAIN_MAX || odd_checksum(header).is_some() {
            ring.unpop(&[buffer]);
            pieces.truncate(first);
            return Err(Obstacle::NeedsCopy);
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

/// Has the body count a frame that was sent, and dropped as a bad chain.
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
) -> Result<bool, Offence> {
    let taken = take_burst(ring, context, *to.burst);
    if !context.used.is_empty() {
        // The frames before an obstacle go as usual, and the next turn begins with it.
        ring.record_taken(&context.memory);
        // SAFETY: each piece is empty or lies in a mapping, after which a page is readable.
        unsafe { to.send(&context.pieces.0) };
    } else {
        match taken {
            Ok(()) => return Ok(false),
            Err(Obstacle::NeedsCopy) => send_copy(ring, context, to),
            Err(Obstacle::Offence(offence)) => Err(offence),
        }
        .inspect_err(|&offence| {
            if offence != REMOVED {
                count_bad_chain(to);
            }
        })?;
    }
    Ok(ring.publish(&context.memory, &context.used, false))
}

/// As `transmit`, for a ring that is disabled: its frames are given back and counted, but not sent.
#[cold]
pub fn discard(
    ring: &mut impl Layout,
    context: &mut Context,
    to: &mut Sending,
) -> Result<bool, Offence> {
    let Context { memory, used, .. } = context;
    let mut visited = 0;
    while used.len() < *to.burst && visited < PIECES {
        match memory.with_left_out(|| ring.pop(memory, false, &mut |_| Ok(()))) {
            Ok(Some(buffer)) => {
                visited += usize::from(buffer.visited);
                used.push(buffer);
            }
            Err(offence) if used.is_empty() => return Err(offence),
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
