/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * From the NIC port's receive ring to the card. Frames go in groups, and the card reports only each
 * group's end: a report for each short frame would take more of the bus than line rate leaves.
 */
#ifndef PVIO_NIC_TRANSMIT_H
#define PVIO_NIC_TRANSMIT_H

#include "nic.h"

/* For an offload, and for each page of the longest frame. */
#define FRAME_DESCRIPTORS (2 + PVIO_FRAME_MAX / DMA_PAGE)
/* The ring holds four, and one descriptor stays empty. A group ends with the frame that fills it. */
#define GROUP_DESCRIPTORS ((CARD_RING - 1 - FRAME_DESCRIPTORS) / 4)

/* For the first slot of a group that the card has, or for the slot after the last group. */
INLINE struct nic_group *group_at(struct nic *nic, u32 slot)
{
	return &nic->group[masked(slot, 2 * PVIO_RING_SLOTS - 1)];
}

/* The descriptor after the last that was written. */
INLINE u32 tx_index(struct nic *nic)
{
	return load_once(&group_at(nic, load_once(&nic->tx_slot))->index);
}

/* The slot at that index of the NIC port's receive ring, and its loan or null. */
INLINE const struct loan *queued_frame(const struct driving *d, u32 index, struct pvio_slot *slot)
{
	*slot = slot_read(d->slab + SLAB_RX_SLOTS + index % PVIO_RING_SLOTS * sizeof(*slot)).is;
	return slot->len == LOAN_LEN ? (void *)(d->slab + masked(slot->offset, PVIO_SLAB_SIZE - LINE)) : 0;
}

/* For a group's first slot. */
INLINE bool has_sent(const struct driving *d, u32 slot)
{
	const struct nic_group *group = group_at(d->nic, slot);
	u32 end = load_once(&group_at(d->nic, load_once(&group->end))->index);

	return end == load_once(&group->index) || card_has_sent(&d->rings->tx, end - 1);
}

INLINE void return_loans(const struct driving *d, u32 from, u32 end, u64 *lenders)
{
	for (u32 i = 0; i < PVIO_RING_SLOTS && from + i != end; i++) {
		struct pvio_slot slot;
		const struct loan *loan = queued_frame(d, from + i, &slot);

		if (!loan || !is_present(d->view, loan->sender))
			continue;
		/* Pairs with the acquire in first_lent(). */
		store_release(&state_of(d->view, loan->sender.id)->returned, loan->until);
		lenders[loan->sender.id % PVIO_PORTS / 64] |= BIT(loan->sender.id);
	}
}

/* Gives back the frames that have gone; or all that the card had, if it has been reset. It may be done twice. */
OUTLINE u32 take_back_sent(const struct driving *d, bool all, u64 *wake)
{
	u32 *shared = &queue_of(d->slab)->rx.head, head = *shared, result = PVIO_SYNC_MOVED;
	u64 lenders[PVIO_PORTS / 64] = { 0 };

	for (u32 i = 0; i < PVIO_RING_SLOTS && head != d->nic->tx_slot; i++) {
		const struct nic_group *group = group_at(d->nic, head);

		if (!has_sent(d, head)) {
			if (!all)
				break;
			count_drops(d->view, d->port, PVIO_DROP_REFUSED, group->frames);
		}
		if (group->has_loans)
			return_loans(d, head, group->end, lenders);
		head = group->end;
	}
	if (head == *shared)
		return 0;
	/* Also a fence, which pairs with a sleeper's: it sees its loans, or we see its ticket. */
	(void)exchange(shared, head);
	for (u32 id = next_bit(lenders, PVIO_PORTS, 0); id < PVIO_PORTS;
	     id = next_bit(lenders, PVIO_PORTS, id + 1)) {
		struct pvio_slab_ring *tx = &queue_of(slab_of(d->view, id))->tx;
		bool gated = load_once(&state_of(d->view, id)->claim) == PVIO_CLAIM_GATED;

		if (load_ordered(gated ? &tx->port_sleeps : &tx->switch_sleeps)) {
			wake[id / 64] |= BIT(id);
			result |= PVIO_SYNC_WAKE;
		}
	}
	return result;
}

/* These two return the index after the frame's descriptors. */
INLINE u32 describe_loan(struct card_ring *ring, u32 index, u64 bits, const struct pieces *pieces)
{
	card_describe_tx(ring, index++, pieces->address[0], bits | pieces->len[0], !pieces->len[1]);
	if (unlikely(pieces->len[1]))
		card_describe_tx(ring, index++, pieces->address[1], bits | pieces->len[1], true);
	return index;
}

/* All of the NIC port's own slab is pinned. */
INLINE u32 describe_copy(const struct driving *d, u32 index, u64 bits, u32 offset, u32 left)
{
	for (u32 i = 1; left && i < FRAME_DESCRIPTORS; i++) {
		u32 len = MIN(left, DMA_PAGE - offset % DMA_PAGE);

		card_describe_tx(&d->rings->tx, index++, dma_address(d->port, offset), bits | len, len == left);
		offset += len, left -= len;
	}
	return index;
}

/* Writes the descriptors for the next of the frames that rxsync has shown. */
OUTLINE void describe_group(const struct driving *d)
{
	struct nic *nic = d->nic;
	struct card_ring *ring = &d->rings->tx;
	struct nic_group *group = group_at(nic, nic->tx_slot);
	u32 card = nic->card, at = nic->tx_slot, end = d->port->rx_tail, first = group->index, index = first;
	u32 lent = 0, copied = 0;
	bool has_link = load_once(&nic->has_link), has_loans = false;

	for (u32 i = 0; i < PVIO_RING_SLOTS && at != end && index - first < GROUP_DESCRIPTORS; i++, at++) {
		struct pvio_slot slot;
		const struct loan *loan = queued_frame(d, at, &slot);
		u32 len = loan ? loan->pieces.len[0] + loan->pieces.len[1] : slot.len;
		u64 bits;

		has_loans |= !!loan;
		if (unlikely(!len)) {
			add_own(&d->port->withheld, 1);
		} else if (unlikely(len > NIC_FRAME_MAX) && !(slot.flags & PVIO_SLOT_GSO_MASK)) {
			count_drops(d->view, d->port, PVIO_DROP_TOO_LONG, 1);
		} else if (unlikely(!card_can_send(card, len))) {
			count_drops(d->view, d->port, PVIO_DROP_REFUSED, 1);
		} else if (unlikely(!has_link)) {
			count_drops(d->view, d->port, PVIO_DROP_LINK_DOWN, 1);
		} else {
			bits = card_begin_frame(card, ring, &index, &slot, len);
			if (loan)
				index = describe_loan(ring, index, bits, &loan->pieces), lent++;
			else
				index = describe_copy(d, index, bits, slot.offset, len), copied++;
		}
	}
	if (index != first)
		card_ask_for_report(ring, index - 1);
	*group = (struct nic_group){ first, at, lent + copied, has_loans };
	store_once(&group_at(nic, at)->index, index);
	store_release(&nic->tx_slot, at);
	add_own(&nic->count.sent_in_place, lent);
	add_own(&nic->count.sent_from_copies, copied);
}

INLINE bool has_backlog(const struct driving *d)
{
	return load_once(&d->nic->tx_slot) != load_once(&d->port->rx_tail);
}

/* It waits for room for a whole group, so that a card which is the bottleneck gets large ones. */
INLINE bool can_describe(const struct driving *d)
{
	u32 oldest = load_once(&group_at(d->nic, load_once(&queue_of(d->slab)->rx.head))->index);

	return has_backlog(d) && tx_index(d->nic) - oldest < CARD_RING - GROUP_DESCRIPTORS - FRAME_DESCRIPTORS;
}

INLINE u32 describe_frames(const struct driving *d)
{
	u32 result = 0;

	for (u32 i = 0; i < CARD_RING / GROUP_DESCRIPTORS + 1 && can_describe(d); i++) {
		describe_group(d);
		result = PVIO_SYNC_MOVED;
	}
	return result;
}

INLINE void tell_card_to_send(const struct driving *d)
{
	u32 index = tx_index(d->nic);

	if (d->nic->tx_told != index) {
		card_send(d->nic->card, d->registers, index);
		store_release(&d->nic->tx_told, index);
	}
}

INLINE bool has_transmit_work(const struct driving *d)
{
	u32 head = load_once(&queue_of(d->slab)->rx.head);

	return (head != load_acquire(&d->nic->tx_slot) && has_sent(d, head)) ||
	       (has_backlog(d) ? can_describe(d) : has_queued(d->port)) ||
	       tx_index(d->nic) != load_once(&d->nic->tx_told);
}

#endif
