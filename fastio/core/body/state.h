/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Switch state, which only trusted callers map, and where things lie in a slab. */
#ifndef PVIO_STATE_H
#define PVIO_STATE_H

#include "body.h"
#include "mask.h"

/*
 * Callers from different builds share this state only if their layout IDs agree: a restarted
 * daemon with its predecessor, and a direct program with the daemon. The ID covers every offset,
 * size and constant, this one among them.
 *
 * Raise the revision when no offset or constant changes, yet old and new code must not run on the
 * same state. That is so if a shared word gets another meaning or encoding, if the steps of a
 * protocol or the table's hash change, or if the body enforces a rule that an older one does not.
 * tests/body/revision.rs asks for this decision after each change to the code.
 */
#define PVIO_REVISION 3u

#define LINE 64u
/* Two lines, because CPUs fetch them in pairs. */
#define APART __attribute__((aligned(2 * LINE)))

/*
 * The body finds everything in a slab by these constants, never through the
 * slab's own header.
 */
#define SLAB_CLAIM 512u
#define SLAB_QUEUES 1024u
#define SLAB_TX_SLOTS 4096u
#define SLAB_RX_SLOTS (SLAB_TX_SLOTS + PVIO_RING_SLOTS * 16u)
#define SLAB_TX_BUFFERS (64u << 10)
#define SLAB_TX_SIZE (2240u << 10)
#define SLAB_POOL (SLAB_TX_BUFFERS + SLAB_TX_SIZE)
#define SLAB_RESERVES (SLAB_POOL + POOL_CHUNKS * POOL_LINES * LINE)
#define SLAB_SPARES (SLAB_RESERVES + PVIO_PORTS * RESERVE_LINES * LINE)
#define SLAB_END (SLAB_SPARES + SPARES * SPARE_SIZE)
#define SLAB_IMAGE (PVIO_SLAB_SIZE - (128u << 10))
/* Just below the wrap, so that code which mishandles it fails at once. */
#define FIRST_INDEX 0xffffff00u

/*
 * The receive area is a pool of chunks that any sender may claim, each large
 * enough for any frame, and one small reserve chunk for each sender, so that
 * none starves when senders outnumber the pool.
 */
#define POOL_CHUNKS 128u
#define POOL_LINES 1152u
#define RESERVE_LINES 64u
#define CHUNKS (POOL_CHUNKS + PVIO_PORTS)

/* Buffers that a NIC may borrow to receive into: twice as many as it has at a time. */
#define SPARES 256u
#define SPARE_SIZE 2048u
#define DMA_PAGE 4096u
/* For an MTU of 9,216 with two tags, and without the FCS. */
#define NIC_FRAME_MAX 9238u

#define NO_DROP PVIO_DROPS

#define TABLE_WAYS 8u
#define TABLE_BUCKETS (PVIO_TABLE_ENTRIES / TABLE_WAYS)
#define LISTED_BUCKETS 1024u

union pvio_route {
	struct {
		u16 role;
		u16 peer; /* 0 if a wired port has none */
	};
	u32 word;
};

/* Names one program's or device's time on a port. Each has a new generation. */
union pvio_attachment {
	struct {
		u32 id, generation;
	};
	u64 word;
};

enum {
	RULE_VLAN = 1, /* an access port, or a trunk with a list */
	RULE_TRUNK = 2,
	RULE_ALLOWED = 4,
	RULE_ADDRESSES = 8,
	RULE_RATE = 16,
	RULE_ALL_VLANS = 32,
	RULE_BLOCKED = 64,
	RULE_ISOLATED = 128,
	RULE_IP = 256,
	RULE_MIRROR = 512,
};

/* Which of its rules a port has. The rest of them are in its state. */
union pvio_ruling {
	struct {
		u16 has;
		u16 vlan;
	};
	u32 word;
};

/* What a port has used. It outlasts an attachment, so that reattaching does not reset a limit. */
struct pvio_account {
	u64 frames_paid, bytes_paid; /* when the clock will have paid for what it has sent */
	u32 addresses; /* its entries in the table, which each sweep counts anew */
} __attribute__((aligned(LINE)));

/* The values of the switch's alert word. */
enum {
	PVIO_ALERT_QUIET,
	PVIO_ALERT_RAISED, /* the body has something for the daemon to look at */
	PVIO_ALERT_NOTICED, /* a leader has woken the control thread for it */
};

/* The daemon writes all but the alert, the accounts and the table. */
struct pvio_switch {
	u64 seed;
	u64 probe_source; /* the address that the daemon's probes come from */
	u32 tick;
	u32 topology; /* changes after any generation does */
	u64 mirrors, drop_dumps; /* a bit for each monitor that gets copies of traffic, or of drops */
	union pvio_attachment nic; /* stale unless that attachment is published */
	u64 watched[PVIO_PORTS / 64]; /* the ports of all the former */
	APART u64 flood[PVIO_PORTS / 64];
	u64 live[PVIO_PORTS / 64]; /* those of them whose link is up */
	u64 link_down[PVIO_PORTS / 64];
	u32 generation[PVIO_PORTS]; /* 0 while a port is down */
	union pvio_route route[PVIO_PORTS];
	union pvio_ruling ruling[PVIO_PORTS];
	APART u64 clock;
	APART u32 alert;
	/* For each hash of an address, the ports that have such an address on their list. */
	APART u64 listed_by[LISTED_BUCKETS][PVIO_PORTS / 64];
	APART struct pvio_account account[PVIO_PORTS];
	APART struct pvio_monitor monitors[PVIO_MONITORS];
	APART u64 table[TABLE_BUCKETS][TABLE_WAYS];
};

/* A place in a lane. One store changes it. */
union pvio_place {
	struct {
		u16 turn; /* counts the lane's chunks */
		u16 chunk;
		u16 frames;
		u16 line; /* the chunk's first unused one */
	};
	u64 word;
};

/* rxsync's last step, which moves both a lane's place and the ring's tail. */
union pvio_step {
	struct {
		u32 tail;
		u16 sender;
		u16 frames; /* of the place afterwards */
	};
	u64 word;
};

union pvio_retired {
	struct {
		u32 owner;
		u32 until; /* the chunk is free once the receive head gets here */
	};
	u64 word;
};

/* Why a spare buffer may not be free. */
union pvio_spare {
	struct {
		u32 mark; /* the NIC's index for it, or the owner of the chunk that names it */
		u16 chunk;
		u16 use;
	};
	u64 word;
};

struct pvio_gauge {
	u16 cost[2]; /* sixteenths of a clock tick for a line: cached, and streamed */
	u32 visits;
};

/* One sender's lane to a port: see lane.h. */
struct pvio_lane {
	u64 claim;
	union pvio_place place; /* while it is open: the sender's copy of what it has published */
	u64 frames, bytes;
	u64 dropped; /* for want of room */
	struct pvio_gauge gauge;
};

/* How far a staged call has come: see stage.h. A NIC's driver has more to undo than a txsync. */
enum pvio_stage { PVIO_STAGE_NONE, PVIO_STAGE_SENDING, PVIO_STAGE_DRIVING, PVIO_STAGE_COMMITTED };

/* A lane that a staged call keeps busy. */
struct pvio_visit {
	union pvio_attachment receiver;
	u64 claim; /* to leave it with */
	u64 wrote;
	u64 frames, bytes, dropped, selfish; /* the counters before the call */
};

/* A sender as it was before a staged call. */
struct pvio_checkpoint {
	u32 stage, visits;
	struct pvio_bookmark tx;
	struct pvio_price paid;
	u32 lent_to, lent_until;
	u64 tx_frames, tx_bytes, tx_flooded, drops[PVIO_DROPS];
	u16 visit_to[PVIO_PORTS]; /* for each receiver; stale unless that visit names it */
	struct pvio_visit visit[PVIO_PORTS];
};

/*
 * The state of one attachment. Like the slab it is fresh memory, so a sender that was
 * paused during an earlier attachment writes only to memory that nobody reads.
 */
struct pvio_port_state {
	/* Written by the caller of this port's txsync. */
	APART struct pvio_bookmark tx;
	u32 tx_shown;
	u32 lent_to; /* the generation of a NIC that may still have its buffers, or 0 */
	u32 lent_until; /* the slot after its last loan */
	u32 lending; /* that loan may not have been published */
	u64 tx_bad_head;
	u64 tx_frames, tx_bytes, tx_syncs, tx_flooded, not_learned, address_conflicts;
	u32 relayed[PVIO_PORTS]; /* for a gated port: the last ticket of each that it reported */
	APART u64 relay[PVIO_PORTS / 64]; /* the sleepers that the leader is to ring for it */

	/* Written by the caller of this port's rxsync. */
	APART u32 rx_head;
	u32 rx_tail;
	u32 rx_shown;
	union pvio_step rx_step;
	u64 rx_bad_head;
	u32 serving; /* the sender whose turn it is */
	u32 quantum; /* frames left in that turn */
	u64 rx_frames, rx_syncs;
	u64 retiring[CHUNKS / 64];
	union pvio_retired retired[CHUNKS];
	union pvio_place taken[PVIO_PORTS];
	u32 epoch, granted, claim;
	APART u32 sleeps;

	/* Written by the daemon. */
	APART struct pvio_rules rules;
	u32 is_leaving; /* no later sync would send what a rate limit held back */
	u64 probes;
	u64 echo_address; /* a probe from this address to itself is the daemon's too */
	u32 no_carrier;

	/* What the body reports to the daemon, which takes it away. */
	APART u32 moves; /* addresses that it has taken from other ports, or has tried to */
	u32 has_moved_in; /* some bit of moved_in is set */
	u32 heard_count;
	u32 moved_count;
	struct pvio_move moved[PVIO_MOVES];
	u32 bpdus_in, bpdus_out; /* how many may still cross while it is blocked */
	u64 moved_in[PVIO_DOMAINS / 64]; /* also where its sources could not be learned */
	u64 heard[PVIO_HEARD]; /* a probe's destination, and above that the domain that it came in */
	u64 tags[PVIO_VLANS / 64]; /* those that it has sent while it had no VLAN setting */

	/* For a NIC: written by the daemon, by whoever drives, and by the port's calls of a gate. */
	APART u32 pinned_for; /* that NIC's generation */
	u64 dma[PVIO_SLAB_SIZE / DMA_PAGE]; /* its address for each page of the slab, or 0 */
	APART u32 returned; /* the slot after the last loan that it is done with */
	u32 next_spare;
	union pvio_spare spare[SPARES];
	APART u64 calls;
	u64 nic_frames_seen; /* in the NIC's lane, at the last call */

	/* Written by senders too. */
	APART u32 offloads;
	u32 is_mirror; /* written by the daemon, and read with the other two */
	u32 bypass; /* it has a sink, and no frame that rxsync has shown still waits */
	APART u64 bypassed_frames;
	u64 bypassed_bytes;
	APART u64 active[PVIO_PORTS / 64];
	APART u64 drops[PVIO_DROPS];
	u64 withheld; /* what its lanes held and it never got: empty loans, and frames behind a block */
	u64 unsent; /* frames from this port that were dropped before any txsync */
	u64 dropped_at[PVIO_DROPS]; /* on the clock */
	APART u32 owner[CHUNKS];
	APART u16 frames_before[CHUNKS]; /* how many the lane's previous chunk ended with */
	APART union pvio_place published[PVIO_PORTS];
	APART struct pvio_lane lane[PVIO_PORTS];
	APART struct pvio_offender offender[PVIO_DROPS];

	/* Written by the caller of this port's txsync. It is last, since most of it is never touched. */
	APART struct pvio_checkpoint checkpoint;
};

PVIO_ASSERT(SLAB_RX_SLOTS + PVIO_RING_SLOTS * 16u <= SLAB_TX_BUFFERS);
PVIO_ASSERT(SLAB_END <= SLAB_IMAGE);
PVIO_ASSERT(CHUNKS % 64 == 0 && PVIO_MONITORS <= 64);
PVIO_ASSERT(sizeof(struct pvio_switch) <= PVIO_SWITCH_SIZE);
PVIO_ASSERT(sizeof(struct pvio_port_state) <= PVIO_PORT_STATE_SIZE);

INLINE u8 *slab_of(const struct pvio_view *view, u32 id)
{
	return view->slabs + masked(id, PVIO_PORTS - 1) * PVIO_SLAB_SIZE;
}

/* Leaves any frame's length, and any place in a frame or a chunk, as it is. */
INLINE u64 masked_len(u64 len)
{
	return masked(len, 2 * PVIO_FRAME_MAX - 1);
}

INLINE struct bounds slab_bounds(const u8 *slab)
{
	return (struct bounds){ slab, SLAB_END + PVIO_GSO_MAX };
}

/*
 * A confined address plus a masked length leaves 63 KiB of the slab. That is for a loop whose exit
 * is mispredicted: it would need thousands of instructions in flight to get through them.
 */
PVIO_ASSERT(SLAB_END + PVIO_GSO_MAX + 2 * PVIO_FRAME_MAX + (63u << 10) <= PVIO_SLAB_SIZE);
PVIO_ASSERT(PVIO_GSO_MAX < 2 * PVIO_FRAME_MAX && POOL_LINES * LINE < 2 * PVIO_FRAME_MAX);
/* A store adds to a chunk's start at most four masked lengths and one 16-bit field. */
PVIO_ASSERT(SLAB_SPARES + 9 * PVIO_FRAME_MAX + (63u << 10) <= PVIO_SLAB_SIZE);

INLINE struct pvio_slab_queue *queue_of(u8 *slab)
{
	return (void *)(slab + SLAB_QUEUES);
}

INLINE struct pvio_port_state *state_of(const struct pvio_view *view, u32 id)
{
	return (void *)(view->states + masked(id, PVIO_PORTS - 1) * PVIO_PORT_STATE_SIZE);
}

/* Whether the port is up, and what this caller has mapped for it is its present attachment. */
INLINE bool is_reachable(const struct pvio_view *view, u32 id)
{
	/* Pairs with the release in fastio_port_publish(). */
	u32 generation = load_acquire(&view->sw->generation[id % PVIO_PORTS]);

	return generation && generation == load_once(&view->mapped[id % PVIO_PORTS]);
}

INLINE bool is_present(const struct pvio_view *view, union pvio_attachment port)
{
	return is_reachable(view, port.id) &&
	       load_once(&view->mapped[port.id % PVIO_PORTS]) == port.generation;
}

/* The NIC's ID and generation, or zeros. */
INLINE union pvio_attachment nic_attachment(const struct pvio_view *view)
{
	union pvio_attachment nic = { .word = load_once(&view->sw->nic.word) };
	u32 id = nic.id % PVIO_PORTS;

	/* Pairs with the release in fastio_port_publish(). */
	if (!nic.word || load_acquire(&view->sw->generation[id]) != nic.generation)
		return (union pvio_attachment){ { 0, 0 } };
	return (union pvio_attachment){ { id, nic.generation } };
}

INLINE const struct pvio_monitor *monitor_at(const struct pvio_switch *sw, u32 index)
{
	return &sw->monitors[at_most(index, PVIO_MONITORS - 1)];
}

/* Whether a mirror or a dump may want the frames between the two. */
INLINE bool is_watched(const struct pvio_switch *sw, u32 sender, u32 receiver)
{
	return unlikely(load_once(&sw->mirrors)) &&
	       (has_bit(sw->watched, sender % PVIO_PORTS) || has_bit(sw->watched, receiver % PVIO_PORTS));
}

INLINE void stamp_drop(const struct pvio_view *view, struct pvio_port_state *port, enum pvio_drop why)
{
	store_once(&port->dropped_at[at_most(why, PVIO_DROPS - 1)], load_once(&view->sw->clock) | PVIO_CLOCK_SCALE);
}

INLINE void count_drops(const struct pvio_view *view, struct pvio_port_state *port, enum pvio_drop why, u64 frames)
{
	add_shared(&port->drops[at_most(why, PVIO_DROPS - 1)], frames);
	if (frames)
		stamp_drop(view, port, why);
}

/*
 * Reads a ring's head, which may be anywhere from last to limit. Anything else
 * leaves the ring where it was, and is counted once for as long as it stays.
 */
INLINE u32 checked_head(const struct pvio_view *view, struct pvio_port_state *port,
			const struct pvio_slab_ring *ring, u32 last, u32 limit, u64 *bad)
{
	/* Pairs with the port's release of head, after it is done with the slots. */
	u32 head = load_acquire(&ring->head);

	if (likely(head - last <= limit - last)) {
		if (unlikely(*bad))
			*bad = 0;
		return head;
	}
	if (*bad != head + 1ull)
		count_drops(view, port, PVIO_DROP_BAD_INDEX, 1);
	*bad = head + 1ull;
	return last;
}

/* Moves a ring's tail, unless it is there already. */
INLINE u32 show_tail(struct pvio_slab_ring *ring, u32 tail, u32 *shown)
{
	if (*shown == tail)
		return 0;
	/* Pairs with the port's acquire of tail, before it uses the slots. */
	store_release(&ring->tail, tail);
	store_release(shown, tail);
	return PVIO_SYNC_MOVED;
}

#endif
