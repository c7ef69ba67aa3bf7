/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The address table. An entry is one word: MAC, port and stamp. The VLAN needs
 * no bits of its own, since the bucket's number and the MAC give it back.
 */
#ifndef PVIO_TABLE_H
#define PVIO_TABLE_H

#include "state.h"

#define MAC_MASK 0xffffffffffffull
#define VLAN_MASK 0xfffu

PVIO_ASSERT(PVIO_PORTS == 1u << 10 && PVIO_TICKS == 1u << 6 && TABLE_BUCKETS > VLAN_MASK);

INLINE u64 entry_make(u64 mac, u32 id, u32 tick)
{
	return mac | (u64)(id % PVIO_PORTS) << 48 | (u64)(tick % PVIO_TICKS) << 58;
}

INLINE u32 entry_port(u64 entry)
{
	return (entry >> 48) % PVIO_PORTS;
}

INLINE u32 entry_age(u64 entry, u32 tick)
{
	return (tick - (u32)(entry >> 58)) % PVIO_TICKS;
}

/* The secret seed keeps a port from aiming at another's bucket. */
INLINE u32 table_bucket(const struct pvio_switch *sw, u64 mac, u32 vlan)
{
	u64 hash = (mac ^ sw->seed) * 0x9e3779b97f4a7c15ull;

	hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ull;
	return ((u32)(hash >> 40) ^ vlan) % TABLE_BUCKETS;
}

/*
 * A bit for each way whose entry has that value under the mask. With many addresses the CPU
 * cannot guess where a search ends, so a build with vector registers looks at all ways at once.
 */
#ifdef __AVX2__
INLINE u32 ways_with(const u64 *bucket, u64 mask, u64 value)
{
	typedef u64 four __attribute__((vector_size(32), aligned(8), may_alias));
	typedef double signs __attribute__((vector_size(32)));
	const volatile four *ways = (const volatile four *)bucket;
	int low = __builtin_ia32_movmskpd256((signs)((ways[0] & mask) == value));
	int high = __builtin_ia32_movmskpd256((signs)((ways[1] & mask) == value));

	PVIO_ASSERT(TABLE_WAYS == 8);
	return (u32)(low | high << 4);
}
#define first_way(bucket, mac) lowest_bit(ways_with(bucket, MAC_MASK, mac) | BIT(TABLE_WAYS))
#define surely_has(bucket, entry) ways_with(bucket, ~0ull, entry)
#else
#define first_way(bucket, mac) 0
#define surely_has(bucket, entry) false
#endif

/* The port that owns the address, or 0. */
INLINE u32 table_find(const struct pvio_switch *sw, u64 mac, u32 vlan)
{
	const u64 *bucket = sw->table[table_bucket(sw, mac, vlan)];

	for (u32 way = first_way(bucket, mac); way < TABLE_WAYS; way++) {
		u64 entry = load_once(&bucket[way]);

		if ((entry & MAC_MASK) == mac)
			return entry_port(entry);
	}
	return 0;
}

/* Counts one more address for a port that may have that many; 0 is for any number. */
INLINE bool table_admits(struct pvio_switch *sw, u32 id, u32 most)
{
	u32 *addresses = &sw->account[id % PVIO_PORTS].addresses, has;

	if (!most)
		return true;
	has = load_once(addresses);
	return has < most && replace(addresses, has, has + 1);
}

/* A full bucket evicts nobody: a flood of new addresses must not push out live ones. */
INLINE bool table_learn(struct pvio_switch *sw, u64 mac, u32 vlan, u32 id, u32 most)
{
	u64 *bucket = sw->table[table_bucket(sw, mac, vlan)];
	u64 fresh = entry_make(mac, id, load_once(&sw->tick));

	if (likely(surely_has(bucket, fresh)))
		return true;
	for (u32 way = 0; way < TABLE_WAYS; way++) {
		u64 entry = load_once(&bucket[way]);

		if ((entry & MAC_MASK) != mac)
			continue;
		if (likely(entry == fresh))
			return true;
		if (entry_port(entry) != id && !table_admits(sw, id, most))
			return false;
		/* Losing this race is harmless: the next frame learns again. */
		(void)replace(&bucket[way], entry, fresh);
		return true;
	}
	for (u32 way = 0; way < TABLE_WAYS; way++)
		if (!load_once(&bucket[way]))
			return table_admits(sw, id, most) && replace(&bucket[way], 0, fresh);
	return false;
}

#endif
