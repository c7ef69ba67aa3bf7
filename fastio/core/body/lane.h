/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A lane carries one sender's frames to one receiver, in a series of chunks of
 * the receiver's slab. Nobody ever waits for anybody:
 *
 *  - The sender marks the lane busy, appends to its last chunk or claims a new
 *    one, publishes how far it got with one store, and leaves the lane open.
 *  - The receiver takes what is published. It frees a chunk once a later one is
 *    published, or once it has closed the lane, which fails while that is busy.
 *
 * So a stopped sender pins the chunk that it was filling and the one before, or
 * in a staged call all that it has filled in that call.
 * model/lane.pml checks this protocol. Here is what both sides share.
 */
#ifndef PVIO_LANE_H
#define PVIO_LANE_H

#include "state.h"

enum { LANE_CLOSED, LANE_OPEN, LANE_BUSY };

/*
 * A chunk starts with one note for each frame, and the frames follow, each at
 * the start of a line. Notes lie in the receiver's slab, so they are only ever
 * handed to the receiver, never followed.
 */
#define NOTE_LEN_MASK 0x1ffffu
#define NOTE_OFFLOAD 0x20000u /* the line before the frame starts with its slot's second half */
#define NOTE_LINE_SHIFT 18
/* In place of that half: the frame lies elsewhere in the slab, at the offset in the upper 32 bits. */
#define NOTE_ELSEWHERE 0x80u
/* A line holds 16 notes, so with one line in 17 the notes never run out first. */
#define NOTE_LINES(lines) (((lines) + 16) / 17)

PVIO_ASSERT(POOL_LINES - NOTE_LINES(POOL_LINES) > PVIO_FRAME_MAX / LINE);
PVIO_ASSERT(PVIO_FRAME_MAX <= NOTE_LEN_MASK && POOL_LINES < 1u << (32 - NOTE_LINE_SHIFT));

INLINE u32 chunk_lines(u32 chunk)
{
	return chunk < POOL_CHUNKS ? POOL_LINES : RESERVE_LINES;
}

INLINE u32 chunk_offset(u32 chunk)
{
	if (chunk < POOL_CHUNKS)
		return SLAB_POOL + (u32)masked(chunk, POOL_CHUNKS - 1) * POOL_LINES * LINE;
	return SLAB_RESERVES + (u32)masked(chunk - POOL_CHUNKS, PVIO_PORTS - 1) * RESERVE_LINES * LINE;
}

/* Never 0, which marks a free chunk. */
INLINE u32 owner_word(u32 sender, u16 turn)
{
	return sender << 16 | turn;
}

/* The sender's chunk for that turn, or CHUNKS. */
INLINE u32 chunk_find(const struct pvio_port_state *port, u32 sender, u16 turn)
{
	u32 owner = owner_word(sender, turn);

	for (u32 chunk = 0; chunk < POOL_CHUNKS; chunk++)
		if (load_once(&port->owner[chunk]) == owner)
			return chunk;
	return load_once(&port->owner[POOL_CHUNKS + sender]) == owner ? POOL_CHUNKS + sender :
									CHUNKS;
}

/* Senders with nearby IDs get different lines, and the arrays still stay small. */
INLINE u32 spread(u32 sender, u32 per_line)
{
	return (sender * per_line + sender / (PVIO_PORTS / per_line)) % PVIO_PORTS;
}

INLINE struct pvio_lane *lane_of(struct pvio_port_state *port, u32 sender)
{
	return &port->lane[spread(sender, 4)];
}

INLINE u64 *published_of(struct pvio_port_state *port, u32 sender)
{
	return &port->published[spread(sender, 16)].word;
}

INLINE union pvio_place lane_published(struct pvio_port_state *port, u32 sender)
{
	/* Pairs with the release in writer_publish(). */
	return (union pvio_place){ .word = load_ordered(published_of(port, sender)) };
}

INLINE void lane_activate(struct pvio_port_state *port, u32 sender)
{
	if (!(load_ordered(&port->active[sender / 64]) & BIT(sender)))
		set_shared(port->active, sender);
}

/* Whether rxsync would find anything new. */
OUTLINE bool has_queued_from(struct pvio_port_state *port, u32 word, u64 senders)
{
	for (; senders; senders &= senders - 1) {
		u32 sender = (word * 64 + lowest_bit(senders)) % PVIO_PORTS;
		union pvio_place sent = lane_published(port, sender);
		union pvio_place taken = { .word = load_once(&port->taken[sender].word) };

		if (sent.turn != taken.turn || sent.frames != taken.frames)
			return true;
	}
	return false;
}

/* Pollers ask all the time, and most words are empty. */
OUTLINE bool has_queued(struct pvio_port_state *port)
{
#pragma GCC unroll 16
	for (u32 i = 0; i < PVIO_PORTS / 64; i++) {
		u64 senders = load_ordered(&port->active[i]);

		if (senders && has_queued_from(port, i, senders))
			return true;
	}
	return false;
}

/* Ends a sender's visit, after it has published. Returns whether the receiver has new frames and sleeps. */
INLINE bool lane_release(struct pvio_port_state *port, u32 sender, u64 claim, bool wrote)
{
	/*
	 * Also the fence between publishing and the two loads below. It pairs with
	 * clear_shared() in close_lane(), and with the sleeper's fence.
	 */
	(void)exchange(&lane_of(port, sender)->claim, claim);
	if (!wrote)
		return false;
	lane_activate(port, sender);
	return load_ordered(&port->sleeps);
}

/* Frees the chunks that a dead sender had claimed and not yet published. */
OUTLINE void lane_repair(struct pvio_port_state *port, u32 sender)
{
	u16 next = (u16)(lane_published(port, sender).turn + 1);

	for (u32 i = 0; i <= POOL_CHUNKS; i++) {
		u32 *word = &port->owner[i < POOL_CHUNKS ? i : POOL_CHUNKS + sender], owner = load_once(word);

		if (owner >> 16 == sender && (u16)(owner - next) < CHUNKS)
			store_release(word, 0);
	}
}

#endif
