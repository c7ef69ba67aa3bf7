/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Copies of exactly the bytes asked for. Rounding up to a line would be simpler,
 * and would hand the receiver what the sender's buffer held before.
 */
#ifndef PVIO_COPY_H
#define PVIO_COPY_H

#include "state.h"

#define COPY_MIN 32u

INLINE void copy_32(u8 *to, const u8 *from)
{
#ifdef __AVX2__
	typedef u8 __attribute__((vector_size(32), aligned(1), may_alias)) block;

	*(block *)to = *(const block *)from;
#else
	const loose_u64 *in = (const loose_u64 *)from;
	loose_u64 *out = (loose_u64 *)to;

	out[0] = in[0];
	out[1] = in[1];
	out[2] = in[2];
	out[3] = in[3];
#endif
}

/* len is at least COPY_MIN. */
INLINE void copy_long(u8 *to, const u8 *from, u64 len)
{
	u64 at;

	copy_32(to, from);
	if (len > LINE) {
		for (at = 32; at + LINE < len; at += LINE) {
			copy_32(to + at, from + at);
			copy_32(to + at + 32, from + at + 32);
		}
		copy_32(to + len - LINE, from + len - LINE);
	}
	copy_32(to + len - 32, from + len - 32);
}

OUTLINE void copy_any(u8 *to, const u8 *from, u32 len)
{
	if (len >= COPY_MIN)
		copy_long(to, from, len);
	else
		for (u32 at = 0; at < len; at++)
			to[at] = from[at];
}

#endif
