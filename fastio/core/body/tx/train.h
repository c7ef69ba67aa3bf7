/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The short cut for mixed unicast: several runs are classified, and then each receiver gets its
 * frames from all of them in one visit. A visit costs as much as some twenty short frames. Guests
 * have too little stack for this, so only the AVX2 build has it.
 */
#ifndef PVIO_TRAIN_H
#define PVIO_TRAIN_H

#include "send.h"

#ifdef __AVX2__

#define TRAIN_RUNS 5u

struct train {
	u32 runs, frames, bytes;
	u64 left[TRAIN_RUNS]; /* each run's frames that have not been sent */
	struct run run[TRAIN_RUNS];
};

INLINE struct run *train_run(struct train *train, u32 i)
{
	return &train->run[at_most(i, TRAIN_RUNS - 1)];
}

/* Takes runs of plain unicast frames. Returns the flood that has ended the train, if one has. */
INLINE const struct run *train_gather(struct call *call, struct source source, struct train *train,
				      u32 index, u32 ready)
{
	train->runs = train->frames = train->bytes = 0;
	/* A wrong path can reach a run that was not gathered. */
	UNROLLED
	for (u32 i = 0; i < TRAIN_RUNS; i++)
		train->run[i].bounds = slab_bounds(source.slab);
	do {
		struct run *run = train_run(train, train->runs);

		gather_plain(call, source, run, index + train->frames, ready - train->frames, false);
		if (!run->frames || run->verdict[0] == VERDICT_FLOOD)
			return run->frames ? run : 0;
		train->left[at_most(train->runs++, TRAIN_RUNS - 1)] = all_of(run);
		train->frames += run->frames;
		train->bytes += run->bytes;
		call->spent += run->cost;
	} while (train->runs < TRAIN_RUNS && train->frames < ready && train->bytes < RUN_BYTES);
	return 0;
}

/* Sends the frames with that verdict. The runs before the first have none. */
INLINE void train_visit(struct call *call, struct train *train, u32 first, u32 verdict)
{
	u64 which[TRAIN_RUNS];
	u32 frames = 0;

	for (u32 i = first; i < train->runs; i++) {
		i = (u32)at_most(i, TRAIN_RUNS - 1);
		which[i] = select_verdict(&train->run[i], verdict);
		train->left[i] &= ~which[i];
		frames += bits_in(which[i]);
	}
	/* The gauge must hear of all that is to come, and not only of the first run's share. */
	if (verdict < VERDICT_FLOOD && !may_bypass(call, verdict) &&
	    deliver_begin(call, verdict, frames * lines_for(train->bytes / train->frames)))
		writer_prefetch_notes(&call->writer, frames);
	for (u32 i = first; i < train->runs; i++)
		if (which[i])
			send_selected(call, train_run(train, i), verdict, which[i]);
}

/* Returns whether it has sent any frame. */
OUTLINE bool send_train(struct call *call, union pvio_progress *at, u32 ready)
{
	struct pvio_port_state *port = call->from.port;
	struct source source = { .slab = call->slab };
	const struct run *flooded;
	struct train train;

	/* A loan names its slot by the sender's progress, which a train would have passed by more. */
	if (ready <= RUN_MAX || !may_take_short_cut(call, at) || call->lends)
		return false;
	flooded = train_gather(call, source, &train, at->slot, ready);
	at->slot += train.frames;
	store_once(&port->tx.progress.word, at->word);
	add_own(&port->tx_frames, train.frames);
	add_own(&port->tx_bytes, train.bytes);
	for (u32 i = 0; unlikely(load_once(&call->from.sw->mirrors)) && i < train.runs; i++)
		mirror(call, train_run(&train, i));
	for (u32 i = 0; i < train.runs; i++)
		while (train.left[i])
			train_visit(call, &train, i, train.run[i].verdict[lowest_bit(train.left[i])]);
	/* Its sources are learned by now, so classifying it again could give other verdicts. */
	if (flooded)
		send_gathered(call, source, at, flooded);
	return train.frames || flooded;
}

#else
#define send_train(call, at, ready) false
#endif

#endif
