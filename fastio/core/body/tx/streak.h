/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The short cut for a streak: consecutive plain frames with one header, or from
 * a wired port. They share a verdict, so each is checked and copied in one pass.
 */
#ifndef PVIO_STREAK_H
#define PVIO_STREAK_H

#include "../nic/lend.h"
#include "guard.h"
#include "rate.h"

/* After a shorter streak, runs are likely to be the faster way. */
#define STREAK_MIN 16u

struct streak {
	struct line model; /* has the header */
	struct line checked; /* a mask: the header, or nothing for a wired port */
	const u8 *slab;
	const u8 *slot, *end;
	const struct guard *guard; /* if the sender has allow-ip */
};

/* With a guard, the line becomes the copy that was judged. */
INLINE bool streak_takes(const struct streak *s, struct line *line, u32 len)
{
	if (!same_header(*line, s->model, s->checked) || (s->guard && !guard_passes(s->guard, *line, len)))
		return false;
	if (s->guard)
		*line = s->guard->head[0];
	return true;
}

/* Frames of one line that are as long as the first: all but the copy is done once for them. */
INLINE void write_equal_frames(struct streak *s, struct cursor *cursor, u32 len, bool streaming)
{
	struct line mask = line_mask(len);
	u64 room = MIN(cursor->end - cursor->at, PVIO_RING_SLOTS * LINE) / LINE;
	u64 most = MIN((u64)(s->end - s->slot) / sizeof(union slot), room);
	u32 note = cursor_note(cursor, len);
	u8 *to = cursor->chunk + masked_len(cursor->at);
	u64 n;

	for (n = 0; n < most; n++, note += 1u << NOTE_LINE_SHIFT) {
		union slot slot = slot_read(s->slot + n * sizeof(union slot));
		struct line line;

		if (unlikely(slot.is.len != len) || unlikely(slot.is.flags) ||
		    unlikely(!in_bounds(slot.is.offset, LINE)))
			break;
		line = line_load_hostile(frame_at(s->slab, slot.is.offset));
		if (unlikely(!streak_takes(s, &line, len)))
			break;
		line_store(to + n * LINE, line_and(line, mask), streaming);
		cursor->note[n] = note;
	}
	s->slot += n * sizeof(union slot);
	cursor->note += n;
	/* The cast keeps GCC from working out this product in each turn of the loop. */
	cursor->at += (u32)n * LINE;
	cursor->bytes += n * len;
}

/* Returns false if it met a frame that does not belong, and true if slots or room ran out. */
INLINE bool write_streak(struct writer *w, struct streak s, u32 first_len, bool streaming)
{
	struct cursor cursor = cursor_take(w);
	bool unbroken = true;

	if (first_len <= LINE)
		write_equal_frames(&s, &cursor, first_len, streaming);
	for (; s.slot < s.end; s.slot += sizeof(union slot)) {
		union slot slot = slot_read(s.slot);
		struct line line;
		const u8 *from;

		if (unlikely(!is_plain(slot))) {
			unbroken = false;
			break;
		}
		if (unlikely(!cursor_fits(&cursor, slot.is.len)))
			break;
		from = frame_at(s.slab, slot.is.offset);
		line = line_load_hostile(from);
		unbroken = streak_takes(&s, &line, slot.is.len);
		if (unlikely(!unbroken))
			break;
		cursor_write(&cursor, line, from, slot.is.len, streaming);
	}
	cursor_return(w, cursor);
	return unbroken;
}

INLINE struct streak streak_at(struct call *call, const struct header *header, u32 first_len, u32 index,
			       u32 ready)
{
	static const struct header none = { 0, 0 }, all = { ~0ull, ~0ull };
	struct writer *w = &call->writer;
	struct streak s = {
		.model = line_with_header((struct line){}, header),
		.checked = line_with_header((struct line){}, is_wired(&call->from) ? &none : &all),
		.slab = call->slab,
		.slot = slot_address(call->slab, index),
	};

	ready = MIN(ready, PVIO_RING_SLOTS - index % PVIO_RING_SLOTS);
	s.end = s.slot + ready * sizeof(union slot);
	writer_prefetch_notes(w, MIN(ready, (w->end - w->line) / lines_for(first_len)));
	return s;
}

OUTLINE bool start_streak(struct call *call, const struct header *header, u32 first_len, u32 index,
			  u32 ready)
{
	struct streak s = streak_at(call, header, first_len, index, ready);
	struct writer *w = &call->writer;

	return w->streaming ? write_streak(w, s, first_len, true) :
			      write_streak(w, s, first_len, false);
}

OUTLINE bool start_guarded_streak(struct call *call, const struct header *header, u32 first_len, u32 index,
				  u32 ready)
{
	struct streak s = streak_at(call, header, first_len, index, ready);
	struct line head[GUARD_ROOM / LINE] = {};
	const struct guard guard = { &call->from, head };

	s.guard = &guard;
	return write_streak(&call->writer, s, first_len, call->writer.streaming);
}

/* Whether the first frame's header speaks for all, and they may go as they are. */
INLINE bool streak_keeps_rules(const struct call *call, struct header header, u32 receiver)
{
	const struct sender *from = &call->from;

	if (is_watched(from->sw, from->id, receiver))
		return false;
	if (likely(!(from->ruling.has & ~RULE_ALL_VLANS)) && !is_filtered(from, receiver))
		return true;
	return !is_wired(from) && is_reachable(call->view, receiver) &&
	       form_for(from, header, receiver, receiver_of(call->view, receiver)) == FORM_SAME;
}

/* Whether the frame in that slot has the same header. One frame alone is not worth a visit. */
INLINE bool may_be_followed(const struct call *call, u32 index, struct header header)
{
	union slot slot = slot_read(slot_address(call->slab, index));
	struct header next;

	if (!is_plain(slot))
		return true;
	next = header_read(frame_at(call->slab, slot.is.offset));
	return next.low == header.low && next.high == header.high;
}

/* Returns whether it is worth trying another. It drops nothing: that is left to a run. */
INLINE bool send_streak(struct call *call, union pvio_progress *at, u32 ready)
{
	struct pvio_port_state *port = call->from.port;
	struct writer *w = &call->writer;
	union slot slot = slot_read(slot_address(call->slab, at->slot));
	struct header header;
	u32 verdict, lines, sent;
	bool unbroken;
	u64 bytes;

	if (unlikely(call->from.ruling.has & RULE_RATE))
		ready = slots_surely_due(call, ready);
	if (at->flood_slots || !ready || !is_plain(slot))
		return false;
	header = header_read(frame_at(call->slab, slot.is.offset));
	if (is_group(header.low) && !is_wired(&call->from))
		return false;
	if (ready > 1 && !is_wired(&call->from) && !may_be_followed(call, at->slot + 1, header))
		return false;
	verdict = classify(&call->from, header);
	lines = lines_for(slot.is.len);
	if (verdict >= VERDICT_FLOOD || !streak_keeps_rules(call, header, verdict) ||
	    may_bypass(call, verdict) || will_lend(call, verdict) || is_selfish(call, verdict) ||
	    !deliver_begin(call, verdict, ready * lines) || !writer_make_room(w, lines))
		return false;
	sent = w->frames, bytes = w->bytes;
	if (unlikely(call->from.ruling.has & RULE_IP))
		unbroken = start_guarded_streak(call, &header, slot.is.len, at->slot, ready);
	else
		unbroken = start_streak(call, &header, slot.is.len, at->slot, ready);
	sent = w->frames - sent, bytes = w->bytes - bytes;
	if (unlikely(call->from.ruling.has & RULE_RATE))
		charge_streak(&call->from, sent, bytes);
	at->slot += sent;
	store_once(&port->tx.progress.word, at->word);
	add_own(&port->tx_frames, sent);
	add_own(&port->tx_bytes, bytes);
	call->spent += (u32)bytes / LINE + sent;
	return sent >= (unbroken ? 1 : STREAK_MIN);
}

#endif
