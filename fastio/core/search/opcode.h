/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The search for an opcode at every offset. KVM and pvio scan both use this. */
#ifndef PVIO_OPCODE_H
#define PVIO_OPCODE_H

#ifdef __KERNEL__
#include <linux/types.h>
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

#define OPCODE_ESCAPE 0x0f
#define OPCODE_SIZE 3

/* The escape byte, a second, and a ModRM byte with these bits. */
struct opcode {
	uint8_t second;
	uint8_t mask, bits;
	bool memory_only; /* with mod 3 it is another instruction */
};

/* 0F 20, which the paper prints, reads a control register. The CPU ignores mod here. */
#define OPCODE_MOV_TO_CR3 ((struct opcode){ 0x22, 0x38, 0x18, false })
#define OPCODE_MOV_TO_CR4 ((struct opcode){ 0x22, 0x38, 0x20, false })
#define OPCODE_LGDT ((struct opcode){ 0x01, 0x38, 0x10, true })
#define OPCODE_VMFUNC ((struct opcode){ 0x01, 0xff, 0xd4, false })

/* Whether these two bytes complete the opcode after an escape byte. */
static inline bool opcode_ends(struct opcode opcode, const uint8_t *at)
{
	return at[0] == opcode.second && (at[1] & opcode.mask) == opcode.bits &&
	       !(opcode.memory_only && at[1] >= 0xc0);
}

#ifdef __AVX2__
#include <immintrin.h>
#define OPCODE_BLOCK 64

static inline uint64_t opcode_half(const uint8_t *at, uint8_t second)
{
	__m256i first = _mm256_loadu_si256((const void *)at);
	__m256i next = _mm256_loadu_si256((const void *)(at + 1));

	return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(first, _mm256_set1_epi8(OPCODE_ESCAPE)) &
					      _mm256_cmpeq_epi8(next, _mm256_set1_epi8((char)second)));
}

/* A bit for each offset in the block where the first two bytes may be. It reads one byte more. */
static inline uint64_t opcode_candidates(const uint8_t *at, uint8_t second)
{
	__builtin_prefetch(at + 1024);
	return opcode_half(at, second) | opcode_half(at + 32, second) << 32;
}
#else
#define OPCODE_BLOCK 8

static inline uint64_t opcode_candidates(const uint8_t *at, uint8_t second)
{
	const uint64_t ones = 0x0101010101010101;
	uint64_t first, next, misses;

	__builtin_memcpy(&first, at, sizeof(first));
	__builtin_memcpy(&next, at + 1, sizeof(next));
	misses = (first ^ OPCODE_ESCAPE * ones) | (next ^ second * ones);
	/* Whether any byte is 0. */
	return (misses - ones) & ~misses & ones << 7 ? 0xff : 0;
}
#endif

/* The offset of the first whole match at or after from, or size if there is none. */
static inline size_t opcode_find(struct opcode opcode, const uint8_t *bytes, size_t size,
				 size_t from)
{
	for (; from + OPCODE_BLOCK + OPCODE_SIZE - 1 <= size; from += OPCODE_BLOCK) {
		uint64_t left = opcode_candidates(bytes + from, opcode.second);

		for (; __builtin_expect(left != 0, 0); left &= left - 1) {
			size_t at = from + (size_t)__builtin_ctzll(left);

			if (bytes[at] == OPCODE_ESCAPE && opcode_ends(opcode, bytes + at + 1))
				return at;
		}
	}
	for (; from + OPCODE_SIZE <= size; from++)
		if (bytes[from] == OPCODE_ESCAPE && opcode_ends(opcode, bytes + from + 1))
			return from;
	return size;
}

#endif
