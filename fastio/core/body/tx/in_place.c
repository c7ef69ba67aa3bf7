// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Sending with no copy, for direct programs: the program builds its frames in the receiver's lane.
 * The receiver can write there too, so the header comes separately and nothing is read back.
 */
#include "streak.h"

/* The port that all frames with this header go to unchanged, or 0. */
INLINE u32 receiver_in_place(const struct call *call, struct header header)
{
	const union pvio_progress at = { .word = load_once(&call->from.port->tx.progress.word) };
	u32 verdict;

	/* Frames that are still on the ring must go first. A tag or an IP address is not within the header. */
	if (load_once(&queue_of(slab_of(call->view, call->from.id))->tx.head) != at.slot ||
	    !may_take_short_cut(call, &at) || is_tag(header_type(header)) || (call->from.ruling.has & RULE_IP) ||
	    (is_group(header.low) && !is_wired(&call->from)))
		return 0;
	verdict = classify(&call->from, header);
	return verdict < VERDICT_FLOOD && streak_keeps_rules(call, header, verdict) ? verdict : 0;
}

/*
 * Between cores that share no cache, cached stores cost many times what streaming does, and a
 * streaming copy is then faster than building in place. Only copies are timed, so two of them are
 * made for each of the gauge's trials: that one, and one the usual way.
 */
INLINE bool is_copy_wanted(const struct call *call, u32 receiver, u32 lines)
{
	const struct pvio_gauge *gauge = &lane_of(state_of(call->view, receiver), call->from.id)->gauge;

	return lines >= GAUGE_LINES &&
	       (gauge->cost[false] > 3 * gauge->cost[true] || (gauge->visits + 1) % (GAUGE_TRIAL / 2) == 0);
}

u32 fastio_send_in_place(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
			 const struct pvio_builder *builder, u32 count)
{
	u32 len = builder->len, lines = lines_for(len), sent = 0, receiver;
	struct header header = { 0, 0 };
	struct call call;
	struct writer *w = &call.writer;

	__builtin_memcpy(&header, builder->header, sizeof(builder->header));
	call_begin(&call, view, id, id, wake);
	receiver = receiver_in_place(&call, header);
	if (len < PVIO_FRAME_MIN || len > PVIO_FRAME_MAX || !is_reachable(view, receiver) ||
	    is_copy_wanted(&call, receiver, count * lines) || !deliver_begin(&call, receiver, count * lines))
		return 0;
	w->streaming = false;
	while (sent < count && writer_make_room(w, lines)) {
		u32 room = MIN(count - sent, (w->end - w->line) / lines);
		u32 built = builder->build(builder->context, w->chunk + w->line * LINE, lines * LINE, room);

		for (u32 i = 0; i < MIN(built, room); i++)
			__builtin_memcpy(writer_reserve(w, len, 0), builder->header, sizeof(builder->header));
		add_own(&call.from.port->tx_frames, built);
		add_own(&call.from.port->tx_bytes, (u64)built * len);
		sent += built;
		if (built < room)
			break;
	}
	deliver_end(&call);
	add_own(&call.from.port->tx_syncs, 1);
	return sent;
}
