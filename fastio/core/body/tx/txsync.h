/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * txsync: take frames off a port's transmit ring and deliver them.
 *
 * Progress is stored before the frames are published, so whoever takes over
 * from a killed caller repeats none. It may lose some, unless the call was staged.
 */
#ifndef PVIO_TXSYNC_H
#define PVIO_TXSYNC_H

#include "send.h"
#include "shape.h"
#include "streak.h"
#include "train.h"

/*
 * How many of the ready slots a port with a rate limit may use next; with 0, *due says when. Those
 * up to *shed_until are to be dropped.
 */
INLINE u32 shape(struct call *call, struct source source, u32 index, u32 ready, u32 *shed_until,
		 u64 *due)
{
	if (!(call->result & CALL_SHEDS) || index == *shed_until) {
		u32 slots = slots_due(&call->from, source, index, ready, due);

		call->result &= ~CALL_SHEDS;
		if (slots)
			return slots;
		*shed_until = index + (is_too_late(call, *due) ? ready :
								 slots_beyond_backlog(call, source, index, ready));
		call->result |= CALL_SHEDS;
	}
	return *shed_until - index;
}

/* Sends the slots up to head, as far as the budget and the port's rate limit allow. */
INLINE void send_slots(struct call *call, struct source source, union pvio_progress *at, u32 head)
{
	bool shapes = unlikely(call->from.ruling.has & RULE_RATE) && !load_once(&call->from.port->is_leaving);
	u32 ready = 1, shed_until = 0;
	u64 due = load_once(&bookmark_of(call, source)->due);

	while (head != at->slot && ready && call->spent < BUDGET_LINES) {
		/* What a call leaves of a device's burst must be copied, so only a flood stops on time. */
		if ((!source.pieces || at->flood_slots) && is_overdue(call))
			break;
		if (!source.pieces &&
		    (send_streak(call, at, head - at->slot) || send_train(call, at, head - at->slot)))
			continue;
		ready = head - at->slot;
		if (shapes && !at->flood_slots)
			ready = shape(call, source, at->slot, ready, &shed_until, &due);
		if (ready)
			send_run(call, source, at, ready);
	}
	deliver_end(call);
	store_once(&bookmark_of(call, source)->due, head != at->slot && !ready ? due : 0);
	call->result &= ~CALL_SHEDS;
	if (head != at->slot)
		call->result |= ready ? PVIO_SYNC_AGAIN : PVIO_SYNC_DELAYED;
}

INLINE u32 txsync(const struct pvio_view *view, u32 id, u64 *wake, const struct pvio_sink *sink)
{
	struct pvio_port_state *port = state_of(view, id);
	struct pvio_slab_ring *ring = &queue_of(slab_of(view, id))->tx;
	union pvio_progress at = { .word = load_once(&port->tx.progress.word) };
	u32 head = checked_head(view, port, ring, at.slot, at.slot + PVIO_RING_SLOTS, &port->tx_bad_head);
	bool unsettled = has_loans_to_settle(port);
	struct call call;

	call.result = 0;
	/* A port can take back the slots that were delayed, and then no time is due any more. */
	if (head != at.slot || unlikely(unsettled) || unlikely(load_once(&port->tx.due))) {
		call_begin(&call, view, id, id, wake);
		call.sink = sink;
		add_own(&port->tx_syncs, 1);
		if (PVIO_STAGES)
			stage_begin(view, id, PVIO_STAGE_SENDING);
		unsettled = unlikely(unsettled) && !settle_loans(&call);
		send_slots(&call, (struct source){ .slab = call.slab }, &at, head);
		if (PVIO_STAGES)
			call.result |= stage_commit(view, id, wake);
		store_once(&port->lending, unsettled);
	}
	return call.result |
	       show_tail(ring, first_lent(view, port, at.slot) + PVIO_RING_SLOTS, &port->tx_shown);
}

#endif
