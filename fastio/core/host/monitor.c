// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Setting up mirrors and dumps, and the evidence of drops that happen outside the body. */
#include "../body/tx/evidence.h"
#include "host.h"

static void copy_words(u64 *to, const u64 *from, u32 count)
{
	for (u32 i = 0; i < count; i++)
		store_once(&to[i], from[i]);
}

/* Ends it if its ID is 0. Under traffic too: each word is then the old one or the new. */
void fastio_monitor_set(struct pvio_switch *sw, u32 index, const struct pvio_monitor *next, bool of_drops)
{
	struct pvio_monitor *monitor = &sw->monitors[index % PVIO_MONITORS];
	u64 bit = BIT(index % PVIO_MONITORS), *kind = of_drops ? &sw->drop_dumps : &sw->mirrors;

	if (!next->id || monitor->id != next->id) {
		store_release(&sw->mirrors, sw->mirrors & ~bit);
		store_release(&sw->drop_dumps, sw->drop_dumps & ~bit);
		store_release(&monitor->id, 0);
	}
	if (next->id) {
		copy_words(monitor->ports, next->ports, PVIO_PORTS / 64);
		if (next->has_domains)
			copy_words(monitor->domains, next->domains, PVIO_DOMAINS / 64);
		store_release(&monitor->has_domains, next->has_domains);
		store_release(&monitor->id, next->id);
		store_release(kind, *kind | bit);
	}
	for (u32 word = 0; word < PVIO_PORTS / 64; word++) {
		u64 watched = 0;

		for (u64 left = sw->mirrors; left; left &= left - 1)
			watched |= monitor_at(sw, lowest_bit(left))->ports[word];
		store_once(&sw->watched[word], watched);
	}
}

bool fastio_port_is_mirror(const struct pvio_view *view, u32 id)
{
	return ruling_of(view->sw, id).has & RULE_MIRROR;
}

/* Returns when it was, in nanoseconds on the switch's clock, or 0 for never. */
u64 fastio_port_last_drop(const struct pvio_view *view, u32 id, enum pvio_drop why, struct pvio_offender *out)
{
	const struct pvio_port_state *port = state_of(view, id);
	u64 at = load_once(&port->dropped_at[why % PVIO_DROPS]);

	if (at)
		*out = *(const volatile struct pvio_offender *)&port->offender[why % PVIO_DROPS];
	return at / PVIO_CLOCK_SCALE;
}

/* Counts a frame that a leader has dropped before or after the body. Returns whether a dump may want it. */
bool fastio_port_drop_frame(const struct pvio_view *view, u32 id, enum pvio_drop why,
			    const u8 head[PVIO_OFFENDER_HEAD], u32 len)
{
	if (why <= PVIO_DROP_TX_FULL)
		add_shared(&state_of(view, id)->unsent, 1);
	count_drops(view, state_of(view, id), why, 1);
	keep_offender(state_of(view, id), why, head, len, len, ruling_of(view->sw, id).vlan);
	return load_once(&view->sw->drop_dumps);
}

/* The leader may be inside the body, so this uses each dump's lane to itself, which has one caller at a time. */
void fastio_port_dump_drop(const struct pvio_view *view, u32 id, enum pvio_drop why, const u8 *frame, u32 len,
			   u64 wake[PVIO_PORTS / 64])
{
	for (u64 dumps = load_once(&view->sw->drop_dumps); dumps; dumps &= dumps - 1) {
		const struct pvio_monitor *dump = monitor_at(view->sw, lowest_bit(dumps));
		u32 to = load_once(&dump->id) % PVIO_PORTS;
		struct writer w;
		u8 *out;

		if (!has_bit(dump->ports, id % PVIO_PORTS) || !is_reachable(view, to))
			continue;
		writer_init(&w, slab_of(view, to), to);
		writer_open(&w, view, to, 0);
		out = write_record(&w, state_of(view, id), why, recorded_len(len), len, ruling_of(view->sw, id).vlan);
		if (out)
			__builtin_memcpy(out, frame, recorded_len(len));
		if (writer_close(&w, view))
			wake[to / 64] |= BIT(to);
	}
}
