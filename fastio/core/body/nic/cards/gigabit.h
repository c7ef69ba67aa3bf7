/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the 82540EM and the 82576 do alike. The sections are those of the first one's manual. */
#ifndef PVIO_CARD_GIGABIT_H
#define PVIO_CARD_GIGABIT_H

#include <pvio/gigabit.h>

#include "ring.h"

/* Among a receive descriptor's errors: CRC, symbol, sequence, carrier extension and data. */
#define GIGABIT_DAMAGED 0x97u

/* 14.3 to 14.5. It takes every frame, long ones too, without its FCS. `control` is more bits for CTRL. */
INLINE void gigabit_start(u8 *registers, u32 control)
{
	const u32 link_reset = 1u << 3, invert_los = 1u << 7, force_speed_and_duplex = 3u << 11;
	const u32 enable = 1u << 1, pad_short = 1u << 3, collisions = 0x10u << 4 | 0x40u << 12;
	const u32 all_unicast = 1u << 3, all_multicast = 1u << 4, broadcast = 1u << 15;
	const u32 long_frames = 1u << 5, strip_fcs = 1u << 26;

	card_change(registers, GIGABIT_CTRL, link_reset | invert_los | force_speed_and_duplex,
		    control | GIGABIT_SET_LINK_UP);
	card_write(registers, GIGABIT_TCTL, enable | pad_short | collisions);
	card_write(registers, GIGABIT_RCTL, enable | all_unicast | all_multicast | broadcast | long_frames | strip_fcs);
}

#endif
