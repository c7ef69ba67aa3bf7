/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * All that is known of the card: an Intel 82540EM, by the sections of Intel's
 * "PCI/PCI-X Family of Gigabit Ethernet Controllers Software Developer's Manual".
 * Another card needs these functions, and a way for pvio_nic.ko to stop it.
 *
 * Indices count up for ever. Each ring is one page, since pinned pages are not adjacent.
 */
#ifndef PVIO_CARD_H
#define PVIO_CARD_H

#include "../once.h"

#define CARD_RING 256u

struct card_ring {
	struct {
		u64 address, word;
	} at[CARD_RING];
};

/* 13.2 */
enum {
	E1000_CTRL = 0x0000, E1000_STATUS = 0x0008, E1000_IMS = 0x00d0, E1000_RCTL = 0x0100,
	E1000_TCTL = 0x0400, E1000_TIPG = 0x0410, E1000_RECEIVE = 0x2800, E1000_TRANSMIT = 0x3800,
	E1000_MISSED = 0x4010,
	/* From either of the last two. */
	E1000_BASE_LOW = 0x00, E1000_BASE_HIGH = 0x04, E1000_LENGTH = 0x08, E1000_HEAD = 0x10,
	E1000_TAIL = 0x18,
};

/* 3.2.3 and 3.3.3: the second word of a legacy descriptor. */
#define E1000_TX_LAST (1ull << 24)
#define E1000_TX_ADD_FCS (1ull << 25)
#define E1000_TX_REPORT (1ull << 27)
#define E1000_DONE (1ull << 32)
#define E1000_RX_LAST (1ull << 33)
/* CRC, symbol, sequence, carrier extension and data errors. */
#define E1000_RX_ERRORS (0x97ull << 40)
#define E1000_FCS 4u

INLINE u32 e1000_read(const u8 *registers, u32 at)
{
	return *(const volatile u32 *)(registers + at);
}

/* After all earlier stores, so that the card finds the descriptors. */
INLINE void e1000_write(u8 *registers, u32 at, u32 value)
{
	store_release((volatile u32 *)(registers + at), value);
}

INLINE void card_describe_tx(struct card_ring *ring, u32 index, u64 address, u32 len, bool last)
{
	store_once(&ring->at[index % CARD_RING].address, address);
	store_once(&ring->at[index % CARD_RING].word,
		   len | E1000_TX_ADD_FCS | (last ? E1000_TX_LAST | E1000_TX_REPORT : 0));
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
	return load_acquire(&ring->at[index % CARD_RING].word) & E1000_DONE;
}

/* Returns whether a frame has come. Its length is 0 if it is damaged, and has not been checked. */
INLINE bool card_has_received(const struct card_ring *ring, u32 index, u32 *len)
{
	u64 word = load_acquire(&ring->at[index % CARD_RING].word);
	bool whole = (word & (E1000_RX_LAST | E1000_RX_ERRORS)) == E1000_RX_LAST;

	*len = whole && (u16)word > E1000_FCS ? (u16)word - E1000_FCS : 0;
	return word & E1000_DONE;
}

/* Gives the card the descriptors before that one. */
INLINE void card_send(u8 *registers, u32 index)
{
	e1000_write(registers, E1000_TRANSMIT + E1000_TAIL, index % CARD_RING);
}

INLINE void card_receive(u8 *registers, u32 index)
{
	e1000_write(registers, E1000_RECEIVE + E1000_TAIL, index % CARD_RING);
}

/* The rest is for the daemon. */

INLINE void e1000_set_ring(u8 *registers, u32 ring, u64 address)
{
	e1000_write(registers, ring + E1000_BASE_LOW, (u32)address);
	e1000_write(registers, ring + E1000_BASE_HIGH, (u32)(address >> 32));
	e1000_write(registers, ring + E1000_LENGTH, sizeof(struct card_ring));
	e1000_write(registers, ring + E1000_HEAD, 0);
	e1000_write(registers, ring + E1000_TAIL, 0);
}

/* 14.3 and 14.5, after a reset. Both this and the next start at index 0. */
INLINE void card_start_sending(u8 *registers, u64 ring)
{
	const u32 detect_speed = 1u << 5, link_up = 1u << 6, link_reset = 1u << 3, invert_los = 1u << 7;
	const u32 enable = 1u << 1, pad_short = 1u << 3, collisions = 0x10u << 4 | 0x40u << 12;

	e1000_write(registers, E1000_CTRL,
		    (e1000_read(registers, E1000_CTRL) & ~(link_reset | invert_los)) | detect_speed | link_up);
	e1000_set_ring(registers, E1000_TRANSMIT, ring);
	e1000_write(registers, E1000_TIPG, 10 | 8 << 10 | 6 << 20);
	e1000_write(registers, E1000_TCTL, enable | pad_short | collisions);
}

/* 14.4. It takes every frame of up to 1,522 bytes. */
INLINE void card_start_receiving(u8 *registers, u64 ring)
{
	const u32 enable = 1u << 1, all_unicast = 1u << 3, all_multicast = 1u << 4, broadcast = 1u << 15;

	e1000_set_ring(registers, E1000_RECEIVE, ring);
	e1000_write(registers, E1000_RCTL, enable | all_unicast | all_multicast | broadcast);
}

INLINE bool card_has_link(const u8 *registers)
{
	return e1000_read(registers, E1000_STATUS) & 1u << 1;
}

/* Frames that found no room on the card since the last call, for reading clears the count. */
INLINE u32 card_take_missed(const u8 *registers)
{
	return e1000_read(registers, E1000_MISSED);
}

/* 13.4.20: one interrupt, when a frame has gone or come. */
INLINE void card_want_interrupt(u8 *registers)
{
	e1000_write(registers, E1000_IMS, 1u << 0 | 1u << 6 | 1u << 7);
}

#endif
