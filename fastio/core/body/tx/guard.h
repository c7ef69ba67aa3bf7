/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * allow-ip: which IP addresses a port may use, and that it is no DHCP server or router.
 *
 * It judges a private copy of a frame's first bytes, and those are the bytes that are delivered. A
 * frame that a receiver could read in another way than we do is refused: one whose headers go on
 * beyond the copy or in another fragment, or whose offloads would write into them.
 */
#ifndef PVIO_GUARD_H
#define PVIO_GUARD_H

#include "offload.h"

/* The size of the copy: a place in it is masked, and then less than a line is read. */
#define GUARD_ROOM (CHAIN_HEAD + LINE)
#define EXTENSIONS_MAX 8u

enum { ETH_ARP = 0x0806, ETH_MPLS = 0x8847, ETH_MPLS_GROUP = 0x8848, ETH_LONG_LLC = 0x8870 };
enum { ETH_TYPE_MIN = 0x0600, LLC_IP = 0x06, LLC_SNAP = 0xaa };
enum { ARP_LEN = 28, ARP_REQUEST = 1 };
enum { PROTO_ICMP = 1, PROTO_FRAGMENT = 44, PROTO_AH = 51, PROTO_ICMPV6 = 58 };
enum { ICMP_REDIRECT = 5, ICMP_ROUTER = 9 };
enum { MLD_REPORT = 131, MLD_DONE = 132, MLD2_REPORT = 143 };
enum { ND_ROUTER_SOLICIT = 133, ND_ROUTER_ADVERT, ND_SOLICIT, ND_ADVERT, ND_REDIRECT };
enum { ND_ROUTER_SOLICIT_LEN = 8, ND_LEN = 24, ND_SOURCE_MAC = 1, ND_TARGET_MAC = 2 };
enum { DHCP_SERVER = 67, DHCP_CLIENT = 68, DHCP_REQUEST = 1 };
enum { DHCP6_CLIENT = 546, DHCP6_SERVER = 547, DHCP6_RELAY_FORWARD = 12, DHCP6_RELAY_REPLY = 13 };

struct packet {
	const u8 *head; /* GUARD_ROOM bytes */
	u32 len; /* how many of those are the frame's */
	struct pvio_slot offloads;
	bool lists_macs; /* its sender has RULE_ALLOWED */
};

/* What an IP packet is for, which decides the sources that it may have. */
enum purpose {
	FOR_DATA,
	FOR_DHCP, /* a client's message */
	FOR_REPORTING, /* its multicast groups */
	FOR_SERVING,
	FOR_UNKNOWN, /* it cannot be told */
	/* Neighbour discovery. */
	FOR_FINDING_ROUTERS,
	FOR_SOLICITING,
	FOR_ADVERTISING,
};

INLINE const u8 *packet_at(const struct packet *packet, u32 at)
{
	return packet->head + masked(at, CHAIN_HEAD - 1);
}

INLINE bool prefix_has(const union pvio_prefix *shared, const u8 *address)
{
	union pvio_prefix prefix = { .word = load_once(&shared->word) };

	return (*(const loose_u32 *)address & prefix.mask) == prefix.value;
}

INLINE bool lists_ipv4(const struct pvio_rules *rules, const u8 *address)
{
	for (u32 i = 0, count = MIN(load_once(&rules->ipv4_count), PVIO_ALLOWED); i < count; i++)
		if (prefix_has(&rules->ipv4[masked(i, PVIO_ALLOWED - 1)], address))
			return true;
	return false;
}

INLINE bool lists_ipv6(const struct pvio_rules *rules, const u8 *address)
{
	for (u32 i = 0, count = MIN(load_once(&rules->ipv6_count), PVIO_ALLOWED); i < count; i++) {
		const union pvio_prefix *prefix = &rules->ipv6[4 * masked(i, PVIO_ALLOWED - 1)];

		if (prefix_has(prefix + 3, address + 12) && prefix_has(prefix + 2, address + 8) &&
		    prefix_has(prefix + 1, address + 4) && prefix_has(prefix, address))
			return true;
	}
	return false;
}

#define LINK_LOCAL 0x80feull

/* The second half of an IPv6 address that is made from the frame's MAC (RFC 4291, appendix A). */
INLINE u64 own_identifier(const struct packet *packet)
{
	u64 mac = *(const loose_u64 *)(packet->head + 6) & MAC_MASK;

	return ((mac & 0xffffff) ^ 2) | 0xfeffull << 24 | mac >> 24 << 40;
}

/* Any link-local address but one that is made from another MAC. */
INLINE bool may_be_own_link_local(const struct packet *packet, const u8 *address)
{
	const loose_u64 *half = (const loose_u64 *)address;

	return (half[0] & 0xc0ff) == LINK_LOCAL && ((u16)(half[1] >> 24) != 0xfeff || half[1] == own_identifier(packet));
}

/*
 * Neighbour discovery tells others where an address is, so any link-local one would let a port
 * take its router's. It has those on its list, and the one of its MAC.
 */
OUTLINE bool may_announce(const struct pvio_rules *rules, const struct packet *packet, const u8 *address)
{
	const loose_u64 *half = (const loose_u64 *)address;

	return (half[0] == LINK_LOCAL && half[1] == own_identifier(packet)) || lists_ipv6(rules, address);
}

/* Otherwise a port could have the answers to its own requests sent to a neighbour. */
INLINE bool may_name_mac(const struct pvio_port_state *port, const struct packet *packet, const u8 *mac)
{
	return !packet->lists_macs || is_allowed(port, *(const loose_u64 *)mac & MAC_MASK);
}

/* Whether the only offload is a checksum at that place. */
INLINE bool only_sums(const struct packet *packet, u32 at)
{
	const struct pvio_slot *slot = &packet->offloads;

	return !slot->flags || (slot->flags == PVIO_SLOT_CSUM && (u32)slot->csum_start + slot->csum_offset == at);
}

INLINE enum purpose udp_purpose(const struct packet *packet, u32 at, bool ipv6, bool is_fragment)
{
	const struct pvio_slot *slot = &packet->offloads;
	const u8 *udp = packet_at(packet, at);
	u32 server = ipv6 ? DHCP6_SERVER : DHCP_SERVER, client = ipv6 ? DHCP6_CLIENT : DHCP_CLIENT;

	if (packet->len < at + 4 || (slot->flags && (u32)slot->csum_start + slot->csum_offset < at + 4))
		return FOR_UNKNOWN;
	/* Clients take an answer from any port. */
	if (get_16(udp) == server || get_16(udp + 2) == client)
		return FOR_SERVING;
	if (likely(get_16(udp + 2) != server))
		return FOR_DATA;
	if (is_fragment || packet->len <= at + UDP_LEN || !only_sums(packet, at + UDP_CSUM))
		return FOR_UNKNOWN;
	/* A relay listens on the servers' port, and would pass an answer on. */
	if (ipv6 ? udp[UDP_LEN] == DHCP6_RELAY_FORWARD || udp[UDP_LEN] == DHCP6_RELAY_REPLY :
		   udp[UDP_LEN] != DHCP_REQUEST)
		return FOR_SERVING;
	return FOR_DHCP;
}

INLINE enum purpose icmp_purpose(const struct packet *packet, u32 at, bool ipv6, bool is_fragment)
{
	u32 type = *packet_at(packet, at);

	if (packet->len < at + 4 || !only_sums(packet, at + 2))
		return FOR_UNKNOWN;
	if (!ipv6)
		return type == ICMP_REDIRECT || type == ICMP_ROUTER ? FOR_SERVING : FOR_DATA;
	if (type == ND_ROUTER_ADVERT || type == ND_REDIRECT)
		return FOR_SERVING;
	/* RFC 6980. */
	if (type == ND_ROUTER_SOLICIT || type == ND_SOLICIT || type == ND_ADVERT)
		return is_fragment	  ? FOR_UNKNOWN :
		       type == ND_SOLICIT ? FOR_SOLICITING :
		       type == ND_ADVERT  ? FOR_ADVERTISING : FOR_FINDING_ROUTERS;
	if (type == MLD_REPORT || type == MLD_DONE || type == MLD2_REPORT)
		return FOR_REPORTING;
	return FOR_DATA;
}

/* What follows the IP headers of a packet. */
struct transport {
	u32 protocol;
	u32 at, end; /* the second is where the IP header says that the packet ends */
	bool is_fragment, is_first;
};

/* Fragments start at multiples of 8 bytes, so no later one can overwrite the ports or the type. */
INLINE enum purpose purpose_of(const struct packet *packet, struct transport it, bool ipv6)
{
	if (packet->offloads.flags && (it.is_fragment || packet->offloads.csum_start < it.at))
		return FOR_UNKNOWN;
	if (!it.is_first)
		return FOR_DATA;
	if (it.is_fragment && it.end < it.at + 8)
		return FOR_UNKNOWN;
	if (it.protocol == PROTO_UDP)
		return udp_purpose(packet, it.at, ipv6, it.is_fragment);
	if (it.protocol == (ipv6 ? PROTO_ICMPV6 : PROTO_ICMP))
		return icmp_purpose(packet, it.at, ipv6, it.is_fragment);
	return FOR_DATA;
}

INLINE enum pvio_drop judgement(enum purpose purpose, bool has_its_address)
{
	if (unlikely(purpose == FOR_SERVING))
		return PVIO_DROP_SERVER_NOT_ALLOWED;
	return has_its_address && purpose != FOR_UNKNOWN ? NO_DROP : PVIO_DROP_IP_NOT_ALLOWED;
}

INLINE enum pvio_drop judge_ipv4(const struct pvio_rules *rules, const struct packet *packet, u32 at)
{
	const u8 *ip = packet_at(packet, at);
	u32 fragment = get_16(ip + 6) & IPV4_FRAGMENT;
	struct transport next = { ip[9], at + (ip[0] & 15u) * 4, at + get_16(ip + 2), fragment, !(fragment & 0x1fff) };
	enum purpose purpose;

	if (packet->len < at + IPV4_LEN || ip[0] < 0x45 || ip[0] > 0x4f)
		return PVIO_DROP_IP_NOT_ALLOWED;
	purpose = purpose_of(packet, next, false);
	return judgement(purpose, lists_ipv4(rules, ip + 12) || (purpose == FOR_DHCP && !*(const loose_u32 *)(ip + 12)));
}

/* IANA's list of extension headers, but for ESP, which hides what follows it from its receiver too. */
INLINE bool is_extension(u32 protocol)
{
	return protocol == 0 || protocol == 43 || protocol == PROTO_FRAGMENT || protocol == PROTO_AH ||
	       protocol == 60 || protocol == 135 || protocol == 139 || protocol == 140 || protocol == 253 ||
	       protocol == 254;
}

/* A header after the fragment header could be overwritten by another fragment, so none may be there. */
OUTLINE bool skip_extensions(const struct packet *packet, struct transport *next)
{
	for (u32 i = 0; next->is_first && is_extension(next->protocol); i++) {
		const u8 *header = packet_at(packet, next->at);

		if (i == EXTENSIONS_MAX || next->is_fragment || packet->len < next->at + 8)
			return false;
		if (next->protocol == PROTO_FRAGMENT) {
			next->is_fragment = true;
			next->is_first = get_16(header + 2) < 8;
			next->at += 8;
		} else {
			next->at += next->protocol == PROTO_AH ? (header[1] + 2u) * 4 : (header[1] + 1u) * 8;
		}
		next->protocol = header[0];
	}
	return true;
}

INLINE bool is_unspecified(const u8 *address)
{
	return !(((const loose_u64 *)address)[0] | ((const loose_u64 *)address)[1]);
}

/*
 * For a message of neighbour discovery from at to end. It must lie whole in the copy, since its
 * options give MAC addresses. A length of 0 is refused too: Linux then takes the rest of the frame.
 */
OUTLINE bool may_discover(const struct pvio_port_state *port, const struct packet *packet, const u8 *source,
			  enum purpose purpose, u32 at, u32 end)
{
	const struct pvio_rules *rules = &port->rules;
	const u8 *target = packet_at(packet, at) + 8;
	bool gives_mac = false;

	at += purpose == FOR_FINDING_ROUTERS ? ND_ROUTER_SOLICIT_LEN : ND_LEN;
	while (at < end && at < CHAIN_HEAD) {
		const u8 *option = packet_at(packet, at);
		bool is_mac = option[0] == ND_SOURCE_MAC || option[0] == ND_TARGET_MAC;

		if (!option[1] || (is_mac && !may_name_mac(port, packet, option + 2)))
			return false;
		gives_mac |= is_mac;
		at += option[1] * 8u;
	}
	if (at != end || end > packet->len)
		return false;
	if (purpose == FOR_ADVERTISING)
		return may_announce(rules, packet, source) && may_announce(rules, packet, target);
	/* Duplicate detection for a neighbour's new address would make it give that up. */
	if (is_unspecified(source))
		return purpose == FOR_FINDING_ROUTERS || may_be_own_link_local(packet, target) || lists_ipv6(rules, target);
	return may_announce(rules, packet, source) ||
	       ((purpose == FOR_FINDING_ROUTERS || !gives_mac) && may_be_own_link_local(packet, source));
}

INLINE enum pvio_drop judge_ipv6(const struct pvio_port_state *port, const struct packet *packet, u32 at)
{
	const u8 *ip = packet_at(packet, at), *source = ip + 8;
	struct transport next = { ip[6], at + IPV6_LEN, at + IPV6_LEN + get_16(ip + 4), false, true };
	enum purpose purpose;

	if (packet->len < at + IPV6_LEN || ip[0] >> 4 != 6 ||
	    (unlikely(is_extension(next.protocol)) && !skip_extensions(packet, &next)))
		return PVIO_DROP_IP_NOT_ALLOWED;
	purpose = purpose_of(packet, next, true);
	if (unlikely(purpose >= FOR_FINDING_ROUTERS))
		return judgement(purpose, may_discover(port, packet, source, purpose, next.at, next.end));
	return judgement(purpose, lists_ipv6(&port->rules, source) ||
					  (purpose != FOR_DATA && may_be_own_link_local(packet, source)) ||
					  (purpose == FOR_REPORTING && is_unspecified(source)));
}

/* A request from 0.0.0.0 asks whether its target is free, and so lays claim to that (RFC 5227). */
INLINE bool may_send_arp(const struct pvio_port_state *port, const struct packet *packet, u32 at)
{
	const u8 *arp = packet_at(packet, at);
	bool asks_if_free = get_16(arp + 6) == ARP_REQUEST && !*(const loose_u32 *)(arp + 14);

	return packet->len >= at + ARP_LEN && !packet->offloads.flags && get_16(arp + 2) == ETH_IPV4 && arp[4] == 6 &&
	       arp[5] == 4 && may_name_mac(port, packet, arp + 8) && lists_ipv4(&port->rules, arp + (asks_if_free ? 24 : 14));
}

/* Other protocols pass, unless some hosts would find IP or ARP in them. */
INLINE bool may_hide_ip(const struct packet *packet, u32 type, u32 at)
{
	u32 service = *packet_at(packet, at) & ~1u;

	if (packet->offloads.flags && packet->offloads.csum_start <= at)
		return true;
	if (type < ETH_TYPE_MIN || type == ETH_LONG_LLC)
		return packet->len <= at || service == LLC_SNAP || service == LLC_IP;
	return is_tag(type) || type == 0x9200 || type == 0x9300 || type == ETH_MPLS || type == ETH_MPLS_GROUP;
}

/* For a port with RULE_IP. With too few of a frame's bytes it may refuse it, but never passes it wrongly. */
OUTLINE enum pvio_drop judge_ip(const struct pvio_port_state *port, const struct packet *packet)
{
	u32 at = PVIO_FRAME_MIN, type = get_16(packet->head + VLAN_AT);

	for (u32 tags = 0; tags < TAGS_MAX && is_tag(type) && packet->len >= at + VLAN_LEN; tags++) {
		type = get_16(packet_at(packet, at) + 2);
		at += VLAN_LEN;
	}
	if (type == ETH_IPV4)
		return judge_ipv4(&port->rules, packet, at);
	if (type == ETH_IPV6)
		return judge_ipv6(port, packet, at);
	return judgement(FOR_DATA, type == ETH_ARP ? may_send_arp(port, packet, at) : !may_hide_ip(packet, type, at));
}

/* A sender with allow-ip, and GUARD_ROOM bytes in which to judge its plain frames. */
struct guard {
	const struct sender *sender;
	struct line *head;
};

/* Whether a frame's first line shows that it is allowed. The copy that was judged stays in the guard's head. */
INLINE bool guard_passes(const struct guard *guard, struct line line, u32 len)
{
	const struct pvio_port_state *port = guard->sender->port;

	guard->head[0] = line;
	/* From here on the compiler must use the copy, and cannot read the slab again. */
	in_order();

	const struct packet packet = {
		.head = (const u8 *)guard->head, .len = MIN(len, LINE), .lists_macs = guard->sender->ruling.has & RULE_ALLOWED
	};

#ifdef __AVX2__
	/* What judge_ip() does for untagged IP, with no call and with each place known. */
	if (get_16(packet.head + VLAN_AT) == ETH_IPV4)
		return judge_ipv4(&port->rules, &packet, PVIO_FRAME_MIN) == NO_DROP;
	if (get_16(packet.head + VLAN_AT) == ETH_IPV6)
		return judge_ipv6(port, &packet, PVIO_FRAME_MIN) == NO_DROP;
#endif
	return judge_ip(port, &packet) == NO_DROP;
}

#endif
