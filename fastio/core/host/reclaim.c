// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Lending a port's chunks to the daemon, which gives their pages back to the kernel. It owns them
 * meanwhile as a sender would, so nobody writes a frame into a page that is about to be cleared.
 */
#include "../body/lane.h"
#include "host.h"

/* ID 0 is the daemon's, and has no lane. */
#define DAEMON owner_word(0, 1)

/* Memory goes back in whole pages, and none may hold a part of another chunk. */
PVIO_ASSERT(SLAB_POOL % 4096 == 0 && POOL_LINES * LINE % 4096 == 0 && RESERVE_LINES * LINE % 4096 == 0);

/* The receive ring's head and tail, as of the last rxsync. */
u32 fastio_reclaim_head(const struct pvio_view *view, u32 id)
{
	return load_once(&state_of(view, id)->rx_head);
}

u32 fastio_reclaim_tail(const struct pvio_view *view, u32 id)
{
	return load_once(&state_of(view, id)->rx_tail);
}

u32 fastio_chunk_offset(u32 chunk)
{
	return chunk_offset(chunk % CHUNKS);
}

u32 fastio_chunk_size(u32 chunk)
{
	return chunk_lines(chunk % CHUNKS) * LINE;
}

/* Changes each time that the receiver is done with the chunk, and is 0 before the first. */
u64 fastio_chunk_last_use(const struct pvio_view *view, u32 id, u32 chunk)
{
	return load_once(&state_of(view, id)->retired[chunk % CHUNKS].word);
}

/* Where the lane that has the chunk stands, if that is its last chunk. Otherwise zeros. */
static union pvio_place lane_end_in(struct pvio_port_state *port, u32 chunk, u32 owner)
{
	u32 sender = (owner >> 16) % PVIO_PORTS;
	union pvio_place end = { .word = sender ? lane_published(port, sender).word : 0 };

	end.word = end.chunk == chunk && owner_word(sender, end.turn) == owner ? end.word : 0;
	return end;
}

/* How many bytes of the chunk a lane has filled, if it is that lane's last. Otherwise 0. */
u32 fastio_chunk_filled(const struct pvio_view *view, u32 id, u32 chunk)
{
	struct pvio_port_state *port = state_of(view, id);

	chunk %= CHUNKS;
	return lane_end_in(port, chunk, load_once(&port->owner[chunk])).line * LINE;
}

/* Whether the receiver has taken all of a lane's frames, and an rxsync has seen them come back. */
static bool is_drained(struct pvio_port_state *port, u32 sender, union pvio_place end)
{
	/* Pairs with the releases in take_step(), which moves the tail last. */
	union pvio_place taken = { .word = load_acquire(&port->taken[sender].word) };
	union pvio_step step = { .word = load_acquire(&port->rx_step.word) };
	u32 tail = step.sender ? step.tail : load_acquire(&port->rx_tail);

	return taken.turn == end.turn && taken.frames == end.frames &&
	       load_acquire(&port->rx_head) == tail;
}

/*
 * Closes the lane whose last chunk that is, if nobody needs what the chunk holds. Its sender then
 * claims another, as after close_lane(), and retire() passes over a chunk that has changed hands.
 */
static bool close_drained_lane(struct pvio_port_state *port, u32 chunk, u32 owner)
{
	u32 sender = (owner >> 16) % PVIO_PORTS;
	u64 *claim = &lane_of(port, sender)->claim;
	union pvio_place end = lane_end_in(port, chunk, owner);

	if (!end.word || !is_drained(port, sender, end))
		return false;
	if (!replace(claim, LANE_OPEN, LANE_CLOSED) && load_ordered(claim) != LANE_CLOSED)
		return false;
	/* Pairs with the exchange() in writer_close(): we see whatever it has added meanwhile. */
	return lane_published(port, sender).word == end.word;
}

/* A sender's share depends on how many chunks are free, so none is taken from a pool that is short. */
static bool has_chunks_to_spare(const struct pvio_port_state *port)
{
	u32 vacant = 0;

	for (u32 chunk = 0; chunk < POOL_CHUNKS; chunk++)
		vacant += !load_once(&port->owner[chunk]);
	return vacant > POOL_CHUNKS / 2;
}

/* Takes a chunk that is free or, if from_lanes, a drained lane's last. Returns whether it has. */
bool fastio_chunk_hold(const struct pvio_view *view, u32 id, u32 chunk, bool from_lanes)
{
	struct pvio_port_state *port = state_of(view, id);
	u32 *word = &port->owner[chunk % CHUNKS], owner = load_ordered(word);

	if (!has_chunks_to_spare(port))
		return false;
	if (owner && !(from_lanes && close_drained_lane(port, chunk % CHUNKS, owner)))
		return false;
	/* Pairs with the replace() in free_chunks(), or in writer_claim(). */
	return replace(word, owner, DAEMON);
}

/* Frees all the chunks that this daemon has taken, or one that was killed. */
void fastio_chunks_release(const struct pvio_view *view, u32 id)
{
	u32 *owners = state_of(view, id)->owner;

	for (u32 chunk = 0; chunk < CHUNKS; chunk++)
		/* Pairs with the replace() in writer_claim(). */
		if (load_once(&owners[chunk]) == DAEMON)
			store_release(&owners[chunk], 0);
}
