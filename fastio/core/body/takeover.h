/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Carrying on from a caller of the body that was killed, or cut short. */
#ifndef PVIO_TAKEOVER_H
#define PVIO_TAKEOVER_H

#include "stage.h"

/* Gives back what a sender left behind. */
OUTLINE void recover_lanes(const struct pvio_view *view, u32 sender)
{
	sender %= PVIO_PORTS;
	if (load_once(&view->mapped[sender]))
		stage_recover(view, sender);
	for (u32 id = 1; id < PVIO_PORTS; id++) {
		struct pvio_port_state *port = state_of(view, id);
		u64 *claim = &lane_of(port, sender)->claim;

		/* A port's lane to itself is the daemon's, for probes. */
		if (id == sender || !is_reachable(view, id) || load_ordered(claim) == LANE_CLOSED)
			continue;
		lane_repair(port, sender);
		(void)exchange(claim, LANE_CLOSED);
		lane_activate(port, sender);
	}
}

/* For a receiver's rxsync, which may have stopped within a step, or while it closed a lane. */
OUTLINE void resume_lanes(struct pvio_port_state *port)
{
	union pvio_step step = port->rx_step;

	if (step.sender && port->taken[step.sender % PVIO_PORTS].frames == step.frames)
		store_release(&port->rx_tail, step.tail);
	/* The count follows the head, which starts at FIRST_INDEX. */
	add_own(&port->rx_frames, port->rx_head - FIRST_INDEX - (u32)port->rx_frames);
	/* A step that was not taken must not count later, when the place may be the same. */
	store_release(&port->rx_step.word, 0);
	for (u32 chunk = 0; chunk < CHUNKS; chunk++) {
		u32 sender = (load_once(&port->owner[chunk]) >> 16) % PVIO_PORTS;

		if (sender)
			lane_activate(port, sender);
	}
}

#endif
