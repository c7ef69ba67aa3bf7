// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Why one object may stand for every slab: any ID gives the start of one of those in the view. */
#include "lemma.h"

extern u8 all_slabs[(u64)PVIO_PORTS * PVIO_SLAB_SIZE];
extern u8 all_states[PVIO_PORTS * PVIO_PORT_STATE_SIZE];

void prove_addresses(void)
{
	const struct pvio_view whole = { .states = all_states, .slabs = all_slabs };
	u64 slab = real_slab_of(&whole, anything) - all_slabs;
	u64 state = (u8 *)real_state_of(&whole, anything) - all_states;

	CHECK(slab % PVIO_SLAB_SIZE == 0 && slab < sizeof(all_slabs));
	CHECK(state % PVIO_PORT_STATE_SIZE == 0 && state < sizeof(all_states));
}
