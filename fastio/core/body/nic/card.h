/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * All that the driver asks of a card. The body may make no indirect call, so where cards
 * differ, a function takes the card's PVIO_CARD_ number and chooses.
 */
#ifndef PVIO_CARD_H
#define PVIO_CARD_H

#include "../state.h"
#include "cards/e1000.h"
#include "cards/igb.h"
#include "cards/ixgbe.h"

/* What differs between cards only in its place. */
struct card_map {
	u32 transmit, receive; /* each ring's first register */
	u32 link, link_is_up; /* a register, and its bit */
	u32 missed;
	u32 unmask, causes; /* a register, and its bits for frames that have gone or come */
	u32 damaged; /* among a receive descriptor's errors */
};

INLINE struct card_map card_map(u32 card)
{
	if (card == PVIO_CARD_IXGBE)
		return (struct card_map){ IXGBE_TRANSMIT, IXGBE_RECEIVE, IXGBE_LINKS, IXGBE_LINK,
					  IXGBE_RXMPC, IXGBE_EIMS, IXGBE_QUEUES, IXGBE_DAMAGED };
	return (struct card_map){ GIGABIT_TRANSMIT, GIGABIT_RECEIVE, GIGABIT_STATUS, GIGABIT_LINK,
				  GIGABIT_MISSED, GIGABIT_IMS, GIGABIT_QUEUES, GIGABIT_DAMAGED };
}

INLINE bool card_is_advanced(u32 card)
{
	return card != PVIO_CARD_E1000;
}

INLINE bool card_can_send(u32 card, u32 frame_len)
{
	return frame_len >= ADVANCED_FRAME_MIN || !card_is_advanced(card);
}

INLINE struct card_descriptor *card_descriptor(struct card_ring *ring, u32 index)
{
	return &ring->at[masked(index, CARD_RING - 1)];
}

/*
 * Starts a frame of that length at *index, which an offload moves on by one. Returns the bits that
 * each of the frame's descriptors has.
 */
INLINE u64 card_begin_frame(u32 card, struct card_ring *ring, u32 *index, const struct pvio_slot *slot,
			    u32 len)
{
	if (unlikely(slot->flags))
		return CARD_TX_ADD_FCS | advanced_describe_offload(card_descriptor(ring, (*index)++), slot);
	return CARD_TX_ADD_FCS | (card_is_advanced(card) ? advanced_tx_bits(len) : 0);
}

INLINE void card_describe_tx(struct card_ring *ring, u32 index, u64 address, u64 bits_and_len, bool last)
{
	struct card_descriptor *it = card_descriptor(ring, index);

	store_once(&it->address, address);
	store_once(&it->word, bits_and_len | (last ? CARD_TX_LAST : 0));
}

/* For a frame's last descriptor, before the card has it. */
INLINE void card_ask_for_report(struct card_ring *ring, u32 index)
{
	u64 *word = &card_descriptor(ring, index)->word;

	store_once(word, load_once(word) | CARD_TX_REPORT);
}

/* For a descriptor that asked for a report. */
INLINE bool card_has_sent(struct card_ring *ring, u32 index)
{
	return load_acquire(&card_descriptor(ring, index)->word) & CARD_TX_DONE;
}

INLINE void card_describe_rx(struct card_ring *ring, u32 index, u64 address)
{
	struct card_descriptor *it = card_descriptor(ring, index);

	store_once(&it->address, address);
	store_once(&it->word, 0);
}

/* Its length has not been checked. Its errors are only those that spoil the frame. */
INLINE struct card_received card_received(u32 card, struct card_ring *ring, u32 index)
{
	u64 word = load_acquire(&card_descriptor(ring, index)->word);
	struct card_received it = card_is_advanced(card) ? advanced_received(word) : e1000_received(word);

	it.errors &= card_map(card).damaged;
	return it;
}

/* Gives the card the descriptors before that one. */
INLINE void card_send(u32 card, u8 *registers, u32 index)
{
	card_write(registers, card_map(card).transmit + RING_TAIL, index % CARD_RING);
}

INLINE void card_receive(u32 card, u8 *registers, u32 index)
{
	card_write(registers, card_map(card).receive + RING_TAIL, index % CARD_RING);
}

/* One interrupt, when a frame has gone or come since the last. */
INLINE void card_want_interrupt(u32 card, u8 *registers)
{
	card_write(registers, card_map(card).unmask, card_map(card).causes);
}

/* The rest is for the daemon. */

INLINE u32 card_offloads(u32 card)
{
	return card_is_advanced(card) ?
		       PVIO_OFFLOAD_CARD | PVIO_OFFLOAD_CSUM | PVIO_OFFLOAD_TCP4 | PVIO_OFFLOAD_TCP6 : 0;
}

/* After a reset. `rings` is the card's address for them. Both start at index 0. */
INLINE void card_start(u32 card, u8 *registers, u64 rings)
{
	u64 rx_ring = rings + __builtin_offsetof(struct card_rings, rx);

	if (card == PVIO_CARD_IXGBE)
		ixgbe_start(registers, rings, rx_ring, NIC_FRAME_MAX);
	else if (card == PVIO_CARD_IGB)
		igb_start(registers, rings, rx_ring);
	else
		e1000_start(registers, rings, rx_ring);
}

INLINE bool card_has_link(u32 card, const u8 *registers)
{
	u32 link = card_read(registers, card_map(card).link);

	return link != PVIO_CARD_GONE && (link & card_map(card).link_is_up);
}

/* Frames that found no room on the card since the last call, for reading clears the count. */
INLINE u32 card_take_missed(u32 card, const u8 *registers)
{
	u32 missed = card_read(registers, card_map(card).missed);

	return missed == PVIO_CARD_GONE ? 0 : missed;
}

#endif
