// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What the daemon does for a NIC. */
#include "../body/nic/receive.h"
#include "../body/nic/transmit.h"
#include "../body/takeover.h"
#include "host.h"

u64 *fastio_port_dma(const struct pvio_view *view, u32 id)
{
	return state_of(view, id)->dma;
}

/* Its table is filled in for that generation of the NIC's port. */
void fastio_port_pinned(const struct pvio_view *view, u32 id, u32 generation)
{
	/* Pairs with the acquires in may_lend() and borrow(). */
	store_release(&state_of(view, id)->pinned_for, generation);
}

/* Whether its next txsync would give it slots back. */
bool fastio_port_has_returns(const struct pvio_view *view, u32 id)
{
	struct pvio_port_state *port = state_of(view, id);

	return first_lent(view, port, load_once(&port->tx.progress.slot)) + PVIO_RING_SLOTS !=
		       load_once(&port->tx_shown) ||
	       has_loans_to_settle(port);
}

/* For a fresh attachment. The daemon is its first driver. */
void fastio_nic_init(const struct pvio_view *view, u32 id, u32 generation, u32 card, u64 rings,
		     bool borrows)
{
	const struct driving d = driving_of(view, id);

	d.nic->lock.driver = PVIO_DRIVER_DAEMON;
	d.nic->card = card;
	d.nic->rings = rings;
	d.nic->borrows = borrows;
	store_once(&d.port->offloads, card_offloads(card));
	d.nic->tx_slot = d.port->rx_tail;
	/* Those lanes have counted the frames of earlier ports with this ID. */
	for (u32 other = 1; other < PVIO_PORTS; other++)
		if (is_reachable(view, other))
			store_once(&state_of(view, other)->nic_frames_seen,
				   load_once(&lane_of(state_of(view, other), d.id)->frames));
	store_once(&view->sw->nic.word, ((union pvio_attachment){ { id, generation } }).word);
}

u64 fastio_nic_lock(const struct pvio_view *view, u32 id)
{
	return load_ordered(&driving_of(view, id).nic->lock.word);
}

/* Makes the daemon the driver, if the lock is as seen. A guest that has it must have been cut short. */
bool fastio_nic_seize(const struct pvio_view *view, u32 id, u64 seen)
{
	const struct driving d = driving_of(view, id);
	union nic_lock old = { .word = seen }, ours = { { PVIO_DRIVER_DAEMON, old.turn + 1 } };

	if (old.driver >= PVIO_PORTS || !replace(&d.nic->lock.word, seen, ours.word))
		return false;
	if (old.driver) {
		/* Or it could stall the NIC at will, by having its calls cut short. */
		set_shared(d.nic->barred, old.driver);
		add_own(&d.nic->count.takeovers, 1);
		if (load_once(&d.port->checkpoint.stage) == PVIO_STAGE_DRIVING)
			keep_driver(&d, true);
		recover_lanes(view, id);
		resume_lanes(d.port);
	}
	return true;
}

void fastio_nic_release(const struct pvio_view *view, u32 id)
{
	struct nic *nic = driving_of(view, id).nic;

	(void)exchange(&nic->lock.word, (union nic_lock){ .turn = nic->lock.turn }.word);
}

void fastio_nic_want_interrupt(const struct pvio_view *view, u32 id)
{
	const struct driving d = driving_of(view, id);

	card_want_interrupt(d.nic->card, d.registers);
}

/* Whether a guest has gone to sleep, or has left frames waiting for the card, since the last call. */
bool fastio_nic_is_leader_wanted(const struct pvio_view *view, u32 id)
{
	return exchange(&nic_of(view, id)->interrupt, NIC_INTERRUPT_NONE) != NIC_INTERRUPT_NONE;
}

/* For each tick of the daemon's. Returns whether the link is up. */
bool fastio_nic_review(const struct pvio_view *view, u32 id)
{
	const struct driving d = driving_of(view, id);
	u64 missed = card_take_missed(d.nic->card, d.registers);

	for (u32 i = 0; i < PVIO_PORTS / 64; i++)
		store_once(&d.nic->barred[i], 0);
	fastio_port_unsent(view, id, PVIO_DROP_TX_FULL, missed);
	d.nic->has_missed = missed > 0;
	store_once(&d.nic->has_link, card_has_link(d.nic->card, d.registers));
	return d.nic->has_link;
}

/* Returns whether the card has a frame that it has not sent, and which. */
bool fastio_nic_is_sending(const struct pvio_view *view, u32 id, u32 *slot)
{
	const struct driving d = driving_of(view, id);

	*slot = load_once(&queue_of(d.slab)->rx.head);
	return *slot != load_acquire(&d.nic->tx_slot) && !has_sent(&d, *slot);
}

/* Returns whether the card missed frames before the last review although it has a buffer, and which. */
bool fastio_nic_is_missing(const struct pvio_view *view, u32 id, u32 *index)
{
	const struct driving d = driving_of(view, id);

	*index = load_acquire(&d.nic->rx_next);
	return d.nic->has_missed && *index != load_once(&d.nic->rx_told) &&
	       !(card_received(d.nic->card, &d.rings->rx, *index).status & CARD_RX_DONE);
}

const u64 *fastio_nic_counters(const struct pvio_view *view, u32 id)
{
	return (const u64 *)&driving_of(view, id).nic->count;
}

/* The rest are for the daemon while it is the driver. */

/* After a reset of the card. The frames that it had are lost, and their lenders must be woken. */
void fastio_nic_start(const struct pvio_view *view, u32 id, bool again)
{
	const struct driving d = driving_of(view, id);
	u64 wake[PVIO_PORTS / 64];
	u32 len;

	for (u32 index = d.nic->rx_next, buffers; (buffers = find_frame(&d, index, &len)); index += buffers)
		fastio_port_unsent(view, id, PVIO_DROP_TX_FULL, 1);
	take_back_sent(&d, true, __builtin_memset(wake, 0, sizeof(wake)));
	d.nic->tx_told = group_at(d.nic, d.nic->tx_slot)->index = 0;
	store_once(&d.nic->interrupt, NIC_INTERRUPT_ASKED);
	add_own(&d.nic->count.resets, again);
	/* This forgets the buffers that it had. The next driver gives it others. */
	d.nic->rx_next = d.nic->rx_told = d.nic->rx_posted = (d.nic->rx_posted | (CARD_RING - 1)) + 1;
	card_start(d.nic->card, d.registers, d.nic->rings);
	store_once(&d.nic->has_link, card_has_link(d.nic->card, d.registers));
}

/* Whether the card may write to that port's slab. */
bool fastio_nic_has_borrowed(const struct pvio_view *view, u32 id, u32 lender)
{
	const struct nic *nic = driving_of(view, id).nic;

	for (u32 index = nic->rx_next; nic->borrows && index != nic->rx_posted; index++)
		if (nic->lender[index % CARD_RING].port.id == lender)
			return true;
	return false;
}

/* For a sender that has left: how far its loans go. This one needs no driver. */
u64 fastio_nic_lane_end(const struct pvio_view *view, u32 id, u32 sender)
{
	return lane_published(state_of(view, id), sender % PVIO_PORTS).word;
}

/* Whether they are all on the port's receive ring or beyond; and if so, before which slot. */
bool fastio_nic_has_taken(const struct pvio_view *view, u32 id, u32 sender, u64 lane_end, u32 *slot)
{
	struct pvio_port_state *port = state_of(view, id);
	union pvio_place end = { .word = lane_end }, taken = port->taken[sender % PVIO_PORTS];

	*slot = port->rx_tail;
	/* A lane has few chunks, so any other turn is a later one. */
	return taken.turn == end.turn ? taken.frames >= end.frames : (u16)(end.turn - taken.turn) > CHUNKS;
}

bool fastio_nic_has_passed(const struct pvio_view *view, u32 id, u32 slot)
{
	return slot - queue_of(slab_of(view, id))->rx.head - 1 >= PVIO_RING_SLOTS;
}
