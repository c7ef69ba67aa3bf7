/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * txsync: take frames off a port's transmit ring and deliver them.
 *
 * Progress is stored before the frames are published, so whoever takes over
 * from a killed caller may lose some but repeats none.
 */
#ifndef PVIO_TXSYNC_H
#define PVIO_TXSYNC_H

#include "run.h"
#include "streak.h"

/* A call stops after about 1 MiB of copying. It can overshoot by a streak and a run. */
#define BUDGET_LINES 16384u

/* Goes on from at->flood_next. Returns false if the budget ran out first. */
INLINE bool flood(struct call *call, const struct run *run, union pvio_progress *at)
{
	const u64 *members = call->from.sw->flood;
	u64 unheard = all_of(run) & (at->flood_next ? exchange(&call->from.port->unheard, 0) : ~0ull);

	for (u32 id = next_bit(members, PVIO_PORTS, at->flood_next); id < PVIO_PORTS;
	     id = next_bit(members, PVIO_PORTS, id + 1)) {
		if (id == call->from.id)
			continue;
		if (call->spent >= BUDGET_LINES && at->flood_slots) {
			store_once(&call->from.port->unheard, unheard);
			return false;
		}
		at->flood_slots = (u16)run->slots;
		at->flood_next = (u16)(id + 1);
		store_once(&call->from.port->progress.word, at->word);
		unheard &= flood_to(call, id, run);
	}
	if (unheard) {
		count_drops(call->from.port, PVIO_DROP_NO_RECEIVER, bits_in(unheard));
		call->spent += run->cost;
	}
	return true;
}

/* Whether a run that was read again still holds only frames that may be flooded. */
INLINE bool may_resume(const struct run *run)
{
	for (u32 i = 0; i < run->frames; i++)
		if (run->verdict[i] > VERDICT_FLOOD &&
		    run->verdict[i] != VERDICT_DROP(PVIO_DROP_SAME_PORT))
			return false;
	return true;
}

/* Handles the next run. */
INLINE void send_run(struct call *call, union pvio_progress *at, u32 ready)
{
	struct pvio_port_state *port = call->from.port;
	struct source source = { .slab = call->slab };
	bool resumed = at->flood_slots;
	struct run run;

	if (resumed)
		ready = MIN(ready, at->flood_slots);
	gather(call, source, &run, at->slot, ready, resumed);
	if (!resumed) {
		add_own(&port->tx_frames, run.frames);
		add_own(&port->tx_bytes, run.bytes);
		if (unlikely(load_once(&call->from.sw->monitored)))
			mirror(call, &run);
		if (run.verdict[0] == VERDICT_FLOOD)
			add_own(&port->tx_flooded, run.frames);
	}
	if ((resumed ? may_resume(&run) : run.verdict[0] == VERDICT_FLOOD) && !flood(call, &run, at))
		return;
	*at = (union pvio_progress){ .slot = at->slot + run.slots };
	store_once(&port->progress.word, at->word);
	if (!resumed && run.verdict[0] != VERDICT_FLOOD)
		unicast(call, &run);
}

INLINE u32 txsync(const struct pvio_view *view, u32 id, u64 *wake, const struct pvio_sink *sink)
{
	struct pvio_port_state *port = state_of(view, id);
	struct pvio_slab_ring *ring = &queue_of(slab_of(view, id))->tx;
	union pvio_progress at = { .word = load_once(&port->progress.word) };
	u32 head = checked_head(port, ring, at.slot, at.slot + PVIO_RING_SLOTS, &port->tx_bad_head);
	bool unsettled = has_loans_to_settle(view, port);
	struct call call;

	call.result = 0;
	if (head != at.slot || unlikely(unsettled)) {
		call_begin(&call, view, id, id, wake);
		call.sink = sink;
		add_own(&port->tx_syncs, 1);
		unsettled = unlikely(unsettled) && !settle_loans(&call);
		while (head != at.slot && call.spent < BUDGET_LINES)
			if (!send_streak(&call, &at, head - at.slot) && head != at.slot)
				send_run(&call, &at, head - at.slot);
		deliver_end(&call);
		store_once(&port->lending, unsettled);
		if (head != at.slot)
			call.result |= PVIO_SYNC_AGAIN;
	}
	return call.result |
	       show_tail(ring, first_lent(view, port, at.slot) + PVIO_RING_SLOTS, &port->tx_shown);
}

#endif
