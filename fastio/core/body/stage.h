/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Sending all or nothing, for the build that guests run: KVM may end their calls at any instruction.
 *
 * A staged call first saves what it may change. It keeps each lane that it visits busy, and
 * publishes in none. One store then commits it, and the lanes are published. Whoever takes over
 * undoes a call that had not committed, so that its frames are sent again, and finishes one that had.
 */
#ifndef PVIO_STAGE_H
#define PVIO_STAGE_H

#include "lane.h"

/* Set by the files whose calls are staged. */
#ifndef PVIO_STAGES
#define PVIO_STAGES 0
#endif

/* Saves a word, or puts it back. */
#define KEEP(saved, live) (undo ? store_once(&(live), load_once(&(saved))) : store_once(&(saved), load_once(&(live))))

INLINE void keep_sender(const struct pvio_view *view, u32 id, bool undo)
{
	struct pvio_port_state *port = state_of(view, id);
	struct pvio_account *account = &view->sw->account[id % PVIO_PORTS];
	struct pvio_checkpoint *saved = &port->checkpoint;

	KEEP(saved->tx.progress.word, port->tx.progress.word);
	KEEP(saved->tx.unheard, port->tx.unheard);
	KEEP(saved->tx.paid.frames, port->tx.paid.frames);
	KEEP(saved->tx.paid.bytes, port->tx.paid.bytes);
	KEEP(saved->paid.frames, account->frames_paid);
	KEEP(saved->paid.bytes, account->bytes_paid);
	KEEP(saved->lent_to, port->lent_to);
	KEEP(saved->lent_until, port->lent_until);
	KEEP(saved->tx_frames, port->tx_frames);
	KEEP(saved->tx_bytes, port->tx_bytes);
	KEEP(saved->tx_flooded, port->tx_flooded);
	/* The reasons for which only this call counts on the sender. */
#pragma GCC unroll 32
	for (u32 why = PVIO_DROP_BAD_OFFSET; why <= PVIO_DROP_PROBE; why++)
		KEEP(saved->drops[why], port->drops[why]);
}

INLINE void keep_lane(struct pvio_visit *saved, struct pvio_port_state *receiver, u32 sender, bool undo)
{
	struct pvio_lane *lane = lane_of(receiver, sender);

	KEEP(saved->frames, lane->frames);
	KEEP(saved->bytes, lane->bytes);
	KEEP(saved->dropped, lane->dropped);
}

INLINE void set_stage(struct pvio_port_state *port, enum pvio_stage stage)
{
	in_order();
	store_once(&port->checkpoint.stage, stage);
	in_order();
}

INLINE void stage_begin(const struct pvio_view *view, u32 id, enum pvio_stage stage)
{
	keep_sender(view, id, false);
	store_once(&state_of(view, id)->checkpoint.visits, 0);
	set_stage(state_of(view, id), stage);
}

INLINE struct pvio_visit *visit_at(struct pvio_checkpoint *saved, u32 index)
{
	return &saved->visit[masked(index, PVIO_PORTS - 1)];
}

/* For a lane that the call has visited. */
INLINE struct pvio_visit *visit_to(const struct pvio_view *view, u32 sender, u32 receiver)
{
	struct pvio_checkpoint *saved = &state_of(view, sender)->checkpoint;

	return visit_at(saved, saved->visit_to[masked(receiver, PVIO_PORTS - 1)]);
}

/* The call's record of that lane, whose claim is the one to go on from. The lane is busy afterwards. */
INLINE struct pvio_visit *stage_lane(const struct pvio_view *view, u32 sender, u32 receiver)
{
	struct pvio_checkpoint *saved = &state_of(view, sender)->checkpoint;
	struct pvio_port_state *port = state_of(view, receiver);
	u16 *index = &saved->visit_to[masked(receiver, PVIO_PORTS - 1)];
	u32 visits = load_once(&saved->visits);
	struct pvio_visit *visit = visit_to(view, sender, receiver);

	if (*index < visits && visit->receiver.id == receiver)
		return visit;
	visit = visit_at(saved, visits);
	visit->receiver = (union pvio_attachment){ { receiver, load_once(&view->mapped[receiver % PVIO_PORTS]) } };
	visit->claim = exchange(&lane_of(port, sender)->claim, LANE_BUSY);
	visit->selfish = load_once(&port->drops[PVIO_DROP_SELFISH]);
	visit->wrote = false;
	keep_lane(visit, port, sender, false);
	*index = (u16)visits;
	store_release(&saved->visits, visits + 1);
	in_order();
	return visit;
}

INLINE void publish_staged(struct pvio_port_state *receiver, u32 sender)
{
	/* Pairs with the load in lane_published(). */
	store_release(published_of(receiver, sender), load_once(&lane_of(receiver, sender)->place.word));
}

/* Returns PVIO_SYNC_WAKE if it has set the bit of a receiver that sleeps. */
OUTLINE u32 stage_commit(const struct pvio_view *view, u32 sender, u64 *wake)
{
	struct pvio_checkpoint *saved = &state_of(view, sender)->checkpoint;
	u32 visits = MIN(load_once(&saved->visits), PVIO_PORTS), result = 0;

	sender %= PVIO_PORTS;
	set_stage(state_of(view, sender), PVIO_STAGE_COMMITTED);
	for (u32 i = 0; i < visits; i++) {
		const struct pvio_visit *visit = visit_at(saved, i);
		u32 receiver = (u32)masked(visit->receiver.id, PVIO_PORTS - 1);
		struct pvio_port_state *port = state_of(view, receiver);

		if (visit->wrote)
			publish_staged(port, sender);
		if (lane_release(port, sender, visit->claim, visit->wrote)) {
			wake[receiver / 64] |= BIT(receiver);
			result = PVIO_SYNC_WAKE;
		}
	}
	set_stage(state_of(view, sender), PVIO_STAGE_NONE);
	return result;
}

/* For a call that may have been cut short. This may be too. It leaves the lanes busy. */
INLINE void stage_recover(const struct pvio_view *view, u32 sender)
{
	struct pvio_checkpoint *saved = &state_of(view, sender)->checkpoint;
	u32 stage = load_once(&saved->stage), visits = MIN(load_once(&saved->visits), PVIO_PORTS);

	if (stage == PVIO_STAGE_NONE)
		return;
	for (u32 i = 0; i < visits; i++) {
		struct pvio_visit *visit = visit_at(saved, i);
		struct pvio_port_state *port = state_of(view, visit->receiver.id);

		if (!is_present(view, visit->receiver))
			continue;
		if (stage != PVIO_STAGE_COMMITTED) {
			keep_lane(visit, port, sender, true);
			/* Only a NIC's frames are dropped for that reason. */
			if (sender == nic_attachment(view).id)
				store_once(&port->drops[PVIO_DROP_SELFISH], visit->selfish);
		} else if (visit->wrote) {
			publish_staged(port, sender);
			lane_activate(port, sender);
		}
	}
	if (stage != PVIO_STAGE_COMMITTED)
		keep_sender(view, sender, true);
	set_stage(state_of(view, sender), PVIO_STAGE_NONE);
}

#endif
