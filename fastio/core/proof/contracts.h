/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What a caller sees of each function in cuts.h: it checks what the function needs, and
 * makes unknown all that the function may change. Shared memory is always unknown.
 */
#ifndef PROOF_CONTRACTS_H
#define PROOF_CONTRACTS_H

#include "invariants.h"

/* It must have nothing to do: on a path that is really taken, the checks have done the work. */
static const u8 *confined(struct bounds bounds, const u8 *at)
{
	enum mode mode = HOLDS;

	bounds_are(HOLDS, &bounds);
	POINTS(at, slab_memory, 0, SLAB_END + PVIO_GSO_MAX, 1);
	return at;
}

static u32 classify(const struct sender *from, struct header header)
{
	sender_is(HOLDS, (struct sender *)from);
	READ(header.low);
	READ(header.high);
	return BETWEEN(0, LAST_VERDICT);
}

static void copy_frame_needs(enum mode mode, u8 **to, const u8 **from, u64 *len)
{
	POINTS(*to, slab_memory, SLAB_POOL, LAST_FRAME, LINE);
	FRAME(*from);
	IN(*len, sizeof(struct header), PVIO_FRAME_MAX);
}

static void copy_frame(u8 *to, struct line line, const u8 *from, u64 len, bool streaming)
{
	copy_frame_needs(HOLDS, &to, &from, &len);
}

/*
 * A cursor that has just been found to fit. The contract leaves its note where it was, and the
 * lemma shows that from there it may write frame after frame for as long as they fit.
 */
static void cursor_is(enum mode mode, struct cursor *cursor)
{
	POINTS(cursor->chunk, slab_memory, SLAB_POOL, LAST_CHUNK, LINE);
	POINTS(cursor->note, slab_memory, SLAB_POOL, LAST_CHUNK + (0xffff + PVIO_RING_SLOTS) * 4, 4);
	if (mode == MAKE)
		cursor->at = BETWEEN(0, POOL_LINES) * LINE;
	CHECK(cursor->at % LINE == 0 && cursor->at <= POOL_LINES * LINE);
	ANY(cursor->bytes);
}

static void cursor_write(struct cursor *cursor, struct line first, const u8 *from, u64 len,
			 bool streaming)
{
	u8 *to = cursor->chunk;

	cursor_is(HOLDS, cursor);
	copy_frame_needs(HOLDS, &to, &from, &len);
	cursor->at = BETWEEN(0, POOL_LINES + PVIO_FRAME_MAX / LINE) * LINE;
	cursor->bytes = anything;
}

static bool writer_make_room(struct writer *w, u32 lines)
{
	bool found = MAYBE;

	CHECK(lines <= 0xffff);
	writer_passes(w);
	//@ split found;
	if (found)
		w->line = BETWEEN(0, POOL_LINES);
	return found;
}

static bool deliver_begin(struct call *call, u32 receiver, u32 lines)
{
	bool up = MAYBE;

	call_is(HOLDS, call, ANY_LANE);
	//@ split up;
	call_is(MAKE, call, up ? BUSY_LANE : ANY_LANE);
	return up;
}

/* Frama-C cannot relate how much is done to how much is left, so it asks for room for both. */
#define ROOM(len) (2 * (len))

static void parts_copy(const struct chain *chain, u8 *to, u32 at, u32 len)
{
	enum mode mode = HOLDS;

	parts_are(HOLDS, (struct chain *)chain);
	POINTS(to, slab_memory, SLAB_POOL, LAST_PAYLOAD, 1);
	CHECK(len <= PVIO_GSO_MAX);
}

static void parts_copy_to_stack(const struct chain *chain, u8 *to, u32 at, u32 len)
{
	parts_are(HOLDS, (struct chain *)chain);
	CHECK(to == chain->head || to == chain->head + VLAN_AT + VLAN_LEN);
	CHECK(len <= CHAIN_HEAD);
	to[anything % ROOM(CHAIN_HEAD)] = anything;
}

static u8 parts_byte(const struct chain *chain, u32 at)
{
	parts_are(HOLDS, (struct chain *)chain);
	READ(at);
	return anything;
}

static void chain_copy_needs(enum mode mode, u8 **to, u32 *len)
{
	POINTS(*to, slab_memory, SLAB_POOL, LAST_FRAME + 0xffff, 1);
	IN(*len, 0, PVIO_GSO_MAX);
}

static void chain_copy(const struct chain *chain, u8 *to, u32 at, u32 len)
{
	chain_is(HOLDS, (struct chain *)chain, RETAGGED);
	chain_copy_needs(HOLDS, &to, &len);
}

static void source_is(enum mode mode, struct source *source)
{
	STARTS(source->slab, slab_memory);
	IS(source->pieces, 0);
	IS(source->bookmark, 0);
}

static bool source_read(struct source source, u32 index, union slot *slot, const u8 **at)
{
	enum mode mode = MAKE;
	bool inside = MAYBE;

	source_is(HOLDS, &source);
	ANY(slot->half[0]);
	ANY(slot->half[1]);
	//@ split inside;
	if (inside)
		FRAME(*at);
	return inside;
}

static enum pvio_drop chain_read(struct chain *chain, struct source source, u32 index, u32 ready,
				 u32 longest, u32 *slots)
{
	CHECK(longest <= PVIO_GSO_MAX);
	source_is(HOLDS, &source);
	*slots = anything;
	chain->first.half[0] = anything;
	if (kind == UNREADABLE)
		return BETWEEN(0, PVIO_DROP_BAD_OFFLOAD);
	chain_is(MAKE, chain, JUST_READ);
	return NO_DROP;
}

static void write_chain(struct writer *w, const struct chain *chain)
{
	chain_is(HOLDS, (struct chain *)chain, RETAGGED);
	writer_passes(w);
}

/* That it names no frame beyond the run's. */
#define WITHIN(which, run) ((which) <= ~0ull >> (RUN_MAX - (run)->frames))

static enum pvio_drop judge_ip(const struct pvio_port_state *port, const struct packet *packet)
{
	enum mode mode = HOLDS;

	STARTS(port, state_memory);
	READ(packet->head[anything % GUARD_ROOM]);
	READ(packet->len + packet->lists_macs);
	READ(packet->offloads.flags | packet->offloads.csum_start | packet->offloads.csum_offset);
	return BETWEEN(0, NO_DROP);
}

static void show_drops(struct call *call, u32 id, enum pvio_drop why, const struct run *run, u64 which)
{
	CHECK(WITHIN(which, run));
	if (run->chained && !run->bytes)
		run_is_unreadable(HOLDS, (struct run *)run);
	else
		frames_are(HOLDS, (struct run *)run, RETAGGED);
	call_passes(call, ANY_LANE);
}

static u64 write_plain(struct writer *w, const struct run *run, u64 which, bool streaming)
{
	CHECK(!run->chained && WITHIN(which, run));
	frames_are(HOLDS, (struct run *)run, CHECKED);
	writer_passes(w);
	return anything >> (RUN_MAX - run->frames);
}

static bool deliver_as_they_are(struct call *call, u32 receiver, const struct run *run, u64 which)
{
	frames_are(HOLDS, (struct run *)run, RETAGGED);
	call_passes(call, ANY_LANE);
	return MAYBE;
}

static void deliver_retagged(struct call *call, u32 receiver, const struct run *run, u32 i, u32 vlan)
{
	CHECK(i < run->frames);
	frames_are(HOLDS, (struct run *)run, CHECKED);
	call_passes(call, ANY_LANE);
}

static u64 deliver(struct call *call, u32 receiver, const struct run *run, u64 which)
{
	CHECK(WITHIN(which, run));
	frames_are(HOLDS, (struct run *)run, CHECKED);
	call_passes(call, ANY_LANE);
	return anything;
}

static bool lend(struct call *call, const struct run *run, u64 which)
{
	CHECK(!run->chained && WITHIN(which, run));
	frames_are(HOLDS, (struct run *)run, CHECKED);
	call_passes(call, ANY_LANE);
	return MAYBE;
}

static void unicast(struct call *call, const struct run *run)
{
	run_is(HOLDS, (struct run *)run);
	call_passes(call, ANY_LANE);
}

static void mirror(struct call *call, const struct run *run)
{
	run_is(HOLDS, (struct run *)run);
	call_passes(call, ANY_LANE);
}

/* These two give a run of the lemma's present kind and count. */
static void gather_chain(struct call *call, struct source source, struct run *run, u32 index,
			 u32 ready)
{
	source_is(HOLDS, &source);
	READ(run->mixed);
	call_passes(call, ANY_LANE);
	run_is(MAKE, run);
}

static void gather(struct call *call, struct source source, struct run *run, u32 index, u32 ready,
		   bool resumed)
{
	source_is(HOLDS, &source);
	call_passes(call, ANY_LANE);
	run_is(MAKE, run);
}

static bool send_streak(struct call *call, union pvio_progress *at, u32 ready)
{
	READ(at->word);
	at->word = anything;
	call_passes(call, ANY_LANE);
	return MAYBE;
}

static void send_run(struct call *call, struct source source, union pvio_progress *at, u32 ready)
{
	source_is(HOLDS, &source);
	send_streak(call, at, ready);
}

#endif
