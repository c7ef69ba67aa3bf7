/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Gathering frames into runs, and sending a run to the ports that it is for. */
#ifndef PVIO_RUN_H
#define PVIO_RUN_H

#include "lend.h"

#define RUN_BYTES (128u << 10)
/* What visiting a receiver costs, besides the copying. */
#define VISIT_LINES 16u

/* Stops at the first slot that is not a valid plain frame. */
INLINE void gather_plain(struct call *call, struct source source, struct run *run, u32 index,
			 u32 ready, bool resumed)
{
	struct header last = { 0, 0 };
	u32 verdict = 0, bytes = 0, n;

	run->mixed = false;
	ready = MIN(ready, RUN_MAX);
	for (n = 0; n < ready && bytes < RUN_BYTES; n++) {
		struct header header;
		union slot slot;
		const u8 *at;

		if (unlikely(!source_read(source, index + n, &slot, &at) || !looks_plain(slot)))
			break;
		header = header_read(at);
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
		run->plain[n] = (struct plain){ header, at, slot.is.len };
		run->verdict[n] = (u16)verdict;
		bytes += slot.is.len;
	}
	run->frames = run->slots = n;
	run->bytes = bytes;
	run->cost = bytes / LINE + n;
	run->chained = false;
}

OUTLINE void gather_chain(struct call *call, struct source source, struct run *run, u32 index,
			  u32 ready)
{
	struct chain *chain = &run->chain;
	enum pvio_drop why = chain_read(chain, source, index, ready, &run->slots);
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
		else if (may_lend(call, verdict) && !run->chained ? !lend(call, run, which) :
								    !deliver(call, verdict, run, which))
			count_drops(call->from.port, PVIO_DROP_NO_RECEIVER, bits_in(which));
	}
	call->spent += run->cost;
}

/* The call sends as port id, in the lanes of the ID lane. */
INLINE void call_begin(struct call *call, const struct pvio_view *view, u32 id, u32 lane, u64 *wake)
{
	call->view = view;
	call->from.sw = view->sw;
	call->from.port = state_of(view, id);
	call->from.id = id % PVIO_PORTS;
	call->from.route.word = load_once(&view->sw->route[id % PVIO_PORTS].word);
	call->slab = slab_of(view, id);
	call->nic = nic_life(view);
	call->wake = wake;
	call->spent = 0;
	call->writer.sender = lane % PVIO_PORTS;
	call->writer.port = 0;
}

#endif
