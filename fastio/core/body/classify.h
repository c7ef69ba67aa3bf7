/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The first half of the body: where a frame goes. It sees only a private copy of the header. */
#ifndef PVIO_CLASSIFY_H
#define PVIO_CLASSIFY_H

#include "copy.h"
#include "rules.h"

/* A verdict is a port's ID or one of these. */
#define VERDICT_FLOOD PVIO_PORTS
#define VERDICT_DROP(why) (VERDICT_FLOOD + 1 + (why))

INLINE bool is_wired(const struct sender *sender)
{
	return sender->route.role == PVIO_ROLE_WIRED;
}

INLINE bool is_group(u64 mac)
{
	return mac & 1;
}

/* Learns the source, and gives the verdict for the destination. */
INLINE u32 classify(const struct sender *sender, struct header header)
{
	struct pvio_switch *sw = sender->sw;
	u64 to = header.low & MAC_MASK;
	u64 from = (header.low >> 48 | header.high << 16) & MAC_MASK;
	u32 vlan = header_vlan(header), most = 0, owner;

	if (unlikely(sender->ruling.has)) {
		enum pvio_drop why = broken_rule(sender, header, from);

		if (why != NO_DROP)
			return VERDICT_DROP(why);
		vlan = frame_vlan(sender, header);
		most = load_once(&sender->port->rules.max_addresses);
	}
	if (is_wired(sender))
		return sender->route.peer % PVIO_PORTS;
	if (unlikely(is_group(from) || !from))
		return VERDICT_DROP(PVIO_DROP_BAD_SOURCE);
	if (unlikely(!table_learn(sw, from, vlan, sender->id, most)))
		add_shared(&sender->port->not_learned, 1);
	owner = is_group(to) ? 0 : table_find(sw, to, vlan);
	if (owner == sender->id)
		return VERDICT_DROP(PVIO_DROP_SAME_PORT);
	/* A call that began before its port was wired can leave an address behind. */
	if (!owner || load_once(&sw->route[owner].role) == PVIO_ROLE_WIRED)
		return VERDICT_FLOOD;
	return owner;
}

#endif
