// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The lemmas for txsync. Each makes what a contract checks, and checks what the contract makes. */
#include "lemma.h"

#ifdef PVIO_LEADER
#include "body/tx/leader.c"
#else
#include "body/tx/txsync.c"
#endif

#include "contracts.h"

/* A few cases are enough to show that a mutation fails. */
#ifndef LAST_COUNT
#define LAST_COUNT 64
#endif

static void for_each(enum kind which, void (*lemma)(void))
{
	kind = which;
	//@ loop unroll 64;
	for (count = 1; count <= LAST_COUNT; count++)
		lemma();
}

static void for_sealed(enum kind which, void (*lemma)(void))
{
	kind = which;
	count = SEALED;
	lemma();
	sealed = 0;
}

static void for_each_run(void (*lemma)(void))
{
	for_each(PLAIN, lemma);
	for_sealed(CHAINED, lemma);
	for_sealed(UNREADABLE, lemma);
}

PVIO_ASSERT(RUN_MAX == 64 && PVIO_CHAIN_MAX == 64);

/* Most lemmas serve both builds, so each also shows that a leader's sink is left alone. */
#define BEFORE(name) struct call name; name.sink = &sink; call_is(MAKE, &name, ANY_LANE)
#define AFTER(name) CHECK(name.sink == &sink); call_is(HOLDS, &name, ANY_LANE)

static u64 some_of(const struct run *run)
{
	return anything >> (RUN_MAX - run->frames);
}

/* Wherever a test's contract says no, so does the test. */
void prove_tests(void)
{
	union slot slot = { .half = { anything, anything } };
	struct cursor cursor = { .end = BETWEEN(0, POOL_LINES * LINE) };

	READ(real_in_bounds(anything, anything));
	CHECK(!real_in_bounds(BETWEEN(SLAB_END + 1, ~0u), anything));
	slot.is.len = BETWEEN(0, 15);
	CHECK(!real_looks_plain(slot) && !real_is_plain(slot));
	slot.is.len = BETWEEN(PVIO_FRAME_MAX + 1, ~0u);
	CHECK(!real_looks_plain(slot) && !real_is_plain(slot));
	slot.is.len = anything;
	READ(real_looks_plain(slot) | real_is_plain(slot));
	slot.is.offset = BETWEEN(SLAB_END + 1, ~0u);
	CHECK(!real_is_plain(slot));
	cursor.at = BETWEEN(POOL_LINES * LINE + 1, ~0u);
	CHECK(!real_cursor_fits(&cursor, (u32)anything));
}

void prove_classify(void)
{
	struct sender from;

	sender_is(MAKE, &from);
	CHECK(real_classify(&from, (struct header){ anything, anything }) <= LAST_VERDICT);
}

static volatile struct line any_line;

void prove_copy_frame(void)
{
	const u8 *from;
	u64 len;
	u8 *to;

	copy_frame_needs(MAKE, &to, &from, &len);
	real_copy_frame(to, any_line, from, len, MAYBE);
}

void prove_cursor_write(void)
{
	struct cursor cursor;
	loose_u32 *note;
	const u8 *from;
	u64 len;
	u8 *to;

	copy_frame_needs(MAKE, &to, &from, &len);
	/* Each frame moves the note by one, and the cursor by a line or more. */
	cursor_is(MAKE, &cursor);
	cursor.at = 0;
	cursor.note = note = (loose_u32 *)slab_memory;
	real_cursor_write(&cursor, any_line, from, len, MAYBE);
	CHECK(cursor.note == note + 1 && cursor.at >= LINE);

	/* So while the cursor fits, the note has moved by this much at most. */
	cursor_is(MAKE, &cursor);
	cursor.note += BETWEEN(0, POOL_LINES);
	real_cursor_write(&cursor, any_line, from, len, MAYBE);
	CHECK(cursor.at % LINE == 0 && cursor.at <= POOL_LINES * LINE + PVIO_FRAME_MAX);
}

void prove_writer_make_room(void)
{
	struct writer w;

	writer_is(MAKE, &w, BUSY_LANE);
	//@ split w.line <= 1152;
	if (real_writer_make_room(&w, BETWEEN(0, 0xffff)))
		CHECK(w.line <= POOL_LINES);
	writer_is(HOLDS, &w, BUSY_LANE);
}

void prove_deliver_begin(void)
{
	BEFORE(call);
	if (real_deliver_begin(&call, anything, anything))
		call_is(HOLDS, &call, BUSY_LANE);
	AFTER(call);
}

static void parts_copy_case(void)
{
	enum mode mode = MAKE;
	u8 head[ROOM(CHAIN_HEAD)], *to;
	struct chain chain;

	parts_are(MAKE, &chain);
	real_parts_copy_to_stack(&chain, head, anything, BETWEEN(0, CHAIN_HEAD));
	POINTS(to, slab_memory, SLAB_POOL, LAST_PAYLOAD, 1);
	real_parts_copy(&chain, to, anything, BETWEEN(0, PVIO_GSO_MAX));
	READ(real_parts_byte(&chain, anything));
}

void prove_parts_copy(void)
{
	for_each(CHAINED, parts_copy_case);
}

static void chain_copy_case(void)
{
	struct chain chain;
	u32 len;
	u8 *to;

	chain_is(MAKE, &chain, RETAGGED);
	chain_copy_needs(MAKE, &to, &len);
	real_chain_copy(&chain, to, anything, len);
}

void prove_chain_copy(void)
{
	for_sealed(CHAINED, chain_copy_case);
}

void prove_source_read(void)
{
	enum mode mode = HOLDS;
	struct source source;
	const u8 *at = 0;
	union slot slot;

	source_is(MAKE, &source);
	if (real_source_read(source, anything, &slot, &at))
		FRAME(at);
	else
		CHECK(!at);
	ANY(slot.half[0]);
	ANY(slot.half[1]);
}

void prove_chain_read(void)
{
	struct source source;
	enum pvio_drop why;
	struct chain chain;
	u32 slots;

	source_is(MAKE, &source);
	why = real_chain_read(&chain, source, anything, anything, BETWEEN(0, PVIO_GSO_MAX), &slots);
	READ(slots);
	READ(chain.first.half[0]);
	if (why == NO_DROP)
		chain_is(HOLDS, &chain, JUST_READ);
	else
		CHECK(why <= PVIO_DROP_BAD_OFFLOAD);
}

static void write_chain_case(void)
{
	struct chain chain;
	struct writer w;

	writer_is(MAKE, &w, BUSY_LANE);
	chain_is(MAKE, &chain, RETAGGED);
	real_write_chain(&w, &chain);
	writer_is(HOLDS, &w, BUSY_LANE);
}

void prove_write_chain(void)
{
	for_sealed(CHAINED, write_chain_case);
}

static void write_plain_case(void)
{
	struct writer w;
	struct run run;
	u64 dropped;

	writer_is(MAKE, &w, BUSY_LANE);
	frames_are(MAKE, &run, CHECKED);
	dropped = real_write_plain(&w, &run, some_of(&run), MAYBE);
	CHECK(WITHIN(dropped, &run));
	writer_is(HOLDS, &w, BUSY_LANE);
}

void prove_write_plain(void)
{
	for_each(PLAIN, write_plain_case);
}

void prove_judge_ip(void)
{
	static volatile struct room { u8 byte[GUARD_ROOM]; } any;
	union slot slot = { .half = { anything, anything } };
	struct room room = any;
	struct packet packet = { room.byte, anything, slot.is, MAYBE };

	CHECK(real_judge_ip(state_of(&view, anything), &packet) <= NO_DROP);
}

static void show_drops_case(void)
{
	struct run run;

	BEFORE(call);
	if (kind == UNREADABLE)
		run_is_unreadable(MAKE, &run);
	else
		frames_are(MAKE, &run, RETAGGED);
	real_show_drops(&call, anything, anything, &run, some_of(&run));
	AFTER(call);
}

void prove_show_drops(void)
{
	for_each_run(show_drops_case);
}

static void deliver_as_they_are_case(void)
{
	struct run run;

	BEFORE(call);
	frames_are(MAKE, &run, RETAGGED);
	real_deliver_as_they_are(&call, anything, &run, anything);
	AFTER(call);
}

void prove_deliver_as_they_are(void)
{
	for_each(PLAIN, deliver_as_they_are_case);
	for_sealed(CHAINED, deliver_as_they_are_case);
}

static void deliver_retagged_case(void)
{
	struct run run;

	BEFORE(call);
	frames_are(MAKE, &run, CHECKED);
	real_deliver_retagged(&call, anything, &run, anything % run.frames, anything);
	AFTER(call);
}

void prove_deliver_retagged(void)
{
	for_each(PLAIN, deliver_retagged_case);
	for_each(CHAINED, deliver_retagged_case);
}

static void deliver_case(void)
{
	struct run run;

	BEFORE(call);
	frames_are(MAKE, &run, CHECKED);
	real_deliver(&call, anything, &run, some_of(&run));
	AFTER(call);
}

void prove_deliver(void)
{
	for_each(PLAIN, deliver_case);
	for_sealed(CHAINED, deliver_case);
}

static void lend_case(void)
{
	struct run run;

	BEFORE(call);
	frames_are(MAKE, &run, CHECKED);
	real_lend(&call, &run, some_of(&run));
	AFTER(call);
}

void prove_lend(void)
{
	for_each(PLAIN, lend_case);
}

static void unicast_case(void)
{
	struct run run;

	BEFORE(call);
	run_is(MAKE, &run);
	real_unicast(&call, &run);
	AFTER(call);
}

void prove_unicast(void)
{
	for_each_run(unicast_case);
}

static void mirror_case(void)
{
	struct run run;

	BEFORE(call);
	run_is(MAKE, &run);
	real_mirror(&call, &run);
	AFTER(call);
}

void prove_mirror(void)
{
	for_each_run(mirror_case);
}

static void gather_chain_case(void)
{
	struct source source;
	struct run run;

	BEFORE(call);
	source_is(MAKE, &source);
	run.mixed = MAYBE;
	real_gather_chain(&call, source, &run, anything, anything);
	run_is(HOLDS, &run);
	CHECK(run.chained);
	AFTER(call);
}

void prove_gather_chain(void)
{
	for_sealed(CHAINED, gather_chain_case);
	for_sealed(UNREADABLE, gather_chain_case);
}

static void gather_case(void)
{
	struct source source;
	struct run run;

	BEFORE(call);
	source_is(MAKE, &source);
	real_gather(&call, source, &run, anything, anything, MAYBE);
	run_is(HOLDS, &run);
	AFTER(call);
}

void prove_gather(void)
{
	for_sealed(CHAINED, gather_case);
	for_sealed(UNREADABLE, gather_case);
}

static void send_run_case(void)
{
	union pvio_progress at = { .word = anything };
	struct source source;

	BEFORE(call);
	source_is(MAKE, &source);
	real_send_run(&call, source, &at, anything);
	AFTER(call);
}

void prove_send_run(void)
{
	for_each_run(send_run_case);
}

void prove_send_streak(void)
{
	union pvio_progress at = { .word = anything };

	BEFORE(call);
	real_send_streak(&call, &at, anything);
	AFTER(call);
}

void prove_txsync(void)
{
	wake_is(MAKE, wake);
#if PVIO_LEADER
	fastio_lead_plain(&view, anything, wake, &sink);
#else
	fastio_txsync_plain(&view, anything, wake);
#endif
}
