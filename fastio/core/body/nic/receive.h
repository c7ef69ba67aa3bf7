/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* From the card to the NIC port's transmit ring, or straight to a receiver that lent the buffer. */
#ifndef PVIO_NIC_RECEIVE_H
#define PVIO_NIC_RECEIVE_H

#include "borrow.h"

/* Descriptor n gets the port's transmit buffer n, unless it gets a borrowed one. */
#define NIC_BUFFERS (2 * CARD_RING)
/* No card takes a frame of over 16 KiB. */
#define FRAME_BUFFERS 9u

/* A long frame goes on in the next buffers, and after the last in the room that is left. */
PVIO_ASSERT((NIC_BUFFERS + FRAME_BUFFERS) * CARD_BUFFER <= SLAB_TX_SIZE && CARD_BUFFER == SPARE_SIZE);

INLINE u32 own_buffer(u32 index)
{
	return SLAB_TX_BUFFERS + index % NIC_BUFFERS * CARD_BUFFER;
}

/*
 * Returns how many buffers the frame at that index takes, or 0 if it has not come yet. Its length
 * is 0 if it is damaged, and has no other check than that it fits those buffers.
 */
INLINE u32 find_frame(const struct driving *d, u32 index, u32 *len)
{
	u32 card = d->nic->card, posted = load_once(&d->nic->rx_posted), n = 0;
	bool damaged = false;

	for (; index + n != posted; n++) {
		struct card_received it = card_received(card, &d->rings->rx, index + n);

		if (!(it.status & CARD_RX_DONE))
			return 0;
		if (likely(it.status & CARD_RX_LAST)) {
			*len = damaged || it.errors || it.len > CARD_BUFFER ? 0 : n * CARD_BUFFER + it.len;
			return n + 1;
		}
		damaged |= it.len != CARD_BUFFER || n + 1 >= FRAME_BUFFERS;
	}
	/* The card needs the buffers of a frame that has no end. */
	*len = 0;
	return damaged ? n : 0;
}

/* For a frame from the wire that no txsync will see. */
INLINE void drop_received(const struct driving *d, enum pvio_drop why)
{
	add_own(&d->port->tx_frames, 1);
	count_drops(d->view, d->port, why, 1);
}

/* Where that descriptor's bytes are, or null if the port that lent its buffer has left. */
INLINE const u8 *buffer_of(const struct driving *d, u32 index)
{
	const struct nic_lender *lender = &d->nic->lender[index % CARD_RING];

	if (!lender->port.id)
		return d->slab + own_buffer(index);
	return is_present(d->view, lender->port) ? slab_of(d->view, lender->port.id) + spare_offset(lender->spare) : 0;
}

/* Puts the frame into one piece, from its first descriptor's own buffer on. */
OUTLINE bool gather_frame(const struct driving *d, u32 index, u32 len)
{
	for (u32 at = 0; at < len && at < FRAME_BUFFERS * CARD_BUFFER; at += CARD_BUFFER) {
		const u8 *from = buffer_of(d, index + at / CARD_BUFFER);
		u8 *to = d->slab + own_buffer(index) + masked_len(at);

		if (!from)
			return false;
		if (from != to)
			copy_any(to, from, (u32)at_most(len - at, CARD_BUFFER));
	}
	return true;
}

INLINE void push(const struct driving *d, u32 index, u32 len)
{
	u32 *head = &queue_of(d->slab)->tx.head;
	loose_u64 *slot = (loose_u64 *)slot_address(d->slab, *head);

	slot[0] = own_buffer(index) | (u64)len << 32;
	slot[1] = 0;
	store_release(head, *head + 1);
	add_own(&d->nic->count.receive_copies, 1);
}

/* For a frame that may not lie in one piece in the NIC's own buffers. */
INLINE void take_scattered(const struct driving *d, struct call *call, u32 index, u32 len)
{
	struct nic_lender *lender = &d->nic->lender[index % CARD_RING];
	const u8 *at = buffer_of(d, index);

	if (at && len <= CARD_BUFFER && deliver_borrowed(d, call, lender, at, len))
		return;
	if (!gather_frame(d, index, len)) {
		drop_received(d, PVIO_DROP_NO_RECEIVER);
		return;
	}
	add_own(&d->nic->count.receive_copies, !!lender->port.id);
	push(d, index, len);
}

/* Takes the frames that have come. All earlier ones must have gone, for their buffers' sake. */
OUTLINE u32 take_received(const struct driving *d, u64 *wake)
{
	struct nic *nic = d->nic;
	u32 index = nic->rx_next, buffers, len = 0;
	struct call call;

	call_begin(&call, d->view, d->id, d->id, wake);
	call.result = 0;
	for (u32 i = 0; i < CARD_RING && (buffers = find_frame(d, index, &len)); i++, index += buffers) {
		if (unlikely(len < sizeof(struct header) || len > NIC_FRAME_MAX))
			drop_received(d, PVIO_DROP_BAD_LENGTH);
		else if (nic->borrows || unlikely(buffers > 1))
			take_scattered(d, &call, index, len);
		else
			push(d, index, len);
		call.result |= PVIO_SYNC_MOVED;
	}
	store_release(&nic->rx_next, index);
	deliver_end(&call);
	return call.result;
}

INLINE bool has_frames_to_switch(const struct driving *d)
{
	return load_once(&queue_of(d->slab)->tx.head) != load_once(&d->port->tx.progress.slot);
}

/* How many buffers the card is to have. */
INLINE u32 rx_depth(const struct driving *d)
{
	/* After a reset it starts anywhere among them, so also where frames still wait. */
	if (unlikely(load_once(&d->nic->rx_posted) == load_once(&d->nic->rx_next)) && has_frames_to_switch(d))
		return 0;
	return d->nic->borrows ? BORROWED_RING : CARD_RING - 1;
}

/* It may be done twice. */
INLINE void post_buffers(const struct driving *d)
{
	struct nic *nic = d->nic;
	u32 index = nic->rx_posted, depth = rx_depth(d);

	for (u32 i = 0; i < CARD_RING && index - nic->rx_next < depth; i++) {
		u64 address = 0;

		if (nic->borrows) {
			struct nic_lender *lender = &nic->lender[index % CARD_RING];

			address = borrow(d, nic->lender[(index - BORROWED_RING) % CARD_RING].receiver, lender);
			if (!address)
				lender->port.word = 0;
		}
		card_describe_rx(&d->rings->rx, index, address ?: dma_address(d->port, own_buffer(index)));
		store_release(&nic->rx_posted, ++index);
	}
	if (nic->rx_told != index) {
		card_receive(nic->card, d->registers, index);
		store_release(&nic->rx_told, index);
	}
}

INLINE bool has_frames_due(const struct driving *d)
{
	return has_frames_to_switch(d) && load_once(&d->port->tx.due) <= load_once(&d->view->sw->clock);
}

INLINE bool can_receive(const struct driving *d)
{
	u32 len;

	return find_frame(d, load_once(&d->nic->rx_next), &len) && !has_frames_to_switch(d);
}

INLINE bool has_receive_work(const struct driving *d)
{
	u32 posted = load_once(&d->nic->rx_posted);

	return can_receive(d) || has_frames_due(d) || posted - load_once(&d->nic->rx_next) < rx_depth(d) ||
	       posted != load_once(&d->nic->rx_told);
}

#endif
