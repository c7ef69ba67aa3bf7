/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* AVX2's registers, in the forms that both GCC and Clang know. Each may lie at any address. */
#ifndef PVIO_VECTOR_H
#define PVIO_VECTOR_H

#include "once.h"

#ifdef __AVX2__

#define VECTOR(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))

typedef u64 u64x2 VECTOR(16);
typedef u64 u64x4 VECTOR(32);
typedef u32 u32x8 VECTOR(32);
typedef u16 u16x16 VECTOR(32);
/* The builtins take these. */
typedef long long s64x4 VECTOR(32);
typedef int s32x8 VECTOR(32);
typedef short s16x16 VECTOR(32);
typedef char s8x32 VECTOR(32);

/* The same in both halves. */
#define TWICE(...) { __VA_ARGS__, __VA_ARGS__ }
/* Picks those bytes of each half. An index of -1 gives a zero. */
#define SHUFFLE(vector, ...) ((u64x4)__builtin_ia32_pshufb256((s8x32)(vector), (s8x32)TWICE(__VA_ARGS__)))

#ifdef __clang__
#define max_u32x8(a, b) __builtin_elementwise_max(a, b)
#define max_u16x16(a, b) __builtin_elementwise_max(a, b)
#else
#define max_u32x8(a, b) ((u32x8)__builtin_ia32_pmaxud256((s32x8)(a), (s32x8)(b)))
#define max_u16x16(a, b) ((u16x16)__builtin_ia32_pmaxuw256((s16x16)(a), (s16x16)(b)))
#endif

#define low_half(vector) ((u64x2)__builtin_shufflevector(vector, vector, 0, 1))
#define high_half(vector) ((u64x2)__builtin_shufflevector(vector, vector, 2, 3))
#define halves(low, high) ((u64x4)__builtin_shufflevector(low, high, 0, 1, 2, 3))

INLINE bool is_zero(u64x4 vector)
{
	return __builtin_ia32_ptestz256((s64x4)vector, (s64x4)vector);
}

/* The products of each element's low 32 bits. */
INLINE u64x4 multiply_u32x4(u64x4 a, u64x4 b)
{
	return (u64x4)__builtin_ia32_pmuludq256((s32x8)a, (s32x8)b);
}

#endif

#endif
