/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Whether a lane's frames should go through the caches or stream to memory.
 *
 * Between cores that share a cache, ordinary stores are faster. Between cores
 * that do not, taking each line from the other's cache costs about three times
 * as much as going through memory. A VM is not told which it has, and its host
 * may change that at any moment, so each lane times both ways as it goes.
 *
 * The clock decides nothing but speed, so it does not matter if it lies.
 */
#ifndef PVIO_GAUGE_H
#define PVIO_GAUGE_H

#include "../state.h"

/* A visit that starts with fewer lines is about latency, and too short to time. */
#define GAUGE_LINES 32u
/* One visit in this many takes the slower way, to see whether it still is. */
#define GAUGE_TRIAL 64u

INLINE u64 gauge_clock(void)
{
	return __builtin_ia32_rdtsc();
}

/* The caches have to win clearly: where they are slow for the sender, they are for the receiver. */
INLINE bool gauge_streams(struct pvio_gauge *gauge)
{
	bool better = gauge->cost[true] < gauge->cost[false] + gauge->cost[false] / 4u;

	return better != (++gauge->visits % GAUGE_TRIAL == 0);
}

INLINE void gauge_record(struct pvio_gauge *gauge, bool streamed, u64 since, u32 lines)
{
	u64 cost = gauge->cost[streamed];
	u64 sample = (u64)(u32)(gauge_clock() - since) * 16 / lines;

	/* An interrupt or a page fault must not count for much. */
	sample = MIN(sample, cost ? 2 * cost : sample);
	gauge->cost[streamed] = (u16)MIN((3 * cost + sample + 3) / 4, 0xffff);
}

#endif
