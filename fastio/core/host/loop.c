// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The daemon's side of loop detection: see body/table/loop.h. */
#include "../body/table/loop.h"
#include "../body/tx/writer.h"
#include "host.h"

u32 *fastio_alert(struct pvio_switch *sw)
{
	return &sw->alert;
}

void fastio_probe_source(struct pvio_switch *sw, u64 mac)
{
	store_once(&sw->probe_source, mac);
}

/* No port sends to itself, so the probe travels in that lane. The caller must ring the port. */
void fastio_probe_send(const struct pvio_view *view, u32 id, const u8 frame[60])
{
	struct header header;
	struct writer w;
	u8 *out;

	__builtin_memcpy(&header, frame, sizeof(header));
	if (header_to(header) == header_from(header))
		store_once(&state_of(view, id)->echo_address, header_to(header));
	add_own(&state_of(view, id)->probes, 1);
	writer_init(&w, slab_of(view, id), id);
	writer_open(&w, view, id, 0);
	out = writer_reserve(&w, 60, 0);
	if (out)
		__builtin_memcpy(out, frame, 60);
	(void)writer_close(&w, view);
}

/* Returns how many it has put in out. One that is being reported just now is missed. */
u32 fastio_probes_take(const struct pvio_view *view, u32 id, u64 out[PVIO_HEARD])
{
	struct pvio_port_state *port = state_of(view, id);
	u32 count = load_once(&port->heard_count) ? exchange(&port->heard_count, 0) : 0;

	count = MIN(count, PVIO_HEARD);
	for (u32 i = 0; i < count; i++)
		out[i] = exchange(&port->heard[i], 0);
	return count;
}

/* Returns how many there were since the last call, and adds their domains to those given. */
u32 fastio_moves_take(const struct pvio_view *view, u32 id, u64 domains[PVIO_DOMAINS / 64])
{
	struct pvio_port_state *port = state_of(view, id);
	bool any = load_ordered(&port->has_moved_in) && exchange(&port->has_moved_in, false);

	for (u32 i = 0; any && i < PVIO_DOMAINS / 64; i++)
		domains[i] |= exchange(&port->moved_in[i], 0);
	return any ? exchange(&port->moves, 0) : 0;
}

/* Returns how many addresses have moved to the port since the last call. out has the last few. */
u32 fastio_moved_take(const struct pvio_view *view, u32 id, struct pvio_address out[PVIO_MOVES])
{
	struct pvio_port_state *port = state_of(view, id);
	u32 count = load_once(&port->moved_count) ? exchange(&port->moved_count, 0) : 0, kept = MIN(count, PVIO_MOVES);

	for (u32 i = 0; i < kept; i++) {
		struct pvio_move *move = &port->moved[(count - kept + i) % PVIO_MOVES];
		u64 entry = exchange(&move->entry, 0);

		__builtin_memcpy(out[i].mac, &entry, sizeof(out[i].mac));
		out[i].domain = load_once(&move->domain) % PVIO_DOMAINS;
		out[i].port = (u16)entry_port(entry);
	}
	return count;
}

bool fastio_port_has_blocks(const struct pvio_view *view, u32 id)
{
	return ruling_of(view->sw, id).has & RULE_BLOCKED;
}

/* Whether a frame in the port's slab was queued before a block that is meant for it. If so it is counted. */
bool fastio_port_withhold(const struct pvio_view *view, u32 id, const u8 bytes[16])
{
	struct sender as_sender = {
		.view = view, .sw = view->sw, .port = state_of(view, id), .ruling = ruling_of(view->sw, id), .id = id
	};
	struct header header;

	__builtin_memcpy(&header, bytes, sizeof(header));
	if (!is_blocked(as_sender.ruling, as_sender.port, frame_domain(&as_sender, header)) ||
	    header_to(header) == MAC_BPDU || is_probe(&as_sender, header_to(header), header_from(header)))
		return false;
	add_own(&as_sender.port->withheld, 1);
	count_drops(view, as_sender.port, PVIO_DROP_BLOCKED, 1);
	return true;
}

void fastio_bpdus_allow(const struct pvio_view *view, u32 id, u32 frames)
{
	store_once(&state_of(view, id)->bpdus_in, frames);
	store_once(&state_of(view, id)->bpdus_out, frames);
}
