/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The sender's side of a lane. A writer lives for part of one txsync. */
#ifndef PVIO_WRITER_H
#define PVIO_WRITER_H

#include "copy.h"
#include "gauge.h"
#include "../stage.h"

struct writer {
	struct pvio_port_state *port; /* the receiver's; null while no lane is busy */
	u8 *slab;
	u8 *chunk;
	u32 sender, receiver;
	u16 turn, index;
	u16 frames; /* in this chunk */
	u32 line, end; /* end is 0 if there is no chunk to append to */
	u32 published; /* of this chunk's frames */
	u32 dropped;
	u64 bytes; /* not yet published */
	u64 since; /* 0 unless the gauge is timing this visit */
	u32 timed_lines;
	bool claimed; /* this chunk is not published yet */
	bool wrote, refused, streaming;
};

/* With no lane busy and no room. It points into that slab only so that it never points nowhere. */
INLINE void writer_init(struct writer *w, u8 *slab, u32 sender)
{
	*w = (struct writer){ .slab = slab, .chunk = slab + SLAB_POOL, .sender = sender % PVIO_PORTS };
}

/* About that many lines of plain frames are to come. */
INLINE void writer_open(struct writer *w, const struct pvio_view *view, u32 receiver, u32 lines)
{
	bool bulk = lines >= GAUGE_LINES;
	struct pvio_port_state *port = state_of(view, receiver);
	struct pvio_lane *lane = lane_of(port, w->sender);
	u64 was = PVIO_STAGES ? stage_lane(view, w->sender, receiver)->claim : exchange(&lane->claim, LANE_BUSY);
	/* The receiver polls the published word, so reading that would wait for its core. */
	union pvio_place place = was == LANE_OPEN ? (union pvio_place){ .word = load_once(&lane->place.word) } :
						    lane_published(port, w->sender);

	if (unlikely(was == LANE_BUSY))
		lane_repair(port, w->sender);
	w->port = port;
	w->receiver = (u32)masked(receiver, PVIO_PORTS - 1);
	w->slab = slab_of(view, receiver);
	w->chunk = w->slab + chunk_offset(place.chunk);
	w->turn = place.turn;
	w->index = place.chunk;
	w->published = w->frames = place.frames;
	w->line = place.line;
	w->end = was == LANE_OPEN ? chunk_lines(place.chunk) : 0;
	w->dropped = 0;
	w->bytes = 0;
	w->claimed = w->wrote = w->refused = false;
	w->streaming = bulk && gauge_streams(&lane->gauge);
	w->since = bulk ? gauge_clock() : 0;
	w->timed_lines = 0;
}

INLINE void writer_publish(struct writer *w)
{
	struct pvio_lane *lane = lane_of(w->port, w->sender);
	union pvio_place place = {
		.turn = w->turn, .chunk = w->index, .frames = w->frames, .line = (u16)w->line
	};

	/* Even an empty chunk: the frame that it was claimed for may have changed since. */
	if (w->frames == w->published && !w->claimed)
		return;
	/* Counted first, so that what a dead sender loses still shows as queued. */
	add_own(&lane->frames, w->frames - w->published);
	add_own(&lane->bytes, w->bytes);
	store_once(&lane->place.word, place.word);
	if (w->streaming)
		stream_fence();
	/* Pairs with the load in lane_published(). */
	if (!PVIO_STAGES)
		store_release(published_of(w->port, w->sender), place.word);
	w->published = w->frames;
	w->bytes = 0;
	w->claimed = false;
	w->wrote = true;
}

/* A bulk sender goes round this many chunks, which is well over what a core's own cache holds. */
#define ROTATION 40u

/*
 * A sender may take another chunk while it holds fewer than are free. So n busy
 * senders settle at equal shares, and one such share stays free for a newcomer.
 *
 * Taking the lowest keeps the rest of the slab from ever becoming resident. But
 * a chunk that was just read is still in the receiver's own cache, and takes
 * twice as long to fill.
 */
INLINE u32 writer_claim(struct writer *w, u32 lines)
{
	u32 *owners = w->port->owner;
	u32 me = owner_word(w->sender, (u16)(w->turn + 1));
	u32 reserve = POOL_CHUNKS + w->sender;
	u32 first = w->since && w->end && w->index + 1u < ROTATION ? w->index + 1u : 0;
	u32 held = 0, vacant = 0;

	for (u32 chunk = 0; chunk < POOL_CHUNKS; chunk++) {
		u32 owner = load_once(&owners[chunk]);

		held += owner >> 16 == w->sender;
		vacant += !owner;
	}
	/* Each replace() pairs with the one in free_chunks(). */
	for (u32 i = 0; held < vacant && i < POOL_CHUNKS; i++) {
		u32 chunk = (first + i) % POOL_CHUNKS;

		if (!load_once(&owners[chunk]) && replace(&owners[chunk], 0, me))
			return chunk;
	}
	if (!held && lines <= RESERVE_LINES - NOTE_LINES(RESERVE_LINES) &&
	    replace(&owners[reserve], 0, me))
		return reserve;
	return CHUNKS;
}

/* Moves on to a chunk with room for that many lines. */
OUTLINE bool writer_advance(struct writer *w, u32 lines)
{
	u32 chunk;

	if (w->refused)
		return false;
	writer_publish(w);
	chunk = writer_claim(w, lines);
	if (chunk == CHUNKS) {
		w->refused = true;
		return false;
	}
	store_once(&w->port->frames_before[chunk], w->frames);
	lane_activate(w->port, w->sender);
	w->chunk = w->slab + chunk_offset(chunk);
	w->claimed = true;
	w->turn++;
	w->index = (u16)chunk;
	w->published = w->frames = 0;
	w->end = chunk_lines(chunk);
	w->line = NOTE_LINES(w->end);
	return true;
}

INLINE u32 lines_for(u32 len)
{
	return (len + LINE - 1) / LINE;
}

INLINE bool writer_make_room(struct writer *w, u32 lines)
{
	return w->line + lines <= w->end || writer_advance(w, lines);
}

/* The receiver has read the notes' lines, so they must come back from its core. */
INLINE void writer_prefetch_notes(const struct writer *w, u32 frames)
{
	for (u32 at = 0; at < frames * sizeof(u32); at += LINE)
		prefetch_to_write(w->chunk + w->frames * sizeof(u32) + at);
}

/*
 * A writer's place in its chunk, for a loop over plain frames. It is a local
 * copy, since the compiler must assume that each frame overwrites the writer.
 */
struct cursor {
	u8 *chunk;
	loose_u32 *note;
	u64 at, end; /* in bytes */
	u64 bytes;
};

INLINE struct cursor cursor_take(const struct writer *w)
{
	return (struct cursor){ w->chunk, (loose_u32 *)w->chunk + w->frames, w->line * LINE,
			     w->end * LINE, 0 };
}

INLINE bool cursor_fits(const struct cursor *cursor, u64 len)
{
	return cursor->at + len <= cursor->end;
}

INLINE u32 cursor_note(const struct cursor *cursor, u64 len)
{
	return (u32)(len | cursor->at * ((1u << NOTE_LINE_SHIFT) / LINE));
}

INLINE void cursor_write(struct cursor *cursor, struct line first, const u8 *from, u64 len,
			 bool streaming)
{
	len = masked_len(len);
	cursor->at = masked_len(cursor->at);
	*cursor->note = cursor_note(cursor, len);
	cursor->note++;
	copy_frame(cursor->chunk + cursor->at, first, from, len, streaming);
	cursor->at += (len + LINE - 1) & ~(u64)(LINE - 1);
	cursor->bytes += len;
}

INLINE void cursor_return(struct writer *w, struct cursor cursor)
{
	u32 line = (u32)(cursor.at / LINE);

	w->frames = (u16)(cursor.note - (loose_u32 *)cursor.chunk);
	w->timed_lines += line - w->line;
	w->line = line;
	w->bytes += cursor.bytes;
}

/* Room for one frame, or null if it was dropped. offload is its slot's second half. */
INLINE u8 *writer_reserve(struct writer *w, u32 len, u64 offload)
{
	u32 lines = lines_for(len) + (offload != 0);
	u32 note = len, at;

	if (!writer_make_room(w, lines)) {
		w->dropped++;
		return 0;
	}
	at = (u32)at_most(w->line, POOL_LINES);
	if (offload) {
		*(loose_u64 *)(w->chunk + at++ * LINE) = offload;
		note |= NOTE_OFFLOAD;
	}
	((loose_u32 *)w->chunk)[w->frames++] = note | at << NOTE_LINE_SHIFT;
	w->line += lines;
	w->bytes += len;
	return w->chunk + at * LINE;
}

/* Returns whether the receiver has new frames and sleeps. A staged call learns that when it commits. */
INLINE bool writer_close(struct writer *w, const struct pvio_view *view)
{
	struct pvio_port_state *port = w->port;
	struct pvio_lane *lane = lane_of(port, w->sender);
	u64 claim = w->end ? LANE_OPEN : LANE_CLOSED;
	bool sleeps = false;

	writer_publish(w);
	if (unlikely(w->dropped)) {
		add_own(&lane->dropped, w->dropped);
		stamp_drop(view, port, PVIO_DROP_RX_FULL);
	}
	if (PVIO_STAGES) {
		struct pvio_visit *visit = visit_to(view, w->sender, w->receiver);

		visit->claim = claim;
		visit->wrote |= w->wrote;
	} else {
		sleeps = lane_release(port, w->sender, claim, w->wrote);
	}
	if (w->since && w->timed_lines && !w->dropped)
		gauge_record(&lane->gauge, w->streaming, w->since, w->timed_lines);
	w->port = 0;
	return sleeps;
}

#endif
