/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Reading and classifying a whole run with vector instructions, with no branch that depends on a
 * frame. So it is as fast when every header differs.
 *
 * These are only short cuts, and they write nothing shared. They answer for untagged frames whose
 * source is up to date and whose destination is known, and leave the rest to run.h. The proof
 * does not cover them: tests/body/builds.rs compares this build with the proved one.
 */
#ifndef PVIO_BATCH_H
#define PVIO_BATCH_H

#include "call.h"
#include "../vector.h"

#ifdef __AVX2__

/* Fewer frames are quicker one by one. */
#define BATCH_MIN 8u
#define BATCH_FRAME_MAX (RUN_BYTES / RUN_MAX)

PVIO_ASSERT(sizeof(struct plain) == 2 * sizeof(u64x2) && RUN_MAX % 4 == 0);

/* The loops over pairs of frames count in bytes of slots, so that one mask bounds every array. */
INLINE u64 masked_pair(u64 at)
{
	return masked(at, (RUN_MAX - 2) * sizeof(union slot));
}

#define PAIR(array, at) \
	((__typeof__(&(array)[0]))((u8 *)(array) + (at) * (sizeof((array)[0]) / sizeof(union slot))))

/* Copies an even number of slots to the run. Returns whether all are plain, in bounds and short. */
INLINE bool batch_read_slots(const u8 *slab, const u8 *slots, struct run *run, u32 frames)
{
	/* For each word of a slot: the least that it may hold, and how much more. */
	const u32x8 least = TWICE(SLAB_TX_BUFFERS, sizeof(struct header), 0, 0);
	const u32x8 range = TWICE(SLAB_END - BATCH_FRAME_MAX - SLAB_TX_BUFFERS,
				  BATCH_FRAME_MAX - sizeof(struct header), 0, ~0u);
	const u64x4 base = TWICE((u64)slab, 0);
	u32x8 most = range, sum = {};

	for (u64 at = 0; at < frames * sizeof(union slot); at += 2 * sizeof(union slot)) {
		at = masked_pair(at);
		u32x8 two = *(const volatile u32x8 *)(slots + at);
		u64x4 places = SHUFFLE(two, 0, 1, 2, 3, -1, -1, -1, -1, 4, 5, 6, 7, -1, -1, -1, -1) + base;

		most = max_u32x8(most, two - least);
		sum += two;
		*(u64x2 *)&PAIR(run->plain, at)[0].at = low_half(places);
		*(u64x2 *)&PAIR(run->plain, at)[1].at = high_half(places);
	}
	run->frames = frames;
	run->bytes = sum[1] + sum[5];
	return is_zero((u64x4)(most ^ range));
}

/* As read_plain(), but it returns false unless that would take each of the slots. */
INLINE bool batch_read(struct source source, struct run *run, u32 index, u32 ready)
{
	u32 before_wrap = MIN(ready, PVIO_RING_SLOTS - index % PVIO_RING_SLOTS), frames = MIN(before_wrap, RUN_MAX);
	u64x2 any = {}, all = ~any;

	/* The look at the first slot spares each chain the reading of a whole batch. */
	if (source.pieces || frames < BATCH_MIN || frames % 2 ||
	    slot_read(slot_address(source.slab, index)).is.flags ||
	    !batch_read_slots(source.slab, slot_address(source.slab, index), run, frames))
		return false;
	for (u64 at = 0; at < frames * sizeof(union slot); at += 2 * sizeof(union slot)) {
		at = masked_pair(at);
		struct plain *two = PAIR(run->plain, at);

		UNROLLED
		for (u32 j = 0; j < 2; j++) {
			u64x2 header = *(const volatile u64x2 *)confined(slab_bounds(source.slab), two[j].at);

			*(u64x2 *)&two[j].header = header;
			any |= header;
			all &= header;
		}
	}
	any ^= all;
	run->mixed = any[0] | any[1];
	return !is_group(any[0]);
}

/* For each frame: its destination and the entry that its source should have, and their buckets. */
struct batch {
	struct {
		u64 to, from;
	} key[RUN_MAX], bucket[RUN_MAX];
};

/* Returns false if any of the frames has a tag. */
INLINE bool batch_hash(struct batch *batch, const struct sender *sender, const struct run *run, u32 frames,
		       u32 domain)
{
	const u64x4 stamp = TWICE(0, sender->stamp);
	const u16x16 tags = TWICE(ETH_CTAG, ETH_STAG, ETH_OLD_STAG, 1, 1, 1, 1, 1);
	u64 seed = sender->sw->seed;
	u64x4 tagged = {};

	for (u64 at = 0; at < frames * sizeof(union slot); at += 2 * sizeof(union slot)) {
		at = masked_pair(at);
		const struct plain *pair = PAIR(run->plain, at);
		u64x4 two = halves(*(const u64x2 *)&pair[0].header, *(const u64x2 *)&pair[1].header);
		u64x4 macs = SHUFFLE(two, 0, 1, 2, 3, 4, 5, -1, -1, 6, 7, 8, 9, 10, 11, -1, -1);
		u64x4 types = SHUFFLE(two, 13, 12, 13, 12, 13, 12, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1);
		u64x4 hash = TABLE_HASH(macs ^ seed, multiply_u32x4);

		tagged |= (u64x4)((u16x16)types == tags);
		*(u64x4 *)PAIR(batch->key, at) = macs | stamp;
		*(u64x4 *)PAIR(batch->bucket, at) = (hash ^ domain) % TABLE_BUCKETS * (TABLE_WAYS * sizeof(u64));
	}
	return is_zero(tagged);
}

/*
 * Searches both of a frame's buckets. Of the four results, one has the top 16 bits of the
 * destination's entry, and one has ones in its other bits if the source's entry is there.
 */
INLINE u16x16 batch_search(const struct batch *batch, const u8 *table, u64 i)
{
	const volatile u64x4 *to = (const volatile u64x4 *)(table + batch->bucket[i].to);
	const u64x4 *from = (const u64x4 *)(table + batch->bucket[i].from);
	u64x4 low = to[0], high = to[1];
	u64x4 learned = (u64x4)((from[0] == batch->key[i].from) | (from[1] == batch->key[i].from));

	low &= (u64x4)((low & MAC_MASK) == batch->key[i].to);
	high &= (u64x4)((high & MAC_MASK) == batch->key[i].to);
	/* A race can leave an address in two ways. The maximum is one of them, which an OR is not. */
	return (u16x16)__builtin_ia32_pblendw256((s16x16)learned, (s16x16)max_u16x16((u16x16)low, (u16x16)high),
						 0x88);
}

/* The maxima of each half's two results: a's first, and b's second. */
INLINE u16x16 batch_merge(u16x16 a, u16x16 b)
{
	return max_u16x16((u16x16)__builtin_shufflevector((u64x4)a, (u64x4)b, 0, 4, 2, 6),
			  (u16x16)__builtin_shufflevector((u64x4)a, (u64x4)b, 1, 5, 3, 7));
}

/* Gives four frames the ports that own their destinations, or 0 where classify() must decide. */
INLINE void batch_look_up(const struct batch *batch, const u8 *table, struct run *run, u64 i)
{
	u64x4 a = (u64x4)batch_merge(batch_search(batch, table, i), batch_search(batch, table, i + 2));
	u64x4 b = (u64x4)batch_merge(batch_search(batch, table, i + 1), batch_search(batch, table, i + 3));
	u64x4 found = (u64x4)max_u16x16((u16x16)__builtin_shufflevector(a, b, 0, 1, 4, 5),
					(u16x16)__builtin_shufflevector(a, b, 2, 3, 6, 7));
	u64x4 owners = (found >> 48 & found) % PVIO_PORTS;
	u64x2 pairs = low_half(owners) | high_half(owners) << 16;

	*(loose_u64 *)&run->verdict[i] = pairs[0] | pairs[1] << 32;
}

/* The frames that have this verdict. */
INLINE u64 select_verdict(const struct run *run, u32 verdict)
{
	const s16x16 *verdicts = (const s16x16 *)run->verdict;
	u64 which = 0;

	UNROLLED
	for (u32 half = 0; half < 2; half++) {
		u64x4 same = (u64x4)__builtin_ia32_packsswb256(verdicts[2 * half] == (short)verdict,
							       verdicts[2 * half + 1] == (short)verdict);

		/* Packing has swapped the middle quarters. */
		same = __builtin_shufflevector(same, same, 0, 2, 1, 3);
		which |= (u64)(u32)__builtin_ia32_pmovmskb256((s8x32)same) << 32 * half;
	}
	return which & all_of(run);
}

INLINE bool batch_is_allowed(const struct sender *sender, const struct run *run)
{
	u64 last = ~0ull;

	for (u32 i = 0; i < run->frames; i++) {
		u64 from = header_from(run->plain[masked(i, RUN_MAX - 1)].header);

		if (from != last && !is_allowed(sender->port, from))
			return false;
		last = from;
	}
	return true;
}

/* Gives verdicts to the run's first frames, and returns how many. */
OUTLINE u32 batch_classify(const struct sender *sender, struct run *run)
{
	const struct header untagged = { 0, 0 };
	u32 domain = frame_domain(sender, untagged), frames = (run->frames + 3) & ~3u;
	struct batch batch;

	if (run->frames < BATCH_MIN || is_group(run->plain[0].header.low) || is_wired(sender) ||
	    (sender->ruling.has & (RULE_BLOCKED | RULE_MIRROR)) || breaks_vlan_rule(sender, untagged) ||
	    table_find(sender->sw, load_once(&sender->sw->probe_source), domain))
		return 0;
	if (unlikely(sender->ruling.has & RULE_ALLOWED) && !batch_is_allowed(sender, run))
		return 0;
	for (u32 i = run->frames; i < frames; i++)
		run->plain[masked(i, RUN_MAX - 1)].header = untagged;
	if (!batch_hash(&batch, sender, run, frames, domain))
		return 0;
	for (u64 i = 0; i < frames; i += 4)
		batch_look_up(&batch, (const u8 *)sender->sw->table, run, masked(i, RUN_MAX - 4));
	for (u64 left = all_of(run); left;) {
		u32 owner = run->verdict[lowest_bit(left)];

		if (owner == sender->id || is_stale(sender, owner, domain) || is_isolated_from(sender, owner))
			return lowest_bit(left);
		left &= ~select_verdict(run, owner);
	}
	return run->frames;
}

#else

#define batch_read(source, run, index, ready) false
#define batch_classify(sender, run) 0u

INLINE u64 select_verdict(const struct run *run, u32 verdict)
{
	u64 which = 0;

	for (u32 i = 0; i < run->frames; i++)
		which |= (u64)(run->verdict[i] == verdict) << i;
	return which;
}

#endif

#endif
