/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Shared memory. One object stands for every slab and one for every port's state, so
 * no neighbour can make a stray access look valid. Their contents are unknown.
 *
 * Frama-C believes a plain read to give what the last one did, even in a volatile object.
 * So each lies at either of two places in its object. Then no read or write teaches it
 * anything, and an access must fit both places, which leaves not a byte to spare.
 */
#ifndef PROOF_MEMORY_H
#define PROOF_MEMORY_H

#include "builtins.h"
#include "state.h"

#define PLAY 4096u
#define SOMEWHERE_IN(object) ((void *)((object) + PLAY * MAYBE))

#ifndef SWITCH_EXTENT
#define SWITCH_EXTENT sizeof(struct pvio_switch)
#endif

extern u8 slab_memory[PVIO_SLAB_SIZE + PLAY];
extern u8 state_memory[sizeof(struct pvio_port_state) + PLAY];
extern u8 switch_memory[SWITCH_EXTENT + PLAY];
extern u8 mapped_memory[PVIO_PORTS * sizeof(u32) + PLAY];

/* Its slabs and states are null, so the two functions below are the only way to them. */
static struct pvio_view view;

static u8 *slab_of(const struct pvio_view *of, u32 id)
{
	return SOMEWHERE_IN(slab_memory);
}

static struct pvio_port_state *state_of(const struct pvio_view *of, u32 id)
{
	return SOMEWHERE_IN(state_memory);
}

#endif
