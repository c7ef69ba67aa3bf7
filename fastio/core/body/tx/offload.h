/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Checksum and segmentation offloads, with virtio-net's meaning (virtio 1.2,
 * 5.1.6.2): checking what a slot claims, and doing the work for a receiver that
 * will not.
 */
#ifndef PVIO_OFFLOAD_H
#define PVIO_OFFLOAD_H

#include "chain.h"
#include "../table/rules.h"
#include "writer.h"

/* So that a place in them fits 16 bits, also once a tag has been put in. */
#define HEADERS_MAX (0xffffu - VLAN_LEN)
/* Before the IP header of a frame that stands for segments. */
#define TAGS_MAX 8u
/* Linux refuses a UDP frame of more segments: UDP_MAX_SEGMENTS, which later kernels have doubled. */
#define LINUX_UDP_SEGMENTS 64u
/* Linux 7.3 forwards no frame from a TAP whose segments add up to this many bytes. */
#define LINUX_WIRE_BYTES (1u << 20)
/* And this size, which it uses as a mark: GSO_BY_FRAGS. */
#define LINUX_BY_FRAGS 0xffffu
/* After the smallest IP header, so that no checksum lands on the bytes that were classified. */
#define CSUM_START_MIN 34u
/* The switch cuts smaller segments itself, so that a card need pad none but the last. */
#define CARD_SEGMENT_MIN 64u
/* In an IPv4 header: more fragments follow, or the offset of this one. */
#define IPV4_FRAGMENT 0x3fffu

enum { ETH_IPV4 = 0x0800, ETH_IPV6 = 0x86dd };
enum { IPV4_LEN = 20, IPV6_LEN = 40, TCP_LEN = 20, UDP_LEN = 8 };
enum { PROTO_TCP = 6, PROTO_UDP = 17, TCP_CSUM = 16, UDP_CSUM = 6 };
enum { TCP_FIN = 0x01, TCP_PSH = 0x08, TCP_CWR = 0x80 };

INLINE u32 get_16(const u8 *p)
{
	return (u32)p[0] << 8 | p[1];
}

INLINE void put_16(u8 *p, u32 value)
{
	p[0] = (u8)(value >> 8);
	p[1] = (u8)value;
}

INLINE u32 sum_fold(u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return (u32)((sum & 0xffff) + (sum >> 16));
}

/* RFC 1071, which also shows that the byte order can be put right at the end. */
OUTLINE u32 sum_bytes(const u8 *p, u16 len)
{
	const loose_u32 *words = (const loose_u32 *)p;
	u64 sum = 0;

	for (u32 i = 0; i < len / 4u; i++)
		sum += words[i];
	for (u32 at = len & ~3u; at < len; at++)
		sum += (u64)p[at] << at % 4 * 8;
	return __builtin_bswap16((u16)sum_fold(sum));
}

/* frame is the receiver's copy: if it meddles meanwhile, it spoils only its own checksum. */
INLINE void checksum_finish(u8 *frame, u32 len, const struct pvio_slot *slot)
{
	u32 sum = ~sum_bytes(frame + slot->csum_start, (u16)(len - slot->csum_start)) & 0xffff;

	/* In UDP, 0 means that there is no checksum. */
	put_16(frame + slot->csum_start + slot->csum_offset,
	       !sum && slot->csum_offset == UDP_CSUM ? 0xffff : sum);
}

INLINE bool is_udp(const struct pvio_slot *slot)
{
	return (slot->flags & PVIO_SLOT_GSO_MASK) == PVIO_SLOT_GSO_UDP;
}

/* The longest frame that a receiver without offloads would get. */
INLINE u32 longest_segment(const struct chain *chain)
{
	const struct pvio_slot *slot = &chain->first.is;

	return slot->flags & PVIO_SLOT_GSO_MASK ? MIN(chain->len, (u32)chain->payload_at + slot->gso_size) :
						  chain->len;
}

/* IPv6's extension headers can put the TCP header beyond our copy. */
INLINE u32 tcp_header_len(const struct chain *chain)
{
	u32 at = chain->first.is.csum_start + 12u;
	u32 byte = at < chain->head_len ? chain->head[masked_head(at)] :
					  parts_byte(chain, at - chain->tag_len);

	return byte / 16 * 4;
}

INLINE bool segments_check(struct chain *chain)
{
	struct pvio_slot *slot = &chain->first.is;
	const u8 *head = chain->head;
	u32 kind = slot->flags & PVIO_SLOT_GSO_MASK;
	u32 l4 = slot->csum_start, least = is_udp(slot) ? UDP_LEN : TCP_LEN;
	u32 ip = PVIO_FRAME_MIN, type = get_16(head + ip - 2), payload;

	if (l4 + least > chain->len || !slot->gso_size ||
	    slot->csum_offset != (is_udp(slot) ? UDP_CSUM : TCP_CSUM))
		return false;
	for (u32 tags = 0; tags < TAGS_MAX && is_tag(type); tags++) {
		ip += VLAN_LEN;
		type = get_16(head + ip - 2);
	}
	chain->ipv6 = type == ETH_IPV6;
	if (chain->ipv6) {
		if (kind == PVIO_SLOT_GSO_TCP4 || l4 < ip + IPV6_LEN)
			return false;
	} else if (type != ETH_IPV4 || kind == PVIO_SLOT_GSO_TCP6 || l4 < ip + IPV4_LEN ||
		   l4 != ip + (head[ip] & 15u) * 4) {
		return false;
	}
	payload = l4 + (is_udp(slot) ? UDP_LEN : tcp_header_len(chain));
	if (payload < l4 + least || payload > chain->len || payload > HEADERS_MAX)
		return false;
	chain->ip_at = (u8)ip;
	chain->payload_at = (u16)payload;
	chain->segments = (chain->len - payload + slot->gso_size - 1) / slot->gso_size;
	if (!chain->segments) {
		/* Headers alone: only the checksum is left to do. */
		slot->flags = PVIO_SLOT_CSUM;
		slot->gso_size = 0;
		chain->segments = 1;
	}
	return true;
}

/* Checks the first slot's claims, and leaves in it only what a receiver may see. */
OUTLINE bool offload_check(struct chain *chain)
{
	struct pvio_slot *slot = &chain->first.is;
	u32 start = slot->csum_start + chain->tag_len;

	chain->segments = 1;
	chain->payload_at = chain->ip_at = 0;
	chain->ipv6 = false;
	slot->flags &= (u8) ~(PVIO_SLOT_MORE | PVIO_SLOT_VLAN);
	slot->vlan_tci = 0;
	if (!slot->flags) {
		chain->first.half[1] = 0;
		return true;
	}
	if (!(slot->flags & PVIO_SLOT_CSUM) || start < CSUM_START_MIN || start > HEADERS_MAX ||
	    start + slot->csum_offset + 2 > chain->len || chain->len - start > 0xffff)
		return false;
	slot->csum_start = (u16)start;
	if (slot->flags & PVIO_SLOT_GSO_MASK)
		return segments_check(chain);
	slot->gso_size = 0;
	return !(slot->flags & PVIO_SLOT_GSO_ECN);
}

/* The sum of the pseudo-header, without its length. l4 is a copy of the sender's TCP or UDP header. */
INLINE u32 pseudo_sum(const struct chain *chain, const u8 *l4)
{
	const struct pvio_slot *slot = &chain->first.is;
	const u8 *ip = chain->head + chain->ip_at;
	u32 proto = is_udp(slot) ? PROTO_UDP : PROTO_TCP;

	if (slot->csum_start == chain->ip_at + (chain->ipv6 ? IPV6_LEN : IPV4_LEN))
		return (chain->ipv6 ? sum_bytes(ip + 8, 32) : sum_bytes(ip + 12, 8)) + proto;
	/* A source route or a routing header holds the real destination: start from the sender's sum. */
	return get_16(l4 + slot->csum_offset) + (~(chain->len - slot->csum_start) & 0xffff);
}

/*
 * Turns the receiver's copy of the frame's headers into those of segment n, which is len bytes
 * long. What it reads back from there goes only into that copy.
 */
INLINE void segment_headers(const struct chain *chain, u8 *out, u32 n, u32 len)
{
	const struct pvio_slot *slot = &chain->first.is;
	u8 *ip = out + chain->ip_at, *l4 = out + slot->csum_start;

	if (chain->ipv6) {
		put_16(ip + 4, len - chain->ip_at - IPV6_LEN);
	} else {
		put_16(ip + 2, len - chain->ip_at);
		put_16(ip + 4, get_16(ip + 4) + n);
		put_16(ip + 10, 0);
		put_16(ip + 10, ~sum_bytes(ip, (u16)(slot->csum_start - chain->ip_at)));
	}
	if (is_udp(slot)) {
		put_16(l4 + 4, len - slot->csum_start);
	} else {
		u32 sequence = (get_16(l4 + 4) << 16 | get_16(l4 + 6)) + n * slot->gso_size;
		u32 cleared = (n ? TCP_CWR : 0) | (n + 1 < chain->segments ? TCP_FIN | TCP_PSH : 0);

		put_16(l4 + 4, sequence >> 16);
		put_16(l4 + 6, sequence);
		l4[13] = (u8)(l4[13] & ~cleared);
	}
	put_16(l4 + slot->csum_offset, sum_fold((u64)pseudo_sum(chain, l4) + len - slot->csum_start));
}

INLINE u32 segment_payload(const struct chain *chain, u32 n)
{
	u32 size = chain->first.is.gso_size;

	return MIN(size, chain->len - chain->payload_at - n * size);
}

/* Makes segment n, which has that many bytes of payload. */
INLINE void segment_copy(const struct chain *chain, u8 *out, u32 n, u32 payload)
{
	const struct pvio_slot *slot = &chain->first.is;
	u32 headers = chain->payload_at;

	chain_copy(chain, out, 0, headers);
	chain_copy(chain, out + headers, headers + n * slot->gso_size, payload);
	segment_headers(chain, out, n, headers + payload);
	checksum_finish(out, headers + payload, slot);
}

INLINE void write_segments(struct writer *w, const struct chain *chain)
{
	for (u32 n = 0; n < chain->segments; n++) {
		u32 payload = segment_payload(chain, n);
		u8 *out = writer_reserve(w, chain->payload_at + payload, 0);

		if (out)
			segment_copy(chain, out, n, payload);
	}
}

INLINE u32 offloads_needed(u32 flags)
{
	u32 kind = flags & PVIO_SLOT_GSO_MASK;

	return (flags & PVIO_SLOT_CSUM ? PVIO_OFFLOAD_CSUM : 0) |
	       (flags & PVIO_SLOT_GSO_ECN ? PVIO_OFFLOAD_ECN : 0) |
	       (kind == PVIO_SLOT_GSO_TCP4 ? PVIO_OFFLOAD_TCP4 : 0) |
	       (kind == PVIO_SLOT_GSO_TCP6 ? PVIO_OFFLOAD_TCP6 : 0) |
	       (kind == PVIO_SLOT_GSO_UDP ? PVIO_OFFLOAD_UDP : 0);
}

INLINE bool linux_refuses(const struct chain *chain)
{
	const struct pvio_slot *slot = &chain->first.is;

	return slot->gso_size == LINUX_BY_FRAGS ||
	       ((slot->flags & PVIO_SLOT_GSO_MASK) &&
		(u64)chain->segments * chain->payload_at + chain->len >= LINUX_WIRE_BYTES) ||
	       (is_udp(slot) && (chain->segments > LINUX_UDP_SEGMENTS || (slot->flags & PVIO_SLOT_GSO_ECN)));
}

/*
 * Where the IP header is, or 0 unless the frame is of the plainest kind: TCP or UDP, straight after
 * a whole IP header with no options, behind one tag at most. A card can hang on others.
 */
INLINE u32 card_finds_ip(const struct chain *chain)
{
	const struct pvio_slot *slot = &chain->first.is;
	u32 at = PVIO_FRAME_MIN + (get_16(chain->head + VLAN_AT) == ETH_CTAG ? VLAN_LEN : 0);
	const u8 *ip = chain->head + at;
	bool ipv6 = get_16(ip - 2) == ETH_IPV6, tcp = slot->csum_offset == TCP_CSUM;

	if (slot->csum_start != at + (ipv6 ? IPV6_LEN : IPV4_LEN) ||
	    chain->len < slot->csum_start + (u32)(tcp ? TCP_LEN : UDP_LEN) ||
	    (!tcp && slot->csum_offset != UDP_CSUM) || ip[ipv6 ? 6 : 9] != (tcp ? PROTO_TCP : PROTO_UDP))
		return 0;
	if (!ipv6 && (get_16(ip - 2) != ETH_IPV4 || ip[0] != 0x45 || (get_16(ip + 6) & IPV4_FRAGMENT)))
		return 0;
	if ((slot->flags & PVIO_SLOT_GSO_MASK) &&
	    (slot->gso_size < CARD_SEGMENT_MIN || longest_segment(chain) > NIC_FRAME_MAX))
		return 0;
	return at;
}

/* The slot for a card. Where a sender's has the tag, it has the places of the IP header and of the payload. */
INLINE u64 card_slot(const struct chain *chain)
{
	union slot slot = chain->first;

	slot.is.vlan_tci = (u16)(card_finds_ip(chain) | (u32)(u8)chain->payload_at << 8);
	return slot.half[1];
}

/* A card fills in each segment's lengths, and adds its own to the checksums. */
INLINE void card_headers(const struct chain *chain, u8 *out)
{
	const struct pvio_slot *slot = &chain->first.is;
	u8 *ip = out + chain->ip_at, *l4 = out + slot->csum_start;

	put_16(ip + (chain->ipv6 ? 4 : 2), 0);
	if (!chain->ipv6)
		put_16(ip + 10, 0);
	put_16(l4 + TCP_CSUM, sum_fold(pseudo_sum(chain, l4)));
}

/* Whether the port can take the frame unfinished, as it is. */
INLINE bool takes_whole(const struct pvio_port_state *port, const struct chain *chain)
{
	u32 offloads = load_once(&port->is_mirror) ? 0 : load_once(&port->offloads);

	return !(offloads_needed(chain->first.is.flags) & ~offloads) &&
	       (chain->len <= PVIO_FRAME_MAX || !(chain->first.is.flags & PVIO_SLOT_GSO_MASK)) &&
	       !((offloads & PVIO_OFFLOAD_LINUX) && linux_refuses(chain)) &&
	       !(unlikely(offloads & PVIO_OFFLOAD_CARD) && chain->first.is.flags && !card_finds_ip(chain));
}

/* Writes a checked chain in a form that the receiver accepts. */
OUTLINE void write_chain(struct writer *w, const struct chain *chain)
{
	const struct pvio_slot *slot = &chain->first.is;
	bool finish = !takes_whole(w->port, chain);
	bool for_card = unlikely(load_once(&w->port->offloads) & PVIO_OFFLOAD_CARD) && slot->flags;
	u8 *out;

	if (finish && (slot->flags & PVIO_SLOT_GSO_MASK)) {
		write_segments(w, chain);
		return;
	}
	out = writer_reserve(w, chain->len, finish ? 0 : for_card ? card_slot(chain) : chain->first.half[1]);
	if (!out)
		return;
	chain_copy(chain, out, 0, chain->len);
	if (finish)
		checksum_finish(out, chain->len, slot);
	else if (for_card && (slot->flags & PVIO_SLOT_GSO_MASK))
		card_headers(chain, out);
}

#endif
