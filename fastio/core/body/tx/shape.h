/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Shaping. Frames that are over a rate limit stay in their sender's slots, so they delay nobody
 * else. When too many wait, the oldest are dropped: TCP then sees the gap in the frames that
 * follow, and need not wait for a timeout.
 *
 * Only slots are read here, and no frame. They may lie, which rate.h makes harmless.
 */
#ifndef PVIO_SHAPE_H
#define PVIO_SHAPE_H

#include "rate.h"

INLINE union slot source_peek(struct source source, u32 index)
{
	union slot slot;
	const u8 *at;

	(void)source_read(source, index, &slot, &at);
	return slot;
}

/* A frame of that length which starts with that slot. Its segments' headers are not known yet. */
INLINE struct pvio_price price_of_slots(const struct sender *sender, union slot first, u64 len)
{
	u32 size = first.is.flags & PVIO_SLOT_GSO_MASK ? first.is.gso_size : 0;

	len = MIN(len, PVIO_GSO_MAX);
	return price_of(sender, size && len > size ? len / size : 1, len, 0);
}

/*
 * How many of the ready slots may be sent now, in whole frames and for one run. If none, *due says
 * when. A frame must fit in the burst, or else find the port with no debt at all.
 *
 * A time that has been given stays, and one frame may go then. Otherwise a device's queue with
 * small frames could keep spending what another of its queues is saving up for a large one.
 */
OUTLINE u32 slots_due(const struct sender *sender, struct source source, u32 index, u32 ready, u64 *due)
{
	u64 now = load_once(&sender->sw->clock), len = 0;
	struct pvio_price owed = debt_of(sender, now);
	union slot first = { .half = { 0, 0 } };
	u32 slots = 0;

	if (!*due && surely_fit(sender, owed, RUN_MAX)) {
		while (slots < MIN(ready, RUN_MAX) && !source_peek(source, index + slots).is.flags)
			slots++;
		if (slots)
			return slots;
	}
	for (u32 i = 0; i < ready && slots < RUN_MAX; i++) {
		union slot slot = source_peek(source, index + i);
		struct pvio_price price;
		u64 wait;

		if (i == slots)
			first = slot;
		len += slot.is.len;
		if ((slot.is.flags & PVIO_SLOT_MORE) && i + 1 < ready)
			continue;
		price = price_of_slots(sender, first, len);
		wait = price_time(price_add(owed, (struct pvio_price){ MIN(price.frames, BURST),
								       MIN(price.bytes, BURST) }));
		if (wait > BURST && (!*due || *due > now)) {
			*due = slots ? 0 : *due ?: now + wait - BURST;
			break;
		}
		*due = 0;
		owed = price_add(owed, price);
		slots = i + 1;
		len = 0;
	}
	return slots;
}

/*
 * Under a low limit one large frame can take minutes to pay for, and what follows it would be stale
 * by then. Only a leader can tell, since the clock that a guest sees may be old.
 */
INLINE bool is_too_late(const struct call *call, u64 due)
{
	return PVIO_LEADER && due > load_once(&call->from.sw->clock) + 5 * BACKLOG;
}

/* How many slots hold the oldest frames that are beyond the backlog. The newest frame always stays. */
OUTLINE u32 slots_beyond_backlog(struct call *call, struct source source, u32 index, u32 ready)
{
	struct pvio_price backlog = { 0, 0 };
	union slot slot = source_peek(source, index + ready - 1);
	u32 kept_from = ready;
	u64 len = 0;

	for (u32 i = ready; i--; call->spent++) {
		union slot before = i ? source_peek(source, index + i - 1) : slot;

		len += slot.is.len;
		if (!i || !(before.is.flags & PVIO_SLOT_MORE)) {
			backlog = price_add(backlog, price_of_slots(&call->from, slot, len));
			if (kept_from < ready && price_time(backlog) > BACKLOG)
				return kept_from;
			kept_from = i;
			len = 0;
		}
		slot = before;
	}
	return 0;
}

#endif
