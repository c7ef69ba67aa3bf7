/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Every access to a word that somebody else may write goes through one of these. */
#ifndef PVIO_ONCE_H
#define PVIO_ONCE_H

#include <stdbool.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef u64 __attribute__((aligned(1), may_alias)) loose_u64;
typedef u32 __attribute__((aligned(1), may_alias)) loose_u32;

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline, unused))
#define COLD static __attribute__((noinline, unused, cold))
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
/* Reads each side once, so the value that it compared is the one that it gives. */
#define MIN(a, b) ({ __typeof__((a) + (b)) a_ = (a), b_ = (b); a_ < b_ ? a_ : b_; })

#define load_once(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define store_once(p, v) __atomic_store_n(p, v, __ATOMIC_RELAXED)
#define load_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define store_release(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
/* These take part in one total order, which a store followed by a load needs. */
#define load_ordered(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
#define exchange(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
#define replace(p, old, v) __sync_bool_compare_and_swap(p, old, v)
#define add_shared(p, n) ((void)__atomic_fetch_add(p, n, __ATOMIC_SEQ_CST))
#define next_shared(p) __atomic_fetch_add(p, 1, __ATOMIC_SEQ_CST)
#define set_shared(map, i) ((void)__atomic_fetch_or(&(map)[(i) / 64], BIT(i), __ATOMIC_SEQ_CST))
#define clear_shared(map, i) ((void)__atomic_fetch_and(&(map)[(i) / 64], ~BIT(i), __ATOMIC_SEQ_CST))
/* For a counter with one writer. */
#define add_own(p, n) store_once(p, load_once(p) + (n))
/* Keeps stores in program order, for whoever takes over from a killed caller. */
#define in_order() __atomic_signal_fence(__ATOMIC_SEQ_CST)

/* The name of a function in this build. */
#ifdef __AVX2__
#define BUILT(name) name##_avx2
#else
#define BUILT(name) name##_plain
#endif

#define BIT(i) (1ull << (i) % 64)

INLINE u32 lowest_bit(u64 word)
{
	return (u32)__builtin_ctzll(word);
}

/* 0 if there is none. */
INLINE u32 highest_bit(u64 word)
{
	return 63 - (u32)__builtin_clzll(word | 1);
}

INLINE u32 bits_in(u64 word)
{
	word -= word >> 1 & 0x5555555555555555ull;
	word = (word & 0x3333333333333333ull) + (word >> 2 & 0x3333333333333333ull);
	return (u32)(((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0full) * 0x0101010101010101ull >> 56);
}

INLINE bool has_bit(const u64 *map, u32 i)
{
	return load_once(&map[i / 64]) & BIT(i);
}

/* The first set bit at or after from, or bits if there is none. */
INLINE u32 next_bit(const u64 *map, u32 bits, u32 from)
{
	for (; from < bits; from = (from | 63) + 1) {
		u64 word = load_ordered(&map[from / 64]) >> from % 64;

		if (word)
			return from + lowest_bit(word);
	}
	return bits;
}

INLINE u64 load_hostile(const void *p)
{
	return *(const volatile loose_u64 *)p;
}

#endif
