/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A NIC is a port whose program is the *driver*: whichever gated guest or leader
 * gets there first. Frames for the wire come through the port's lanes, which gives
 * the senders equal shares, and frames from the wire go through its txsync.
 *
 * There is one driver at a time, and nobody waits for it. If it is a guest and does
 * not finish, the daemon has KVM end its call and takes over. So here too, each step
 * is one store: a new driver may lose a frame, but repeats none and frees nothing early.
 */
#ifndef PVIO_NIC_H
#define PVIO_NIC_H

#include "card.h"
#include "lend.h"

/* Descriptor n gets the port's transmit buffer n, unless it gets a borrowed one. */
#define NIC_BUFFERS 1024u
#define NIC_COUNTER(name) u64 name;

struct nic_counters {
	PVIO_NIC_COUNTERS(NIC_COUNTER)
};

union nic_lock {
	struct {
		u32 driver; /* 0 if there is none */
		u32 turn;
	};
	u64 word;
};

struct nic_lender {
	union pvio_attachment port; /* zeros for a buffer of the NIC's own */
	u32 spare;
	u32 receiver; /* of the frame that came in it */
};

/* It lies in the NIC's slab, which no untrusted caller maps, in place of the spare buffers. */
struct nic {
	struct card_ring tx_ring, rx_ring;
	APART union nic_lock lock;
	/* Written by the daemon. */
	APART u32 card, has_link, borrows;
	u64 barred[PVIO_PORTS / 64]; /* guests that were cut short lately */
	/* Written by the driver. */
	APART u32 tx_slot; /* the first on the port's receive ring that the card does not have */
	u32 tx_told, rx_told; /* the last indices that the card was given */
	u32 rx_next, rx_posted;
	struct nic_counters count;
	u32 tx_index[2 * PVIO_RING_SLOTS]; /* for each slot, its first descriptor */
	struct nic_lender lender[CARD_RING];
};

PVIO_ASSERT(sizeof(struct nic) <= SPARES * SPARE_SIZE && SLAB_SPARES % DMA_PAGE == 0);
PVIO_ASSERT(sizeof(struct card_ring) == DMA_PAGE && NIC_BUFFERS * SPARE_SIZE <= SLAB_TX_SIZE);

struct driving {
	const struct pvio_view *view;
	struct pvio_port_state *port;
	struct nic *nic;
	u8 *slab, *registers;
	u32 id;
};

INLINE struct driving driving_of(const struct pvio_view *view, u32 id)
{
	u8 *slab = slab_of(view, id);

	return (struct driving){ view, state_of(view, id), (void *)(slab + SLAB_SPARES), slab,
				 (u8 *)view->sw + PVIO_SWITCH_SIZE, id % PVIO_PORTS };
}

INLINE u32 *tx_index(struct nic *nic, u32 slot)
{
	return &nic->tx_index[slot % (2 * PVIO_RING_SLOTS)];
}

INLINE bool is_present(const struct pvio_view *view, union pvio_attachment port)
{
	return is_reachable(view, port.id) &&
	       load_once(&view->mapped[port.id % PVIO_PORTS]) == port.generation;
}

/* The slot at that index of the NIC port's receive ring, and its loan or null. */
INLINE const struct loan *queued_frame(const struct driving *d, u32 index, struct pvio_slot *slot)
{
	*slot = slot_read(d->slab + SLAB_RX_SLOTS + index % PVIO_RING_SLOTS * sizeof(*slot)).is;
	return slot->len == LOAN_LEN ? (void *)(d->slab + slot->offset % SLAB_END / LINE * LINE) : 0;
}

INLINE bool has_sent(struct nic *nic, u32 slot)
{
	u32 end = load_once(tx_index(nic, slot + 1));

	return end == load_once(tx_index(nic, slot)) || card_has_sent(&nic->tx_ring, end - 1);
}

INLINE void return_loan(const struct driving *d, const struct loan *loan, u64 *lenders)
{
	if (!is_present(d->view, loan->sender))
		return;
	/* Pairs with the acquire in first_lent(). */
	store_release(&state_of(d->view, loan->sender.id)->returned, loan->until);
	lenders[loan->sender.id % PVIO_PORTS / 64] |= BIT(loan->sender.id);
}

/* Gives back the frames that have gone; or all that the card had, if it has been reset. */
OUTLINE u32 take_back_sent(const struct driving *d, bool all, u64 *wake)
{
	u32 *shared = &queue_of(d->slab)->rx.head, head = *shared, result = PVIO_SYNC_MOVED;
	u64 lenders[PVIO_PORTS / 64] = { 0 };

	for (u32 i = 0; i < PVIO_RING_SLOTS && head != d->nic->tx_slot; i++, head++) {
		struct pvio_slot slot;
		const struct loan *loan = queued_frame(d, head, &slot);

		if (!has_sent(d->nic, head)) {
			if (!all)
				break;
			count_drops(d->port, PVIO_DROP_REFUSED, 1);
		}
		if (loan)
			return_loan(d, loan, lenders);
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

#endif
