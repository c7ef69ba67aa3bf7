// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The same lemmas for the leaders' build, whose sink may answer anything. */
#define PVIO_LEADER 1
#include "txsync.c"
