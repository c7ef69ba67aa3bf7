// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * rxsync: the receiver's side of its lanes. It shows published frames on the
 * receive ring, the senders in turn, and frees the chunks that the port is done
 * with. It copies no frame.
 *
 * Every step is one store and may be done twice, so whoever takes over from a
 * killed caller neither loses nor repeats a frame, and frees nothing early.
 */
#include "../lane.h"

/* Frames that a sender may show in one turn. */
#define QUANTUM 16u
/* Up to this many lanes stay open when idle, which spares their senders a claim. */
#define IDLE_LANES 8u

struct reader {
	struct pvio_port_state *port;
	u8 *slab;
	u32 tail;
	u32 limit;
};

INLINE void show_frames(struct reader *r, u32 chunk, u16 first, u16 frames)
{
	u8 *slab = r->slab;
	u64 base = chunk_offset(chunk);

	/* Twice at most: up to the ring's end, and on from its start. */
	for (u32 done = 0; done < frames;) {
		u64 index = r->tail % PVIO_RING_SLOTS, now = MIN(frames - done, PVIO_RING_SLOTS - index);
		const u32 *notes = (const u32 *)(slab + base) + first + done;
		loose_u64 *slots = (loose_u64 *)(slab + SLAB_RX_SLOTS) + 2 * index;

		for (u64 i = 0; i < now; i++) {
			u64 note = load_once(&notes[i]);
			u64 offset = base + (note >> NOTE_LINE_SHIFT) * LINE;

			slots[2 * i] = offset | (note & NOTE_LEN_MASK) << 32;
			slots[2 * i + 1] = 0;
			if (unlikely(note & NOTE_OFFLOAD)) {
				u64 half = load_hostile(slab + masked(offset - LINE, PVIO_SLAB_SIZE - LINE));

				if (half & NOTE_ELSEWHERE)
					slots[2 * i] = half >> 32 | (note & NOTE_LEN_MASK) << 32;
				else
					slots[2 * i + 1] = half;
			}
		}
		done += (u32)now;
		r->tail += (u32)now;
	}
}

/* resume_lanes() finishes it, for a caller that was killed after the second store. */
INLINE void take_step(struct reader *r, u32 sender, union pvio_place at)
{
	union pvio_step step = { .tail = r->tail, .sender = (u16)sender, .frames = at.frames };

	store_release(&r->port->rx_step.word, step.word);
	store_release(&r->port->taken[sender].word, at.word);
	store_release(&r->port->rx_tail, r->tail);
}

/* Marks the chunk to be freed once the port has returned all that was shown so far. */
INLINE void retire(struct reader *r, u32 sender, union pvio_place place)
{
	struct pvio_port_state *port = r->port;
	union pvio_retired retired = { .owner = owner_word(sender, place.turn), .until = r->tail };
	u32 chunk = place.chunk % CHUNKS;

	if (load_once(&port->owner[chunk]) != retired.owner)
		return;
	store_once(&port->retired[chunk].word, retired.word);
	in_order();
	port->retiring[chunk / 64] |= BIT(chunk);
	in_order();
}

/* Takes back a drained lane's last chunk, unless its sender is at work. */
INLINE void close_lane(struct reader *r, u32 sender, union pvio_place seen)
{
	struct pvio_port_state *port = r->port;
	u64 *claim = &lane_of(port, sender)->claim;

	if (!replace(claim, LANE_OPEN, LANE_CLOSED) && load_ordered(claim) != LANE_CLOSED)
		return;
	/* Pairs with the exchange() in writer_close(): we see its frames, or it sees the bit clear. */
	clear_shared(port->active, sender);
	if (lane_published(port, sender).word == seen.word)
		retire(r, sender, seen);
	else
		set_shared(port->active, sender);
}

/* A lone short frame then crosses from the sender's core beside its note, and not after it. */
INLINE void fetch_last_line(const struct reader *r, union pvio_place end)
{
	__builtin_prefetch(r->slab + (chunk_offset(end.chunk) + (end.line - 1u) * LINE) % PVIO_SLAB_SIZE);
}

/* Shows up to most of a sender's frames, and returns how many. */
INLINE u32 read_lane(struct reader *r, u32 sender, u32 most, bool crowded)
{
	struct pvio_port_state *port = r->port;
	union pvio_place end = lane_published(port, sender), at = port->taken[sender];
	u32 shown = 0;

	for (u32 hops = 0; hops <= POOL_CHUNKS + 1; hops++) {
		u32 next = CHUNKS, frames = end.frames, now;

		if (at.turn != end.turn) {
			next = (u16)(at.turn + 1) == end.turn ?
				       end.chunk :
				       chunk_find(port, sender, (u16)(at.turn + 1));
			frames = load_once(&port->frames_before[next % CHUNKS]);
		}
		now = MIN(frames - at.frames, most - shown);
		if (now) {
			if (now == 1)
				fetch_last_line(r, end);
			show_frames(r, at.chunk, at.frames, (u16)now);
			shown += now;
			at.frames = (u16)(at.frames + now);
			take_step(r, sender, at);
		}
		if (at.frames != frames)
			return shown;
		if (next >= CHUNKS)
			break;
		retire(r, sender, at);
		at = (union pvio_place){ .turn = (u16)(at.turn + 1), .chunk = (u16)next };
		store_once(&port->taken[sender].word, at.word);
	}
	if (crowded || end.chunk >= POOL_CHUNKS)
		close_lane(r, sender, end);
	return shown;
}

/*
 * Round-robin by frames. An unfinished turn carries over to the next call, so
 * the shares are equal however few slots the port returns at a time.
 */
INLINE void read_lanes(struct reader *r)
{
	struct pvio_port_state *port = r->port;
	u32 sender = port->serving % PVIO_PORTS, quantum = port->quantum, lanes = 0;
	u64 waiting[PVIO_PORTS / 64];
	bool crowded;

#pragma GCC unroll 16
	for (u32 i = 0; i < PVIO_PORTS / 64; i++) {
		waiting[i] = load_ordered(&port->active[i]);
		for (u64 bits = waiting[i]; bits; bits &= bits - 1)
			lanes++;
	}
	crowded = lanes > IDLE_LANES;
	while (lanes && r->tail != r->limit) {
		u32 most, shown;

		if (!quantum || !(waiting[sender / 64] & BIT(sender))) {
			sender = next_bit(waiting, PVIO_PORTS, sender + 1);
			if (sender >= PVIO_PORTS)
				sender = next_bit(waiting, PVIO_PORTS, 0) % PVIO_PORTS;
			quantum = QUANTUM;
		}
		/* The last lane with anything to show has nobody to take turns with. */
		most = lanes == 1 ? r->limit - r->tail : MIN(quantum, r->limit - r->tail);
		shown = read_lane(r, sender, most, crowded);
		quantum -= MIN(quantum, shown);
		if (shown < most) {
			waiting[sender / 64] &= ~BIT(sender);
			lanes--;
		}
	}
	port->serving = sender;
	port->quantum = quantum;
}

/* Returns whether some chunk is still in the port's hands. */
INLINE bool free_chunks(struct pvio_port_state *port, u32 head)
{
	bool holds = false;
	u64 any = 0;

	/* Most calls only poll, and find none. */
#pragma GCC unroll 32
	for (u32 i = 0; i < CHUNKS / 64; i++)
		any |= port->retiring[i];
	for (u32 i = 0; any && i < CHUNKS / 64; i++) {
		for (u64 bits = port->retiring[i]; bits; bits &= bits - 1) {
			u32 chunk = i * 64 + lowest_bit(bits);
			union pvio_retired retired = port->retired[chunk];

			if (retired.until - head - 1 < PVIO_RING_SLOTS) {
				holds = true;
				continue;
			}
			/* Pairs with the replace() in writer_claim(). */
			(void)replace(&port->owner[chunk], retired.owner, 0);
			port->retiring[i] &= ~BIT(chunk);
		}
	}
	return holds;
}

u32 fastio_rxsync(const struct pvio_view *view, u32 id)
{
	struct pvio_port_state *port = state_of(view, id);
	struct reader r = { .port = port, .slab = slab_of(view, id), .tail = port->rx_tail };
	struct pvio_slab_ring *ring = &queue_of(r.slab)->rx;
	u32 head = checked_head(view, port, ring, port->rx_head, r.tail, &port->rx_bad_head);
	u32 result;

	if (head != port->rx_head) {
		u32 returned = head - port->rx_head;

		store_once(&port->rx_head, head);
		in_order();
		add_own(&port->rx_frames, returned);
		add_own(&port->rx_syncs, 1);
	}
	r.limit = head + PVIO_RING_SLOTS;
	read_lanes(&r);
	result = show_tail(ring, r.tail, &port->rx_shown);
	if (free_chunks(port, head))
		result |= PVIO_SYNC_HOLDS;
	return result | (r.tail == r.limit ? PVIO_SYNC_FULL : 0);
}
