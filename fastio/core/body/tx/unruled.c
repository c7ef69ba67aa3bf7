// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* txsync with tenants' rules compiled out. The benchmark weighs the real one against it. */
#define PVIO_UNRULED
#include "txsync.h"

u32 fastio_txsync_unruled(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64])
{
	return txsync(view, id, wake, 0);
}
