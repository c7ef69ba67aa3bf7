/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Copying frames, with their tags as they are, into a receiver's lane or straight to its device. */
#ifndef PVIO_ENQUEUE_H
#define PVIO_ENQUEUE_H

#include "call.h"

/* The frames whose bits are set in which. */
INLINE void write_plain(struct writer *w, const struct run *run, u64 which, bool streaming)
{
	while (which) {
		struct cursor cursor;

		if (!writer_make_room(w, lines_for(run->plain[lowest_bit(which)].len))) {
			w->dropped++;
			which &= which - 1;
			continue;
		}
		for (cursor = cursor_take(w); which; which &= which - 1) {
			const struct plain *frame = &run->plain[lowest_bit(which)];
			const u8 *from = confined(run->bounds, frame->at);

			if (unlikely(!cursor_fits(&cursor, frame->len)))
				break;
			cursor_write(&cursor, line_with_header(line_load(from), &frame->header), from,
				  frame->len, streaming);
		}
		cursor_return(w, cursor);
	}
}

INLINE void deliver_end(struct call *call)
{
	struct writer *w = &call->writer;

	if (w->port && writer_close(w, call->view)) {
		call->wake[w->receiver / 64] |= BIT(w->receiver);
		call->result |= PVIO_SYNC_WAKE;
	}
}

/*
 * Gets the writer ready for about that many lines of plain frames, unless the
 * receiver is down. Its lane stays busy until another is needed.
 */
INLINE bool deliver_begin(struct call *call, u32 receiver, u32 lines)
{
	struct writer *w = &call->writer;

	if (w->port && w->receiver == receiver)
		return true;
	if (!is_reachable(call->view, receiver))
		return false;
	deliver_end(call);
	writer_open(w, call->view, receiver, lines);
	return true;
}

/* Whether a frame may go straight to the receiver's sink without overtaking an earlier one. */
INLINE bool may_bypass(const struct call *call, u32 receiver)
{
	struct pvio_port_state *port = state_of(call->view, receiver);
	union pvio_place sent, taken;

	if (!PVIO_LEADER || !is_reachable(call->view, receiver) || !load_once(&port->bypass) ||
	    call->writer.port == port)
		return false;
	sent = lane_published(port, call->writer.sender);
	/* Pairs with fastio_port_bypass(): if rxsync has taken our frames, bypass was off before. */
	taken.word = load_acquire(&port->taken[call->writer.sender].word);
	return sent.turn == taken.turn && sent.frames == taken.frames && load_once(&port->bypass);
}

/* Returns the frames that are left for the lane. */
INLINE u64 bypass(struct call *call, u32 receiver, const struct run *run, u64 which)
{
	struct pvio_port_state *port = state_of(call->view, receiver);
	const struct chain *chain = run->chained ? &run->chain : 0;
	u64 left, gone, bytes = run->bytes;

	if (chain && !takes_whole(port, chain))
		return which;
	left = call->sink->take(call->sink->context, receiver, run->plain, chain, which);
	gone = which & ~left;
	if (!gone)
		return which;
	if (gone != all_of(run)) {
		bytes = 0;
		for (u64 bits = gone; bits; bits &= bits - 1)
			bytes += run->plain[lowest_bit(bits)].len;
	}
	add_shared(&port->bypassed_frames, bits_in(gone));
	add_shared(&port->bypassed_bytes, bytes);
	return which & left;
}

/* Four ringfuls. */
#define FREE_RIDE 4096u

/*
 * Whether it is a guest that lets others fetch its frames from the NIC, and never calls the body. It
 * may have seen a higher count, of a staged call that was undone.
 */
INLINE bool is_selfish(const struct call *call, u32 receiver)
{
	struct pvio_port_state *port = state_of(call->view, receiver);

	return unlikely(call->from.id == call->nic.id) && is_reachable(call->view, receiver) &&
	       load_once(&port->claim) == PVIO_CLAIM_GATED &&
	       load_once(&lane_of(port, call->nic.id)->frames) >= load_once(&port->nic_frames_seen) + FREE_RIDE;
}

/* Returns false if the receiver is down. */
OUTLINE bool deliver_as_they_are(struct call *call, u32 receiver, const struct run *run, u64 which)
{
	struct writer *w = &call->writer;
	u32 lines;

	if (is_selfish(call, receiver)) {
		/* The visit saves the count, for a staged call that must be undone. */
		(void)deliver_begin(call, receiver, 0);
		count_drops(state_of(call->view, receiver), PVIO_DROP_SELFISH, bits_in(which));
		return true;
	}
	if (run->chained && unlikely(run->chain.len > PVIO_FRAME_MAX) && is_reachable(call->view, receiver) &&
	    longest_segment(&run->chain) > longest_frame(state_of(call->view, receiver))) {
		count_drops(call->from.port, PVIO_DROP_BAD_LENGTH, 1);
		return true;
	}
	which &= all_of(run);
	if (may_bypass(call, receiver))
		which = bypass(call, receiver, run, which);
	if (!which)
		return true;
	lines = run->chained ? 0 : bits_in(which) * lines_for(run->plain[lowest_bit(which)].len);
	if (!deliver_begin(call, receiver, lines))
		return false;
	if (run->chained)
		write_chain(w, &run->chain);
	else if (w->streaming)
		write_plain(w, run, which, true);
	else
		write_plain(w, run, which, false);
	return true;
}

#endif
