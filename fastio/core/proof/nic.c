// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The driver, with a card that may write anything to its rings. */
#include <pvio/gate_host.h>

#define SWITCH_EXTENT (PVIO_VIEW_SWITCH_SIZE + PVIO_VIEW_NIC_SIZE)
#include "lemma.h"

#include "body/nic/nic.c"

#include "contracts.h"

u32 fastio_rxsync(const struct pvio_view *of, u32 id)
{
	CHECK(of == &view);
	return anything;
}

u32 fastio_txsync_plain(const struct pvio_view *of, u32 id, u64 *bits)
{
	CHECK(of == &view && bits == wake);
	wake_is(HOLDS, wake);
	wake_is(MAKE, wake);
	return anything;
}

void prove_nic_drive(void)
{
	wake_is(MAKE, wake);
	fastio_nic_drive(&view, anything, anything, wake);
}
