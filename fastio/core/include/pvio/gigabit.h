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
	GIGABIT_SRRCTL = 0x280c, /* 82576 */
	GIGABIT_TRANSMIT = 0x3800,
	GIGABIT_MISSED = 0x4010,
};

/* In GIGABIT_CTRL. Without it, the card does not look at its link. */
#define GIGABIT_SET_LINK_UP 0x40u
/* In GIGABIT_STATUS. */
#define GIGABIT_LINK 2u
/* In the interrupt registers: a frame has gone, has been missed, or has come. */
#define GIGABIT_QUEUES (1u << 0 | 1u << 6 | 1u << 7)

#endif
