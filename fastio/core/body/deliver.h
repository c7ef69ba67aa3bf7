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
	struct pvio_port_state *port;
	const u8 *slab;
	u64 *wake;
	u32 id;
	u32 result;
	u32 spent; /* in lines */
	struct writer writer;
};

/* The frames whose bits are set in which. */
INLINE void write_plain(struct writer *w, const u8 *slab, const struct run *run, u64 which)
{
	while (which) {
		u32 first = lines_for(run->plain[lowest_bit(which)].len);
		u32 frames, line, end;
		u64 bytes = 0;
		u8 *chunk;

		if (w->line + first > w->end && !writer_advance(w, first)) {
			w->dropped++;
			which &= which - 1;
			continue;
		}
		/* In registers, since the compiler must assume that the copies overwrite *w. */
		chunk = w->chunk, frames = w->frames, line = w->line, end = w->end;
		do {
			const struct plain *frame = &run->plain[lowest_bit(which)];
			u32 len = frame->len, next = line + lines_for(len);
			u8 *out = chunk + line * LINE;

			if (unlikely(next > end))
				break;
			copy_long(out, slab + frame->offset, len);
			/* The sender may have changed the header since it was classified. */
			__builtin_memcpy(out, &frame->header, sizeof(frame->header));
			((loose_u32 *)chunk)[frames++] = len | line << NOTE_LINE_SHIFT;
			line = next;
			bytes += len;
			which &= which - 1;
		} while (which);
		w->frames = frames, w->line = line, w->bytes += bytes;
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

/* Returns false if the receiver is down. Its lane stays busy until another is needed. */
OUTLINE bool deliver(struct call *call, u32 receiver, const struct run *run, u64 which)
{
	struct writer *w = &call->writer;

	if (!w->port || w->receiver != receiver) {
		if (!is_reachable(call->view, receiver))
			return false;
		deliver_end(call);
		writer_open(w, call->view, receiver);
	}
	if (run->chained)
		write_chain(w, &run->chain);
	else
		write_plain(w, call->slab, run, which);
	return true;
}

#endif
