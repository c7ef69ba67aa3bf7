/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Charging a sender for its frames. Each costs time on the daemon's clock, and a port may run a
 * little ahead of it. shape.h keeps a sender within that by its slots, which it can still change.
 * The charge here goes by the copy that is delivered, so that a change gains it nothing.
 */
#ifndef PVIO_RATE_H
#define PVIO_RATE_H

#include "enqueue.h"

/* How far ahead of the clock a port may send: 100 ms. */
#define BURST (100000000ull * PVIO_CLOCK_SCALE)
/* The price of the frames that may wait beyond that. A port that leaves sends them at once. */
#define BACKLOG BURST

/* In call->result while frames are dropped for being beyond the backlog. */
#define CALL_SHEDS 0x8000u

/* How far ahead it is. Time that it has not used is gone. */
INLINE u64 debt(u64 *paid, u64 now)
{
	u64 until = load_once(paid);

	if (until >= now)
		return until - now;
	(void)replace(paid, until, now);
	return 0;
}

INLINE struct pvio_price debt_of(const struct sender *sender, u64 now)
{
	struct pvio_account *account = &sender->sw->account[sender->id];

	return (struct pvio_price){ debt(&account->frames_paid, now), debt(&account->bytes_paid, now) };
}

INLINE struct pvio_price price_add(struct pvio_price a, struct pvio_price b)
{
	return (struct pvio_price){ a.frames + b.frames, a.bytes + b.bytes };
}

/* The time that the stricter of the two limits needs for it. */
INLINE u64 price_time(struct pvio_price price)
{
	return price.frames > price.bytes ? price.frames : price.bytes;
}

/* Of len bytes that leave as that many frames, with headers more bytes repeated among them. */
INLINE struct pvio_price price_of(const struct sender *sender, u64 frames, u64 len, u64 headers)
{
	u64 byte_cost = load_once(&sender->port->rules.byte_cost);

	/* The repeated headers can come to a GiB, so their product is made of smaller factors. */
	return (struct pvio_price){ load_once(&sender->port->rules.frame_cost) * frames,
				    (byte_cost * len >> PVIO_BYTE_COST_SHIFT) +
					    ((byte_cost >> 10) * headers >> (PVIO_BYTE_COST_SHIFT - 10)) };
}

/* Whether that many plain frames fit in the burst, even if each is as long as one can be. */
INLINE bool surely_fit(const struct sender *sender, struct pvio_price owed, u32 frames)
{
	return price_time(price_add(owed, price_of(sender, frames, 0, (u64)frames * PVIO_FRAME_MAX))) <= BURST;
}

/* How many of the ready slots a streak may send unshaped, and pay for afterwards: all, a run's worth or none. */
OUTLINE u32 slots_surely_due(const struct call *call, u32 ready)
{
	const struct sender *sender = &call->from;
	struct pvio_price owed = debt_of(sender, load_once(&sender->sw->clock));

	if ((call->result & CALL_SHEDS) || load_once(&sender->port->tx.due))
		return 0;
	if (surely_fit(sender, owed, ready))
		return ready;
	return surely_fit(sender, owed, RUN_MAX) ? MIN(ready, RUN_MAX) : 0;
}

OUTLINE void charge_streak(const struct sender *sender, u32 frames, u64 bytes)
{
	struct pvio_account *account = &sender->sw->account[sender->id];
	struct pvio_price price = price_of(sender, frames, bytes, 0);

	add_shared(&account->frames_paid, price.frames);
	add_shared(&account->bytes_paid, price.bytes);
}

/* Adds to the account what the price has beyond *paid. */
INLINE void pay(u64 *account, u64 *paid, u64 price, bool resumed)
{
	u64 before = resumed ? load_once(paid) : 0;

	if (price > before)
		add_shared(account, price - before);
	store_once(paid, price > before ? price : before);
}

/*
 * Cuts a run down to the frames that its sender can pay for, or drops it if there are none.
 * A flood that is resumed goes on, and pays again only if its slots have changed to cost more.
 */
OUTLINE void charge_run(const struct call *call, struct pvio_bookmark *bookmark, struct run *run,
			bool resumed)
{
	const struct sender *sender = &call->from;
	struct pvio_account *account = &sender->sw->account[sender->id];
	struct pvio_price owed = debt_of(sender, load_once(&sender->sw->clock)), price = { 0, 0 };
	u32 n = 0, bytes = 0;

	/* A frame that could not be read is dropped already. */
	if (!run->bytes)
		return;
	if (!run->chained && !(call->result & CALL_SHEDS) && surely_fit(sender, owed, run->frames)) {
		n = run->frames;
		price = price_of(sender, n, run->bytes, 0);
	}
	for (; n < run->frames && !(call->result & CALL_SHEDS); n++) {
		u32 len = run->chained ? run->chain.len : run->plain[n].len;
		u64 more = run->chained ? run->chain.segments - 1 : 0;
		u64 headers = run->chained ? more * run->chain.payload_at : 0;

		if (!resumed && price_time(price_add(owed, price)) > BURST + BACKLOG)
			break;
		price = price_add(price, price_of(sender, 1 + more, len, headers));
		bytes += len;
	}
	if (!n) {
		for (u32 i = 0; i < run->frames; i++)
			run->verdict[masked(i, RUN_MAX - 1)] = VERDICT_DROP(PVIO_DROP_OVER_RATE);
		return;
	}
	pay(&account->frames_paid, &bookmark->paid.frames, price.frames, resumed);
	pay(&account->bytes_paid, &bookmark->paid.bytes, price.bytes, resumed);
	if (n < run->frames) {
		run->frames = run->slots = n;
		run->bytes = bytes;
	}
}

#endif
