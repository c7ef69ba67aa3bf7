// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * txsync: take frames off a port's transmit ring and deliver them.
 *
 * Progress is stored before the frames are published, so whoever takes over
 * from a killed caller may lose some but repeats none.
 */
#include "streak.h"

/* A call stops after about 1 MiB of copying. It can overshoot by a streak and a run. */
#define BUDGET_LINES 16384u
#define RUN_BYTES (128u << 10)
/* What visiting a receiver costs, besides the copying. */
#define VISIT_LINES 16u

INLINE u64 all_of(const struct run *run)
{
	return ~0ull >> (RUN_MAX - run->frames);
}

/* Stops at the first slot that is not a valid plain frame. */
INLINE void gather_plain(struct call *call, struct run *run, u32 index, u32 ready, bool resumed)
{
	const u8 *slab = call->slab;
	struct header last = { 0, 0 };
	u32 verdict = 0, bytes = 0, n;

	run->mixed = false;
	ready = MIN(ready, RUN_MAX);
	for (n = 0; n < ready && bytes < RUN_BYTES; n++) {
		union slot slot = slot_read(slot_address(slab, index + n));
		u32 offset = slot.is.offset, len = slot.is.len;
		struct header header;

		if (unlikely(!is_plain(slot)))
			break;
		header = header_read(slab + offset);
		if (unlikely(!n || header.low != last.low || header.high != last.high)) {
			u32 now = classify(&call->from, header);

			if (n && now != verdict) {
				if (!resumed && (now == VERDICT_FLOOD || verdict == VERDICT_FLOOD))
					break;
				run->mixed = true;
			}
			verdict = now;
			last = header;
		}
		run->plain[n] = (struct plain){ header, offset, len };
		run->verdict[n] = (u16)verdict;
		bytes += len;
	}
	run->frames = run->slots = n;
	run->bytes = bytes;
	run->cost = bytes / LINE + n;
	run->chained = false;
}

OUTLINE void gather_chain(struct call *call, struct run *run, u32 index, u32 ready)
{
	struct chain *chain = &run->chain;
	enum pvio_drop why = chain_read(chain, call->slab, index, ready, &run->slots);
	struct header header;

	run->frames = 1;
	run->chained = true;
	if (why == NO_DROP && !offload_check(chain))
		why = PVIO_DROP_BAD_OFFLOAD;
	if (why != NO_DROP) {
		run->verdict[0] = (u16)VERDICT_DROP(why);
		run->bytes = 0;
		run->cost = run->slots;
		return;
	}
	__builtin_memcpy(&header, chain->head, sizeof(header));
	run->verdict[0] = (u16)classify(&call->from, header);
	run->bytes = chain->len;
	run->cost = chain->len / LINE + chain->segments * (CHAIN_HEAD / LINE);
}

/* The frames that have this verdict. */
INLINE u64 select_verdict(const struct run *run, u32 verdict)
{
	u64 which = 0;

	for (u32 i = 0; i < run->frames; i++)
		which |= (u64)(run->verdict[i] == verdict) << i;
	return which;
}

OUTLINE void mirror(struct call *call, const struct run *run)
{
	struct pvio_switch *sw = call->from.sw;

	/* A frame that could not be read has no bytes to show. */
	for (u32 i = 0; run->bytes && i < PVIO_MONITORS; i++) {
		union pvio_monitor monitor = { .word = load_once(&sw->monitors[i].word) };
		u32 watched = monitor.watched % PVIO_PORTS;
		u64 which = all_of(run);

		if (watched && watched != call->from.id) {
			if (run->verdict[0] != VERDICT_FLOOD)
				which = select_verdict(run, watched);
			else if (!(load_once(&sw->flood[watched / 64]) & BIT(watched)))
				which = 0;
		}
		if (which && monitor.id != call->from.id &&
		    deliver(call, monitor.id % PVIO_PORTS, run, which))
			call->spent += run->cost;
	}
}

INLINE void unicast(struct call *call, const struct run *run)
{
	for (u64 left = all_of(run), which; left; left &= ~which) {
		u32 verdict = run->verdict[lowest_bit(left)];

		which = run->mixed ? select_verdict(run, verdict) : left;
		if (verdict > VERDICT_FLOOD)
			count_drops(call->from.port, verdict - VERDICT_DROP(0), bits_in(which));
		else if (!deliver(call, verdict, run, which))
			count_drops(call->from.port, PVIO_DROP_NO_RECEIVER, bits_in(which));
	}
	call->spent += run->cost;
}

/* Goes on from at->flood_next. Returns false if the budget ran out first. */
INLINE bool flood(struct call *call, const struct run *run, union pvio_progress *at)
{
	const u64 *members = call->from.sw->flood;
	bool heard = at->flood_next;

	for (u32 id = next_bit(members, PVIO_PORTS, at->flood_next); id < PVIO_PORTS;
	     id = next_bit(members, PVIO_PORTS, id + 1)) {
		if (id == call->from.id)
			continue;
		if (call->spent >= BUDGET_LINES && at->flood_slots)
			return false;
		at->flood_slots = (u16)run->slots;
		at->flood_next = (u16)(id + 1);
		store_once(&call->from.port->progress.word, at->word);
		if (!deliver(call, id, run, all_of(run)))
			count_drops(call->from.port, PVIO_DROP_NO_RECEIVER, run->frames);
		call->spent += run->cost + VISIT_LINES;
		heard = true;
	}
	if (!heard) {
		count_drops(call->from.port, PVIO_DROP_NO_RECEIVER, run->frames);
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
	bool resumed = at->flood_slots;
	struct run run;

	if (resumed)
		ready = MIN(ready, at->flood_slots);
	gather_plain(call, &run, at->slot, ready, resumed);
	if (!run.frames)
		gather_chain(call, &run, at->slot, ready);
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

u32 PVIO_TXSYNC(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64])
{
	struct pvio_port_state *port = state_of(view, id);
	struct pvio_slab_ring *ring = &queue_of(slab_of(view, id))->tx;
	union pvio_progress at = { .word = load_once(&port->progress.word) };
	u32 head = checked_head(port, ring, at.slot, at.slot + PVIO_RING_SLOTS, &port->tx_bad_head);
	struct call call;

	call.result = 0;
	if (head != at.slot) {
		call.view = view;
		call.from.sw = view->sw;
		call.from.port = port;
		call.from.id = call.writer.sender = id % PVIO_PORTS;
		call.from.route.word = load_once(&view->sw->route[id % PVIO_PORTS].word);
		call.slab = slab_of(view, id);
		call.wake = wake;
		call.spent = 0;
		call.writer.port = 0;
		add_own(&port->tx_syncs, 1);
		do {
			if (!send_streak(&call, &at, head - at.slot) && head != at.slot)
				send_run(&call, &at, head - at.slot);
		} while (head != at.slot && call.spent < BUDGET_LINES);
		deliver_end(&call);
		if (head != at.slot)
			call.result |= PVIO_SYNC_AGAIN;
	}
	return call.result | show_tail(ring, at.slot + PVIO_RING_SLOTS, &port->tx_shown);
}
