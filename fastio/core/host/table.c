// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What the daemon does to the address table. */
#include "../body/table/learn.h"
#include "host.h"

/* Which entries a sweep removes. */
struct sweep {
	u32 port; /* this port's; 0 for none */
	const u64 *domains; /* but only in these */
	u32 oldest; /* those that are more ticks old */
	bool reserved; /* those that another port's list reserves */
};

static u32 domain_of(const struct pvio_switch *sw, u32 index, u64 entry)
{
	return index / TABLE_WAYS % TABLE_BUCKETS ^ table_bucket(sw, entry & MAC_MASK, 0);
}

static bool is_swept(const struct pvio_view *view, struct sweep sweep, u32 index, u64 entry)
{
	u32 id = entry_port(entry);
	u64 mac = entry & MAC_MASK;

	if (sweep.port && id == sweep.port && has_bit(sweep.domains, domain_of(view->sw, index, entry)))
		return true;
	if (entry_age(entry, view->sw->tick) > sweep.oldest)
		return true;
	return sweep.reserved && is_reserved(view, mac, domain_of(view->sw, index, entry)) &&
	       !(is_reachable(view, id) && lists(receiver_of(view, id), mac));
}

/* It also counts each port's entries anew, since a caller that is killed can leave a count wrong. */
static void table_sweep(const struct pvio_view *view, struct sweep sweep)
{
	struct pvio_switch *sw = view->sw;
	u32 error[PVIO_PORTS];

	for (u32 i = 0; i < PVIO_PORTS; i++)
		error[i] = load_ordered(&sw->account[i].addresses);
	for (u32 i = 0; i < PVIO_TABLE_ENTRIES; i++) {
		u64 *at = &sw->table[i / TABLE_WAYS][i % TABLE_WAYS];
		u64 entry = load_once(at);

		/* If the entry has changed meanwhile, it was just learned again. */
		if (entry && !(is_swept(view, sweep, i, entry) && replace(at, entry, 0)))
			error[entry_port(entry)]--;
	}
	for (u32 i = 0; i < PVIO_PORTS; i++)
		if (error[i])
			add_shared(&sw->account[i].addresses, -error[i]);
}

void fastio_table_tick(const struct pvio_view *view, u32 oldest)
{
	add_shared(&view->sw->tick, 1);
	table_sweep(view, (struct sweep){ .oldest = oldest });
}

void fastio_table_flush(const struct pvio_view *view, u32 id, const u64 domains[PVIO_DOMAINS / 64])
{
	table_sweep(view, (struct sweep){ .port = id, .domains = domains, .oldest = PVIO_TICKS });
}

/* For when a port with a list has come up, or its list has changed. */
void fastio_table_reserve(const struct pvio_view *view)
{
	table_sweep(view, (struct sweep){ .oldest = PVIO_TICKS, .reserved = true });
}

bool fastio_table_read(const struct pvio_switch *sw, u32 index, struct pvio_address *out)
{
	u64 entry = load_once(&sw->table[index / TABLE_WAYS % TABLE_BUCKETS][index % TABLE_WAYS]);

	if (!entry)
		return false;
	__builtin_memcpy(out->mac, &entry, sizeof(out->mac));
	out->domain = (u16)domain_of(sw, index, entry);
	out->port = (u16)entry_port(entry);
	out->age = (u16)entry_age(entry, load_once(&sw->tick));
	return true;
}
