/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The second half of the body: copying classified frames into a receiver's slab. */
#ifndef PVIO_DELIVER_H
#define PVIO_DELIVER_H

#include "classify.h"
#include "offload.h"

#define RUN_MAX 64u

/*
 * Consecutive frames, checked and classified, of which all are flooded or none:
 * either one chain, or up to RUN_MAX plain frames of one slot each.
 */
struct run {
	u32 frames, slots, bytes;
	u32 cost; /* of delivering it once, in lines */
	bool mixed; /* the verdicts differ */
	bool chained;
	u16 verdict[RUN_MAX];
	union {
		struct plain {
			struct header header;
			u32 offset, len;
		} plain[RUN_MAX];
		struct chain chain;
	};
};

/* One txsync. */
struct call {
	const struct pvio_view *view;
	struct sender from;
	const u8 *slab;
	u64 *wake;
	u32 result;
	u32 spent; /* in lines */
	struct writer writer;
};

/* The frames whose bits are set in which. */
INLINE void write_plain(struct writer *w, const u8 *slab, const struct run *run, u64 which,
			bool streaming)
{
	while (which) {
		struct pen pen;

		if (!writer_make_room(w, lines_for(run->plain[lowest_bit(which)].len))) {
			w->dropped++;
			which &= which - 1;
			continue;
		}
		for (pen = pen_take(w); which; which &= which - 1) {
			const struct plain *frame = &run->plain[lowest_bit(which)];
			const u8 *from = slab + frame->offset;

			if (unlikely(!pen_fits(&pen, frame->len)))
				break;
			pen_write(&pen, line_with_header(line_load(from), &frame->header), from,
				  frame->len, streaming);
		}
		pen_return(w, pen);
	}
}

INLINE void deliver_end(struct call *call)
{
	struct writer *w = &call->writer;

	if (w->port && writer_close(w)) {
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

/* Returns false if the receiver is down. */
OUTLINE bool deliver(struct call *call, u32 receiver, const struct run *run, u64 which)
{
	struct writer *w = &call->writer;
	u32 lines = run->chained ? 0 : bits_in(which) * lines_for(run->plain[lowest_bit(which)].len);

	if (!deliver_begin(call, receiver, lines))
		return false;
	if (run->chained)
		write_chain(w, &run->chain);
	else if (w->streaming)
		write_plain(w, call->slab, run, which, true);
	else
		write_plain(w, call->slab, run, which, false);
	return true;
}

#endif
