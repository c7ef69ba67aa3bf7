/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Learning a frame's source: which port may have an address, and what it displaces. */
#ifndef PVIO_LEARN_H
#define PVIO_LEARN_H

#include "loop.h"

INLINE u32 listed_bucket(const struct pvio_switch *sw, u64 mac)
{
	return table_bucket(sw, mac, 0) % LISTED_BUCKETS;
}

INLINE bool lists(struct receiver it, u64 mac)
{
	return (it.ruling.has & RULE_ALLOWED) && is_allowed(it.port, mac);
}

/* Whether some port in that domain, whose link is up, has the address on its list. */
OUTLINE bool is_reserved(const struct pvio_view *view, u64 mac, u32 domain)
{
	const u64 *ports = view->sw->listed_by[listed_bucket(view->sw, mac)];

	for (u32 id = next_bit(ports, PVIO_PORTS, 0); id < PVIO_PORTS;
	     id = next_bit(ports, PVIO_PORTS, id + 1)) {
		struct receiver it = receiver_of(view, id);

		if (has_bit(view->sw->live, id) && is_reachable(view, id) && has_domain(it, domain) &&
		    lists(it, mac))
			return true;
	}
	return false;
}

/* 00:00:5e:00:01:xx or 02:xx (RFC 5798, 7.3). */
INLINE bool is_virtual_router(u64 mac)
{
	u64 prefix = mac & MAC_MASK >> 8;

	return prefix == 0x01005e0000ull || prefix == 0x02005e0000ull;
}

/*
 * A VRRP master sends every second. One that has stopped has handed over, perhaps to a router
 * behind an uplink, which cannot list the address.
 */
INLINE bool is_retired_router(u64 entry, u32 tick)
{
	return is_virtual_router(entry) && entry_age(entry, tick) > 1;
}

/* The way that has the address, with its entry in *entry; or TABLE_WAYS. */
INLINE u32 way_of(const u64 *bucket, u64 mac, u64 *entry)
{
	for (u32 way = 0; way < TABLE_WAYS; way++) {
		u64 found = load_once(&bucket[way]);

		if ((found & MAC_MASK) == mac) {
			*entry = found;
			return way;
		}
	}
	return TABLE_WAYS;
}

INLINE bool is_at_cap(const struct sender *sender)
{
	return (sender->ruling.has & RULE_ADDRESSES) &&
	       entries_of(sender->sw, sender->id) > load_once(&sender->port->rules.max_addresses) - 1;
}

/* For an address that is new, has moved, or has not been seen in this tick. */
COLD void learn_anew(const struct sender *sender, u64 mac, u32 domain)
{
	struct pvio_switch *sw = sender->sw;
	u32 tick = load_once(&sw->tick);
	u64 *bucket = sw->table[table_bucket(sw, mac, domain)], old = 0;
	u32 way = way_of(bucket, mac, &old);
	bool ours = entry_port(old) == sender->id;

	if (domain > PVIO_APART && !has_bit(sender->port->tags, domain % PVIO_VLANS))
		set_shared(sender->port->tags, domain % PVIO_VLANS);
	/* A sender with a list has been checked against it. */
	if (!(sender->ruling.has & RULE_ALLOWED) && is_reserved(sender->view, mac, domain)) {
		add_shared(&sender->port->address_conflicts, 1);
		if (!ours && is_retired_router(old, tick))
			record_move(sender, old, domain);
		report_move(sender, domain);
		if (ours || is_retired_router(old, tick))
			table_replace(sw, &bucket[way % TABLE_WAYS], old, 0);
		return;
	}
	if (old && !ours) {
		record_move(sender, old, domain);
		report_move(sender, domain);
	}
	if (!ours && is_at_cap(sender)) {
		/* It has left the port that has the entry. */
		if (old)
			table_replace(sw, &bucket[way % TABLE_WAYS], old, 0);
		way = TABLE_WAYS;
	} else if (!old) {
		way = table_make_room(sw, bucket, sender->id, &old);
	}
	if (way < TABLE_WAYS) {
		/* If the last master's link has gone down, its entry went too, and no move shows the failover. */
		if ((old & MAC_MASK) != mac && is_virtual_router(mac)) {
			record_move(sender, mac, domain);
			alert_daemon(sw);
		}
		table_replace(sw, &bucket[way], old, entry_make(mac, sender->id, tick));
	} else {
		add_shared(&sender->port->not_learned, 1);
		report_domain(sender, domain);
	}
}

INLINE void learn(const struct sender *sender, u64 mac, u32 domain)
{
	const struct pvio_switch *sw = sender->sw;
	const u64 *bucket = sw->table[table_bucket(sw, mac, domain)];

	if (unlikely(!bucket_has(bucket, mac | sender->stamp)))
		learn_anew(sender, mac, domain);
}

#endif
