// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What a leader needs for a port that has a sink. */
#include "../body/tx/offload.h"
#include "host.h"

void fastio_chain_describe(const struct chain *chain, struct pvio_slot *out)
{
	*out = chain->first.is;
	out->len = chain->len;
}

void fastio_chain_copy(const struct chain *chain, u8 *to, u32 at, u32 len)
{
	u32 ours = at < chain->head_len ? MIN(len, chain->head_len - at) : 0;

	if (ours)
		__builtin_memcpy(to, chain->head + masked_head(at), masked_head(ours));
	to += ours, len -= ours;
	at += ours - chain->tag_len;
	/* As parts_copy(), but the C library's copy is the faster for a guest's large buffers. */
	for (const struct part *part = chain->part; len; part++) {
		u32 skipped = MIN(at, part->len), now = MIN(len, part->len - skipped);

		__builtin_memcpy(to, confined(chain->bounds, part->at + skipped), masked_len(now));
		to += now, len -= now, at -= skipped;
	}
}

/* Where the frame's byte at lies, and in *len how many lie together from there: none past its end. */
const u8 *fastio_chain_span(const struct chain *chain, u32 at, u32 *len)
{
	if (at < chain->head_len) {
		*len = chain->head_len - at;
		return chain->head + masked_head(at);
	}
	at -= chain->tag_len;
	for (u32 i = 0; i < chain->parts; at -= chain->part[i++].len) {
		if (at < chain->part[i].len) {
			*len = (u32)masked_len(chain->part[i].len - at);
			return confined(chain->bounds, chain->part[i].at + at);
		}
	}
	*len = 0;
	return chain->head;
}

/*
 * Writes the nth of the finished frames that an unfinished one stands for. out must be as long as
 * that one. Returns the length, or 0 if there is no such frame.
 */
u32 fastio_frame_finish(const struct pvio_piece *frame, u32 n, u8 *out)
{
	struct source source = { .pieces = frame };
	struct chain chain;
	u32 slots;

	if (!frame || chain_read(&chain, source, 0, 1, PVIO_GSO_MAX, &slots) != NO_DROP ||
	    chain.tag_len || !offload_check(&chain) || n >= chain.segments)
		return 0;
	if (chain.first.is.flags & PVIO_SLOT_GSO_MASK) {
		segment_copy(&chain, out, n, segment_payload(&chain, n));
		return chain.payload_at + segment_payload(&chain, n);
	}
	chain_copy(&chain, out, 0, chain.len);
	if (chain.first.is.flags)
		checksum_finish(out, chain.len, &chain.first.is);
	return chain.len;
}

bool fastio_port_has_queued(const struct pvio_view *view, u32 id)
{
	return has_queued(state_of(view, id));
}

/* Off before an rxsync, and on again once its frames have all gone to the device. */
void fastio_port_bypass(const struct pvio_view *view, u32 id, bool on)
{
	/* Pairs with the acquire in may_bypass(). */
	(void)exchange(&state_of(view, id)->bypass, on);
}

/* For a port that leads to a kernel or to a virtio driver. */
void fastio_port_accept(const struct pvio_view *view, u32 id, u32 offloads)
{
	store_once(&state_of(view, id)->offloads, (offloads & PVIO_OFFLOAD_ALL) | PVIO_OFFLOAD_LINUX);
}
