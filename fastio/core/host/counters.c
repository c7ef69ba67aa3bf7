// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Reading a port's counters, and counting the drops that happen outside the body. */
#include "../body/state.h"
#include "host.h"

void fastio_port_count(const struct pvio_view *view, u32 id, struct pvio_counters *out)
{
	struct pvio_port_state *port = state_of(view, id);
	u64 returned = load_acquire(&port->rx_frames), delivered, lost;
	u32 seen = load_acquire(&port->rx_head);
	u32 since = load_acquire(&queue_of(slab_of(view, id))->rx.head) - seen;

	/* A sleeping leader has not yet seen the slots that the port returned last. */
	if (since <= load_acquire(&port->rx_tail) - seen)
		returned += since;
	delivered = load_once(&port->bypassed_frames);
	returned += delivered;
	out->rx_bytes = load_once(&port->bypassed_bytes);
	for (u32 why = 0; why < PVIO_DROPS; why++)
		out->drops[why] = load_once(&port->drops[why]);
	for (u32 i = 0; i < PVIO_PORTS; i++) {
		delivered += load_once(&port->lane[i].frames);
		out->rx_bytes += load_once(&port->lane[i].bytes);
		out->drops[PVIO_DROP_RX_FULL] += load_once(&port->lane[i].dropped);
	}
	lost = out->drops[PVIO_DROP_LINK_DOWN] + out->drops[PVIO_DROP_REFUSED] +
	       out->drops[PVIO_DROP_TOO_LONG] + load_once(&port->withheld);
	out->rx_frames = returned - MIN(returned, lost);
	out->rx_queued = delivered - MIN(delivered, returned);
	out->calls = load_once(&port->calls);
	out->rx_syncs = load_once(&port->rx_syncs);
	out->tx_frames = load_once(&port->tx_frames) + load_once(&port->unsent);
	out->tx_bytes = load_once(&port->tx_bytes);
	out->tx_syncs = load_once(&port->tx_syncs);
	out->tx_flooded = load_once(&port->tx_flooded);
	out->not_learned = load_once(&port->not_learned);
	out->address_conflicts = load_once(&port->address_conflicts);
	out->probes = load_once(&port->probes);
}

/* For frames that a leader took for the port and could not pass on. */
void fastio_port_drop(const struct pvio_view *view, u32 id, enum pvio_drop why, u64 frames)
{
	count_drops(view, state_of(view, id), why % PVIO_DROPS, frames);
}

/* For frames from the port that were lost or refused before the body saw them. */
void fastio_port_unsent(const struct pvio_view *view, u32 id, enum pvio_drop why, u64 frames)
{
	add_shared(&state_of(view, id)->unsent, frames);
	fastio_port_drop(view, id, why, frames);
}
