/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Bounds that hold while the CPU runs past a mispredicted branch (Spectre variant 1). They do not
 * replace the checks that refuse bad input. They are assembly, because the compiler would drop a
 * bound that an earlier check implies, or turn it into another branch.
 *
 * tests/body/speculation.rs runs the machine code down the wrong side of its branches.
 */
#ifndef PVIO_MASK_H
#define PVIO_MASK_H

#include "once.h"

/* value & bits. */
INLINE u64 masked(u64 value, u32 bits)
{
	__asm__("and %1, %k0" : "+r"(value) : "ri"(bits) : "cc");
	/* Knowing the range, the compiler makes shorter loops. */
	if (value > bits)
		__builtin_unreachable();
	return value;
}

/* The smaller of the two. */
INLINE u64 at_most(u64 value, u64 limit)
{
	__asm__("cmp %1, %0\n\tcmovae %1, %0" : "+r"(value) : "rm"(limit) : "cc");
	return value;
}

/* Where a sender's frames may lie: from base to base + last. */
struct bounds {
	const u8 *base;
	u64 last;
};

/*
 * Returns at if it is within the bounds, and their last byte if not. Call it where a frame is read,
 * not where its address is stored: a wrong path can take stale bytes of the stack for an address.
 */
INLINE const u8 *confined(struct bounds bounds, const u8 *at)
{
	return (const u8 *)((u64)bounds.base + at_most((u64)at - (u64)bounds.base, bounds.last));
}

#endif
