/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Intel's X540 and 82599. The order is that of section 4.6 of their datasheets, after the module's reset. */
#ifndef PVIO_CARD_IXGBE_H
#define PVIO_CARD_IXGBE_H

#include <pvio/ixgbe.h>

#include "advanced.h"

/* Among a receive descriptor's errors: CRC, length, packet, too long and too short. */
#define IXGBE_DAMAGED 0x3bu

/* Both queues share one cause, which an MSI-X message clears. Two interrupts are 10 µs apart at least. */
INLINE void ixgbe_start_interrupts(u8 *registers)
{
	const u32 both_queues_on_cause_0 = 0x80 | 0x80 << 8, ten_microseconds = 5u << 3;

	card_write(registers, IXGBE_IVAR, both_queues_on_cause_0);
	card_write(registers, IXGBE_EITR, ten_microseconds);
}

/* An 82599 can hang if a frame is on its way in meanwhile, so that path is paused. */
INLINE void ixgbe_enable_receiver(u8 *registers)
{
	const u32 pause = 1u << 1, is_paused = 1, enable = 1;

	card_change(registers, IXGBE_SECRXCTRL, 0, pause);
	advanced_await(registers, IXGBE_SECRXSTAT, is_paused);
	card_write(registers, IXGBE_RXCTRL, enable);
	card_change(registers, IXGBE_SECRXCTRL, pause, 0);
}

/* It takes every frame of up to `longest` bytes, with its tags and without its FCS. */
INLINE void ixgbe_start_receiving(u8 *registers, u64 ring, u32 longest)
{
	const u32 all_multicast = 1u << 8, all_unicast = 1u << 9, broadcast = 1u << 10;
	const u32 strip_fcs = 1u << 1, fcs = 4, relaxed_writes = 1u << 12 | 1u << 13 | 1u << 15;
	/* The datasheet has software clear the first and set the second, against their defaults. */
	const u32 coalescing_size = 0x1fu << 17, fixes = 3u << 25;

	card_write(registers, IXGBE_FCTRL, all_multicast | all_unicast | broadcast);
	card_write(registers, IXGBE_MAXFRS, (longest + fcs) << 16);
	card_change(registers, IXGBE_RDRXCTL, coalescing_size, strip_fcs | fixes);
	card_change(registers, IXGBE_DCA_RXCTRL, relaxed_writes, 0);
	card_write(registers, IXGBE_SRRCTL, ADVANCED_ONE_BUFFER | 4u << 8);
	advanced_start_queue(registers, IXGBE_RECEIVE, ring, 0);
	ixgbe_enable_receiver(registers);
}

INLINE void ixgbe_start_sending(u8 *registers, u64 ring)
{
	/* It fetches descriptors ahead, and writes back just those that ask for it. */
	const u32 enable = 1, prefetch = 32 | 1u << 8, no_limit = 0xfff, relaxed_writes = 1u << 11;

	card_change(registers, IXGBE_DCA_TXCTRL, relaxed_writes, 0);
	card_write(registers, IXGBE_DTXMXSZRQ, no_limit);
	card_change(registers, IXGBE_DMATXCTL, 0, enable);
	advanced_start_queue(registers, IXGBE_TRANSMIT, ring, prefetch);
}

INLINE void ixgbe_start(u8 *registers, u64 tx_ring, u64 rx_ring, u32 longest)
{
	const u32 add_fcs = 1u << 0, strip_fcs = 1u << 1, jumbo = 1u << 2, pad_short = 1u << 10;
	const u32 always_snoop = 1u << 16, driver_loaded = 1u << 28;

	card_change(registers, IXGBE_CTRL_EXT, 0, always_snoop | driver_loaded);
	card_change(registers, IXGBE_HLREG0, 0, add_fcs | strip_fcs | jumbo | pad_short);
	ixgbe_start_interrupts(registers);
	ixgbe_start_sending(registers, tx_ring);
	ixgbe_start_receiving(registers, rx_ring, longest);
}

#endif
