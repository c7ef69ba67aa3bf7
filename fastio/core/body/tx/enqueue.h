/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Copying frames, with their tags as they are, into a receiver's lane or straight to its device. */
#ifndef PVIO_ENQUEUE_H
#define PVIO_ENQUEUE_H

#include "evidence.h"

/* The frames whose bits are set in which. Returns those that found no room. */
INLINE u64 write_plain(struct writer *w, const struct run *run, u64 which, bool streaming)
{
	u64 dropped = 0;

	while (which) {
		struct cursor cursor;

		if (!writer_make_room(w, lines_for(run->plain[lowest_bit(which)].len))) {
			w->dropped++;
			dropped |= which & -which;
			which &= which - 1;
			continue;
		}
		for (cursor = cursor_take(w); which; which &= which - 1) {
			const struct plain *frame = &run->plain[lowest_bit(which)];

			if (unlikely(!cursor_fits(&cursor, frame->len)))
				break;
			cursor_write(&cursor, first_line(run, lowest_bit(which)), confined(run->bounds, frame->at),
				     frame->len, streaming);
		}
		cursor_return(w, cursor);
	}
	return dropped;
}

/*
 * Whether a frame may go straight to the receiver's sink without overtaking an earlier one. A mirror's
 * wait in its slab, so that its device takes no time from their sender's turn.
 */
INLINE bool may_bypass(const struct call *call, u32 receiver)
{
	struct pvio_port_state *port = state_of(call->view, receiver);
	union pvio_place sent, taken;

	if (!PVIO_LEADER || !is_reachable(call->view, receiver) || !load_once(&port->bypass) ||
	    load_once(&port->is_mirror) || call->writer.port == port)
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
	u32 lines, dropped;

	which &= all_of(run);
	if (is_selfish(call, receiver)) {
		/* The visit saves the count, for a staged call that must be undone. */
		(void)deliver_begin(call, receiver, 0);
		drop_frames(call, receiver, PVIO_DROP_SELFISH, run, which);
		return true;
	}
	if (run->chained && unlikely(run->chain.len > PVIO_FRAME_MAX) && is_reachable(call->view, receiver) &&
	    longest_segment(&run->chain) > longest_frame(state_of(call->view, receiver))) {
		drop_sent(call, PVIO_DROP_BAD_LENGTH, run, 1);
		return true;
	}
	if (may_bypass(call, receiver))
		which = bypass(call, receiver, run, which);
	if (!which)
		return true;
	lines = run->chained ? 0 : bits_in(which) * lines_for(run->plain[lowest_bit(which)].len);
	if (!deliver_begin(call, receiver, lines))
		return false;
	dropped = w->dropped;
	if (run->chained)
		write_chain(w, &run->chain);
	else
		which = w->streaming ? write_plain(w, run, which, true) : write_plain(w, run, which, false);
	if (unlikely(w->dropped != dropped))
		show_drops(call, receiver, PVIO_DROP_RX_FULL, run, which);
	return true;
}

#endif
