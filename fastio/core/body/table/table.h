/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The address table. An entry is one word: MAC, port and stamp. The domain needs
 * no bits of its own, since the bucket's number and the MAC give it back.
 */
#ifndef PVIO_TABLE_H
#define PVIO_TABLE_H

#include "../state.h"
#include "../vector.h"

#define MAC_MASK 0xffffffffffffull
#define VLAN_MASK 0xfffu

PVIO_ASSERT(PVIO_PORTS == 1u << 10 && PVIO_TICKS == 1u << 6 && TABLE_BUCKETS >= PVIO_DOMAINS);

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

/*
 * Hashes an address that has been combined with the secret seed, which keeps a port from aiming at
 * another's bucket. It multiplies only 32 bits by 32, since vector instructions do no more.
 */
#define TABLE_HASH(seeded, multiply) ({ \
	__typeof__(seeded) key_ = (seeded), product_ = multiply(key_, key_ >> 32); \
	multiply(product_ ^ product_ >> 32, (key_ & 0) + 0x9e3779b1u) >> 19; \
})

INLINE u64 multiply_u32(u64 a, u64 b)
{
	return (u64)(u32)a * (u32)b;
}

INLINE u32 table_bucket(const struct pvio_switch *sw, u64 mac, u32 domain)
{
	return ((u32)TABLE_HASH(mac ^ sw->seed, multiply_u32) ^ domain) % TABLE_BUCKETS;
}

/*
 * A bit for each way whose entry has that value under the mask. With many addresses the CPU
 * cannot guess where a search ends, so a build with vector registers looks at all ways at once.
 */
#ifdef __AVX2__
INLINE u32 ways_with(const u64 *bucket, u64 mask, u64 value)
{
	typedef double signs __attribute__((vector_size(32)));
	const volatile u64x4 *ways = (const volatile u64x4 *)bucket;
	int low = __builtin_ia32_movmskpd256((signs)((ways[0] & mask) == value));
	int high = __builtin_ia32_movmskpd256((signs)((ways[1] & mask) == value));

	PVIO_ASSERT(TABLE_WAYS == 8);
	return (u32)(low | high << 4);
}
#define first_way(bucket, mac) lowest_bit(ways_with(bucket, MAC_MASK, mac) | BIT(TABLE_WAYS))
#define bucket_has(bucket, entry) ways_with(bucket, ~0ull, entry)
#else
#define first_way(bucket, mac) 0

INLINE bool bucket_has(const u64 *bucket, u64 entry)
{
	for (u32 way = 0; way < TABLE_WAYS; way++)
		if (load_once(&bucket[way]) == entry)
			return true;
	return false;
}
#endif

/* The port that owns the address, or 0. */
INLINE u32 table_find(const struct pvio_switch *sw, u64 mac, u32 domain)
{
	const u64 *bucket = sw->table[table_bucket(sw, mac, domain)];

	for (u32 way = first_way(bucket, mac); way < TABLE_WAYS; way++) {
		u64 entry = load_once(&bucket[way]);

		if ((entry & MAC_MASK) == mac)
			return entry_port(entry);
	}
	return 0;
}

/* A caller that was killed can leave the count off by one, so also below 0, until the next sweep. */
INLINE u32 entries_of(const struct pvio_switch *sw, u32 id)
{
	u32 entries = load_once(&sw->account[id % PVIO_PORTS].addresses);

	return entries >> 31 ? 0 : entries;
}

/* Either entry may be 0, for none. Losing the race is harmless: the next frame tries again. */
INLINE void table_replace(struct pvio_switch *sw, u64 *way, u64 old, u64 fresh)
{
	if (!replace(way, old, fresh) || entry_port(old) == entry_port(fresh))
		return;
	if (old)
		add_shared(&sw->account[entry_port(old)].addresses, ~0u);
	if (fresh)
		add_shared(&sw->account[entry_port(fresh)].addresses, 1);
}

/*
 * The way for a new address of that port, with its present entry in *old; or TABLE_WAYS. In a full
 * bucket the port with the most entries gives one up, unless it would then have fewer than the
 * newcomer. So the shares of a full table tend to be equal, and small ports are never refused.
 */
INLINE u32 table_make_room(const struct pvio_switch *sw, const u64 *bucket, u32 id, u64 *old)
{
	u32 most = entries_of(sw, id) + 1, found = TABLE_WAYS;

	for (u32 way = 0; way < TABLE_WAYS; way++) {
		u64 entry = load_once(&bucket[way]);
		u32 entries = entry ? entries_of(sw, entry_port(entry)) : ~0u;

		if (entries > most) {
			most = entries;
			found = way;
			*old = entry;
		}
	}
	return found;
}

#endif
