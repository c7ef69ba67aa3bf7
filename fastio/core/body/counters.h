/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The one list of drop reasons, of a port's counters and of a NIC's. Rust's are generated from it. */
#ifndef PVIO_COUNTERS_H
#define PVIO_COUNTERS_H

#include "once.h"

/* Each reason's name, and what it tells an operator about the port that counted it. */
#define PVIO_DROP_REASONS(each) \
	/* Counted on the sender. */ \
	each(BAD_INDEX, "it set a ring's head outside the slots that it owns") \
	each(BAD_OFFSET, "it sent a slot that points outside its buffers") \
	each(BAD_LENGTH, "it sent an empty slot, or a frame under 14 bytes or over 64 KiB") \
	each(BAD_CHAIN, "it sent a chain that is unfinished or has over 64 slots") \
	each(BAD_FLAGS, "it sent a slot with an unknown flag") \
	each(BAD_OFFLOAD, "it sent offload fields that do not fit the frame") \
	each(BAD_SOURCE, "it sent from a multicast or all-zero address") \
	each(SAME_PORT, "it sent to an address that was learned on this same port") \
	each(NO_RECEIVER, "it sent while its peer, or every other port of its VLAN, was down or isolated from it") \
	each(WRONG_VLAN, "it sent in a VLAN that it or its peer does not have, or with a second tag") \
	each(NOT_ALLOWED, "it sent from an address that is not on its list") \
	each(IP_NOT_ALLOWED, "it used an IP address that is not on its list, or sent headers that could hide one") \
	each(SERVER_NOT_ALLOWED, "it acted as a DHCP server or a router, which a port with allow-ip may not") \
	each(ISOLATED, "it is isolated, and sent to another isolated port") \
	each(MIRROR, "it is a mirror, so the frames that it sends go nowhere") \
	each(OVER_RATE, "it sent faster than its rate limit") \
	each(LINK_LOCAL, "it sent pause, LACP, LLDP or other frames that no bridge forwards") \
	each(BLOCKED, "it was blocked, to keep frames from circling") \
	each(PROBE, "the switch's own probes came back through it") \
	each(TX_FULL, "it sent faster than the switch took frames from its interface's queue") \
	/* Counted on the receiver. */ \
	each(RX_FULL, "it receives more slowly than others send to it, or not at all") \
	each(UNREAD, "its program left with frames still queued") \
	each(LINK_DOWN, "frames came while its link was down") \
	each(REFUSED, "its interface or guest refused frames") \
	each(TOO_LONG, "frames came that are longer than its MTU or its guest's buffers") \
	each(SELFISH, "its guest let others fetch 4096 of its frames from the NIC without calling the gate")

#define DROP_CONSTANT(name, meaning) PVIO_DROP_##name,

enum pvio_drop { PVIO_DROP_REASONS(DROP_CONSTANT) PVIO_DROPS };

/* A snapshot of a port's counters. Transmit means from the port to the switch. */
struct pvio_counters {
	u64 tx_frames; /* Frames taken from the transmit ring, including dropped ones. */
	u64 tx_bytes; /* The bytes of those frames, where they could be read. */
	u64 tx_syncs; /* Syncs that found something to send. */
	u64 tx_flooded; /* Frames that were flooded. */
	u64 not_learned; /* Times that the address table had no room for a source address. */
	u64 address_conflicts; /* Times that the port sent from an address reserved for another. */
	u64 probes; /* Loop probes that the daemon sent to the port. */
	u64 rx_frames; /* Frames that the port has received and released. */
	u64 rx_bytes; /* Bytes delivered to the port, including those of queued and unread frames. */
	u64 rx_syncs; /* Syncs that released frames. */
	u64 rx_queued; /* Frames that wait in the port's slab now. */
	u64 calls; /* Syncs that the port's guest has run behind a gate. */
	u64 drops[PVIO_DROPS]; /* Dropped frames, by reason. */
};

#define PVIO_NIC_COUNTERS(each) \
	each(guest_drives) each(leader_drives) each(takeovers) each(resets) \
	each(sent_in_place) each(sent_from_copies) each(received_in_place) each(receive_copies)

#endif
