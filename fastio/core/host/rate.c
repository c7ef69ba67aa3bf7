// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The daemon's part in rate limits: their clock, and when delayed frames are due. */
#include "../body/table/rules.h"
#include "host.h"

bool fastio_port_needs_clock(const struct pvio_view *view, u32 id)
{
	return (ruling_of(view->sw, id).has & RULE_RATE) || fastio_port_due(view, id);
}

u64 fastio_port_due(const struct pvio_view *view, u32 id)
{
	return load_once(&state_of(view, id)->tx.due);
}

void fastio_port_stop_delaying(const struct pvio_view *view, u32 id, bool stop)
{
	store_once(&state_of(view, id)->is_leaving, stop);
}

/* Clears what the ID has used of its rate limit. */
void fastio_port_reset_rate(struct pvio_switch *sw, u32 id)
{
	store_once(&sw->account[id % PVIO_PORTS].frames_paid, 0);
	store_once(&sw->account[id % PVIO_PORTS].bytes_paid, 0);
}

/* Any leader may call it. One that was paused after it read the time does not set the clock back. */
void fastio_clock_set(struct pvio_switch *sw, u64 nanoseconds)
{
	u64 now = nanoseconds * PVIO_CLOCK_SCALE, old;

	do
		old = load_once(&sw->clock);
	while (old < now && !replace(&sw->clock, old, now));
}
