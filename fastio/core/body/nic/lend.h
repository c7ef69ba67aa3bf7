/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Zero-copy transmit. In place of a frame, the sender's lane to the NIC carries a
 * loan of its buffer. The sender's tail stays behind until the loan comes back.
 */
#ifndef PVIO_LEND_H
#define PVIO_LEND_H

#include "../tx/enqueue.h"

/* No frame is this short. */
#define LOAN_LEN 8u

/* A lent frame as the NIC finds it. One that is longer than a page is copied instead. */
struct pieces {
	u64 address[2];
	u32 len[2];
};

struct loan {
	struct pieces pieces; /* no bytes if it only settles the earlier loans */
	union pvio_attachment sender;
	u32 until;
} __attribute__((may_alias));

PVIO_ASSERT(sizeof(struct loan) <= LINE && LOAN_LEN < PVIO_FRAME_MIN);

INLINE u64 dma_address(const struct pvio_port_state *port, u32 offset)
{
	u64 page = load_once(&port->dma[offset % PVIO_SLAB_SIZE / DMA_PAGE]);

	return page ? page + offset % DMA_PAGE : 0;
}

/* No address reaches the NIC but through this table of one slab's pages. */
INLINE bool find_pieces(const struct pvio_port_state *port, u32 offset, u32 len, struct pieces *out)
{
	out->len[0] = MIN(len, DMA_PAGE - offset % DMA_PAGE);
	out->len[1] = len - out->len[0];
	out->address[0] = dma_address(port, offset);
	out->address[1] = unlikely(out->len[1]) ? dma_address(port, offset + out->len[0]) : 1;
	return len <= DMA_PAGE && out->address[0] && out->address[1];
}

INLINE bool may_lend(const struct call *call, u32 receiver)
{
	return unlikely(call->lends) && receiver == call->nic.id;
}

/* A sender can change a frame that it has lent, so one whose header had to pass a rule is copied. */
INLINE bool will_lend(const struct call *call, u32 receiver)
{
	return may_lend(call, receiver) && !(call->from.ruling.has & ~(RULE_RATE | RULE_ALL_VLANS)) &&
	       !is_filtered(&call->from, receiver);
}

INLINE bool write_loan(struct call *call, const struct pieces *pieces, u32 until)
{
	struct loan *loan = (void *)writer_reserve(&call->writer, LOAN_LEN, 0);

	if (unlikely(!loan))
		return false;
	loan->pieces = *pieces;
	loan->sender.id = call->from.id;
	loan->sender.generation = load_once(&call->view->mapped[call->from.id]);
	loan->until = until;
	call->writer.bytes += (u64)pieces->len[0] + pieces->len[1] - LOAN_LEN;
	store_once(&call->from.port->lent_until, until);
	return true;
}

/* As deliver(), for plain frames that the sender's progress has just passed. */
OUTLINE bool lend(struct call *call, const struct run *run, u64 which)
{
	struct pvio_port_state *port = call->from.port;
	u32 first = port->tx.progress.slot - run->frames;
	u64 dropped = 0;

	if (!deliver_begin(call, call->nic.id, 0))
		return false;
	store_once(&port->lending, true);
	in_order();
	/* With none out, both marks may be anywhere. */
	if (port->lent_to != call->nic.generation || load_once(&port->returned) == port->lent_until) {
		store_once(&port->returned, first);
		store_once(&port->lent_until, first);
	}
	store_once(&port->lent_to, call->nic.generation);
	for (; which; which &= which - 1) {
		u32 i = lowest_bit(which);
		struct pieces pieces;

		if (likely(find_pieces(port, (u32)(run->plain[i].at - call->slab), run->plain[i].len,
				       &pieces)))
			dropped |= write_loan(call, &pieces, first + i + 1) ? 0 : BIT(i);
		else
			dropped |= write_plain(&call->writer, run, BIT(i), false);
	}
	if (unlikely(dropped))
		show_drops(call, call->nic.id, PVIO_DROP_RX_FULL, run, dropped & all_of(run));
	return true;
}

/* A caller that was killed may have lost loans. Then none would come back. */
INLINE bool has_loans_to_settle(const struct pvio_port_state *port)
{
	return unlikely(load_once(&port->lent_to)) && load_once(&port->lending);
}

/* Returns false if there was no room. */
OUTLINE bool settle_loans(struct call *call)
{
	static const struct pieces nothing;

	return !may_lend(call, call->nic.id) || !deliver_begin(call, call->nic.id, 0) ||
	       write_loan(call, &nothing, call->from.port->lent_until);
}

/* The first slot before that one whose buffer the NIC may still read; or else that one. */
INLINE u32 first_lent(const struct pvio_view *view, const struct pvio_port_state *port, u32 slot)
{
	u32 lent_to = load_once(&port->lent_to), returned, known;

	if (likely(!lent_to) || lent_to != nic_attachment(view).generation)
		return slot;
	/* Pairs with the release in return_loan(). */
	returned = load_acquire(&port->returned);
	known = load_once(&port->tx_shown) - PVIO_RING_SLOTS;
	if (returned == load_once(&port->lent_until))
		return slot;
	return returned - known <= slot - known ? returned : known;
}

#endif
