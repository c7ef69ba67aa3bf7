// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The leaders' build: the same classify and deliver, from and to devices with rings of their own. */
#define PVIO_LEADER 1
#include "txsync.h"

u32 BUILT(fastio_lead)(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		       const struct pvio_sink *sink)
{
	return txsync(view, id, wake, sink);
}

/* There is no cursor to resume from: the caller sends fewer frames after a costly call. */
INLINE void flood_all(struct call *call, const struct run *run)
{
	const u64 *members = call->from.sw->flood;
	u64 unheard = all_of(run);

	add_shared(&call->from.port->tx_flooded, run->frames);
	for (u32 id = next_bit(members, PVIO_PORTS, 0); id < PVIO_PORTS;
	     id = next_bit(members, PVIO_PORTS, id + 1))
		if (id != call->from.id)
			unheard &= flood_to(call, id, run);
	if (unheard)
		count_drops(call->from.port, PVIO_DROP_NO_RECEIVER, bits_in(unheard));
}

/* Several leaders may send for one port at once, so its counters are shared here. */
u32 BUILT(fastio_send)(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		       const struct pvio_sink *sink, u32 lane, const struct pvio_piece *pieces,
		       u32 count)
{
	struct source source = { .pieces = pieces };
	u64 frames = 0, bytes = 0;
	struct call call;
	struct run run;

	if (!pieces)
		return 0;
	call_begin(&call, view, id, lane, wake);
	call.sink = sink;
	call.result = 0;
	for (u32 at = 0; at < count; at += run.slots) {
		gather(&call, source, &run, at, count - at, false);
		frames += run.frames;
		bytes += run.bytes;
		if (unlikely(load_once(&view->sw->monitored)))
			mirror(&call, &run);
		if (run.verdict[0] == VERDICT_FLOOD)
			flood_all(&call, &run);
		else
			unicast(&call, &run);
	}
	deliver_end(&call);
	add_shared(&call.from.port->tx_syncs, 1);
	add_shared(&call.from.port->tx_frames, frames);
	add_shared(&call.from.port->tx_bytes, bytes);
	return call.spent;
}
