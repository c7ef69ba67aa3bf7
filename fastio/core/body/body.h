/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The body's interface to its trusted callers. This folder is the data path: all that a guest
 * or a direct program runs in a sync. The daemon's upkeep is in ../host.
 *
 * All of it is private to one build, so the functions stay out of libpvio's pvio_ names.
 */
#ifndef PVIO_BODY_H
#define PVIO_BODY_H

#include <pvio/slab.h>

#include "counters.h"

#define PVIO_PORTS 1024u /* IDs; 0 is the daemon's and never a port's */
#define PVIO_DUMPS 4u
#define PVIO_MIRRORS 32u
#define PVIO_MONITORS (PVIO_DUMPS + PVIO_MIRRORS)
#define PVIO_RING_SLOTS 1024u
#define PVIO_SWITCH_SIZE (1u << 20)
#define PVIO_PORT_STATE_SIZE (256u << 10)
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
/* A port's name, with zeros after it. */
#define PVIO_NAME_WORDS 8u
/* How much is kept of the last frame that was dropped for each reason. */
#define PVIO_OFFENDER_HEAD 128u
/* The last moves of addresses to a port that are kept for the log. */
#define PVIO_MOVES 8u
/* The most probes that a port can hear between two looks of the daemon. */
#define PVIO_HEARD 1024u
/* Beside the PVIO_OFFLOAD_ flags: the port leads to Linux, or may, and has its limits in place of ours. */
#define PVIO_OFFLOAD_LINUX 0x100u
/* The same for a NIC's port: it has the limits of its card, and takes frames as card_slot() makes them. */
#define PVIO_OFFLOAD_CARD 0x200u
/* The clock of the rate limits counts in these parts of a nanosecond, and so wraps after 36 years. */
#define PVIO_CLOCK_SCALE 16u
#define PVIO_BYTE_COST_SHIFT 16u

/*
 * One caller's mappings. Port n is at n times the size of a slab, or of a port state.
 * A caller that drives a NIC has its registers and rings just after switch state.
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
 * that was classified. A sender with allow-ip has had more checked: the frame's first 64 bytes.
 */
struct plain {
	struct header header;
	const u8 *at;
	u32 len;
	u32 guarded; /* if not 0, the copy of those bytes lies this far after the start of the struct */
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

/* Where a sender stands in its slots. One store changes it. */
union pvio_progress {
	struct {
		u32 slot;
		u16 flood_slots; /* from slot on, already sent to every ID below flood_next */
		u16 flood_next;
	};
	u64 word;
};

/* What frames cost under a port's two rate limits, in the clock's units. */
struct pvio_price {
	u64 frames, bytes;
};

/* What one call for a sender leaves for the next. All zeros is the start. */
struct pvio_bookmark {
	union pvio_progress progress;
	u64 unheard; /* the frames of a flood that was cut short which no port has had yet */
	struct pvio_price paid; /* for that flood */
	u64 due; /* the clock at which a rate limit lets the next frame go; 0 if it holds none back */
};

enum pvio_role {
	PVIO_ROLE_SWITCHED,
	PVIO_ROLE_WIRED, /* sends to its peer alone, and is left out of floods */
};

/* Who runs the syncs of a port with PVIO_FEATURE_CLAIM. */
enum pvio_claim { PVIO_CLAIM_NONE, PVIO_CLAIM_RUNNING, PVIO_CLAIM_GATED, PVIO_CLAIM_GIVEN_UP };

/* 32 bits of an IP prefix, in the order of a frame's bytes. One store changes it. */
union pvio_prefix {
	struct {
		u32 value, mask;
	};
	u64 word;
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
	u32 isolated;
	u32 mirror; /* it sends nothing, and gets only finished frames */
	u32 ipv4_count, ipv6_count; /* with either, it may use only these prefixes */
	union pvio_prefix ipv4[PVIO_ALLOWED], ipv6[4 * PVIO_ALLOWED];
	u64 name[PVIO_NAME_WORDS]; /* for the records of its drops */
};

/* A mirror or a dump. */
struct pvio_monitor {
	u32 id; /* the port that gets the copies */
	u32 has_domains;
	u64 ports[PVIO_PORTS / 64]; /* it gets the frames from and to these */
	u64 domains[PVIO_DOMAINS / 64]; /* with has_domains, only those that are in these */
};

/* The last frame that a port has dropped for some reason. */
struct pvio_offender {
	u64 head[PVIO_OFFENDER_HEAD / 8];
	u32 len; /* 0 if no frame is known */
	u16 head_len;
	u16 vlan; /* the one that it is in if it has no tag */
};

/* What a dump of drops gets in front of each frame. */
struct pvio_drop_record {
	u64 port[PVIO_NAME_WORDS]; /* the name of the one that has counted it */
	u32 len; /* the whole frame's, of which less may follow */
	u16 reason;
	u16 vlan; /* the one that it is in if it has no tag */
} __attribute__((may_alias));

/* An address that has moved to a port. */
struct pvio_move {
	u64 entry; /* as it was in the table */
	u64 domain;
};

#define PVIO_SYNC_MOVED 0x01u /* the ring's tail moved */
#define PVIO_SYNC_AGAIN 0x02u /* txsync used up its budget */
#define PVIO_SYNC_WAKE 0x04u /* txsync set bits in wake[] */
#define PVIO_SYNC_FULL 0x08u /* the receive ring has no room */
#define PVIO_SYNC_HOLDS 0x10u /* chunks wait for the port to move its receive head */
#define PVIO_SYNC_BUSY 0x20u /* somebody else must drive the NIC */
#define PVIO_SYNC_DELAYED 0x40u /* a rate limit holds frames back until the bookmark's due time */

/*
 * The body. At any moment a port has one caller of each; that caller may be
 * stopped or killed at any instruction. txsync sets the bit of each receiver
 * that got frames while it slept, for the caller to ring.
 *
 * "plain" uses no vector registers: it is the guests' build, and the hosts'
 * where AVX2 is missing. It sends all or nothing: see stage.h.
 */
u32 fastio_txsync_plain(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64]);
u32 fastio_txsync_avx2(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64]);
u32 fastio_rxsync(const struct pvio_view *view, u32 id);
/* For the benchmark alone: the AVX2 build with tenants' rules compiled out. */
u32 fastio_txsync_unruled(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64]);

/* Frames of one length and header, which a direct program builds in their receiver's slab. */
struct pvio_builder {
	/* Fills that many buffers, stride bytes apart. Returns how many; fewer ends the call. */
	u32 (*build)(void *context, u8 *first, u32 stride, u32 frames);
	void *context;
	u32 len;
	u8 header[PVIO_FRAME_MIN];
};

/* In place of a txsync. Returns how many it has sent: it drops none, and leaves the rest to txsync. */
u32 fastio_send_in_place(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
			 const struct pvio_builder *builder, u32 count);

/* What a gate calls, with the base of the privileged view. pvio/gate.h has the rest. */
long fastio_gate(u8 *base, u64 handle, u64 wanted);

/*
 * For leaders alone: txsync with a sink, and the same for frames that lie in a
 * device's memory. send travels in the lanes of the ID lane, which has one
 * caller at a time. It starts at the bookmark's slot and advances that.
 */
u32 fastio_lead_plain(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		      const struct pvio_sink *sink);
u32 fastio_lead_avx2(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		     const struct pvio_sink *sink);
u32 fastio_send_plain(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		      const struct pvio_sink *sink, u32 lane, const struct pvio_piece *pieces,
		      u32 count, struct pvio_bookmark *bookmark);
u32 fastio_send_avx2(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64],
		     const struct pvio_sink *sink, u32 lane, const struct pvio_piece *pieces,
		     u32 count, struct pvio_bookmark *bookmark);

/*
 * Moves frames between the NIC's rings and the switch, as the port with that ID
 * or as one of these. If another driver is at work it does nothing.
 */
#define PVIO_DRIVER_LEADER PVIO_PORTS
#define PVIO_DRIVER_DAEMON (PVIO_PORTS + 1)
u32 fastio_nic_drive(const struct pvio_view *view, u32 id, u32 driver, u64 wake[PVIO_PORTS / 64]);

#endif
