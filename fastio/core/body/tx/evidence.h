/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What is kept of dropped frames: the last one for each reason, and copies for `pvio dump --drops`. */
#ifndef PVIO_EVIDENCE_H
#define PVIO_EVIDENCE_H

#include "call.h"

/* Several senders may write a receiver's at once, which can only mix up what the status shows. */
INLINE void keep_offender(struct pvio_port_state *port, enum pvio_drop why, const u8 *head, u32 head_len,
			  u32 len, u32 vlan)
{
	struct pvio_offender *offender = &port->offender[at_most(why, PVIO_DROPS - 1)];

	head_len = (u32)at_most(head_len, sizeof(offender->head));
	for (u32 i = 0; i * sizeof(u64) < head_len; i++) {
		u64 at = masked(i, sizeof(offender->head) / sizeof(u64) - 1);

		store_once(&offender->head[at], ((const loose_u64 *)head)[at]);
	}
	store_once(&offender->head_len, (u16)head_len);
	store_once(&offender->vlan, (u16)vlan);
	store_once(&offender->len, len);
}

/* How much of a frame fits behind its record. */
INLINE u32 recorded_len(u32 len)
{
	return (u32)at_most(len, PVIO_FRAME_MAX - sizeof(struct pvio_drop_record));
}

/* Returns where the frame's first `kept` bytes go, or null if the dump has no room. */
INLINE u8 *write_record(struct writer *w, const struct pvio_port_state *port, enum pvio_drop why, u32 kept,
			u32 len, u32 vlan)
{
	struct pvio_drop_record *record = (void *)writer_reserve(w, (u32)sizeof(*record) + kept, 0);

	if (!record)
		return 0;
	UNROLLED
	for (u32 i = 0; i < PVIO_NAME_WORDS; i++)
		record->port[i] = load_once(&port->rules.name[i]);
	record->len = len;
	record->reason = (u16)why;
	record->vlan = (u16)vlan;
	return (u8 *)(record + 1);
}

/* Of a frame that could not be read, only what its first slot claims is known. */
INLINE u32 claimed_len(const struct run *run)
{
	return run->bytes ?: run->chain.first.is.len;
}

OUTLINE void record_frames(struct call *call, const struct pvio_port_state *port, enum pvio_drop why,
			   const struct run *run, u64 which)
{
	u32 vlan = call->from.ruling.vlan, kept;
	u8 *out;

	if (run->chained) {
		kept = recorded_len(run->bytes);
		out = write_record(&call->writer, port, why, kept, claimed_len(run), vlan);
		if (out && run->bytes)
			chain_copy(&run->chain, out, 0, kept);
		return;
	}
	for (; which; which &= which - 1) {
		const struct plain *frame = &run->plain[lowest_bit(which)];

		kept = recorded_len(frame->len);
		out = write_record(&call->writer, port, why, kept, frame->len, vlan);
		if (!out)
			continue;
		copy_any(out, confined(run->bounds, frame->at), kept);
		((loose_u64 *)out)[0] = frame->header.low;
		((loose_u64 *)out)[1] = frame->header.high;
	}
}

/* For frames that have been counted as dropped on that port, which is their sender or their receiver. */
OUTLINE void show_drops(struct call *call, u32 id, enum pvio_drop why, const struct run *run, u64 which)
{
	struct pvio_port_state *port = state_of(call->view, id);
	u32 vlan = call->from.ruling.vlan, last = highest_bit(which);

	if (!which)
		return;
	if (run->chained) {
		keep_offender(port, why, run->chain.head, run->bytes ? run->chain.head_len : 0, claimed_len(run), vlan);
	} else {
		struct line line[2] = { first_line(run, last) };

		keep_offender(port, why, (const u8 *)line, MIN(run->plain[last].len, LINE), run->plain[last].len, vlan);
	}
	for (u64 dumps = load_once(&call->from.sw->drop_dumps); unlikely(dumps); dumps &= dumps - 1) {
		const struct pvio_monitor *dump = monitor_at(call->from.sw, lowest_bit(dumps));

		if ((has_bit(dump->ports, id % PVIO_PORTS) || has_bit(dump->ports, call->from.id)) &&
		    deliver_begin(call, load_once(&dump->id) % PVIO_PORTS, 0)) {
			record_frames(call, port, why, run, which);
			call->spent += run->bytes / LINE;
		}
	}
}

INLINE void drop_frames(struct call *call, u32 id, enum pvio_drop why, const struct run *run, u64 which)
{
	count_drops(call->view, state_of(call->view, id), why, bits_in(which));
	show_drops(call, id, why, run, which);
}

/* For the reasons that are counted on the sender. */
INLINE void drop_sent(struct call *call, enum pvio_drop why, const struct run *run, u64 which)
{
	drop_frames(call, call->from.id, why, run, which);
}

#endif
