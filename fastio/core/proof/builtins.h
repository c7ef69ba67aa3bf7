/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What Frama-C does not know of GCC and the CPU. Left undeclared, a builtin would check nothing. */
#ifndef PROOF_BUILTINS_H
#define PROOF_BUILTINS_H

/* Any value, and another at each read. */
static volatile unsigned long long anything;
#define MAYBE (anything & 1)
#define BETWEEN(low, high) ((low) + anything % ((high) - (low) + 1ull))

/*@ requires contract: \false; assigns \nothing; */
void broken(void);

#define CHECK(test) do { if (!(test)) broken(); } while (0)

/* Frama-C drops a read whose value is not used. */
#define READ(value) do { unsigned long long read_ = (value); } while (0)

#define SHARED(p) (*(volatile __typeof__(*(p)) *)(p))
#define __atomic_load_n(p, order) (*(p))
#define __atomic_store_n(p, value, order) ((void)(SHARED(p) = (value)))
#define __atomic_exchange_n(p, value, order) (SHARED(p) = (value), SHARED(p))
#define __atomic_fetch_add(p, value, order) (SHARED(p) += (value))
#define __atomic_fetch_or(p, value, order) (SHARED(p) |= (value))
#define __atomic_fetch_and(p, value, order) (SHARED(p) &= (value))
#define __atomic_signal_fence(order) ((void)0)
#define __sync_bool_compare_and_swap(p, old, value) (SHARED(p) = (old), SHARED(p) = (value), MAYBE)

/* Frama-C would align each element of an array. GCC checks the sizes with their real padding. */
#define aligned(bytes) __aligned__(1)

#define __builtin_expect(value, expected) (value)
#define __builtin_bswap16(value) any_16(value)
#define __builtin_bswap32(value) any_32(value)
#define __builtin_ctzll(word) any_bit_up_to_highest(word)
#define __builtin_clzll(word) any_zeros_above(word)
#define __builtin_prefetch(p) READ(*(p))
#define __builtin_ia32_rdtsc() anything
#define __builtin_memcpy(to, from, len) copy_bytes((void *)(to), from, len)

static unsigned short any_16(unsigned short value)
{
	return anything;
}

static unsigned any_32(unsigned value)
{
	return anything;
}

static int any_bit_up_to_highest(unsigned long long word)
{
	unsigned highest = 0;

	CHECK(word);
	//@ loop unroll 64;
	while (word >>= 1)
		highest++;
	return BETWEEN(0, highest);
}

static int any_zeros_above(unsigned long long word)
{
	return 63 - any_bit_up_to_highest(word);
}

static void copy_bytes(unsigned char *to, const unsigned char *from, unsigned long len)
{
	//@ loop unroll 16;
	for (unsigned long i = 0; i < len; i++)
		to[i] = from[i];
}

#endif
