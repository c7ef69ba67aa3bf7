/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A NIC is a port whose program is the *driver*: whichever gated guest or leader
 * gets there first. Frames for the wire come through the port's lanes, which gives
 * the senders equal shares, and frames from the wire go through its txsync.
 *
 * There is one driver at a time, and nobody waits for it. If it is a guest and does
 * not finish, the daemon has KVM end its call and takes over. No frame is lost or counted
 * twice then: each part of a turn may be done again, or else is staged as in stage.h.
 */
#ifndef PVIO_NIC_H
#define PVIO_NIC_H

#include "card.h"
#include "lend.h"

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

/* Slots of the port's receive ring that went to the card together. */
struct nic_group {
	u32 index; /* of its first descriptor */
	u32 end; /* the slot after its last */
	u32 frames; /* those that were not dropped */
	u32 has_loans;
};

/* Whether the leader is to get an interrupt although guests seem to poll. */
enum { NIC_INTERRUPT_NONE, NIC_INTERRUPT_ASKED, NIC_INTERRUPT_UNMASKED };

/* What a staged turn may change, besides what any sender's call may. */
struct nic_checkpoint {
	u32 tx_slot, rx_next, pushed;
	u64 sent_in_place, sent_from_copies, received_in_place, receive_copies;
	u64 withheld, too_long, refused, link_down;
};

/* It lies in the NIC's slab, which no untrusted caller maps, in place of the spare buffers. */
struct nic {
	APART union nic_lock lock;
	u32 interrupt; /* anybody may ask, a driver unmasks, and the leader takes it back */
	/* Written by the daemon. */
	APART u32 card, has_link, borrows, has_missed;
	u64 rings; /* the card's address for them */
	u64 barred[PVIO_PORTS / 64]; /* guests that were cut short lately */
	/* Written by the driver. */
	APART u32 tx_slot; /* the first on the port's receive ring that the card does not have */
	u32 tx_told, rx_told; /* the last indices that the card was given */
	u32 rx_next, rx_posted;
	struct nic_counters count;
	struct nic_checkpoint checkpoint;
	struct nic_group group[2 * PVIO_RING_SLOTS];
	struct nic_lender lender[CARD_RING];
};

PVIO_ASSERT(sizeof(struct nic) <= SPARES * SPARE_SIZE && SLAB_SPARES % DMA_PAGE == 0);

struct driving {
	const struct pvio_view *view;
	struct pvio_port_state *port;
	struct nic *nic;
	struct card_rings *rings;
	u8 *slab, *registers;
	u32 id;
};

INLINE struct nic *nic_of(const struct pvio_view *view, u32 id)
{
	return (void *)(slab_of(view, id) + SLAB_SPARES);
}

INLINE struct driving driving_of(const struct pvio_view *view, u32 id)
{
	u8 *registers = (u8 *)view->sw + PVIO_SWITCH_SIZE;

	return (struct driving){ view, state_of(view, id), nic_of(view, id),
				 (void *)(registers + PVIO_NIC_REGISTERS_SIZE), slab_of(view, id), registers,
				 id % PVIO_PORTS };
}

INLINE void keep_driver(const struct driving *d, bool undo)
{
	struct nic *nic = d->nic;
	struct nic_checkpoint *saved = &nic->checkpoint;

	KEEP(saved->tx_slot, nic->tx_slot);
	KEEP(saved->rx_next, nic->rx_next);
	KEEP(saved->pushed, queue_of(d->slab)->tx.head);
	KEEP(saved->sent_in_place, nic->count.sent_in_place);
	KEEP(saved->sent_from_copies, nic->count.sent_from_copies);
	KEEP(saved->received_in_place, nic->count.received_in_place);
	KEEP(saved->receive_copies, nic->count.receive_copies);
	KEEP(saved->withheld, d->port->withheld);
	KEEP(saved->too_long, d->port->drops[PVIO_DROP_TOO_LONG]);
	KEEP(saved->refused, d->port->drops[PVIO_DROP_REFUSED]);
	KEEP(saved->link_down, d->port->drops[PVIO_DROP_LINK_DOWN]);
}

/* For a guest that is about to sleep, and so stops driving. The next turn does the rest. */
INLINE void ask_for_interrupt(const struct pvio_view *view, u32 id)
{
	u32 *interrupt = &nic_of(view, id)->interrupt;

	/* Pairs with the exchange() in fastio_nic_is_leader_wanted(). */
	if (load_ordered(interrupt) == NIC_INTERRUPT_NONE)
		(void)exchange(interrupt, NIC_INTERRUPT_ASKED);
}

#endif
