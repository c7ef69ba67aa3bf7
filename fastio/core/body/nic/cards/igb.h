/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Intel's 82576 and its advanced descriptors, with one buffer each. */
#ifndef PVIO_CARD_IGB_H
#define PVIO_CARD_IGB_H

#include "gigabit.h"

/* It cannot pad a shorter frame. */
#define IGB_FRAME_MIN 17u

/* What makes a legacy transmit descriptor an advanced one, for a frame of that length. */
INLINE u64 igb_tx_bits(u32 frame_len)
{
	const u64 data = 3ull << 20, extended = 1ull << 29;

	return data | extended | (u64)frame_len << 46;
}

INLINE struct card_received igb_received(u64 word)
{
	return (struct card_received){ (u16)(word >> 32), (u8)word, (u8)(word >> 24) };
}

/* A queue takes its settings only while it is off, and its tail only once it is on. */
INLINE void igb_start_queue(u8 *registers, u32 ring, u64 address)
{
	const u32 enable = 1u << 25, one_buffer_of_2_kib = 1u << 25 | 2, tries = 10000;

	card_write(registers, ring + GIGABIT_DCTL, 0);
	gigabit_set_ring(registers, ring, address);
	if (ring == GIGABIT_RECEIVE)
		card_write(registers, ring + GIGABIT_SRRCTL, one_buffer_of_2_kib);
	card_write(registers, ring + GIGABIT_DCTL, enable);
	for (u32 i = 0; i < tries && !(card_read(registers, ring + GIGABIT_DCTL) & enable); i++)
		;
}

INLINE void igb_start(u8 *registers, u64 tx_ring, u64 rx_ring)
{
	const u32 both_queues_on_vector_0 = 0x80 | 0x80 << 8;

	card_write(registers, GIGABIT_IVAR, both_queues_on_vector_0);
	igb_start_queue(registers, GIGABIT_TRANSMIT, tx_ring);
	igb_start_queue(registers, GIGABIT_RECEIVE, rx_ring);
	gigabit_start(registers, 0);
}

#endif
