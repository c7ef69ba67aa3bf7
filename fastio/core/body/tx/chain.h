/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Reading slots. Any frame can be read as a chain; txsync has a short cut for plain ones. */
#ifndef PVIO_CHAIN_H
#define PVIO_CHAIN_H

#include "copy.h"

/* How much of a frame is copied before it is checked: enough for its tags and its IP header. */
#define CHAIN_HEAD 256u
#define VLAN_AT 12u
#define VLAN_LEN 4u
#define SLOT_KNOWN_FLAGS \
	(PVIO_SLOT_MORE | PVIO_SLOT_CSUM | PVIO_SLOT_VLAN | PVIO_SLOT_GSO_MASK | PVIO_SLOT_GSO_ECN)

union slot {
	struct pvio_slot is;
	u64 half[2];
};

/* A checked private copy of a frame's slots and of its first bytes. */
struct chain {
	struct bounds bounds; /* of its parts; first, as in struct run */
	union slot first;
	u32 len; /* as it is now */
	u32 tag_len; /* by which its head has grown; it wraps below 0 if a tag was taken out */
	u32 head_len;
	u32 parts;
	struct part {
		const u8 *at;
		u32 len;
	} part[PVIO_CHAIN_MAX];
	/* Set by offload_check(). */
	u32 segments;
	u16 payload_at;
	u8 ip_at;
	bool ipv6;
	/* Room for a head twice over, so that no place in one plus a length of one lies outside. */
	u8 head[2 * (CHAIN_HEAD + VLAN_AT + VLAN_LEN)] __attribute__((aligned(8)));
};

/* Leaves any place in a chain's head, and any length of one, as it is. */
INLINE u32 masked_head(u32 at)
{
	return (u32)masked(at, 2 * CHAIN_HEAD - 1);
}

INLINE const u8 *slot_address(const u8 *slab, u32 index)
{
	return slab + SLAB_TX_SLOTS + masked(index, PVIO_RING_SLOTS - 1) * sizeof(union slot);
}

INLINE union slot slot_read(const u8 *slot)
{
	return (union slot){ .half = { load_hostile(slot), load_hostile(slot + 8) } };
}

/*
 * The base-and-bounds check. No offset from a port becomes a pointer without
 * it. An offset below the buffers wraps round to a large one. The slab goes on
 * past SLAB_END, so a copy may read to the end of a line.
 */
INLINE bool in_bounds(u32 offset, u32 len)
{
	return (u64)(offset - SLAB_TX_BUFFERS) + len <= SLAB_END - SLAB_TX_BUFFERS;
}

/* The bytes at an offset that has passed in_bounds(). */
INLINE const u8 *frame_at(const u8 *slab, u32 offset)
{
	return confined(slab_bounds(slab), slab + offset);
}

/* A frame of one slot, with a whole header and nothing left to do. */
INLINE bool looks_plain(union slot slot)
{
	return !slot.is.flags && slot.is.len >= sizeof(struct header) &&
	       slot.is.len <= PVIO_FRAME_MAX;
}

INLINE bool is_plain(union slot slot)
{
	return looks_plain(slot) && in_bounds(slot.is.offset, slot.is.len);
}

/* Where frames come from: a slab's transmit ring, or else pieces that a leader has checked. */
struct source {
	const u8 *slab;
	const struct pvio_piece *pieces;
	struct pvio_bookmark *bookmark; /* with pieces; a ring's is in its port's state */
};

/* Pieces may lie anywhere. It is arithmetic, so that no wrong path can lift a slab's bounds. */
INLINE struct bounds source_bounds(struct source source)
{
	struct bounds bounds = slab_bounds(source.slab);

	bounds.last |= -at_most((u64)source.pieces, 1);
	return bounds;
}

/* Of a frame that stands for no segments. With Linux's largest MTU, a tag takes it over ours. */
INLINE u32 longest_frame(const struct pvio_port_state *port)
{
	return load_once(&port->offloads) & PVIO_OFFLOAD_LINUX ? PVIO_GSO_MAX : PVIO_FRAME_MAX;
}

/* Reads a slot. Returns whether it is in bounds, and if so its bytes in *at. */
INLINE bool source_read(struct source source, u32 index, union slot *slot, const u8 **at)
{
	if (source.pieces) {
		slot->is = source.pieces[index].slot;
		*at = source.pieces[index].at;
		return true;
	}
	*slot = slot_read(slot_address(source.slab, index));
	if (unlikely(!in_bounds(slot->is.offset, slot->is.len)))
		return false;
	*at = source.slab + slot->is.offset;
	return true;
}

INLINE struct header header_read(const u8 *frame)
{
	return (struct header){ load_hostile(frame), load_hostile(frame + 8) };
}

/* Copies len bytes from position at of the frame as it lies in the slab. */
INLINE void parts_walk(const struct chain *chain, u8 *to, u32 at, u32 len, bool to_stack)
{
	for (u32 i = 0, done = 0; i < chain->parts && done < len; i++) {
		struct part part = chain->part[i];
		const u8 *from;
		u32 now;

		if (at >= part.len) {
			at -= part.len;
			continue;
		}
		now = (u32)at_most(len - done, part.len - at);
		from = confined(chain->bounds, part.at + at);
		if (to_stack)
			copy_to_stack(to + done, from, now);
		else
			copy_any(to + masked_len(done), from, now);
		done += now;
		at = 0;
	}
}

OUTLINE void parts_copy(const struct chain *chain, u8 *to, u32 at, u32 len)
{
	parts_walk(chain, to, at, len, false);
}

OUTLINE void parts_copy_to_stack(const struct chain *chain, u8 *to, u32 at, u32 len)
{
	parts_walk(chain, to, at, len, true);
}

/* One byte of the frame as it lies in the slab, or 0 beyond its end. */
OUTLINE u8 parts_byte(const struct chain *chain, u32 at)
{
	for (u32 i = 0; i < chain->parts; i++) {
		struct part part = chain->part[i];

		if (at < part.len)
			return (u8)load_once(confined(chain->bounds, part.at + at));
		at -= part.len;
	}
	return 0;
}

/* Copies part of the frame as it was checked: its head comes from our copy. */
OUTLINE void chain_copy(const struct chain *chain, u8 *to, u32 at, u32 len)
{
	u32 head_len = chain->head_len, ours = 0;

	if (at < head_len) {
		ours = masked_head(MIN(len, head_len - at));
		copy_any(to, chain->head + masked_head(at), ours);
	}
	if (ours < len)
		parts_copy(chain, to + ours, at + ours - chain->tag_len, len - ours);
}

INLINE void put_tag(u8 *head, u32 tci)
{
	*(loose_u32 *)(head + VLAN_AT) = __builtin_bswap32(0x81000000u | tci);
}

INLINE void chain_read_head(struct chain *chain)
{
	u8 *head = chain->head;

	/* A frame may be shorter than the 16 bytes that classify() looks at. */
	head[PVIO_FRAME_MIN] = head[PVIO_FRAME_MIN + 1] = 0;
	chain->head_len = (u32)at_most(chain->len, CHAIN_HEAD);
	if (!chain->tag_len) {
		parts_copy_to_stack(chain, head, 0, chain->head_len);
		return;
	}
	parts_copy_to_stack(chain, head, 0, VLAN_AT);
	put_tag(head, chain->first.is.vlan_tci);
	parts_copy_to_stack(chain, head + VLAN_AT + VLAN_LEN, VLAN_AT,
			    (u32)at_most(chain->head_len - VLAN_AT - VLAN_LEN, CHAIN_HEAD));
}

/*
 * Reads the frame that starts at index, out of the ready slots there, and says
 * in *slots how many it takes. A bad frame is still read to its end, so that it
 * is dropped whole.
 */
OUTLINE enum pvio_drop chain_read(struct chain *chain, struct source source, u32 index, u32 ready,
				  u32 longest, u32 *slots)
{
	enum pvio_drop why = NO_DROP;
	union slot slot;
	u64 len = 0;
	u32 n = 0;

	chain->bounds = source_bounds(source);
	//@ dynamic_split why == NO_DROP;
	do {
		const u8 *at = 0;
		bool inside = source_read(source, index + n, &slot, &at);

		if (!n) {
			chain->first = slot;
			longest = slot.is.flags & PVIO_SLOT_GSO_MASK ? PVIO_GSO_MAX : longest;
		}
		if (n == PVIO_CHAIN_MAX)
			why = PVIO_DROP_BAD_CHAIN;
		if (why != NO_DROP)
			continue;
		//@ split n;
		if (slot.is.flags & ~SLOT_KNOWN_FLAGS)
			why = PVIO_DROP_BAD_FLAGS;
		else if (!slot.is.len || slot.is.len > longest)
			why = PVIO_DROP_BAD_LENGTH;
		else if (!inside)
			why = PVIO_DROP_BAD_OFFSET;
		chain->part[masked(n, PVIO_CHAIN_MAX - 1)] = (struct part){ at, slot.is.len };
		len += slot.is.len;
	} while (++n < ready && (slot.is.flags & PVIO_SLOT_MORE));

	*slots = n;
	if (slot.is.flags & PVIO_SLOT_MORE)
		return PVIO_DROP_BAD_CHAIN;
	if (why != NO_DROP)
		return why;
	chain->tag_len = chain->first.is.flags & PVIO_SLOT_VLAN ? VLAN_LEN : 0;
	//@ split chain->tag_len;
	if (len < PVIO_FRAME_MIN || len + chain->tag_len > longest)
		return PVIO_DROP_BAD_LENGTH;
	chain->parts = n;
	chain->len = (u32)len + chain->tag_len;
	chain_read_head(chain);
	return NO_DROP;
}

#endif
