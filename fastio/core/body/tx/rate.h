/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Rate limits. Each frame costs time on the daemon's clock, and a port may run a
 * little ahead of it. The clock moves in steps that are well within that burst.
 */
#ifndef PVIO_RATE_H
#define PVIO_RATE_H

#include "enqueue.h"

#define BURST (100000000ull * PVIO_CLOCK_SCALE)

/* How far ahead it is. Time that it has not used is gone. */
INLINE u64 debt(u64 *paid, u64 now)
{
	u64 until = load_once(paid);

	if (until >= now)
		return until - now;
	(void)replace(paid, until, now);
	return 0;
}

/*
 * Cuts a run down to the frames that its sender can pay for, or drops it if there are none.
 * A flood that is resumed goes on, and is paid for again: its slots may have changed.
 */
OUTLINE void limit_rate(const struct sender *sender, struct run *run, bool resumed)
{
	struct pvio_account *account = &sender->sw->account[sender->id];
	u64 now = load_once(&sender->sw->clock);
	u64 frame_debt = debt(&account->frames_paid, now), byte_debt = debt(&account->bytes_paid, now);
	u64 frame_cost = load_once(&sender->port->rules.frame_cost), for_frames = 0;
	u64 byte_cost = load_once(&sender->port->rules.byte_cost), for_bytes = 0;
	u32 n, bytes = 0;

	/* A frame that could not be read is dropped already. */
	if (!run->bytes)
		return;
	for (n = 0; n < run->frames; n++) {
		u32 len = run->chained ? run->chain.len : run->plain[n].len;
		u64 more = run->chained ? run->chain.segments - 1 : 0;
		u64 headers = run->chained ? more * run->chain.payload_at : 0;

		if (!resumed && (frame_debt + for_frames > BURST || byte_debt + for_bytes > BURST))
			break;
		for_frames += frame_cost * (1 + more);
		/* The repeated headers can come to a GiB, so their product is made of smaller factors. */
		for_bytes += (byte_cost * len >> PVIO_BYTE_COST_SHIFT) +
			     ((byte_cost >> 10) * headers >> (PVIO_BYTE_COST_SHIFT - 10));
		bytes += len;
	}
	if (!n) {
		for (u32 i = 0; i < run->frames; i++)
			run->verdict[i] = VERDICT_DROP(PVIO_DROP_OVER_RATE);
		return;
	}
	add_shared(&account->frames_paid, for_frames);
	add_shared(&account->bytes_paid, for_bytes);
	if (n < run->frames) {
		run->frames = run->slots = n;
		run->bytes = bytes;
	}
}

#endif
