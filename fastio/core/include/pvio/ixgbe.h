/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The registers of Intel's X540 and 82599 that the body and pvio_nic.ko use. See section 8 of
 * their datasheets. Of a register that each queue or cause has, this is the first.
 */
#ifndef PVIO_IXGBE_H
#define PVIO_IXGBE_H

enum {
	IXGBE_CTRL = 0x00000,
	IXGBE_STATUS = 0x00008,
	IXGBE_CTRL_EXT = 0x00018,
	IXGBE_ESDP = 0x00020,
	IXGBE_EICR = 0x00800,
	IXGBE_EIAC = 0x00810,
	IXGBE_EITR = 0x00820,
	IXGBE_EIMS = 0x00880,
	IXGBE_EIMC = 0x00888,
	IXGBE_GPIE = 0x00898,
	IXGBE_IVAR = 0x00900,
	IXGBE_RECEIVE = 0x01000,
	IXGBE_DCA_RXCTRL = 0x0100c,
	IXGBE_SRRCTL = 0x01014,
	IXGBE_RDRXCTL = 0x02f00,
	IXGBE_RXCTRL = 0x03000,
	IXGBE_RXMPC = 0x03fa0,
	IXGBE_HLREG0 = 0x04240,
	IXGBE_MSCA = 0x0425c,
	IXGBE_MSRWD = 0x04260,
	IXGBE_MAXFRS = 0x04268,
	IXGBE_AUTOC = 0x042a0, /* 82599 */
	IXGBE_LINKS = 0x042a4,
	IXGBE_DMATXCTL = 0x04a80,
	IXGBE_FCTRL = 0x05080,
	IXGBE_TRANSMIT = 0x06000,
	IXGBE_DCA_TXCTRL = 0x0600c,
	IXGBE_DTXMXSZRQ = 0x08100,
	IXGBE_SECRXCTRL = 0x08d00,
	IXGBE_SECRXSTAT = 0x08d04,
	IXGBE_EEC = 0x10010,
	IXGBE_SWSM = 0x10140,
	IXGBE_SWFW_SYNC = 0x10160,
};

/* In IXGBE_LINKS. */
#define IXGBE_LINK (1u << 30)
/* In the interrupt registers: the cause of both our queues. */
#define IXGBE_QUEUES 1u

#endif
