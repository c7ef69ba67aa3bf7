// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The build of txsync that direct ports and guests run. It calls nothing outside itself. */
#ifndef __AVX2__
#define PVIO_STAGES 1
#endif
#include "txsync.h"

u32 BUILT(fastio_txsync)(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64])
{
	return txsync(view, id, wake, 0);
}
