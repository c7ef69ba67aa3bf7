/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Delivering only the frames of a receiver's VLANs, each with or without a tag as it wants them. */
#ifndef PVIO_VLAN_H
#define PVIO_VLAN_H

#include "enqueue.h"

#define PRIORITY_MASK 0xf000u
/* In place of a VLAN: a tag with a priority alone. */
#define PRIORITY_TAG PVIO_VLANS

INLINE struct header header_of(const struct run *run, u32 i)
{
	const loose_u64 *head = (const loose_u64 *)run->chain.head;

	return run->chained ? (struct header){ head[0], head[1] } : run->plain[i].header;
}

/* All but the bounds and the head. */
INLINE void chain_like(struct chain *out, const struct chain *chain)
{
	out->first = chain->first;
	out->len = chain->len;
	out->tag_len = chain->tag_len;
	out->head_len = chain->head_len;
	out->parts = chain->parts;
	for (u32 i = 0; i < chain->parts; i++)
		out->part[masked(i, PVIO_CHAIN_MAX - 1)] = chain->part[i];
	out->ip_at = chain->ip_at;
	out->payload_at = chain->payload_at;
	out->segments = chain->segments;
	out->ipv6 = chain->ipv6;
}

/* All but the bounds and the head, which is to be the frame's first line. */
INLINE void chain_of_plain(struct chain *out, const struct plain *frame)
{
	out->first = (union slot){ .half = { 0, 0 } };
	out->len = frame->len;
	out->head_len = MIN(frame->len, LINE);
	out->tag_len = out->payload_at = out->ip_at = 0;
	out->parts = out->segments = 1;
	out->part[0] = (struct part){ frame->at, frame->len };
	out->ipv6 = false;
}

/* Gives the chain that head, with a tag for that VLAN in place of any that it has; 0 is for none. */
INLINE enum pvio_drop chain_retag(struct chain *chain, const u8 *head, u32 vlan)
{
	u32 before = get_16(head + VLAN_AT) == ETH_CTAG ? VLAN_LEN : 0, after = vlan ? VLAN_LEN : 0;
	u32 growth = after - before;

	if (chain->head_len < PVIO_FRAME_MIN + before || chain->len + growth > PVIO_GSO_MAX)
		return PVIO_DROP_BAD_LENGTH;
	/* A second tag would take the frame into another VLAN. */
	if (!(vlan & VLAN_MASK) && is_tag(get_16(head + VLAN_AT + before)))
		return PVIO_DROP_WRONG_VLAN;
	copy_to_stack(chain->head, head, VLAN_AT);
	put_tag(chain->head,
		(vlan & VLAN_MASK) | (before ? get_16(head + VLAN_AT + 2) & PRIORITY_MASK : 0));
	copy_to_stack(chain->head + VLAN_AT + after, head + VLAN_AT + before,
		      (u32)at_most(chain->head_len - VLAN_AT - before, CHAIN_HEAD));
	chain->len += growth;
	chain->tag_len += growth;
	chain->head_len += growth;
	if (chain->first.is.flags & PVIO_SLOT_CSUM)
		chain->first.is.csum_start = (u16)(chain->first.is.csum_start + growth);
	if (chain->first.is.flags & PVIO_SLOT_GSO_MASK) {
		chain->ip_at = (u8)(chain->ip_at + growth);
		chain->payload_at = (u16)(chain->payload_at + growth);
	}
	return NO_DROP;
}

OUTLINE void deliver_retagged(struct call *call, u32 receiver, const struct run *run, u32 i, u32 vlan)
{
	struct line line;
	enum pvio_drop why;
	struct run one;

	one.bounds = run->bounds;
	if (run->chained) {
		chain_like(&one.chain, &run->chain);
	} else {
		chain_of_plain(&one.chain, &run->plain[i]);
		line = first_line(run, i);
	}
	why = chain_retag(&one.chain, run->chained ? run->chain.head : (const u8 *)&line, vlan);
	one.frames = 1;
	one.bytes = one.chain.len;
	one.chained = true;
	if (why == NO_DROP && !deliver_as_they_are(call, receiver, &one, 1))
		why = PVIO_DROP_NO_RECEIVER;
	if (why != NO_DROP)
		drop_sent(call, why, run, BIT(i));
	call->spent += CHAIN_HEAD / LINE;
}

/* Plain frames with no tag share one form, so the common case needs no look at each. */
INLINE bool all_go_as_they_are(const struct call *call, u32 receiver, struct receiver to, const struct run *run)
{
	const struct header untagged = { 0, 0 };
	bool tagged = false;

	if ((to.ruling.has & RULE_BLOCKED) || form_for(&call->from, untagged, receiver, to) != FORM_SAME)
		return false;
	for (u32 i = 0; i < run->frames; i++)
		tagged |= is_tag(header_type(run->plain[masked(i, RUN_MAX - 1)].header));
	return !tagged;
}

/* Returns the frames that are of none of the receiver's VLANs. It must be reachable. */
OUTLINE u64 deliver_by_vlan(struct call *call, u32 receiver, const struct run *run, u64 which)
{
	struct receiver to = receiver_of(call->view, receiver);
	u64 same = 0, foreign = 0;

	if (!run->chained && bits_in(which) > RUN_MAX / 8 && all_go_as_they_are(call, receiver, to, run)) {
		if (!deliver_as_they_are(call, receiver, run, which))
			drop_sent(call, PVIO_DROP_NO_RECEIVER, run, which & all_of(run));
		return 0;
	}
	while (which) {
		u32 i = lowest_bit(which);
		struct header header = header_of(run, i);
		enum form form = form_for(&call->from, header, receiver, to);

		if (form != FORM_NONE && is_blocked(to.ruling, to.port, frame_domain(&call->from, header)) &&
		    !passes_block(header_to(header), &to.port->bpdus_out))
			form = FORM_NONE;
		which &= which - 1;
		same |= form == FORM_SAME ? BIT(i) : 0;
		foreign |= form == FORM_NONE ? BIT(i) : 0;
		/* Those before a frame that changes go first, to keep the order. */
		if (same && (form > FORM_SAME || !which)) {
			if (!deliver_as_they_are(call, receiver, run, same))
				drop_sent(call, PVIO_DROP_NO_RECEIVER, run, same & all_of(run));
			same = 0;
		}
		if (form > FORM_SAME)
			deliver_retagged(call, receiver, run, i,
					 form == FORM_TAGGED   ? frame_vlan(&call->from, header) :
					 form == FORM_PRIORITY ? PRIORITY_TAG : 0);
	}
	return foreign;
}

#endif
