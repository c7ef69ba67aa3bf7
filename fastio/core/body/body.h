/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What the body and its upkeep offer to trusted callers. All of it is private to
 * one build, so the functions stay out of libpvio's pvio_ names.
 */
#ifndef PVIO_BODY_H
#define PVIO_BODY_H

#include <pvio/slab.h>

#include "counters.h"

#define PVIO_PORTS 1024u /* IDs; 0 is the daemon's and never a port's */
#define PVIO_MONITORS 4u
#define PVIO_RING_SLOTS 1024u
#define PVIO_SWITCH_SIZE (1u << 20)
#define PVIO_PORT_STATE_SIZE (128u << 10)
#define PVIO_TABLE_ENTRIES 65536u
#define PVIO_TICKS 64u /* stamps in the address table wrap here */
#define PVIO_VLANS 4096u
/*
 * A domain is what a broadcast reaches, and has addresses of its own. Domain 0 is for untagged
 * frames and domain n is VLAN n. Tagged frames of ports with no VLAN setting are kept apart
 * from those, in their VLAN's number plus PVIO_APART.
 */
#define PVIO_APART PVIO_VLANS
#define PVIO_DOMAINS (2 * PVIO_VLANS)
#define PVIO_ALLOWED 64u
/* The most probes that a port can hear between two looks of the daemon. */
#define PVIO_HEARD 1024u
/* Beside the PVIO_OFFLOAD_ flags: the port leads to Linux, or may, and has its limits in place of ours. */
#define PVIO_OFFLOAD_LINUX 0x100u
/* The clock of the rate limits counts in these parts of a nanosecond, and so wraps after 36 years. */
#define PVIO_CLOCK_SCALE 16u
#define PVIO_BYTE_COST_SHIFT 16u

/*
 * One caller's mappings. Port n is at n times the size of a slab, or of a port state.
 * A caller that drives a NIC has its registers just after switch state.
 */
struct pvio_view {
	struct pvio_switch *sw;
	u8 *states;
	u8 *slabs;
	const u32 *mapped; /* for each ID, the generation that is mapped there */
};

/* A frame's first 16 bytes: both addresses, and the type or an 802.1Q tag. */
struct header {
	u64 low, high;
};

/*
 * A frame in one buffer, of at least 16 bytes, that needs no offload work. Its header is the copy
 * that was classified.
 */
struct plain {
	struct header header;
	const u8 *at;
	u32 len;
};

/* Any frame, after its slots have been checked. */
struct chain;

/* One buffer of a frame that lies outside any slab. It takes the place of a transmit slot. */
struct pvio_piece {
	const u8 *at; /* Its first byte. The 63 bytes after its last must be readable too. */
	struct pvio_slot slot; /* Its length and its frame's offload fields. The offset is unused. */
};

/*
 * How a leader takes frames straight to a device's own rings. It gets either
 * the plain frames whose bits are set in which, or a chain as bit 0. It returns
 * the bits of those that found no room, which are queued in the slab.
 */
struct pvio_sink {
	u64 (*take)(void *context, u32 receiver, const struct plain *plain,
		    const struct chain *chain, u64 which);
	void *context;
};

enum pvio_role {
	PVIO_ROLE_SWITCHED,
	PVIO_ROLE_WIRED, /* sends to its peer alone, and is left out of floods */
};

/* What a tenant's port may do. In each setting, zero means no rule. */
struct pvio_rules {
	u64 trunk[PVIO_VLANS / 64]; /* the VLANs that it has with a tag */
	u64 allowed[PVIO_ALLOWED]; /* its source addresses */
	u64 blocked[PVIO_DOMAINS / 64]; /* the domains in which it would close a loop */
	u64 frame_cost, byte_cost; /* in the clock's units; the second is shifted up */
	u32 max_addresses;
	u32 vlan; /* the one that it has with no tag */
	u32 all_vlans; /* in place of trunk and vlan: it has every VLAN, and frames pass unchanged */
};

struct pvio_address {
	u8 mac[6];
	u16 domain;
	u16 port;
	u16 age; /* in ticks */
};

#define PVIO_SYNC_MOVED 0x01u /* the ring's tail moved */
#define PVIO_SYNC_AGAIN 0x02u /* txsync used up its budget */
#define PVIO_SYNC_WAKE 0x04u /* txsync set bits in wake[] */
#define PVIO_SYNC_FULL 0x08u /* the receive ring has no room */
#define PVIO_SYNC_HOLDS 0x10u /* chunks wait for the port to move its receive head */
#define PVIO_SYNC_BUSY 0x20u /* somebody else must drive the NIC */

/*
 * The body. At any moment a port has one caller of each; that caller may be
 * stopped or killed at any instruction. txsync sets the bit of each receiver
 * that got frames while it slept, for the caller to ring.
 *
 * "plain" uses no vector registers: it is the guests' build, and the hosts'
 * where AVX2 is missing.
 */
u32 fastio_txsync_plain(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64]);
u32 fastio_txsync_avx2(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64]);
u32 fastio_rxsync(const struct pvio_view *view, u32 id);
/* For the benchmark alone: the AVX2 build with tenants' rules compiled out. */
u32 fastio_txsync_unruled(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64]);

/* What a gate calls, with the base of the privileged view. pvio/gate.h has the rest. */
long fastio_gate(u8 *base, u64 handle, u64 wanted);

/*
 * For leaders alone: txsync with a sink, and the same for frames that lie in a
 * device's memory. send travels in the lanes of the ID lane, which has one
 * caller at a time, and returns its cost in lines.
 */
u32 fastio_lead_plain(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		      const struct pvio_sink *sink);
u32 fastio_lead_avx2(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		     const struct pvio_sink *sink);
u32 fastio_send_plain(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		      const struct pvio_sink *sink, u32 lane, const struct pvio_piece *pieces,
		      u32 count);
u32 fastio_send_avx2(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		     const struct pvio_sink *sink, u32 lane, const struct pvio_piece *pieces,
		     u32 count);
void fastio_chain_describe(const struct chain *chain, struct pvio_slot *out);
void fastio_chain_copy(const struct chain *chain, u8 *to, u32 at, u32 len);
u32 fastio_frame_finish(const struct pvio_piece *frame, u32 n, u8 *out);
bool fastio_port_has_queued(const struct pvio_view *view, u32 id);
void fastio_port_bypass(const struct pvio_view *view, u32 id, bool on);
void fastio_port_accept(const struct pvio_view *view, u32 id, u32 offloads);

/* For a port with PVIO_FEATURE_CLAIM. All after the first three are for its leader. */
enum pvio_claim { PVIO_CLAIM_NONE, PVIO_CLAIM_RUNNING, PVIO_CLAIM_GATED, PVIO_CLAIM_GIVEN_UP };
void fastio_claim_offer(const struct pvio_view *view, u32 id, const u8 *name, u32 name_len,
			const u8 mac[6]);
enum pvio_claim fastio_claim_state(const struct pvio_view *view, u32 id);
bool fastio_claim_mark_stale(const struct pvio_view *view, u32 id);
u32 fastio_claim_request(const struct pvio_view *view, u32 id);
void fastio_claim_set(const struct pvio_view *view, u32 id, enum pvio_claim claim);
enum pvio_claim fastio_claim_restart(const struct pvio_view *view, u32 id, u32 offloads_allowed);
void fastio_claim_grant(const struct pvio_view *view, u32 id, u32 request, const u8 *image,
			u32 image_size);
bool fastio_port_relay(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64]);
bool fastio_port_discard(const struct pvio_view *view, u32 id, enum pvio_drop why);

/*
 * Moves frames between the NIC's rings and the switch, as the port with that ID
 * or as one of these. If another driver is at work it does nothing.
 */
#define PVIO_DRIVER_LEADER PVIO_PORTS
#define PVIO_DRIVER_DAEMON (PVIO_PORTS + 1)
u32 fastio_nic_drive(const struct pvio_view *view, u32 id, u32 driver, u64 wake[PVIO_PORTS / 64]);

/* Words that a caller of the body watches or sleeps on. */
u32 *fastio_topology(struct pvio_switch *sw);
u32 *fastio_generations(struct pvio_switch *sw);
u32 *fastio_sleeps(const struct pvio_view *view, u32 id);
struct pvio_slab_queue *fastio_queue(const struct pvio_view *view, u32 id);

/* Upkeep, by the daemon alone. */
void fastio_switch_init(struct pvio_switch *sw, u64 seed);
void fastio_port_init(const struct pvio_view *view, u32 id, u32 epoch, u32 offloads);
void fastio_port_route(struct pvio_switch *sw, u32 id, enum pvio_role role, u32 peer);
void fastio_port_link(struct pvio_switch *sw, u32 id, bool up);
bool fastio_port_is_link_up(const struct pvio_view *view, u32 id);
void fastio_port_carrier(const struct pvio_view *view, u32 id, bool on);
void fastio_port_rule(const struct pvio_view *view, u32 id, const struct pvio_rules *rules);
void fastio_port_forgive(struct pvio_switch *sw, u32 id);
void fastio_clock_set(struct pvio_switch *sw, u64 nanoseconds);
void fastio_port_publish(struct pvio_switch *sw, u32 id, u32 generation);
void fastio_port_recover(const struct pvio_view *view, u32 id);
void fastio_port_resume(const struct pvio_view *view, u32 id);
void fastio_port_count(const struct pvio_view *view, u32 id, struct pvio_counters *out);
void fastio_port_drop(const struct pvio_view *view, u32 id, enum pvio_drop why, u64 frames);
void fastio_port_unsent(const struct pvio_view *view, u32 id, enum pvio_drop why, u64 frames);
void fastio_monitor_set(struct pvio_switch *sw, u32 index, u32 id, u32 watched);
void fastio_port_tags(const struct pvio_view *view, u32 id, u64 out[PVIO_VLANS / 64]);
void fastio_table_tick(const struct pvio_view *view, u32 oldest);
void fastio_table_forget(const struct pvio_view *view, u32 id, const u64 domains[PVIO_DOMAINS / 64]);
void fastio_table_reserve(const struct pvio_view *view);
bool fastio_table_read(const struct pvio_switch *sw, u32 index, struct pvio_address *out);

/* The daemon's search for loops: see loop.h. */
u32 *fastio_alert(struct pvio_switch *sw);
void fastio_probe_source(struct pvio_switch *sw, u64 mac);
void fastio_probe_send(const struct pvio_view *view, u32 id, const u8 frame[60]);
u32 fastio_probes_take(const struct pvio_view *view, u32 id, u64 out[PVIO_HEARD]);
u32 fastio_moves_take(const struct pvio_view *view, u32 id, u64 domains[PVIO_DOMAINS / 64]);
bool fastio_port_has_blocks(const struct pvio_view *view, u32 id);
bool fastio_port_withhold(const struct pvio_view *view, u32 id, const u8 header[16]);
void fastio_bpdus_allow(const struct pvio_view *view, u32 id, u32 frames);

/* The daemon's upkeep of a NIC. */
u64 *fastio_port_dma(const struct pvio_view *view, u32 id);
void fastio_port_pinned(const struct pvio_view *view, u32 id, u32 generation);
bool fastio_port_has_returns(const struct pvio_view *view, u32 id);
void fastio_nic_init(const struct pvio_view *view, u32 id, u32 generation, bool borrows);
u64 fastio_nic_lock(const struct pvio_view *view, u32 id);
bool fastio_nic_seize(const struct pvio_view *view, u32 id, u64 seen);
void fastio_nic_release(const struct pvio_view *view, u32 id);
void fastio_nic_want_interrupt(const struct pvio_view *view, u32 id);
bool fastio_nic_review(const struct pvio_view *view, u32 id);
bool fastio_nic_is_sending(const struct pvio_view *view, u32 id, u32 *slot);
const u64 *fastio_nic_counters(const struct pvio_view *view, u32 id);
void fastio_nic_start(const struct pvio_view *view, u32 id, bool again);
bool fastio_nic_has_borrowed(const struct pvio_view *view, u32 id, u32 lender);
u64 fastio_nic_lane_end(const struct pvio_view *view, u32 id, u32 sender);
bool fastio_nic_has_taken(const struct pvio_view *view, u32 id, u32 sender, u64 lane_end, u32 *slot);
bool fastio_nic_has_passed(const struct pvio_view *view, u32 id, u32 slot);

#endif
