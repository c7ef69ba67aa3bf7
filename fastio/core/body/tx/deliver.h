/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The second half of txsync: giving classified frames to one receiver. */
#ifndef PVIO_DELIVER_H
#define PVIO_DELIVER_H

#include "vlan.h"

/* Returns the frames that are not for the receiver. If it is down, they are counted as dropped. */
INLINE u64 deliver(struct call *call, u32 receiver, const struct run *run, u64 which)
{
	if (!is_filtered(&call->from, receiver)) {
		if (deliver_as_they_are(call, receiver, run, which))
			return 0;
	} else if (is_reachable(call->view, receiver)) {
		return deliver_by_vlan(call, receiver, run, which);
	}
	drop_sent(call, PVIO_DROP_NO_RECEIVER, run, which);
	return 0;
}

#endif
