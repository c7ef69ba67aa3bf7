/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What holds of the body's private data between lemmas. Each function here either checks
 * its invariant or makes the most general data that has it, so the two cannot drift apart.
 * A field that is not named is made uninitialised, and any use of it is an alarm.
 */
#ifndef PROOF_INVARIANTS_H
#define PROOF_INVARIANTS_H

#include "tx/run.h"

enum mode { HOLDS, MAKE };

#define ANY(x) do { if (mode == MAKE) (x) = anything; else READ(x); } while (0)
#define IS(x, value) do { if (mode == MAKE) (x) = (value); else CHECK((x) == (value)); } while (0)
#define IN(x, low, high) \
	do { \
		if (mode == MAKE) \
			(x) = BETWEEN(low, high); \
		else \
			CHECK((x) >= (low) && (x) <= (high)); \
	} while (0)
/* A pointer to that range of offsets in a piece of shared memory, in steps of that size. */
#define POINTS(p, object, low, high, step) \
	do { \
		u64 steps_; \
		if (mode == HOLDS) { \
			CHECK(((const u8 *)(p) - (object)) % (step) == 0); \
			steps_ = ((const u8 *)(p) - (object)) / (step); \
		} \
		IN(steps_, (low) / (step), ((high) + PLAY) / (step)); \
		if (mode == MAKE) \
			(p) = (void *)((object) + steps_ * (step)); \
	} while (0)
#define STARTS(p, object) POINTS(p, object, 0, 0, PLAY)
#define FRAME(p) POINTS(p, slab_memory, 0, SLAB_END, 1)
/* To check, one turn with an unknown index covers them all. */
#define EACH(i, count) \
	for (u32 turn_ = 0, i; turn_ < (mode == MAKE ? (count) : 1) && \
			       (i = mode == MAKE ? turn_ : anything % (count), 1); turn_++)

#define LAST_CHUNK (SLAB_SPARES - RESERVE_LINES * LINE)
/* Where a frame or a segment may start, and where its payload may. */
#define LAST_FRAME (LAST_CHUNK + (POOL_LINES + 1) * LINE)
#define LAST_PAYLOAD (LAST_FRAME + 0xffff + CHAIN_HEAD + VLAN_LEN)

/* The lemmas take each count in turn: only that many of a run's or a chain's entries are valid. */
static u32 count;
static enum kind { PLAIN, CHAINED, UNREADABLE } kind;

enum lane { ANY_LANE, BUSY_LANE };

static void writer_is(enum mode mode, struct writer *w, enum lane lane)
{
	if (mode == MAKE || lane == BUSY_LANE || w->port)
		STARTS(w->port, state_memory);
	if (mode == MAKE && lane == ANY_LANE && MAYBE)
		w->port = 0;
	STARTS(w->slab, slab_memory);
	POINTS(w->chunk, slab_memory, SLAB_POOL, LAST_CHUNK, LINE);
	IN(w->sender, 0, PVIO_PORTS - 1);
	IN(w->receiver, 0, PVIO_PORTS - 1);
	IN(w->line, 0, 0xffff);
	IN(w->end, 0, POOL_LINES);
	ANY(w->turn); ANY(w->index); ANY(w->frames); ANY(w->published); ANY(w->dropped);
	ANY(w->bytes); ANY(w->since); ANY(w->timed_lines);
	ANY(w->claimed); ANY(w->wrote); ANY(w->refused); ANY(w->streaming);
}

static void sender_is(enum mode mode, struct sender *from)
{
	IS(from->view, &view);
	STARTS(from->sw, switch_memory);
	STARTS(from->port, state_memory);
	IN(from->id, 0, PVIO_PORTS - 1);
	ANY(from->route.word);
	ANY(from->ruling.word);
	ANY(from->stamp);
}

static u64 wake[PVIO_PORTS / 64];

static void wake_is(enum mode mode, u64 *bits)
{
	static volatile struct all { u64 word[PVIO_PORTS / 64]; } any;

	if (mode == MAKE)
		*(struct all *)bits = any;
	else
		READ(bits[anything % (PVIO_PORTS / 64)]);
}

static u64 take(void *context, u32 receiver, const struct plain *plain, const struct chain *chain,
		u64 which)
{
	return anything;
}

static const struct pvio_sink sink = { take };

static void call_is(enum mode mode, struct call *call, enum lane lane)
{
	IS(call->view, &view);
	sender_is(mode, &call->from);
	STARTS(call->slab, slab_memory);
	if (PVIO_LEADER)
		IS(call->sink, &sink);
	IN(call->nic.id, 0, PVIO_PORTS - 1);
	ANY(call->nic.generation);
	IN(call->lends, 0, 1);
	IS(call->wake, wake);
	wake_is(mode, wake);
	ANY(call->result);
	ANY(call->spent);
	ANY(call->started);
	writer_is(mode, &call->writer, lane);
}

static void bounds_are(enum mode mode, struct bounds *bounds)
{
	FRAME(bounds->base);
	ANY(bounds->last);
}

/*
 * Code that only passes a chain's parts on needs no case for each count. It gets them sealed:
 * uninitialised, so that reading them is an alarm, and they must stay so.
 */
#define SEALED 0
static const struct chain *sealed;

static void parts_are(enum mode mode, struct chain *chain)
{
	bounds_are(mode, &chain->bounds);
	if (mode == MAKE && count == SEALED)
		sealed = chain;
	if (chain == sealed) {
		u32 i = anything % PVIO_CHAIN_MAX;

		/*@ assert !\initialized(&chain->parts) && !\initialized(&chain->part[i].at) &&
			   !\initialized(&chain->part[i].len); */
		return;
	}
	if (mode == MAKE)
		chain->parts = count;
	CHECK(chain->parts >= 1 && chain->parts <= PVIO_CHAIN_MAX);
	//@ loop unroll 64;
	EACH(i, chain->parts) {
		FRAME(chain->part[i].at);
		IN(chain->part[i].len, 0, PVIO_GSO_MAX);
	}
}

enum stage { JUST_READ, CHECKED, RETAGGED };

/* How much of the head has been written is not followed: all of it is taken as unknown bytes. */
static void chain_is(enum mode mode, struct chain *chain, enum stage stage)
{
	static volatile struct head { u8 byte[sizeof(chain->head)]; } any;

	ANY(chain->first.half[0]);
	ANY(chain->first.half[1]);
	ANY(chain->tag_len);
	IN(chain->len, PVIO_FRAME_MIN - (stage == RETAGGED ? VLAN_LEN : 0), PVIO_GSO_MAX);
	IN(chain->head_len, 0, CHAIN_HEAD + (stage == RETAGGED ? VLAN_LEN : 0));
	parts_are(mode, chain);
	if (mode == MAKE)
		*(struct head *)chain->head = any;
	if (stage == JUST_READ)
		return;
	ANY(chain->segments); ANY(chain->payload_at); ANY(chain->ip_at); ANY(chain->ipv6);
}

/* All that delivery needs of a run. */
static void frames_are(enum mode mode, struct run *run, enum stage stage)
{
	static volatile struct lines { u8 byte[sizeof(run->guarded)]; } any;

	if (mode == MAKE)
		run->chained = kind != PLAIN;
	if (run->chained) {
		IS(run->frames, 1);
		IN(run->bytes, 1, ~0u);
		chain_is(mode, &run->chain, stage);
		return;
	}
	if (mode == MAKE)
		run->frames = count;
	CHECK(run->frames >= 1 && run->frames <= RUN_MAX);
	ANY(run->bytes);
	bounds_are(mode, &run->bounds);
	/* As with a chain's head, which of these have been written is not followed. */
	if (mode == MAKE)
		*(struct lines *)run->guarded = any;
	//@ loop unroll 64;
	EACH(i, run->frames) {
		ANY(run->plain[i].guarded);
		ANY(run->plain[i].header.low);
		ANY(run->plain[i].header.high);
		FRAME(run->plain[i].at);
		IN(run->plain[i].len, sizeof(struct header), PVIO_FRAME_MAX);
	}
}

#define LAST_VERDICT VERDICT_DROP(PVIO_DROPS - 1)

/* A frame that could not be read. */
static void run_is_unreadable(enum mode mode, struct run *run)
{
	IS(run->chained, true);
	IS(run->bytes, 0);
	IS(run->frames, 1);
	ANY(run->chain.first.half[0]);
}

static void run_is(enum mode mode, struct run *run)
{
	ANY(run->slots);
	ANY(run->cost);
	ANY(run->mixed);
	if (mode == MAKE ? kind == UNREADABLE : run->chained && !run->bytes) {
		run_is_unreadable(mode, run);
		IN(run->verdict[0], VERDICT_DROP(0), VERDICT_DROP(PVIO_DROP_BAD_OFFLOAD));
		return;
	}
	frames_are(mode, run, CHECKED);
	//@ loop unroll 64;
	EACH(i, run->frames)
		IN(run->verdict[i], 0, LAST_VERDICT);
}

/* A contract's usual ending: the data must be sound, and afterwards nothing more is known of it. */
static void call_passes(struct call *call, enum lane lane)
{
	call_is(HOLDS, call, lane);
	call_is(MAKE, call, lane);
}

static void writer_passes(struct writer *w)
{
	writer_is(HOLDS, w, BUSY_LANE);
	writer_is(MAKE, w, BUSY_LANE);
}

#endif
