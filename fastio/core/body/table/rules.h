/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What a port may send and receive. The headers here are private copies. */
#ifndef PVIO_RULES_H
#define PVIO_RULES_H

#include "table.h"

enum { ETH_CTAG = 0x8100, ETH_STAG = 0x88a8, ETH_OLD_STAG = 0x9100 };

/* The port whose frames are classified, as it stood at the start of the call. */
struct sender {
	const struct pvio_view *view;
	struct pvio_switch *sw;
	struct pvio_port_state *port;
	union pvio_route route;
	union pvio_ruling ruling;
	u32 id;
	u64 stamp; /* its entries in the table, less the address, if they were seen in this tick */
};

/* A port's rules. Its state may be read only if it is reachable. */
struct receiver {
	struct pvio_port_state *port;
	union pvio_ruling ruling;
};

INLINE u64 header_to(struct header header)
{
	return header.low & MAC_MASK;
}

INLINE u64 header_from(struct header header)
{
	return (header.low >> 48 | header.high << 16) & MAC_MASK;
}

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

/* We do not switch by these, but another switch might. */
INLINE bool is_service_tag(u32 type)
{
	return type == ETH_STAG || type == ETH_OLD_STAG;
}

INLINE bool is_tag(u32 type)
{
	return type == ETH_CTAG || is_service_tag(type);
}

INLINE bool is_wired(const struct sender *sender)
{
	return sender->route.role == PVIO_ROLE_WIRED;
}

INLINE bool has_vlan_setting(union pvio_ruling ruling)
{
	return ruling.has & (RULE_VLAN | RULE_ALL_VLANS);
}

INLINE u32 frame_vlan(const struct sender *sender, struct header header)
{
	return header_vlan(header) ?: sender->ruling.vlan & VLAN_MASK;
}

INLINE u32 frame_domain(const struct sender *sender, struct header header)
{
	if (has_vlan_setting(sender->ruling))
		return frame_vlan(sender, header);
	if (likely(!is_tag(header_type(header))))
		return 0;
	return header_vlan(header) || header_type(header) != ETH_CTAG ?
		       PVIO_APART + header_vlan(header) : 0;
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

INLINE struct receiver receiver_of(const struct pvio_view *view, u32 id)
{
	return (struct receiver){ state_of(view, id), ruling_of(view->sw, id) };
}

/* For a port with RULE_VLAN. */
INLINE bool has_vlan(union pvio_ruling ruling, const struct pvio_port_state *port, u32 vlan)
{
	return vlan && (vlan == ruling.vlan ||
			((ruling.has & RULE_TRUNK) && has_bit(port->rules.trunk, vlan % PVIO_VLANS)));
}

INLINE bool has_domain(struct receiver it, u32 domain)
{
	if (!has_vlan_setting(it.ruling))
		return !domain || domain >= PVIO_APART;
	return domain < PVIO_APART &&
	       (!(it.ruling.has & RULE_VLAN) || has_vlan(it.ruling, it.port, domain));
}

INLINE bool is_blocked(union pvio_ruling ruling, const struct pvio_port_state *port, u32 domain)
{
	return unlikely(ruling.has & RULE_BLOCKED) && has_bit(port->rules.blocked, domain % PVIO_DOMAINS);
}

INLINE bool breaks_vlan_rule(const struct sender *sender, struct header header)
{
	return (sender->ruling.has & RULE_VLAN) &&
	       (!has_vlan(sender->ruling, sender->port, frame_vlan(sender, header)) ||
		is_service_tag(header_type(header)));
}

/* For a port with RULE_ALLOWED. */
INLINE bool is_allowed(const struct pvio_port_state *port, u64 mac)
{
	for (u32 i = 0; i < PVIO_ALLOWED; i++) {
		u64 allowed = load_once(&port->rules.allowed[i]);

		if (!allowed || allowed == mac)
			return allowed;
	}
	return false;
}

INLINE bool is_isolated_from(const struct sender *sender, u32 receiver)
{
	return unlikely(sender->ruling.has & RULE_ISOLATED) && (ruling_of(sender->sw, receiver).has & RULE_ISOLATED);
}

/* How a frame reaches a receiver. The forms after FORM_SAME have its tags rewritten. */
enum form { FORM_NONE, FORM_SAME, FORM_UNTAGGED, FORM_TAGGED, FORM_PRIORITY };

/*
 * No VLAN's tag passes between a port with a VLAN setting and one with none. Wires and dumps are
 * exempt, since the operator has named both of their ends. The receiver must be reachable.
 */
INLINE enum form form_for(const struct sender *sender, struct header header, u32 id,
			  struct receiver to)
{
	u32 vlan = frame_vlan(sender, header), type = header_type(header);

	if (sender->ruling.has & to.ruling.has & RULE_ISOLATED)
		return FORM_NONE;
	if (has_vlan_setting(sender->ruling) != has_vlan_setting(to.ruling) && !is_wired(sender) &&
	    load_once(&sender->sw->route[id % PVIO_PORTS].role) != PVIO_ROLE_WIRED) {
		if (vlan || (to.ruling.has & RULE_VLAN) || is_service_tag(type))
			return FORM_NONE;
		/* A priority tag may hide a VLAN's tag. */
		return type == ETH_CTAG ? FORM_PRIORITY : FORM_SAME;
	}
	if (to.ruling.has & RULE_VLAN) {
		if (!has_vlan(to.ruling, to.port, vlan))
			return FORM_NONE;
		if (vlan == to.ruling.vlan)
			return type == ETH_CTAG ? FORM_UNTAGGED : FORM_SAME;
	}
	return header_vlan(header) == vlan ? FORM_SAME : FORM_TAGGED;
}

/* Whether frames between the two must be looked at one by one. */
INLINE bool is_filtered(const struct sender *sender, u32 receiver)
{
	u32 from = sender->ruling.has, to = ruling_of(sender->sw, receiver).has;

	return unlikely(((from | to) & (RULE_VLAN | RULE_BLOCKED)) | ((from ^ to) & RULE_ALL_VLANS) |
			(from & to & RULE_ISOLATED));
}

#endif
