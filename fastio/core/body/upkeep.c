// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What the daemon does to switch state, off the I/O path. Not part of the body. */
#include "table.h"
#include "takeover.h"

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
	port->progress.slot = port->rx_head = port->rx_tail = FIRST_INDEX;
	slab_describe(slab_of(view, id), port);
}

static void update_flood(struct pvio_switch *sw, u32 id)
{
	if (sw->generation[id] && sw->route[id].role == PVIO_ROLE_SWITCHED)
		set_shared(sw->flood, id);
	else
		clear_shared(sw->flood, id);
}

void fastio_port_route(struct pvio_switch *sw, u32 id, enum pvio_role role, u32 peer)
{
	union pvio_route route = { .role = (u16)role, .peer = (u16)peer };

	store_once(&sw->route[id % PVIO_PORTS].word, route.word);
	update_flood(sw, id % PVIO_PORTS);
}

/* A gap in a list of addresses. It matches none, and does not end the list as 0 would. */
#define VACANT (~0ull)

static bool is_listed(const u64 *list, u64 mac)
{
	for (u32 i = 0; i < PVIO_ALLOWED; i++)
		if (list[i] == mac)
			return true;
	return false;
}

/* An address that is on both lists keeps its place, so that none of its frames is dropped. */
static void change_allowed(u64 *now, const u64 *next)
{
	for (u32 i = 0; i < PVIO_ALLOWED; i++)
		if (now[i] && !is_listed(next, now[i]))
			store_once(&now[i], VACANT);
	for (u32 i = 0, at = 0; i < PVIO_ALLOWED && next[i]; i++) {
		if (is_listed(now, next[i]))
			continue;
		while (at < PVIO_ALLOWED - 1 && now[at] && now[at] != VACANT)
			at++;
		store_once(&now[at], next[i]);
	}
}

/* Under traffic too: each word of the rules is then the old one or the new. */
void fastio_port_rule(const struct pvio_view *view, u32 id, const struct pvio_rules *rules)
{
	struct pvio_rules *now = &state_of(view, id)->rules;
	union pvio_ruling *ruling = &view->sw->ruling[id % PVIO_PORTS], next = { .vlan = (u16)rules->vlan };

	for (u32 i = 0; i < PVIO_VLANS / 64; i++)
		next.has |= rules->trunk[i] ? RULE_VLAN | RULE_TRUNK : 0;
	next.has |= (rules->vlan ? RULE_VLAN : 0) | (rules->allowed[0] ? RULE_ALLOWED : 0);
	next.has |= rules->max_addresses ? RULE_ADDRESSES : 0;
	next.has |= rules->frame_cost || rules->byte_cost ? RULE_RATE : 0;
	if (!next.word && !ruling->word)
		return;
	for (u32 i = 0; i < PVIO_VLANS / 64; i++)
		store_once(&now->trunk[i], rules->trunk[i]);
	/* A call that is under way may still go by a list that has been lifted. */
	if (next.has & RULE_ALLOWED)
		change_allowed(now->allowed, rules->allowed);
	store_once(&now->frame_cost, rules->frame_cost);
	store_once(&now->byte_cost, rules->byte_cost);
	store_once(&now->max_addresses, rules->max_addresses);
	/* Pairs with the acquire in ruling_of(). */
	store_release(&ruling->word, next.word);
}

/* Wipes what the ID owes for its rate. */
void fastio_port_forgive(struct pvio_switch *sw, u32 id)
{
	store_once(&sw->account[id % PVIO_PORTS].frames_paid, 0);
	store_once(&sw->account[id % PVIO_PORTS].bytes_paid, 0);
}

void fastio_clock_set(struct pvio_switch *sw, u64 nanoseconds)
{
	store_once(&sw->clock, nanoseconds * PVIO_CLOCK_SCALE);
}

/* Generation 0 takes the port down. */
void fastio_port_publish(struct pvio_switch *sw, u32 id, u32 generation)
{
	id %= PVIO_PORTS;
	clear_shared(sw->flood, id);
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
}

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
	for (u32 i = 0; i < PVIO_PORTS; i++) {
		delivered += load_once(&port->lane[i].frames);
		out->rx_bytes += load_once(&port->lane[i].bytes);
	}
	for (u32 why = 0; why < PVIO_DROPS; why++)
		out->drops[why] = load_once(&port->drops[why]);
	lost = out->drops[PVIO_DROP_LINK_DOWN] + out->drops[PVIO_DROP_REFUSED] +
	       out->drops[PVIO_DROP_TOO_LONG];
	out->rx_frames = returned - MIN(returned, lost);
	out->rx_queued = delivered - MIN(delivered, returned);
	out->calls = load_once(&port->calls);
	out->rx_syncs = load_once(&port->rx_syncs);
	out->tx_frames = load_once(&port->tx_frames);
	out->tx_bytes = load_once(&port->tx_bytes);
	out->tx_syncs = load_once(&port->tx_syncs);
	out->tx_flooded = load_once(&port->tx_flooded);
	out->not_learned = load_once(&port->not_learned);
}

/* For frames that a leader took for the port and could not pass on. */
void fastio_port_drop(const struct pvio_view *view, u32 id, enum pvio_drop why, u32 frames)
{
	count_drops(state_of(view, id), why % PVIO_DROPS, frames);
}

void fastio_monitor_set(struct pvio_switch *sw, u32 index, u32 id, u32 watched)
{
	union pvio_monitor monitor = { .id = (u16)id, .watched = (u16)watched };
	u32 bit = 1u << index % PVIO_MONITORS;

	store_once(&sw->monitors[index % PVIO_MONITORS].word, monitor.word);
	store_once(&sw->monitored, id ? sw->monitored | bit : sw->monitored & ~bit);
}

/*
 * Removes the entries of one port, and all that are more than oldest ticks old.
 * The body only ever counts a port's addresses up, so here they are counted anew.
 */
static void table_sweep(struct pvio_switch *sw, u32 id, u32 oldest)
{
	u32 tick = sw->tick, error[PVIO_PORTS];

	for (u32 i = 0; i < PVIO_PORTS; i++)
		error[i] = load_ordered(&sw->account[i].addresses);
	for (u32 i = 0; i < PVIO_TABLE_ENTRIES; i++) {
		u64 *at = &sw->table[i / TABLE_WAYS][i % TABLE_WAYS];
		u64 entry = load_once(at);

		/* If the entry has changed meanwhile, it was just learned again. */
		if (entry && !((entry_port(entry) == id || entry_age(entry, tick) > oldest) &&
			       replace(at, entry, 0)))
			error[entry_port(entry)]--;
	}
	for (u32 i = 0; i < PVIO_PORTS; i++)
		if (error[i])
			add_shared(&sw->account[i].addresses, -error[i]);
}

void fastio_table_tick(struct pvio_switch *sw, u32 oldest)
{
	add_shared(&sw->tick, 1);
	table_sweep(sw, 0, oldest);
}

void fastio_table_forget(struct pvio_switch *sw, u32 id)
{
	table_sweep(sw, id, PVIO_TICKS);
}

bool fastio_table_read(const struct pvio_switch *sw, u32 index, struct pvio_address *out)
{
	u32 bucket = index / TABLE_WAYS % TABLE_BUCKETS;
	u64 entry = load_once(&sw->table[bucket][index % TABLE_WAYS]);

	if (!entry)
		return false;
	__builtin_memcpy(out->mac, &entry, sizeof(out->mac));
	out->vlan = (u16)(bucket ^ table_bucket(sw, entry & MAC_MASK, 0));
	out->port = (u16)entry_port(entry);
	out->age = (u16)entry_age(entry, load_once(&sw->tick));
	return true;
}
