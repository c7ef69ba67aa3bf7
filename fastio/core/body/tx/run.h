/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Gathering frames into runs, and sending a run to the ports that it is for. */
#ifndef PVIO_RUN_H
#define PVIO_RUN_H

#include "../nic/lend.h"
#include "batch.h"
#include "rate.h"
#include "deliver.h"

/* What visiting a receiver costs, besides the copying. */
#define VISIT_LINES 16u
/* For each receiver of one flooded frame. Linux's smallest segments cost two thirds of this. */
#define FLOOD_LINES_MAX 65536u

/*
 * Reads slots and headers, up to the first slot that is not a valid plain frame. It also stops
 * where unicast and multicast meet.
 */
INLINE void read_plain(struct source source, struct run *run, u32 index, u32 ready)
{
	const struct bounds bounds = source_bounds(source);
	struct header first = { 0, 0 };
	u32 bytes = 0, n = 0;
	u64 differences = 0;

	ready = MIN(ready, RUN_MAX);
	//@ dynamic_split n;
	for (; n < ready && bytes < RUN_BYTES; n++) {
		struct header header;
		union slot slot;
		const u8 *at;

		if (unlikely(!source_read(source, index + n, &slot, &at) || !looks_plain(slot)))
			break;
		header = header_read(confined(bounds, at));
		if (!n)
			first = header;
		if (unlikely(is_group(header.low ^ first.low)))
			break;
		differences |= (header.low ^ first.low) | (header.high ^ first.high);
		run->plain[masked(n, RUN_MAX - 1)] = (struct plain){ header, at, slot.is.len };
		bytes += slot.is.len;
	}
	run->frames = n;
	run->bytes = bytes;
	run->mixed = differences;
}

/* Keeps only the first n frames. */
INLINE void cut_run(struct call *call, struct run *run, u32 n)
{
	call->spent += run->frames - n;
	run->frames = n;
	run->bytes = 0;
	for (u32 i = 0; i < n; i++)
		run->bytes += run->plain[i].len;
}

/* Gives each frame its verdict, and ends the run where a flood and other frames meet. */
INLINE void classify_plain(struct call *call, struct run *run, bool resumed)
{
	u32 n = run->mixed ? batch_classify(&call->from, run) : 0, verdict;

	if (!n) {
		verdict = classify(&call->from, run->plain[n++].header);
		//@ loop unroll 8;
		for (u32 i = 0; i < run->frames; i += 8) {
			u16 *eight = &run->verdict[masked(i, RUN_MAX - 8)];

			UNROLLED
			for (u32 j = 0; j < 8; j++)
				eight[j] = (u16)verdict;
		}
	}
	for (verdict = run->verdict[n - 1]; run->mixed && n < run->frames; n++) {
		struct header header = run->plain[n].header, last = run->plain[n - 1].header;

		if (header.low != last.low || header.high != last.high)
			verdict = classify(&call->from, header);
		if (!resumed && (verdict == VERDICT_FLOOD) != (run->verdict[0] == VERDICT_FLOOD)) {
			cut_run(call, run, n);
			return;
		}
		run->verdict[masked(n, RUN_MAX - 1)] = (u16)verdict;
	}
}

INLINE void gather_plain(struct call *call, struct source source, struct run *run, u32 index,
			 u32 ready, bool resumed)
{
	run->bounds = source_bounds(source);
	if (!batch_read(source, run, index, ready))
		read_plain(source, run, index, ready);
	if (!run->frames)
		return;
	classify_plain(call, run, resumed);
	run->slots = run->frames;
	run->cost = run->bytes / LINE + run->frames;
	run->chained = false;
}

OUTLINE void gather_chain(struct call *call, struct source source, struct run *run, u32 index,
			  u32 ready)
{
	struct chain *chain = &run->chain;
	enum pvio_drop why =
		chain_read(chain, source, index, ready, longest_frame(call->from.port), &run->slots);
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
	run->cost = chain->len / LINE + chain->segments * ((CHAIN_HEAD + chain->payload_at) / LINE);
}

/* Reads the next run, out of that many slots. */
INLINE void gather(struct call *call, struct source source, struct run *run, u32 index, u32 ready,
		   bool resumed)
{
	gather_plain(call, source, run, index, ready, resumed);
	if (!run->frames) {
		gather_chain(call, source, run, index, ready);
		if (unlikely(run->cost > FLOOD_LINES_MAX) && (resumed || run->verdict[0] == VERDICT_FLOOD))
			run->verdict[0] = VERDICT_DROP(PVIO_DROP_BAD_OFFLOAD);
	}
	if (unlikely(call->from.ruling.has & RULE_RATE))
		charge_run(call, bookmark_of(call, source), run, resumed);
}

/* The frames of a flood that a port gets. */
INLINE u64 select_flooded(const struct call *call, const struct run *run, u32 id)
{
	struct receiver to = receiver_of(call->view, id);
	u64 which = all_of(run);

	if (!has_bit(call->from.sw->flood, id) || !is_reachable(call->view, id))
		return 0;
	for (u32 i = 0; i < run->frames; i++) {
		struct header header = header_of(run, i);

		if (form_for(&call->from, header, id, to) == FORM_NONE ||
		    is_blocked(to.ruling, to.port, frame_domain(&call->from, header)))
			which &= ~BIT(i);
	}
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

		if (watched && watched != call->from.id)
			which = run->verdict[0] == VERDICT_FLOOD ? select_flooded(call, run, watched) :
								   select_verdict(run, watched);
		if (which && monitor.id != call->from.id && is_reachable(call->view, monitor.id)) {
			deliver(call, monitor.id % PVIO_PORTS, run, which);
			call->spent += run->cost;
		}
	}
}

/* Sends those of a run's frames that have that verdict, which is not a flood. */
INLINE void send_selected(struct call *call, const struct run *run, u32 verdict, u64 which)
{
	u64 foreign;

	if (verdict > VERDICT_FLOOD) {
		count_drops(call->from.port, verdict - VERDICT_DROP(0), bits_in(which));
	} else if (will_lend(call, verdict) && !run->chained) {
		if (!lend(call, run, which))
			count_drops(call->from.port, PVIO_DROP_NO_RECEIVER, bits_in(which));
	} else if (unlikely(foreign = deliver(call, verdict, run, which))) {
		count_drops(call->from.port, PVIO_DROP_WRONG_VLAN, bits_in(foreign));
	}
}

INLINE void unicast(struct call *call, const struct run *run)
{
	for (u64 left = all_of(run), which; left; left &= ~which) {
		u32 verdict = run->verdict[lowest_bit(left)];

		which = run->mixed ? select_verdict(run, verdict) : left;
		send_selected(call, run, verdict, which);
	}
	call->spent += run->cost;
}

#endif
