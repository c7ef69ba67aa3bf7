/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Intel's 82576. */
#ifndef PVIO_CARD_IGB_H
#define PVIO_CARD_IGB_H

#include "advanced.h"
#include "gigabit.h"

INLINE void igb_start(u8 *registers, u64 tx_ring, u64 rx_ring)
{
	const u32 both_queues_on_vector_0 = 0x80 | 0x80 << 8;

	card_write(registers, GIGABIT_IVAR, both_queues_on_vector_0);
	card_write(registers, GIGABIT_SRRCTL, ADVANCED_ONE_BUFFER);
	advanced_start_queue(registers, GIGABIT_TRANSMIT, tx_ring, 0);
	advanced_start_queue(registers, GIGABIT_RECEIVE, rx_ring, 0);
	gigabit_start(registers, 0);
}

#endif
