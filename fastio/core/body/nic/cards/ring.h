/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the rings of all our cards share. Indices count up for ever. */
#ifndef PVIO_CARD_RING_H
#define PVIO_CARD_RING_H

#include <pvio/nic.h>

#include "../../once.h"

#define CARD_RING 512u
/* Of each receive buffer. */
#define CARD_BUFFER 2048u

struct card_ring {
	struct card_descriptor {
		u64 address, word;
	} at[CARD_RING];
};

struct card_rings {
	struct card_ring tx, rx;
};

PVIO_ASSERT(sizeof(struct card_rings) == PVIO_NIC_RINGS_SIZE);

/* A ring's registers, from its first. The e1000 has no use for the last. */
enum {
	RING_BASE_LOW = 0x00,
	RING_BASE_HIGH = 0x04,
	RING_LENGTH = 0x08,
	RING_HEAD = 0x10,
	RING_TAIL = 0x18,
	RING_CONTROL = 0x28,
};

/* In the second word of a transmit descriptor. */
#define CARD_TX_LAST (1ull << 24)
#define CARD_TX_ADD_FCS (1ull << 25)
#define CARD_TX_REPORT (1ull << 27)
#define CARD_TX_DONE (1ull << 32)
/* In the status of a receive descriptor. */
#define CARD_RX_DONE 1u
#define CARD_RX_LAST 2u

/* A receive descriptor, as the card has written it back. */
struct card_received {
	u32 len, status, errors;
};

INLINE u32 card_read(const u8 *registers, u32 at)
{
	return *(const volatile u32 *)(registers + at);
}

/* After all earlier stores, so that the card finds the descriptors. */
INLINE void card_write(u8 *registers, u32 at, u32 value)
{
	store_release((volatile u32 *)(registers + at), value);
}

INLINE void card_change(u8 *registers, u32 at, u32 clear, u32 set)
{
	card_write(registers, at, (card_read(registers, at) & ~clear) | set);
}

INLINE void ring_set(u8 *registers, u32 ring, u64 address)
{
	card_write(registers, ring + RING_BASE_LOW, (u32)address);
	card_write(registers, ring + RING_BASE_HIGH, (u32)(address >> 32));
	card_write(registers, ring + RING_LENGTH, sizeof(struct card_ring));
	card_write(registers, ring + RING_HEAD, 0);
	card_write(registers, ring + RING_TAIL, 0);
}

#endif
