/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What one txsync keeps on its stack: the call, and the run of frames that it is sending. */
#ifndef PVIO_CALL_H
#define PVIO_CALL_H

#include "classify.h"
#include "offload.h"

/* Only a leader's build calls out, to sinks. */
#ifndef PVIO_LEADER
#define PVIO_LEADER 0
#endif

#define RUN_MAX 64u
#define RUN_BYTES (128u << 10)
/* The most frames in a run of a sender with allow-ip. Guests have little stack. */
#ifdef __AVX2__
#define GUARDED_MAX RUN_MAX
#else
#define GUARDED_MAX 8u
#endif

/*
 * Consecutive frames, checked and classified, of which all are flooded or none:
 * either one chain, or up to RUN_MAX plain frames of one slot each.
 */
struct run {
	u32 frames, slots, bytes;
	u32 cost; /* of delivering it once, in lines */
	bool mixed; /* the verdicts may differ */
	bool chained;
	u16 verdict[RUN_MAX];
	union {
		/* Both kinds have their bounds in one place, so a wrong guess at the kind keeps them. */
		struct {
			struct bounds bounds;
			struct plain plain[RUN_MAX];
		};
		struct chain chain;
	};
	u64 guarded[GUARDED_MAX][LINE / sizeof(u64)];
};

PVIO_ASSERT(__builtin_offsetof(struct run, bounds) == __builtin_offsetof(struct run, chain.bounds));

INLINE u64 all_of(const struct run *run)
{
	return ~0ull >> (RUN_MAX - run->frames);
}

/* A plain frame's first line, with the private copy of all that was checked. */
INLINE struct line first_line(const struct run *run, u32 i)
{
	const struct plain *frame = &run->plain[i];

	if (unlikely(frame->guarded))
		return line_load((const u8 *)run->guarded[masked(i, GUARDED_MAX - 1)]);
	return line_with_header(line_load(confined(run->bounds, frame->at)), &frame->header);
}

/* A call stops after about 1 MiB of copying. It can overshoot by a streak and a run. */
#define BUDGET_LINES 16384u
/* A leader's call also stops after this many ticks of the TSC: 50 microseconds at 2.6 GHz. */
#define BUDGET_TICKS (1u << 17)

/* One txsync. */
struct call {
	const struct pvio_view *view;
	struct sender from;
	const u8 *slab;
	const struct pvio_sink *sink; /* only in a leader's build */
	union pvio_attachment nic;
	bool lends; /* its slab is pinned for that NIC */
	u64 *wake;
	u32 result;
	u32 spent; /* in lines */
	u64 started; /* only in a leader's build */
	struct writer writer;
};

/* The call sends as port id, in the lanes of the ID lane. */
INLINE void call_begin(struct call *call, const struct pvio_view *view, u32 id, u32 lane, u64 *wake)
{
	call->from.view = call->view = view;
	call->from.sw = view->sw;
	call->from.port = state_of(view, id);
	call->from.id = id % PVIO_PORTS;
	call->from.stamp = entry_make(0, id, load_once(&view->sw->tick));
	call->from.route.word = load_once(&view->sw->route[id % PVIO_PORTS].word);
	call->from.ruling = ruling_of(view->sw, id);
	call->slab = slab_of(view, id);
	call->nic = nic_attachment(view);
	/* Pairs with the release in fastio_port_pinned(). */
	call->lends = call->nic.id && load_acquire(&call->from.port->pinned_for) == call->nic.generation;
	call->wake = wake;
	call->spent = 0;
	call->started = PVIO_LEADER ? gauge_clock() : 0;
	writer_init(&call->writer, slab_of(view, id), lane);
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

INLINE struct pvio_bookmark *bookmark_of(const struct call *call, struct source source)
{
	return source.pieces ? source.bookmark : &call->from.port->tx;
}

/* A paused flood and a rate limit each need what only send_run() does. */
INLINE bool may_take_short_cut(const struct call *call, const union pvio_progress *at)
{
	return !at->flood_slots && !(call->from.ruling.has & RULE_RATE);
}

/* Lines do not show what a sink's system calls, page faults or cold memory cost. Time does. */
INLINE bool is_overdue(const struct call *call)
{
	return PVIO_LEADER && call->spent && gauge_clock() - call->started > BUDGET_TICKS;
}

#endif
