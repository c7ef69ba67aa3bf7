// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The gate's C, for any handle and any request. */
#include "lemma.h"

#include "body/gate/gate.c"

#include "invariants.h"

/* The privileged view as far as the NIC's last register. Slabs and states are objects of their own. */
extern u8 gate_memory[PVIO_VIEW_NIC + PVIO_VIEW_NIC_SIZE + PLAY];

#define AT(p, offset) POINTS(p, gate_memory, offset, offset, 4)

static u32 body_runs(const struct pvio_view *of, u64 *bits)
{
	enum mode mode = HOLDS;
	struct pvio_view got = *of;

	AT(got.sw, PVIO_VIEW_SWITCH);
	AT(got.mapped, PVIO_VIEW_SWITCH + __builtin_offsetof(struct pvio_switch, generation));
	AT(got.states, PVIO_VIEW_STATES);
	AT(got.slabs, PVIO_VIEW_SLABS);
	if (bits) {
		wake_is(HOLDS, bits);
		wake_is(MAKE, bits);
	}
	return anything;
}

u32 fastio_rxsync(const struct pvio_view *of, u32 id)
{
	return body_runs(of, 0);
}

u32 fastio_txsync_plain(const struct pvio_view *of, u32 id, u64 *bits)
{
	CHECK(bits);
	return body_runs(of, bits);
}

u32 fastio_nic_drive(const struct pvio_view *of, u32 id, u32 driver, u64 *bits)
{
	return fastio_txsync_plain(of, id, bits);
}

void prove_gate(void)
{
	fastio_gate(SOMEWHERE_IN(gate_memory), anything, anything);
}
