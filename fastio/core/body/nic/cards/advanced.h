/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The advanced descriptors and the queues that igb and ixgbe cards share. */
#ifndef PVIO_CARD_ADVANCED_H
#define PVIO_CARD_ADVANCED_H

#include "ring.h"

/* They cannot pad a shorter frame. */
#define ADVANCED_FRAME_MIN 17u
#define ADVANCED_TX (1ull << 29)
/* For SRRCTL. Without its bit for dropping, frames wait on the card for a buffer. */
#define ADVANCED_ONE_BUFFER (1u << 25 | CARD_BUFFER / 1024)

/* The bits of each data descriptor, for a frame of that length or a TCP payload to be cut up. */
INLINE u64 advanced_tx_bits(u32 len)
{
	const u64 data = 3ull << 20;

	return data | ADVANCED_TX | (u64)len << 46;
}

/* Writes the context descriptor for a slot that card_slot() made, and returns the data descriptors' bits. */
INLINE u64 advanced_describe_offload(struct card_descriptor *context, const struct pvio_slot *slot)
{
	const u64 is_context = 2ull << 20, is_ipv4 = 1ull << 10, is_tcp = 1ull << 11;
	const u64 segment = 1ull << 31, sum_ip = 1ull << 40, sum_l4 = 1ull << 41;
	u32 ip_at = (u8)slot->vlan_tci, payload_at = slot->vlan_tci >> 8;
	u64 word = is_context | ADVANCED_TX | (slot->csum_offset == 16 ? is_tcp : 0);
	u64 bits = advanced_tx_bits(slot->len);

	if (slot->flags & PVIO_SLOT_GSO_MASK) {
		bool ipv4 = (slot->flags & PVIO_SLOT_GSO_MASK) == PVIO_SLOT_GSO_TCP4;

		word |= (u64)(u8)(payload_at - slot->csum_start) << 40 | (u64)slot->gso_size << 48 |
			(ipv4 ? is_ipv4 : 0);
		bits = advanced_tx_bits(slot->len - payload_at) | segment | (ipv4 ? sum_ip : 0);
	}
	store_once(&context->address, ip_at << 9 | (slot->csum_start - ip_at));
	store_once(&context->word, word);
	return bits | sum_l4;
}

INLINE struct card_received advanced_received(u64 word)
{
	return (struct card_received){ (u16)(word >> 32), (u8)word, (u8)(word >> 24) };
}

/* It gives up on a card that has hung. */
INLINE void advanced_await(u8 *registers, u32 at, u32 bit)
{
	for (u32 i = 0; i < 100000 && !(card_read(registers, at) & bit); i++)
		;
}

/* A queue takes its settings only while it is off, and its tail only once it is on. */
INLINE void advanced_start_queue(u8 *registers, u32 ring, u64 address, u32 control)
{
	const u32 enable = 1u << 25;

	card_write(registers, ring + RING_CONTROL, 0);
	ring_set(registers, ring, address);
	card_write(registers, ring + RING_CONTROL, enable | control);
	advanced_await(registers, ring + RING_CONTROL, enable);
}

#endif
