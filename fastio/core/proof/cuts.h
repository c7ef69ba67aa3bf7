/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Where the proof is cut into lemmas. For each name in a CUT line, check renames the
 * body's definition to real_NAME. Its callers then get the contract of that name, and
 * a lemma shows that the real function keeps that contract.
 */
#ifndef PROOF_CUTS_H
#define PROOF_CUTS_H

#define CUT(name)

/* The assembly of mask.h, taken at its word. */
CUT(masked)
static unsigned long masked(unsigned long value, unsigned bits);
CUT(at_most)
static unsigned long at_most(unsigned long value, unsigned long limit);
/* This is in contracts.h. */
CUT(confined)
struct bounds;
static const unsigned char *confined(struct bounds, const unsigned char *);

/* These are in memory.h and addresses.c. */
CUT(slab_of)
CUT(state_of)
#include "memory.h"

/* An AND. Frama-C would forget the least value of a number that low bits leave as it is. */
static u64 masked(u64 value, u32 bits)
{
	return value <= bits && !(bits & (bits + 1)) ? value : value & bits;
}

static u64 at_most(u64 value, u64 limit)
{
	return MIN(value, limit);
}

/* A contract for a test is a macro, so that its caller learns from the answer. */
CUT(in_bounds)
#define in_bounds(offset, len) ((offset) <= SLAB_END && ((len) ^ anything))
CUT(looks_plain)
#define looks_plain(slot) ((slot).is.len >= 16 && (slot).is.len <= PVIO_FRAME_MAX && MAYBE)
CUT(is_plain)
#define is_plain(slot) (looks_plain(slot) && in_bounds((slot).is.offset, (slot).is.len))
CUT(cursor_fits)
#define cursor_fits(cursor, len) ((cursor)->at <= POOL_LINES * LINE && ((len) ^ anything))

/* Assembly, taken at its word. A prefetch cannot fault, but it too must stay in the slab. */
CUT(stream_block)
#define stream_block(to, value) (*(to) = (value))
CUT(prefetch_to_write)
#define prefetch_to_write(line) READ(*(line))
CUT(stream_fence)
#define stream_fence() ((void)0)

struct call;
struct line;
struct cursor;
struct packet;
struct run;
struct sender;
struct source;
struct writer;
union slot;

/* These are in contracts.h. */
CUT(classify)
static u32 classify(const struct sender *, struct header);
CUT(copy_frame)
static void copy_frame(u8 *, struct line, const u8 *, u64, bool);
CUT(cursor_write)
static void cursor_write(struct cursor *, struct line, const u8 *, u64, bool);
CUT(writer_make_room)
static bool writer_make_room(struct writer *, u32);
CUT(deliver_begin)
static bool deliver_begin(struct call *, u32, u32);
CUT(parts_copy)
static void parts_copy(const struct chain *, u8 *, u32, u32);
CUT(parts_copy_to_stack)
static void parts_copy_to_stack(const struct chain *, u8 *, u32, u32);
CUT(parts_byte)
static u8 parts_byte(const struct chain *, u32);
CUT(chain_copy)
static void chain_copy(const struct chain *, u8 *, u32, u32);
CUT(source_read)
static bool source_read(struct source, u32, union slot *, const u8 **);
CUT(chain_read)
static enum pvio_drop chain_read(struct chain *, struct source, u32, u32, u32, u32 *);
CUT(write_chain)
static void write_chain(struct writer *, const struct chain *);
CUT(judge_ip)
static enum pvio_drop judge_ip(const struct pvio_port_state *, const struct packet *);
CUT(show_drops)
static void show_drops(struct call *, u32, enum pvio_drop, const struct run *, u64);
CUT(write_plain)
static u64 write_plain(struct writer *, const struct run *, u64, bool);
CUT(deliver_as_they_are)
static bool deliver_as_they_are(struct call *, u32, const struct run *, u64);
CUT(deliver_retagged)
static void deliver_retagged(struct call *, u32, const struct run *, u32, u32);
CUT(deliver)
static u64 deliver(struct call *, u32, const struct run *, u64);
CUT(lend)
static bool lend(struct call *, const struct run *, u64);
CUT(unicast)
static void unicast(struct call *, const struct run *);
CUT(mirror)
static void mirror(struct call *, const struct run *);
CUT(gather_chain)
static void gather_chain(struct call *, struct source, struct run *, u32, u32);
CUT(gather)
static void gather(struct call *, struct source, struct run *, u32, u32, bool);
CUT(send_run)
static void send_run(struct call *, struct source, union pvio_progress *, u32);
CUT(send_streak)
static bool send_streak(struct call *, union pvio_progress *, u32);

#endif
