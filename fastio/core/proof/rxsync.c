// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "lemma.h"

#include "body/rx/rxsync.c"

void prove_rxsync(void)
{
	fastio_rxsync(&view, anything);
}
