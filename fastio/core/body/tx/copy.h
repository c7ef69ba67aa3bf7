/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Copying. No byte from beyond a frame's end reaches the receiver: it may be another's frame. */
#ifndef PVIO_COPY_H
#define PVIO_COPY_H

#include "../state.h"

/* The most that one register holds. */
#ifdef __AVX2__
typedef long long block __attribute__((vector_size(32), may_alias));
#else
typedef long long block __attribute__((may_alias));
#endif
typedef block loose_block __attribute__((aligned(1)));

#define BLOCKS (LINE / sizeof(block))
#define UNROLLED _Pragma("GCC unroll 8")

struct line {
	block part[BLOCKS];
};

INLINE struct line line_load(const u8 *from)
{
	struct line line;

	UNROLLED
	for (u32 i = 0; i < BLOCKS; i++)
		line.part[i] = ((const loose_block *)from)[i];
	return line;
}

/* To private memory. */
INLINE void line_copy(u8 *to, struct line line)
{
	UNROLLED
	for (u32 i = 0; i < BLOCKS; i++)
		((loose_block *)to)[i] = line.part[i];
}

/* Ones in the bytes of its last line that a frame of that length fills. */
INLINE struct line line_mask(u64 len)
{
	static const u64 ones_then_zeros[16] APART = { ~0ull, ~0ull, ~0ull, ~0ull,
						       ~0ull, ~0ull, ~0ull, ~0ull };

	return line_load((const u8 *)ones_then_zeros + masked(-len, LINE - 1));
}

INLINE struct line line_and(struct line line, struct line mask)
{
	UNROLLED
	for (u32 i = 0; i < BLOCKS; i++)
		line.part[i] &= mask.part[i];
	return line;
}

INLINE struct line line_with_header(struct line line, const struct header *header)
{
#ifdef __AVX2__
	typedef int half __attribute__((vector_size(16), aligned(1), may_alias));
	typedef int whole __attribute__((vector_size(32)));

	line.part[0] = (block)__builtin_ia32_vinsertf128_si256((whole)line.part[0],
							       *(const half *)header, 0);
#else
	line.part[0] = (block)header->low;
	line.part[1] = (block)header->high;
#endif
	return line;
}

/* For a line that will be checked and then stored: the compiler may not read it twice. */
INLINE struct line line_load_hostile(const u8 *from)
{
	struct line line = line_load(from);

	UNROLLED
	for (u32 i = 0; i * sizeof(block) < sizeof(struct header); i++)
		line.part[i] = ((const volatile loose_block *)from)[i];
	return line;
}

/* Whether the two agree wherever the mask is set, which is only within the header. */
INLINE bool same_header(struct line a, struct line b, struct line mask)
{
#ifdef __AVX2__
	return __builtin_ia32_ptestz256(a.part[0] ^ b.part[0], mask.part[0]);
#else
	return !(((a.part[0] ^ b.part[0]) & mask.part[0]) | ((a.part[1] ^ b.part[1]) & mask.part[1]));
#endif
}

/* Asks for a line that another core may hold, so that the store to it will not wait. */
INLINE void prefetch_to_write(const u8 *line)
{
	__asm__ volatile("prefetchw %0" : : "m"(*line));
}

INLINE void stream_block(block *to, block value)
{
#ifdef __AVX2__
	__builtin_ia32_movntdq256(to, value);
#else
	__asm__("movnti %1, %0" : "=m"(*to) : "r"(value));
#endif
}

#define WRITE_AHEAD 2048u

/* Streaming goes round the caches to memory, and needs stream_fence() before it is published. */
INLINE void line_store(u8 *to, struct line line, bool streaming)
{
	if (!streaming)
		prefetch_to_write(to + WRITE_AHEAD);
	UNROLLED
	for (u32 i = 0; i < BLOCKS; i++) {
		if (streaming)
			stream_block((block *)to + i, line.part[i]);
		else
			((block *)to)[i] = line.part[i];
	}
}

INLINE void stream_fence(void)
{
	__asm__ volatile("sfence" ::: "memory");
}

/*
 * Copies a frame into whole lines, and reads to the end of the last. Its first
 * line is passed in, so that the header is the one that was classified and not
 * what the sender's buffer holds by now.
 */
INLINE void copy_frame(u8 *to, struct line line, const u8 *from, u64 len, bool streaming)
{
	u64 at = 0;

	for (; at + LINE < len; line = line_load(from + at)) {
		line_store(to + at, line, streaming);
		at += LINE;
	}
	line_store(to + at, line_and(line, line_mask(len)), streaming);
}

/*
 * Copies exactly len bytes, which are no more than a frame's. A slab has room for a loop that runs
 * on past a mispredicted exit. The stack has none, so there each turn is bounded.
 */
INLINE void copy_exactly(u8 *to, const u8 *from, u32 len, bool to_stack)
{
	u64 at = 0;

	len = (u32)masked_len(len);
	for (; at + LINE <= len; at += LINE) {
		u8 *line = to + (to_stack ? at_most(at, len) : at);

		UNROLLED
		for (u32 i = 0; i < BLOCKS; i++)
			((loose_block *)line)[i] = ((const loose_block *)(from + at))[i];
	}
	for (; at + sizeof(u64) <= len; at += sizeof(u64))
		*(loose_u64 *)(to + (to_stack ? at_most(at, len) : at)) = *(const loose_u64 *)(from + at);
	for (; at < len; at++)
		to[to_stack ? at_most(at, len) : at] = from[at];
}

OUTLINE void copy_any(u8 *to, const u8 *from, u32 len)
{
	copy_exactly(to, from, len, false);
}

OUTLINE void copy_to_stack(u8 *to, const u8 *from, u32 len)
{
	copy_exactly(to, from, len, true);
}

#endif
