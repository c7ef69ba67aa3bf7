/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Zero-copy receive. The card gets spare buffers from the ports that the last frames
 * were for. A frame that lands in its own receiver's buffer stays there, and any other
 * is copied out. So a port can read and change frames that are not its own.
 */
#ifndef PVIO_BORROW_H
#define PVIO_BORROW_H

#include "nic.h"
#include "../tx/run.h"

/* While the card has that many, a port holds as many, and the rest are in its last, open chunk. */
#define BORROWED_RING (SPARES * 3 / 8)
/* A buffer is free again with the chunk that names it. So that this is soon, each takes this much. */
#define SPARE_LINES 34u

enum { SPARE_FREE, SPARE_POSTED, SPARE_SHOWN };

INLINE u32 spare_offset(u32 spare)
{
	return SLAB_SPARES + spare % SPARES * SPARE_SIZE;
}

INLINE bool spare_is_free(const struct nic *nic, const struct pvio_port_state *port, u32 which)
{
	union pvio_spare spare = port->spare[which % SPARES];

	if (spare.use == SPARE_POSTED)
		return spare.mark - nic->rx_next >= nic->rx_posted - nic->rx_next;
	return spare.use == SPARE_FREE || load_acquire(&port->owner[spare.chunk % CHUNKS]) != spare.mark;
}

/* For the next descriptor. Returns the buffer's address, or 0. They come back in their order. */
OUTLINE u64 borrow(const struct driving *d, u32 id, struct nic_lender *lender)
{
	struct pvio_port_state *port = state_of(d->view, id);
	union pvio_spare posted = { .mark = d->nic->rx_posted, .use = SPARE_POSTED };
	u32 spare;

	/* Pairs with the release in fastio_port_pinned(). */
	if (id >= PVIO_PORTS || !is_reachable(d->view, id) ||
	    load_acquire(&port->pinned_for) != load_once(&d->view->mapped[d->id]))
		return 0;
	spare = port->next_spare % SPARES;
	if (!spare_is_free(d->nic, port, spare))
		return 0;
	port->next_spare++;
	store_once(&port->spare[spare].word, posted.word);
	lender->port = (union pvio_attachment){ { id, load_once(&d->view->mapped[id]) } };
	lender->spare = spare;
	return dma_address(port, spare_offset(spare));
}

/* A match: tells the receiver where in its slab the frame lies. */
INLINE void show_in_place(struct call *call, const struct nic_lender *lender, u32 len)
{
	struct writer *w = &call->writer;
	union pvio_spare shown = { .use = SPARE_SHOWN };
	u32 line;

	if (!deliver_begin(call, lender->port.id % PVIO_PORTS, 0))
		return;
	if (!writer_make_room(w, SPARE_LINES)) {
		w->dropped++;
		return;
	}
	shown.mark = owner_word(w->sender, w->turn);
	shown.chunk = w->index;
	store_once(&w->port->spare[lender->spare % SPARES].word, shown.word);
	line = w->line;
	(void)writer_reserve(w, len, (u64)spare_offset(lender->spare) << 32 | NOTE_ELSEWHERE);
	w->line = line + SPARE_LINES;
}

PVIO_ASSERT(SPARE_LINES > SPARE_SIZE / LINE);

/* Returns false for a frame that is left to txsync, such as a flood. */
OUTLINE bool deliver_borrowed(const struct driving *d, struct call *call, struct nic_lender *lender,
			      const u8 *at, u32 len)
{
	struct header header = header_read(at);
	u32 verdict = classify(&call->from, header);
	struct run run;

	lender->receiver = verdict;
	if (verdict == VERDICT_FLOOD || is_watched(d->view->sw, d->id, verdict) ||
	    queue_of(d->slab)->tx.head != d->port->tx.progress.slot)
		return false;
	add_own(&d->port->tx_frames, 1);
	add_own(&d->port->tx_bytes, len);
	if (verdict && verdict == lender->port.id && !is_selfish(call, verdict)) {
		show_in_place(call, lender, len);
		add_own(&d->nic->count.received_in_place, 1);
		return true;
	}
	run.bounds = (struct bounds){ at, SPARE_SIZE };
	run.frames = run.slots = 1;
	run.bytes = len;
	run.cost = 0;
	run.mixed = run.chained = false;
	run.verdict[0] = (u16)verdict;
	run.plain[0] = (struct plain){ header, at, len, 0 };
	unicast(call, &run);
	add_own(&d->nic->count.receive_copies, 1);
	return true;
}

#endif
