// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Driving the NIC: see nic.h. */
#include "borrow.h"

/* Gives the card the frames that rxsync has shown, as far as it has room. */
INLINE u32 send(const struct driving *d)
{
	struct nic *nic = d->nic;
	u32 at = nic->tx_slot, index = *tx_index(nic, at), lent = 0, copied = 0, result = 0;
	/* One descriptor stays empty, and a frame may take two. */
	u32 limit = *tx_index(nic, queue_of(d->slab)->rx.head) + CARD_RING - 2;

	for (u32 i = 0; i < PVIO_RING_SLOTS && at != d->port->rx_tail && limit - index - 1 < CARD_RING; i++) {
		struct pvio_slot slot;
		const struct loan *loan = queued_frame(d, at, &slot);
		struct pieces pieces;
		bool fits = true;

		if (loan)
			pieces = loan->pieces;
		else
			fits = find_pieces(d->port, slot.offset, slot.len, &pieces);
		if (!fits) {
			count_drops(d->port, PVIO_DROP_TOO_LONG, 1);
		} else if (unlikely(!pieces.len[0])) {
			add_own(&d->port->withheld, 1);
		} else if (unlikely(!card_can_send(nic->card, pieces.len[0] + pieces.len[1]))) {
			count_drops(d->port, PVIO_DROP_REFUSED, 1);
		} else if (unlikely(!load_once(&nic->has_link))) {
			count_drops(d->port, PVIO_DROP_LINK_DOWN, 1);
		} else {
			u64 bits = card_tx_bits(nic->card, pieces.len[0] + pieces.len[1]);

			card_describe_tx(&nic->tx_ring, index++, pieces.address[0], bits | pieces.len[0],
					 !pieces.len[1]);
			if (unlikely(pieces.len[1]))
				card_describe_tx(&nic->tx_ring, index++, pieces.address[1],
						 bits | pieces.len[1], true);
			lent += !!loan;
			copied += !loan;
		}
		store_once(tx_index(nic, ++at), index);
		store_release(&nic->tx_slot, at);
		result = PVIO_SYNC_MOVED;
	}
	add_own(&nic->count.sent_in_place, lent);
	add_own(&nic->count.sent_from_copies, copied);
	if (nic->tx_told != index) {
		card_send(d->registers, index);
		store_release(&nic->tx_told, index);
	}
	return result;
}

INLINE u32 own_buffer(u32 index)
{
	return SLAB_TX_BUFFERS + index % NIC_BUFFERS * SPARE_SIZE;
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

/* For a frame from the wire that no txsync will see. */
INLINE void drop_received(const struct driving *d, enum pvio_drop why)
{
	add_own(&d->port->tx_frames, 1);
	count_drops(d->port, why, 1);
}

INLINE void take_borrowed(const struct driving *d, struct call *call, u32 index, u32 len)
{
	struct nic_lender *lender = &d->nic->lender[index % CARD_RING];
	u8 *own = d->slab + own_buffer(index);
	const u8 *at = own;

	if (lender->port.id && !is_present(d->view, lender->port)) {
		drop_received(d, PVIO_DROP_NO_RECEIVER);
		return;
	}
	if (lender->port.id)
		at = slab_of(d->view, lender->port.id) + spare_offset(lender->spare);
	if (deliver_borrowed(d, call, lender, at, len))
		return;
	if (at != own) {
		copy_any(own, at, len);
		add_own(&d->nic->count.receive_copies, 1);
	}
	push(d, index, len);
}

/* Takes the frames that have come. All earlier ones must have gone, for their buffers' sake. */
OUTLINE u32 receive(const struct driving *d, u64 *wake)
{
	struct nic *nic = d->nic;
	struct call call;
	u32 len;

	call_begin(&call, d->view, d->id, d->id, wake);
	call.result = 0;
	for (u32 i = 0; i < CARD_RING; i++) {
		u32 index = nic->rx_next;

		if (index == nic->rx_posted || !card_has_received(nic->card, &nic->rx_ring, index, &len))
			break;
		store_release(&nic->rx_next, index + 1);
		in_order();
		call.result |= PVIO_SYNC_MOVED;
		if (unlikely(len < sizeof(struct header) || len > NIC_FRAME_MAX))
			drop_received(d, PVIO_DROP_BAD_LENGTH);
		else if (nic->borrows)
			take_borrowed(d, &call, index, len);
		else
			push(d, index, len);
	}
	deliver_end(&call);
	return call.result;
}

INLINE u32 rx_depth(const struct nic *nic)
{
	return nic->borrows ? BORROWED_RING : CARD_RING - 1;
}

INLINE void post_buffers(const struct driving *d)
{
	struct nic *nic = d->nic;
	u32 index = nic->rx_posted;

	for (u32 i = 0; i < CARD_RING && index - nic->rx_next < rx_depth(nic); i++) {
		u64 address = 0;

		if (nic->borrows) {
			struct nic_lender *lender = &nic->lender[index % CARD_RING];

			address = borrow(d, nic->lender[(index - BORROWED_RING) % CARD_RING].receiver, lender);
			if (!address)
				lender->port.word = 0;
		}
		card_describe_rx(&nic->rx_ring, index, address ?: dma_address(d->port, own_buffer(index)));
		store_release(&nic->rx_posted, ++index);
	}
	if (nic->rx_told != index) {
		card_receive(d->registers, index);
		store_release(&nic->rx_told, index);
	}
}

INLINE bool has_frames_to_switch(const struct driving *d)
{
	return load_once(&queue_of(d->slab)->tx.head) != load_once(&d->port->tx.progress.slot);
}

INLINE bool has_frames_due(const struct driving *d)
{
	return has_frames_to_switch(d) && load_once(&d->port->tx.due) <= load_once(&d->view->sw->clock);
}

/* It writes nothing, so that guests which poll an idle NIC do not disturb each other. */
INLINE bool has_work(const struct driving *d)
{
	struct nic *nic = d->nic;
	u32 head = load_once(&queue_of(d->slab)->rx.head), at = load_once(&nic->tx_slot), len;
	u32 next = load_once(&nic->rx_next), posted = load_once(&nic->rx_posted);

	return posted - next < rx_depth(nic) ||
	       (card_has_received(nic->card, &nic->rx_ring, next, &len) && !has_frames_to_switch(d)) ||
	       (head == at ? at != load_once(&d->port->rx_tail) : has_sent(nic, head)) ||
	       (at == load_once(&d->port->rx_tail) && has_queued(d->port)) || has_frames_due(d) ||
	       posted != load_once(&nic->rx_told) ||
	       load_once(tx_index(nic, at)) != load_once(&nic->tx_told);
}

u32 fastio_nic_drive(const struct pvio_view *view, u32 id, u32 driver, u64 wake[PVIO_PORTS / 64])
{
	const struct driving d = driving_of(view, id);
	union nic_lock seen = { .word = load_ordered(&d.nic->lock.word) };
	union nic_lock ours = { { driver, seen.turn + 1 } };
	u32 result;

	if (seen.driver)
		return PVIO_SYNC_BUSY;
	if (!has_work(&d))
		return 0;
	if ((driver < PVIO_PORTS && (load_once(&d.nic->barred[driver / 64]) & BIT(driver))) ||
	    !replace(&d.nic->lock.word, seen.word, ours.word))
		return PVIO_SYNC_BUSY;
	add_own(driver < PVIO_PORTS ? &d.nic->count.guest_drives : &d.nic->count.leader_drives, 1);

	result = take_back_sent(&d, false, wake);
	fastio_rxsync(view, id);
	result |= send(&d);
	if (!has_frames_to_switch(&d))
		result |= receive(&d, wake);
	if (has_frames_due(&d))
		result |= fastio_txsync_plain(view, id, wake) | PVIO_SYNC_MOVED;
	post_buffers(&d);

	/* Pairs with the next driver's replace(), and with the load of a sender that finds us busy. */
	(void)exchange(&d.nic->lock.word, (union nic_lock){ .turn = ours.turn }.word);
	return result | (has_work(&d) ? PVIO_SYNC_AGAIN : 0);
}
