/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * All that the driver asks of a card. The body may make no indirect call, so where cards
 * differ, a function takes the card's PVIO_CARD_ number and chooses.
 */
#ifndef PVIO_CARD_H
#define PVIO_CARD_H

#include <pvio/nic.h>

#include "cards/e1000.h"
#include "cards/igb.h"

INLINE bool card_can_send(u32 card, u32 frame_len)
{
	return frame_len >= IGB_FRAME_MIN || card != PVIO_CARD_IGB;
}

/* The bits that each descriptor of a frame has. */
INLINE u64 card_tx_bits(u32 card, u32 frame_len)
{
	return CARD_TX_ADD_FCS | (card == PVIO_CARD_IGB ? igb_tx_bits(frame_len) : 0);
}

INLINE void card_describe_tx(struct card_ring *ring, u32 index, u64 address, u64 bits_and_len, bool last)
{
	store_once(&ring->at[index % CARD_RING].address, address);
	store_once(&ring->at[index % CARD_RING].word,
		   bits_and_len | (last ? CARD_TX_LAST | CARD_TX_REPORT : 0));
}

/* For a buffer of 2 KiB. */
INLINE void card_describe_rx(struct card_ring *ring, u32 index, u64 address)
{
	store_once(&ring->at[index % CARD_RING].address, address);
	store_once(&ring->at[index % CARD_RING].word, 0);
}

/* For a frame's last descriptor. */
INLINE bool card_has_sent(const struct card_ring *ring, u32 index)
{
	return load_acquire(&ring->at[index % CARD_RING].word) & CARD_TX_DONE;
}

/* Returns whether a frame has come. Its length is 0 if it is damaged, and has not been checked. */
INLINE bool card_has_received(u32 card, const struct card_ring *ring, u32 index, u32 *len)
{
	u64 word = load_acquire(&ring->at[index % CARD_RING].word);
	struct card_received it = card == PVIO_CARD_IGB ? igb_received(word) : e1000_received(word);
	bool whole = (it.status & CARD_RX_LAST) && !(it.errors & CARD_RX_DAMAGED);

	*len = whole && it.len > CARD_FCS ? it.len - CARD_FCS : 0;
	return it.status & CARD_RX_DONE;
}

/* Gives the card the descriptors before that one. */
INLINE void card_send(u8 *registers, u32 index)
{
	card_write(registers, GIGABIT_TRANSMIT + GIGABIT_TAIL, index % CARD_RING);
}

INLINE void card_receive(u8 *registers, u32 index)
{
	card_write(registers, GIGABIT_RECEIVE + GIGABIT_TAIL, index % CARD_RING);
}

/* The rest is for the daemon. */

/* After a reset. Both rings start at index 0. */
INLINE void card_start(u32 card, u8 *registers, u64 tx_ring, u64 rx_ring)
{
	if (card == PVIO_CARD_IGB)
		igb_start(registers, tx_ring, rx_ring);
	else
		e1000_start(registers, tx_ring, rx_ring);
}

INLINE bool card_has_link(const u8 *registers)
{
	u32 status = card_read(registers, GIGABIT_STATUS);

	return status != GIGABIT_GONE && (status & GIGABIT_LINK);
}

/* Frames that found no room on the card since the last call, for reading clears the count. */
INLINE u32 card_take_missed(const u8 *registers)
{
	u32 missed = card_read(registers, GIGABIT_MISSED);

	return missed == GIGABIT_GONE ? 0 : missed;
}

/* One interrupt, when a frame has gone or come. */
INLINE void card_want_interrupt(u8 *registers)
{
	card_write(registers, GIGABIT_IMS, 1u << 0 | 1u << 6 | 1u << 7);
}

#endif
