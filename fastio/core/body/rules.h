/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What a tenant's port may send and receive. The headers here are private copies. */
#ifndef PVIO_RULES_H
#define PVIO_RULES_H

#include "table.h"

enum { ETH_CTAG = 0x8100, ETH_STAG = 0x88a8, ETH_OLD_STAG = 0x9100 };

/* The port whose frames are classified, as it stood at the start of the call. */
struct sender {
	struct pvio_switch *sw;
	struct pvio_port_state *port;
	union pvio_route route;
	union pvio_ruling ruling;
	u32 id;
};

INLINE u32 header_type(struct header header)
{
	return __builtin_bswap16((u16)(header.high >> 32));
}

/* 0 for a frame with no tag, or with a priority alone. */
INLINE u32 header_vlan(struct header header)
{
	u32 tag = __builtin_bswap32((u32)(header.high >> 32));

	return tag >> 16 == ETH_CTAG ? tag & VLAN_MASK : 0;
}

INLINE bool is_tag(u32 type)
{
	return type == ETH_CTAG || type == ETH_STAG || type == ETH_OLD_STAG;
}

INLINE u32 frame_vlan(const struct sender *sender, struct header header)
{
	return header_vlan(header) ?: sender->ruling.vlan & VLAN_MASK;
}

/* For a port with RULE_VLAN. */
INLINE bool has_vlan(union pvio_ruling ruling, const struct pvio_port_state *port, u32 vlan)
{
	return vlan && (vlan == ruling.vlan ||
			((ruling.has & RULE_TRUNK) &&
			 (load_once(&port->rules.trunk[vlan % PVIO_VLANS / 64]) & BIT(vlan))));
}

INLINE bool is_allowed(const struct pvio_port_state *port, u64 mac)
{
	for (u32 i = 0; i < PVIO_ALLOWED; i++) {
		u64 allowed = load_once(&port->rules.allowed[i]);

		if (!allowed || allowed == mac)
			return allowed;
	}
	return false;
}

/* The rule that a frame from that address breaks, or NO_DROP. */
INLINE enum pvio_drop broken_rule(const struct sender *sender, struct header header, u64 from)
{
	u32 type = header_type(header);

	/* Another switch might go by a kind of tag that we pass over. */
	if ((sender->ruling.has & RULE_VLAN) &&
	    (!has_vlan(sender->ruling, sender->port, frame_vlan(sender, header)) ||
	     (is_tag(type) && type != ETH_CTAG)))
		return PVIO_DROP_WRONG_VLAN;
	if ((sender->ruling.has & RULE_ALLOWED) && !is_allowed(sender->port, from))
		return PVIO_DROP_NOT_ALLOWED;
	return NO_DROP;
}

/* How a frame reaches a receiver. */
enum form { FORM_NONE, FORM_SAME, FORM_UNTAGGED, FORM_TAGGED };

/* A port with no VLAN rule has them all, with their tags. The port must be reachable. */
INLINE enum form form_for(const struct sender *sender, struct header header,
			  union pvio_ruling ruling, const struct pvio_port_state *port)
{
	u32 vlan = frame_vlan(sender, header);

	if (ruling.has & RULE_VLAN) {
		if (!has_vlan(ruling, port, vlan))
			return FORM_NONE;
		if (vlan == ruling.vlan)
			return header_type(header) == ETH_CTAG ? FORM_UNTAGGED : FORM_SAME;
	}
	return header_vlan(header) == vlan ? FORM_SAME : FORM_TAGGED;
}

INLINE union pvio_ruling ruling_of(const struct pvio_switch *sw, u32 id)
{
#ifdef PVIO_UNRULED
	return (void)sw, (void)id, (union pvio_ruling){ .word = 0 };
#else
	/* Pairs with the release in fastio_port_rule(). */
	return (union pvio_ruling){ .word = load_acquire(&sw->ruling[id % PVIO_PORTS].word) };
#endif
}

/* Whether frames between the two must be looked at one by one. */
INLINE bool has_vlans(const struct sender *sender, u32 receiver)
{
	return unlikely((sender->ruling.has | ruling_of(sender->sw, receiver).has) & RULE_VLAN);
}

#endif
