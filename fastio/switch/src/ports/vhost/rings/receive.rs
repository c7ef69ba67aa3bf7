// SPDX-License-Identifier: MIT
//! Moves frames from the switch into a guest's receive ring.

use std::ptr::copy_nonoverlapping;

use pvio_core::Packet;
use pvio_core::abi::SLOT_GSO_MASK;

use super::layout::{CHAIN_MAX, Layout, Used};
use super::memory::{RingError, Span};
use super::queue::Context;
use crate::frame::flow::bits;
use crate::frame::mtu::excess_is_vlan_tags;
use crate::frame::net_header::header_from;
use crate::leader::device::BURST;
use crate::ports::batch::Batch;

/// The most spans, or descriptors, that one frame may use. A burst also ends at this many.
const FRAME_PARTS: usize = CHAIN_MAX;
pub const PARTS_ROOM: usize = 2 * FRAME_PARTS + 1 + BURST;
/// The length of a virtio-net header that has `num_buffers`.
const HEADER_LEN: usize = 12;

/// The result of reserving buffers for one frame.
enum Reservation {
    /// The frame fits, in this many buffers.
    Found(u16),
    /// The ring has too few buffers for now. Those that it has occupy this many descriptors.
    NotYet(usize),
    /// Waiting for more buffers would not make the frame fit.
    Never,
    Error(RingError),
}

/// Fetches the first lines of a buffer that is about to be filled. DPDK's header ends a line, which
/// we only read: taking that for writing would cost the guest a cache miss for each frame.
#[inline(always)]
fn prefetch_buffer(span: Span) {
    span.prefetch(0);
    span.prefetch_to_write(HEADER_LEN);
    span.prefetch_to_write(span.len.min(128) as usize - 1);
}

/// Takes enough buffers for `len` bytes, and trims their spans to that length. It takes none unless
/// it returns `Found`. It adds the number of descriptors that it read to `visited`.
#[inline(always)]
fn reserve(
    ring: &mut impl Layout,
    context: &mut Context,
    len: u32,
    visited: &mut usize,
) -> Reservation {
    let Context { memory, features, used, spans, size, .. } = context;
    let (first_span, first_buffer, mut needed, mut descriptors) = (spans.len(), used.len(), len, 0);
    let most = *visited + FRAME_PARTS;
    let reservation = loop {
        let before = needed;
        let mut add = |span: Span| {
            if needed > 0 && spans.len() - first_span < FRAME_PARTS {
                let span = Span { len: span.len.min(needed), ..span };
                prefetch_buffer(span);
                needed -= span.len;
                spans.push(span);
            }
            Ok(())
        };
        let mut buffer = match ring.pop(memory, true, &mut add) {
            Ok(Some(buffer)) => buffer,
            Ok(None) => break Reservation::NotYet(descriptors),
            Err(error) => break Reservation::Error(error),
        };
        (buffer.len, buffer.more) = (before - needed, needed > 0);
        used.push(buffer);
        *visited += usize::from(buffer.visited);
        if needed == 0 {
            return Reservation::Found((used.len() - first_buffer) as u16);
        }
        descriptors += usize::from(buffer.descriptors);
        // A mergeable buffer holds at least a header (5.1.6.3.1), which also bounds our work.
        let too_small = (buffer.len as usize) < features.header_len();
        if !features.mergeable() || too_small || descriptors >= *size || *visited >= most {
            break Reservation::Never;
        }
    };
    ring.unpop(&used[first_buffer..]);
    used.truncate(first_buffer);
    spans.truncate(first_span);
    reservation
}

/// Returns whether the negotiated offloads and MTU allow this frame (5.1.4.1, 5.1.6.4.1).
#[inline(always)]
fn guest_accepts(context: &Context, frame: &(impl Packet + ?Sized)) -> bool {
    let slot = frame.slot();
    (slot.flags == 0 || slot.offloads() & !context.features.offloads() == 0)
        && (slot.len <= context.frame_max
            || slot.flags & SLOT_GSO_MASK != 0
            || excess_is_vlan_tags(frame, slot.len - context.frame_max))
}

/// Writes the virtio-net header and the frame into `spans`, which must be exactly that long in
/// total.
#[inline(always)]
fn fill(spans: &[Span], frame: &(impl Packet + ?Sized), buffers: u16, header_len: usize) {
    let (slot, mut header) = (frame.slot(), [0; 12]);
    if slot.flags != 0 {
        header[..10].copy_from_slice(&header_from(slot));
    }
    header[10..].copy_from_slice(&buffers.to_le_bytes());

    // SAFETY: each copy stays within its span, and together they take the frame once.
    unsafe {
        if let ([only], HEADER_LEN) = (spans, header_len) {
            // The buffer usually still holds the same header from its last use. Skipping the write
            // leaves the line in the guest's cache.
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

/// The short path. Writes the batch's first frames, for as long as each needs no offload and fits
/// a buffer of one descriptor.
#[inline(always)]
fn write_singles<'a, P: Packet + ?Sized + 'a>(
    ring: &mut impl Layout,
    context: &mut Context,
    frame: &impl Fn(usize) -> &'a P,
    batch: &mut Batch,
) {
    let Context { memory, used, spans, frame_max, .. } = context;
    let mut left = batch.left;
    spans.clear();
    ring.pop_singles(memory, true, left.count_ones() as usize, |id, span| {
        let slot = frame(left.trailing_zeros() as usize).slot();
        let len = HEADER_LEN as u32 + slot.len;
        let fits = slot.flags == 0 && slot.len <= *frame_max && len <= span.len;
        if fits {
            let span = Span { len, ..span };
            prefetch_buffer(span);
            spans.push(span);
            used.push(Used::single(id, len));
            left &= left - 1;
        }
        fits
    });
    let placed = || bits(batch.left).zip(spans.iter());
    let mut ahead = placed().skip(1);
    for (i, &span) in placed() {
        if let Some((next, buffer)) = ahead.next().filter(|(_, buffer)| buffer.len > 128) {
            frame(next).prefetch();
            (128..buffer.len as usize).step_by(64).for_each(|at| buffer.prefetch_to_write(at));
        }
        fill(&[span], frame(i), 1, HEADER_LEN);
        memory.mark_dirty(span, 0, span.len as usize);
    }
    if ring.should_evict_frames(spans.len()) {
        spans.iter().for_each(|span| span.evict(HEADER_LEN));
    }
    batch.left = left;
}

/// Writes the frames that are left in the batch, up to the first that finds no room yet.
/// Returns whether the guest wants an interrupt.
#[inline]
pub fn receive<'a, P: Packet + ?Sized + 'a>(
    ring: &mut impl Layout,
    context: &mut Context,
    frame: impl Fn(usize) -> &'a P,
    batch: &mut Batch,
) -> Result<bool, RingError> {
    if context.features.header_len() == HEADER_LEN {
        write_singles(ring, context, &frame, batch);
    }
    if batch.left != 0 {
        write_any(ring, context, frame, batch)?;
    }
    Ok(!context.used.is_empty() && ring.publish(&context.memory, &context.used, true))
}

/// Writes frames of any sort into buffers of any shape. It fails only if no buffer has been used.
fn write_any<'a, P: Packet + ?Sized + 'a>(
    ring: &mut impl Layout,
    context: &mut Context,
    frame: impl Fn(usize) -> &'a P,
    batch: &mut Batch,
) -> Result<(), RingError> {
    // Reserve all the buffers before copying, so that their cache lines are prefetched in parallel.
    let (header_len, mut places, mut placed) =
        (context.features.header_len(), [(0u16, 0u16); 64], 0u64);
    let mut visited = 0;
    context.spans.clear();
    for i in bits(batch.left) {
        if context.spans.len().max(visited) >= FRAME_PARTS {
            break;
        }
        let slot = frame(i).slot();
        let is_gso = slot.flags & SLOT_GSO_MASK != 0;
        let reservation = if guest_accepts(context, frame(i)) {
            reserve(ring, context, header_len as u32 + slot.len, &mut visited)
        } else {
            Reservation::Never
        };
        match reservation {
            Reservation::Found(buffers) => {
                (places[i], placed) = ((context.spans.len() as u16, buffers), placed | 1 << i);
                if is_gso {
                    context.longest_gso_taken = context.longest_gso_taken.max(slot.len);
                }
            }
            // A driver need not fill its ring, and Linux refills a small one only when it is half
            // empty. A GSO frame therefore waits only for room that is known to come, and is
            // otherwise segmented.
            Reservation::NotYet(descriptors @ 1..)
                if is_gso
                    && (slot.len > context.longest_gso_taken
                        || 2 * descriptors >= context.size) =>
            {
                batch.unfit |= 1 << i
            }
            Reservation::Never => batch.unfit |= 1 << i,
            Reservation::Error(error) if context.used.is_empty() => return Err(error),
            // Deliver the frames before a bad buffer. The next call meets it again and reports it.
            Reservation::NotYet(_) | Reservation::Error(_) => break,
        }
        batch.left &= !(1 << i);
    }

    let Context { memory, spans, .. } = context;
    let mut start = 0;
    for i in bits(placed) {
        let (end, buffers) = (usize::from(places[i].0), places[i].1);
        fill(&spans[start..end], frame(i), buffers, header_len);
        start = end;
    }
    if memory.log.is_some() {
        spans.iter().for_each(|&span| memory.mark_dirty(span, 0, span.len as usize));
    }
    Ok(())
}
