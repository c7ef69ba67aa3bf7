/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Sending one run and recording the progress. A flood can pause between two receivers. */
#ifndef PVIO_SEND_H
#define PVIO_SEND_H

#include "run.h"

/* Goes on from at->flood_next. Returns false if the budget ran out first. */
INLINE bool flood(struct call *call, struct pvio_bookmark *bookmark, const struct run *run,
		  union pvio_progress *at)
{
	const u64 *members = call->from.sw->flood;
	u64 unheard = all_of(run) & (at->flood_next ? exchange(&bookmark->unheard, 0) : ~0ull);

	for (u32 id = next_bit(members, PVIO_PORTS, at->flood_next); id < PVIO_PORTS;
	     id = next_bit(members, PVIO_PORTS, id + 1)) {
		u64 foreign;

		if (id == call->from.id)
			continue;
		if ((call->spent >= BUDGET_LINES || is_overdue(call)) && at->flood_slots) {
			store_once(&bookmark->unheard, unheard);
			return false;
		}
		at->flood_slots = (u16)run->slots;
		at->flood_next = (u16)(id + 1);
		store_once(&bookmark->progress.word, at->word);
		foreign = deliver(call, id, run, all_of(run));
		call->spent += foreign == all_of(run) ? run->frames : run->cost + VISIT_LINES;
		unheard &= foreign;
	}
	if (unheard) {
		drop_sent(call, PVIO_DROP_NO_RECEIVER, run, unheard & all_of(run));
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

/* Several leaders may send for one device at once, so its counters are shared. */
#define count_sent(source, counter, n) \
	((source).pieces ? add_shared(counter, n) : add_own(counter, n))

/* Handles the run that starts at at->slot. */
INLINE void send_gathered(struct call *call, struct source source, union pvio_progress *at,
			  const struct run *run)
{
	struct pvio_bookmark *bookmark = bookmark_of(call, source);
	struct pvio_port_state *port = call->from.port;
	bool resumed = at->flood_slots;

	if (!resumed) {
		count_sent(source, &port->tx_frames, run->frames);
		count_sent(source, &port->tx_bytes, run->bytes);
		if (unlikely(load_once(&call->from.sw->mirrors)))
			mirror(call, run);
		if (run->verdict[0] == VERDICT_FLOOD)
			count_sent(source, &port->tx_flooded, run->frames);
	}
	if ((resumed ? may_resume(run) : run->verdict[0] == VERDICT_FLOOD) &&
	    !flood(call, bookmark, run, at))
		return;
	*at = (union pvio_progress){ .slot = at->slot + run->slots };
	store_once(&bookmark->progress.word, at->word);
	if (!resumed && run->verdict[0] != VERDICT_FLOOD)
		unicast(call, run);
}

INLINE void send_run(struct call *call, struct source source, union pvio_progress *at, u32 ready)
{
	bool resumed = at->flood_slots;
	struct run run;

	gather(call, source, &run, at->slot, resumed ? MIN(ready, at->flood_slots) : ready, resumed);
	send_gathered(call, source, at, &run);
}

#endif
