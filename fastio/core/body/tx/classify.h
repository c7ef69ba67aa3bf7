/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The first half of the body: where a frame goes. It sees only a private copy of the header. */
#ifndef PVIO_CLASSIFY_H
#define PVIO_CLASSIFY_H

#include "copy.h"
#include "../table/learn.h"

/* A verdict is a port's ID or one of these. */
#define VERDICT_FLOOD PVIO_PORTS
#define VERDICT_DROP(why) (VERDICT_FLOOD + 1 + (why))

INLINE bool is_group(u64 mac)
{
	return mac & 1;
}

/*
 * An entry can outlive its port's link, VLAN or place in the switch: the daemon's flush comes a
 * moment later, and a call that began before the change may learn the address again.
 */
INLINE bool is_stale(const struct sender *sender, u32 owner, u32 domain)
{
	struct receiver to;

	if (unlikely(!has_bit(sender->sw->live, owner)))
		return true;
	if (!is_filtered(sender, owner) && likely(!domain))
		return false;
	to = receiver_of(sender->view, owner);
	return is_reachable(sender->view, owner) &&
	       (!has_domain(to, domain) || is_blocked(to.ruling, to.port, domain));
}

/* As a Linux bridge with STP off: of the reserved groups only BPDUs cross, and pause frames teach nothing. */
INLINE u32 classify_group(const struct sender *sender, u64 to, u64 from, u32 domain)
{
	if (likely(to != MAC_PAUSE))
		learn(sender, from, domain);
	if (unlikely((to & MAC_LINK_LOCAL_MASK) == MAC_BPDU) && to != MAC_BPDU)
		return VERDICT_DROP(PVIO_DROP_LINK_LOCAL);
	return VERDICT_FLOOD;
}

INLINE u32 unless_isolated(const struct sender *sender, u32 receiver)
{
	return is_isolated_from(sender, receiver) ? VERDICT_DROP(PVIO_DROP_ISOLATED) : receiver;
}

INLINE u32 classify_in(const struct sender *sender, struct header header, u32 domain)
{
	u64 to = header_to(header), from = header_from(header);
	bool probe = is_probe(sender, to, from);
	u32 owner;

	if (unlikely(sender->ruling.has)) {
		if (sender->ruling.has & RULE_MIRROR)
			return VERDICT_DROP(PVIO_DROP_MIRROR);
		if (breaks_vlan_rule(sender, header))
			return VERDICT_DROP(PVIO_DROP_WRONG_VLAN);
		/* The frames that circle in a loop may be from an address that the port allows. */
		if ((sender->ruling.has & RULE_ALLOWED) && !probe && !is_allowed(sender->port, from))
			return VERDICT_DROP(PVIO_DROP_NOT_ALLOWED);
	}
	if (is_wired(sender))
		return unless_isolated(sender, sender->route.peer % PVIO_PORTS);
	if (unlikely(is_group(from) || !from))
		return VERDICT_DROP(PVIO_DROP_BAD_SOURCE);
	if (unlikely(probe)) {
		report_probe(sender, to, domain);
		return VERDICT_DROP(PVIO_DROP_PROBE);
	}
	if (is_blocked(sender->ruling, sender->port, domain))
		return passes_block(to, &sender->port->bpdus_in) ? VERDICT_FLOOD :
								   VERDICT_DROP(PVIO_DROP_BLOCKED);
	if (unlikely(is_group(to)))
		return classify_group(sender, to, from, domain);
	learn(sender, from, domain);
	owner = table_find(sender->sw, to, domain);
	/* Another switch takes a frame to its own source, if that comes back, for a sign of a loop. */
	if (owner == sender->id || to == from)
		return VERDICT_DROP(PVIO_DROP_SAME_PORT);
	return is_stale(sender, owner, domain) ? VERDICT_FLOOD : unless_isolated(sender, owner);
}

/* Learns the source, and gives the verdict for the destination. */
INLINE u32 classify(const struct sender *sender, struct header header)
{
	/* The same work, told apart so that the compiler can leave out what rules and tags need. */
	if (likely(!sender->ruling.has && !is_tag(header_type(header))))
		return classify_in(sender, header, 0);
	return classify_in(sender, header, frame_domain(sender, header));
}

#endif
