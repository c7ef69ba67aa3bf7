/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The body's part in finding and breaking loops. It reports addresses that move between ports. The
 * daemon then sends probes out of single ports, and the body reports where they come back in.
 * What to block is the daemon's decision.
 */
#ifndef PVIO_LOOP_H
#define PVIO_LOOP_H

#include "rules.h"

/* IEEE 802.1Q, table 8-1: 01:80:c2:00:00:00 to 0f, with the first byte lowest. */
#define MAC_BPDU 0x000000c28001ull
#define MAC_PAUSE 0x010000c28001ull
#define MAC_LINK_LOCAL_MASK 0xf0ffffffffffull

INLINE void alert_daemon(struct pvio_switch *sw)
{
	/* Pairs with the daemon's reset of the word, after which it takes the reports once more. */
	if (!load_ordered(&sw->alert))
		(void)replace(&sw->alert, PVIO_ALERT_QUIET, PVIO_ALERT_RAISED);
}

/* A source that is not learned cannot be seen to move, so a loop of its frames would go unnoticed. */
INLINE void report_domain(const struct sender *sender, u32 domain)
{
	if (!has_bit(sender->port->moved_in, domain % PVIO_DOMAINS)) {
		set_shared(sender->port->moved_in, domain % PVIO_DOMAINS);
		(void)exchange(&sender->port->has_moved_in, true);
	}
	alert_daemon(sender->sw);
}

INLINE void report_move(const struct sender *sender, u32 domain)
{
	add_shared(&sender->port->moves, 1);
	report_domain(sender, domain);
}

/* For the log. The caller then alerts the daemon. */
INLINE void record_move(const struct sender *sender, u64 entry, u32 domain)
{
	struct pvio_move *move = &sender->port->moved[next_shared(&sender->port->moved_count) % PVIO_MOVES];

	store_once(&move->domain, domain);
	store_release(&move->entry, entry);
}

INLINE bool is_probe(const struct sender *sender, u64 to, u64 from)
{
	return unlikely(from == load_once(&sender->sw->probe_source) ||
			(unlikely(from == to) && from == load_once(&sender->port->echo_address))) &&
	       from && !is_wired(sender);
}

/* The daemon has sent the probe, so it is looking already. */
OUTLINE void report_probe(const struct sender *sender, u64 to, u32 domain)
{
	u32 at = next_shared(&sender->port->heard_count);

	store_once(&sender->port->heard[at % PVIO_HEARD], to | (u64)domain << 48);
}

/*
 * A few BPDUs cross a blocked port, so that bridges outside can see the loop and break it
 * themselves. One that circles uses up the allowance, and so dies.
 */
INLINE bool passes_block(u64 to, u32 *allowance)
{
	u32 left = load_once(allowance);

	return to == MAC_BPDU && left && replace(allowance, left, left - 1);
}

#endif
