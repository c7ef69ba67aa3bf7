// SPDX-License-Identifier: MIT
//! From the switch into a guest's receive ring.

use std::ptr::copy_nonoverlapping;

use pvio_core::Packet;
use pvio_core::abi::SLOT_GSO_MASK;

use super::layout::{CHAIN_MAX, Layout};
use super::memory::{Offence, Span};
use super::queue::Context;
use crate::frame::flow::bits;
use crate::frame::net_header::header_from;

/// A frame may take this many parts, or descriptors. A burst ends once it has seen as many.
const FRAME_PARTS: usize = CHAIN_MAX;
pub const PARTS_ROOM: usize = 2 * FRAME_PARTS + 1;

/// Frames on their way into one ring, each a bit. One that is in none of these has been delivered.
#[derive(Clone, Copy)]
pub struct Batch {
    /// Those that have found no room yet.
    pub left: u64,
    /// Those that the guest does not take as they are: too long, or with offloads that it lacks.
    pub unfit: u64,
    /// Those that have waited too long, while frames for other queues were behind them.
    pub stalled: u64,
}

enum Room {
    /// In that many buffers.
    Found(u16),
    /// The ring has too few buffers, which take that many of its descriptors.
    NotYet(usize),
    Never,
    Offence(Offence),
}

/// Takes buffers for `len` bytes, and cuts their spans to that. Unless it finds them, it takes none.
#[inline(always)]
fn reserve(ring: &mut impl Layout, context: &mut Context, len: u32, visited: &mut usize) -> Room {
    let Context { memory, features, used, spans, size, .. } = context;
    let (first_span, first_buffer, mut needed, mut descriptors) = (spans.len(), used.len(), len, 0);
    let most = *visited + FRAME_PARTS;
    let room = loop {
        let before = needed;
        let mut add = |span: Span| {
            if needed > 0 && spans.len() - first_span < FRAME_PARTS {
                let span = Span { len: span.len.min(needed), ..span };
                span.prefetch_to_write(0);
                span.prefetch_to_write(span.len.min(128) as usize - 1);
                needed -= span.len;
                spans.push(span);
            }
            Ok(())
        };
        let mut buffer = match ring.pop(memory, true, &mut add) {
            Ok(Some(buffer)) => buffer,
            Ok(None) => break Room::NotYet(descriptors),
            Err(offence) => break Room::Offence(offence),
        };
        (buffer.len, buffer.more) = (before - needed, needed > 0);
        used.push(buffer);
        *visited += usize::from(buffer.visited);
        if needed == 0 {
            return Room::Found((used.len() - first_buffer) as u16);
        }
        descriptors += usize::from(buffer.descriptors);
        // A mergeable buffer holds at least a header (5.1.6.3.1), which also bounds our work.
        let too_small = (buffer.len as usize) < features.header_len();
        if !features.mergeable() || too_small || descriptors >= *size || *visited >= most {
            break Room::Never;
        }
    };
    ring.unpop(&used[first_buffer..]);
    used.truncate(first_buffer);
    spans.truncate(first_span);
    room
}

/// Whether a frame that is longer than the guest's MTU allows is so only by its VLAN tags.
#[cold]
fn tags_explain(frame: &(impl Packet + ?Sized), excess: u32) -> bool {
    let mut tags = [0; 8];
    if excess as usize > tags.len() || frame.slot().len < 20 {
        return false;
    }
    // SAFETY: within both, by the test above.
    unsafe { frame.copy_to(tags.as_mut_ptr(), 12, tags.len()) };
    let mut needed = tags.chunks(4).take(excess.div_ceil(4) as usize);
    needed.all(|tag| matches!(tag, [0x81, 0x00, ..] | [0x88, 0xa8, ..]))
}

/// Whether the guest has agreed to frames like this one (5.1.4.1, 5.1.6.4.1).
#[inline(always)]
fn is_agreed(context: &Context, frame: &(impl Packet + ?Sized)) -> bool {
    let slot = frame.slot();
    (slot.flags == 0 || slot.offloads() & !context.features.offloads() == 0)
        && (slot.len <= context.frame_max
            || slot.flags & SLOT_GSO_MASK != 0
            || tags_explain(frame, slot.len - context.frame_max))
}

/// The spans hold exactly the header and the frame.
#[inline(always)]
fn fill(spans: &[Span], frame: &(impl Packet + ?Sized), buffers: u16, header_len: usize) {
    let (slot, mut header) = (frame.slot(), [0; 12]);
    if slot.flags != 0 {
        header[..10].copy_from_slice(&header_from(slot));
    }
    header[10..].copy_from_slice(&buffers.to_le_bytes());

    // SAFETY: each copy stays within its span, and together they take the frame once.
    unsafe {
        if let ([only], 12) = (spans, header_len) {
            // It is mostly there from last time, and reading keeps the line in the guest's cache.
            if only.at.cast::<[u8; 12]>().read() != header {
                only.at.cast::<[u8; 12]>().write(header);
            }
            return frame.copy_to(only.at.add(12), 0, slot.len as usize);
        }
        let (mut header, mut at) = (&header[..header_len], 0);
        for span in spans {
            let (now, rest) = header.split_at(header.len().min(span.len as usize));
            copy_nonoverlapping(now.as_ptr(), span.at, now.len());
            frame.copy_to(span.at.add(now.len()), at, span.len as usize - now.len());
            (header, at) = (rest, at + span.len as usize - now.len());
        }
    }
}

/// Writes the frames that are left in the batch, up to the first that finds no room yet.
/// Returns whether the guest wants an interrupt.
#[inline]
pub fn receive<'a, P: Packet + ?Sized + 'a>(
    ring: &mut impl Layout,
    context: &mut Context,
    frame: impl Fn(usize) -> &'a P,
    batch: &mut Batch,
) -> Result<bool, Offence> {
    // First all the buffers, so that their cache lines come side by side.
    let (header_len, mut places, mut placed) =
        (context.features.header_len(), [(0u16, 0u16); 64], 0u64);
    let mut visited = 0;
    context.spans.clear();
    for i in bits(batch.left) {
        if context.spans.len().max(visited) >= FRAME_PARTS {
            break;
        }
        let slot = frame(i).slot();
        let can_be_cut = slot.flags & SLOT_GSO_MASK != 0;
        let room = if is_agreed(context, frame(i)) {
            reserve(ring, context, header_len as u32 + slot.len, &mut visited)
        } else {
            Room::Never
        };
        match room {
            Room::Found(buffers) => {
                (places[i], placed) = ((context.spans.len() as u16, buffers), placed | 1 << i);
                if can_be_cut {
                    context.longest_taken = context.longest_taken.max(slot.len);
                }
            }
            // A driver need not fill its ring, and Linux refills a small one only when it is half
            // empty. So a frame that can be cut waits only for room that is known to come.
            Room::NotYet(descriptors @ 1..)
                if can_be_cut
                    && (slot.len > context.longest_taken || 2 * descriptors >= context.size) =>
            {
                batch.unfit |= 1 << i
            }
            Room::Never => batch.unfit |= 1 << i,
            Room::Offence(offence) if placed == 0 => return Err(offence),
            // The frames before an offence are delivered, and the next call meets it again.
            Room::NotYet(_) | Room::Offence(_) => break,
        }
        batch.left &= !(1 << i);
    }
    if placed == 0 {
        return Ok(false);
    }

    let Context { memory, spans, used, .. } = context;
    let mut start = 0;
    for i in bits(placed) {
        let (end, buffers) = (usize::from(places[i].0), places[i].1);
        fill(&spans[start..end], frame(i), buffers, header_len);
        start = end;
    }
    if memory.log.is_some() {
        spans.iter().for_each(|&span| memory.mark_dirty(span, 0, span.len as usize));
    }
    Ok(ring.publish(memory, used, true))
}
