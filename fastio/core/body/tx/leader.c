// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The leaders' build: the same classify and deliver, from and to devices with rings of their own. */
#define PVIO_LEADER 1
#include "txsync.h"

u32 BUILT(fastio_lead)(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		       const struct pvio_sink *sink)
{
	return txsync(view, id, wake, sink);
}

u32 BUILT(fastio_send)(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		       const struct pvio_sink *sink, u32 lane, const struct pvio_piece *pieces,
		       u32 count, struct pvio_bookmark *bookmark)
{
	union pvio_progress at = bookmark->progress;
	struct call call;

	if (!pieces || at.slot > count)
		return 0;
	call_begin(&call, view, id, lane, wake);
	call.sink = sink;
	call.result = 0;
	send_slots(&call, (struct source){ .pieces = pieces, .bookmark = bookmark }, &at, count);
	add_shared(&call.from.port->tx_syncs, 1);
	return call.result;
}
