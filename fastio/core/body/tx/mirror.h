/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Copies for mirrors and dumps. Each gets a frame once, whatever becomes of the frame itself. */
#ifndef PVIO_MIRROR_H
#define PVIO_MIRROR_H

#include "batch.h"
#include "deliver.h"

/* The frames of a flood that a port gets. */
INLINE u64 select_flooded(const struct call *call, const struct run *run, u32 id)
{
	struct receiver to = receiver_of(call->view, id);
	u64 which = all_of(run);

	if (!has_bit(call->from.sw->flood, id) || !is_reachable(call->view, id))
		return 0;
	for (u32 i = 0; i < run->frames; i++) {
		struct header header = header_of(run, i);

		if (form_for(&call->from, header, id, to) == FORM_NONE ||
		    is_blocked(to.ruling, to.port, frame_domain(&call->from, header)))
			which &= ~BIT(i);
	}
	return which;
}

/* The frames that are from or for any of those ports. */
INLINE u64 select_by_port(struct call *call, const struct run *run, const u64 *ports)
{
	u64 which = 0;

	if (has_bit(ports, call->from.id))
		return all_of(run);
	if (run->verdict[0] != VERDICT_FLOOD) {
		for (u32 i = 0; i < run->frames; i++)
			which |= (u64)(run->verdict[i] < VERDICT_FLOOD && has_bit(ports, run->verdict[i] % PVIO_PORTS)) << i;
		return which;
	}
	for (u32 id = next_bit(ports, PVIO_PORTS, 0); id < PVIO_PORTS && which != all_of(run);
	     id = next_bit(ports, PVIO_PORTS, id + 1)) {
		which |= select_flooded(call, run, id);
		call->spent += run->frames;
	}
	return which;
}

/* A tag that its sender may not use counts as kept apart, so it cannot feed another tenant's mirror. */
INLINE u64 select_by_domain(const struct call *call, const struct run *run, const u64 *domains)
{
	u64 which = 0;

	for (u32 i = 0; i < run->frames; i++) {
		struct header header = header_of(run, i);
		u32 domain = frame_domain(&call->from, header) | (breaks_vlan_rule(&call->from, header) ? PVIO_APART : 0);

		which |= (u64)has_bit(domains, domain % PVIO_DOMAINS) << i;
	}
	return which;
}

OUTLINE void mirror(struct call *call, const struct run *run)
{
	/* A frame that could not be read has no bytes to show, and a mirror's own may be copies already. */
	if (!run->bytes || (call->from.ruling.has & RULE_MIRROR))
		return;
	for (u64 left = load_once(&call->from.sw->mirrors); left; left &= left - 1) {
		const struct pvio_monitor *monitor = monitor_at(call->from.sw, lowest_bit(left));
		u32 id = load_once(&monitor->id) % PVIO_PORTS;
		u64 which;

		if (id == call->from.id || !is_reachable(call->view, id))
			continue;
		which = select_by_port(call, run, monitor->ports);
		if (which && load_once(&monitor->has_domains))
			which &= select_by_domain(call, run, monitor->domains);
		/* A mirror would show such a frame in a VLAN that its sender does not have. */
		if (ruling_of(call->from.sw, id).has & RULE_MIRROR)
			which &= ~select_verdict(run, VERDICT_DROP(PVIO_DROP_WRONG_VLAN));
		if (which) {
			deliver(call, id, run, which & all_of(run));
			call->spent += run->cost;
		}
	}
}

#endif
