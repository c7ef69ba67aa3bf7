/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Gathering frames into runs, and sending a run to the ports that it is for. */
#ifndef PVIO_RUN_H
#define PVIO_RUN_H

#include "../nic/lend.h"
#include "guard.h"
#include "mirror.h"
#include "rate.h"

/* What visiting a receiver costs, besides the copying. */
#define VISIT_LINES 16u
/* For each receiver of one flooded frame. Linux's smallest segments cost two thirds of this. */
#define FLOOD_LINES_MAX 65536u

/*
 * Reads slots and headers, up to the first slot that is not a valid plain frame. It also stops
 * where unicast and multicast meet, and at a frame that the guard, if there is one, leaves to be
 * judged as a chain.
 */
INLINE void read_plain(struct source source, struct run *run, u32 index, u32 ready, const struct guard *guard)
{
	const struct bounds bounds = source_bounds(source);
	struct header first = { 0, 0 };
	u32 bytes = 0, n = 0;
	u64 differences = 0;

	ready = MIN(ready, guard ? GUARDED_MAX : RUN_MAX);
	//@ dynamic_split n;
	for (; n < ready && bytes < RUN_BYTES; n++) {
		struct plain *frame = &run->plain[masked(n, RUN_MAX - 1)];
		u64 *copy = guard ? run->guarded[masked(n, GUARDED_MAX - 1)] : 0;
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
		if (guard) {
			if (!guard_passes(guard, line_with_header(line_load(confined(bounds, at)), &header), slot.is.len))
				break;
			line_copy((u8 *)copy, guard->head[0]);
		}
		differences |= (header.low ^ first.low) | (header.high ^ first.high);
		*frame = (struct plain){ header, at, slot.is.len, guard ? (u32)((u8 *)copy - (u8 *)frame) : 0 };
		bytes += slot.is.len;
	}
	run->frames = n;
	run->bytes = bytes;
	run->mixed = differences;
}

OUTLINE void read_guarded(const struct sender *sender, struct source source, struct run *run, u32 index, u32 ready)
{
	struct line head[GUARD_ROOM / LINE] = {};
	const struct guard guard = { sender, head };

	read_plain(source, run, index, ready, &guard);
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

INLINE u32 guard_chain(const struct sender *sender, const struct chain *chain, u32 verdict)
{
	struct packet packet = { chain->head, chain->head_len, chain->first.is, sender->ruling.has & RULE_ALLOWED };
	enum pvio_drop why = verdict > VERDICT_FLOOD ? NO_DROP : judge_ip(sender->port, &packet);

	PVIO_ASSERT(sizeof(chain->head) >= GUARD_ROOM);
	return why == NO_DROP ? verdict : VERDICT_DROP(why);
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
	if (unlikely(call->from.ruling.has & RULE_IP))
		read_guarded(&call->from, source, run, index, ready);
	else if (!batch_read(source, run, index, ready))
		read_plain(source, run, index, ready, 0);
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
	if (unlikely(call->from.ruling.has & RULE_IP))
		run->verdict[0] = (u16)guard_chain(&call->from, chain, run->verdict[0]);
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

/* Sends those of a run's frames that have that verdict, which is not a flood. */
INLINE void send_selected(struct call *call, const struct run *run, u32 verdict, u64 which)
{
	u64 foreign;

	if (verdict > VERDICT_FLOOD) {
		drop_sent(call, verdict - VERDICT_DROP(0), run, which);
	} else if (will_lend(call, verdict) && !run->chained) {
		if (!lend(call, run, which))
			drop_sent(call, PVIO_DROP_NO_RECEIVER, run, which);
	} else if (unlikely(foreign = deliver(call, verdict, run, which))) {
		drop_sent(call, PVIO_DROP_WRONG_VLAN, run, foreign & all_of(run));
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
