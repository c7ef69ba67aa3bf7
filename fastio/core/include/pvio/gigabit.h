/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The registers of Intel's gigabit cards that the body and pvio_nic.ko use. See section 13
 * of Intel's manual for the 82540EM, and section 8 of its datasheet for the 82576.
 */
#ifndef PVIO_GIGABIT_H
#define PVIO_GIGABIT_H

enum {
	GIGABIT_CTRL = 0x0000,
	GIGABIT_STATUS = 0x0008,
	GIGABIT_MDIC = 0x0020,
	GIGABIT_ICR = 0x00c0,
	GIGABIT_IMS = 0x00d0,
	GIGABIT_IMC = 0x00d8,
	GIGABIT_RCTL = 0x0100,
	GIGABIT_TCTL = 0x0400,
	GIGABIT_TIPG = 0x0410,
	GIGABIT_IVAR = 0x1700, /* 82576 */
	GIGABIT_RECEIVE = 0x2800,
	GIGABIT_TRANSMIT = 0x3800,
	GIGABIT_MISSED = 0x4010,
};

/* Of a ring, from GIGABIT_RECEIVE or GIGABIT_TRANSMIT. */
enum {
	GIGABIT_BASE_LOW = 0x00,
	GIGABIT_BASE_HIGH = 0x04,
	GIGABIT_LENGTH = 0x08,
	GIGABIT_SRRCTL = 0x0c, /* 82576 */
	GIGABIT_HEAD = 0x10,
	GIGABIT_TAIL = 0x18,
	GIGABIT_DCTL = 0x28,
};

/* In GIGABIT_CTRL. Without it, the card does not look at its link. */
#define GIGABIT_SET_LINK_UP 0x40u
/* In GIGABIT_STATUS. */
#define GIGABIT_LINK 2u
/* What each register of a card that has left the bus reads as. */
#define GIGABIT_GONE 0xffffffffu

#endif
