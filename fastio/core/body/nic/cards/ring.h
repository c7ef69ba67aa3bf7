/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What the descriptors of all our cards share. Indices count up for ever. Each ring is
 * one page, since pinned pages are not adjacent.
 */
#ifndef PVIO_CARD_RING_H
#define PVIO_CARD_RING_H

#include "../../once.h"

#define CARD_RING 256u

struct card_ring {
	struct {
		u64 address, word;
	} at[CARD_RING];
};

/* In the second word of a transmit descriptor. */
#define CARD_TX_LAST (1ull << 24)
#define CARD_TX_ADD_FCS (1ull << 25)
#define CARD_TX_REPORT (1ull << 27)
#define CARD_TX_DONE (1ull << 32)
/* In the status of a receive descriptor. */
#define CARD_RX_DONE 1u
#define CARD_RX_LAST 2u
/* Among its errors: CRC, symbol, sequence, carrier extension and data. */
#define CARD_RX_DAMAGED 0x97u
#define CARD_FCS 4u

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

#endif
