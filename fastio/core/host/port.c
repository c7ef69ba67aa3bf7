// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Setting up the switch, and attaching, routing and taking over its ports. */
#include "../body/takeover.h"
#include "describe.h"
#include "host.h"

u32 *fastio_topology(struct pvio_switch *sw)
{
	return &sw->topology;
}

u32 *fastio_generations(struct pvio_switch *sw)
{
	return sw->generation;
}

u32 *fastio_sleeps(const struct pvio_view *view, u32 id)
{
	return &state_of(view, id)->sleeps;
}

struct pvio_slab_queue *fastio_queue(const struct pvio_view *view, u32 id)
{
	return queue_of(slab_of(view, id));
}

void fastio_switch_init(struct pvio_switch *sw, u64 seed)
{
	sw->seed = seed;
}

/* The port's state must be fresh memory. */
void fastio_port_init(const struct pvio_view *view, u32 id, u32 epoch, u32 offloads)
{
	struct pvio_port_state *port = state_of(view, id);

	port->epoch = epoch;
	port->offloads = offloads & PVIO_OFFLOAD_ALL;
	port->tx.progress.slot = port->rx_head = port->rx_tail = FIRST_INDEX;
	slab_describe(slab_of(view, id), port);
}

static void set_bit_to(u64 *map, u32 i, bool on)
{
	if (on)
		set_shared(map, i);
	else
		clear_shared(map, i);
}

static void update_flood(struct pvio_switch *sw, u32 id)
{
	bool switched = sw->generation[id] && sw->route[id].role == PVIO_ROLE_SWITCHED;

	set_bit_to(sw->flood, id, switched);
	set_bit_to(sw->live, id, switched && !has_bit(sw->link_down, id));
}

/* While its link is down, a port's entries count for nothing and its list reserves no address. */
void fastio_port_link(struct pvio_switch *sw, u32 id, bool up)
{
	set_bit_to(sw->link_down, id % PVIO_PORTS, !up);
	update_flood(sw, id % PVIO_PORTS);
}

bool fastio_port_is_link_up(const struct pvio_view *view, u32 id)
{
	return !has_bit(view->sw->link_down, id % PVIO_PORTS);
}

void fastio_port_carrier(const struct pvio_view *view, u32 id, bool on)
{
	store_once(&state_of(view, id)->no_carrier, !on);
	store_once(&((struct pvio_slab_header *)slab_of(view, id))->no_carrier, !on);
}

void fastio_port_route(struct pvio_switch *sw, u32 id, enum pvio_role role, u32 peer)
{
	union pvio_route route = { .role = (u16)role, .peer = (u16)peer };

	store_once(&sw->route[id % PVIO_PORTS].word, route.word);
	update_flood(sw, id % PVIO_PORTS);
}

/* Generation 0 takes the port down. */
void fastio_port_publish(struct pvio_switch *sw, u32 id, u32 generation)
{
	id %= PVIO_PORTS;
	clear_shared(sw->flood, id);
	clear_shared(sw->live, id);
	/* Pairs with the acquire in is_reachable(). */
	store_release(&sw->generation[id], generation);
	add_shared(&sw->topology, 1);
	update_flood(sw, id);
}

/* Gives back what a sender left behind. Whoever ran its txsync must be known to be dead. */
void fastio_port_recover(const struct pvio_view *view, u32 sender)
{
	recover_lanes(view, sender);
}

/* Lets a new caller take over a port's rxsync from one that was killed while closing a lane. */
void fastio_port_resume(const struct pvio_view *view, u32 id)
{
	resume_lanes(state_of(view, id));
	store_once(&state_of(view, id)->is_leaving, false);
}
