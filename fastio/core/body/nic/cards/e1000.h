/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Intel's 82540EM and its legacy descriptors, by the sections of the "PCI/PCI-X Family
 * of Gigabit Ethernet Controllers Software Developer's Manual".
 */
#ifndef PVIO_CARD_E1000_H
#define PVIO_CARD_E1000_H

#include "gigabit.h"

/* 3.2.3 */
INLINE struct card_received e1000_received(u64 word)
{
	return (struct card_received){ (u16)word, (u8)(word >> 32), (u8)(word >> 40) };
}

INLINE void e1000_start(u8 *registers, u64 tx_ring, u64 rx_ring)
{
	const u32 detect_speed = 1u << 5;

	ring_set(registers, GIGABIT_TRANSMIT, tx_ring);
	ring_set(registers, GIGABIT_RECEIVE, rx_ring);
	card_write(registers, GIGABIT_TIPG, 10 | 8 << 10 | 6 << 20);
	gigabit_start(registers, detect_speed);
}

#endif
