// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The switch's side of struct pvio_slab_claim.
 *
 * A migration overwrites the whole slab with another switch's. The lanes are in
 * port state, so they carry on, and only the slab's own words are written anew.
 */
#include <pvio/gate.h>

#include "describe.h"
#include "host.h"

/* Each round drops a ringful, and a slab holds under 256 of those. */
#define DISCARD_ROUNDS 256u

static struct pvio_slab_claim *claim_of(u8 *slab)
{
	return (void *)(slab + SLAB_CLAIM);
}

void fastio_claim_offer(const struct pvio_view *view, u32 id, const u8 *name, u32 name_len,
			const u8 mac[6])
{
	struct pvio_slab_header *header = (void *)slab_of(view, id);

	__builtin_memcpy(header->name, name, MIN(name_len, sizeof(header->name) - 1));
	__builtin_memcpy(header->mac, mac, 6);
	header->claim_offset = SLAB_CLAIM;
	header->features = PVIO_FEATURE_CLAIM;
}

enum pvio_claim fastio_claim_state(const struct pvio_view *view, u32 id)
{
	return load_once(&state_of(view, id)->claim);
}

/* Marks the rings stale if another switch granted them, and returns whether it did. */
bool fastio_claim_mark_stale(const struct pvio_view *view, u32 id)
{
	u8 *slab = slab_of(view, id);
	u32 granted = load_once(&claim_of(slab)->granted);

	if (granted == load_once(&state_of(view, id)->granted))
		return false;
	store_once(&((struct pvio_slab_header *)slab)->state, PVIO_SLAB_STALE);
	return true;
}

/* Drops up to a ringful of frames, and returns whether there were any. */
bool fastio_port_discard(const struct pvio_view *view, u32 id, enum pvio_drop why)
{
	struct pvio_port_state *port = state_of(view, id);
	u32 frames = port->rx_tail - port->rx_head;

	store_once(&port->rx_head, port->rx_tail);
	store_once(&queue_of(slab_of(view, id))->rx.head, port->rx_tail);
	if (frames) {
		add_own(&port->rx_frames, frames);
		count_drops(view, port, why % PVIO_DROPS, frames);
	}
	fastio_rxsync(view, id);
	return frames || port->rx_tail != port->rx_head;
}

/* A request that has not been granted, or 0. */
u32 fastio_claim_request(const struct pvio_view *view, u32 id)
{
	struct pvio_slab_claim *claim = claim_of(slab_of(view, id));
	/* Pairs with the port's release of request, after it has set the rest. */
	u32 request = load_acquire(&claim->request);

	return request == load_once(&claim->granted) ? 0 : request;
}

void fastio_claim_set(const struct pvio_view *view, u32 id, enum pvio_claim claim)
{
	store_once(&state_of(view, id)->claim, claim);
}

/* Has the rings start afresh, and returns what the port asks for. */
enum pvio_claim fastio_claim_restart(const struct pvio_view *view, u32 id, u32 offloads_allowed)
{
	struct pvio_port_state *port = state_of(view, id);
	u8 *slab = slab_of(view, id);
	struct pvio_slab_claim *claim = claim_of(slab);
	struct pvio_slab_ring *rx = &queue_of(slab)->rx;

	/* First the frames that the port has passed, which are not lost. */
	if (port->claim == PVIO_CLAIM_RUNNING && load_once(&rx->head) - port->rx_head <=
							 port->rx_tail - port->rx_head)
		fastio_rxsync(view, id);
	store_once(&port->offloads, load_once(&claim->offloads) & offloads_allowed);
	for (u32 i = 0; i < DISCARD_ROUNDS && fastio_port_discard(view, id, PVIO_DROP_LINK_DOWN); i++)
		;
	store_once(&port->tx.progress.word, (union pvio_progress){ .slot = port->tx.progress.slot }.word);
	store_once(&port->tx.due, 0);
	port->epoch++;
	slab_describe(slab, port);
	if (!load_once(&claim->run))
		return PVIO_CLAIM_GIVEN_UP;
	return load_once(&claim->gate) ? PVIO_CLAIM_GATED : PVIO_CLAIM_RUNNING;
}

PVIO_ASSERT(sizeof(struct pvio_image) + PVIO_IMAGE_CODE_MAX + PVIO_IMAGE_SIGNATURE_MAX <=
	    PVIO_SLAB_SIZE - SLAB_IMAGE);

/* The image is written each time, since the guest or a migration may have overwritten it. */
void fastio_claim_grant(const struct pvio_view *view, u32 id, u32 request, const u8 *image,
			u32 image_size)
{
	struct pvio_port_state *port = state_of(view, id);
	u8 *slab = slab_of(view, id);
	struct pvio_slab_claim *claim = claim_of(slab);

	image_size = MIN(image_size, PVIO_SLAB_SIZE - SLAB_IMAGE);
	__builtin_memcpy(slab + SLAB_IMAGE, image, image_size);
	claim->image_offset = SLAB_IMAGE;
	claim->image_size = image_size;
	claim->gated = port->claim == PVIO_CLAIM_GATED;
	store_once(&port->granted, request);
	/* Pairs with the port's acquire of granted, before it reads the indices. */
	store_release(&claim->granted, request);
}

/* Takes the sleepers that a gated port has reported, and returns whether there were any. */
bool fastio_port_relay(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64])
{
	u64 *relay = state_of(view, id)->relay, any = 0;

#pragma GCC unroll 16
	for (u32 i = 0; i < PVIO_PORTS / 64; i++)
		any |= load_once(&relay[i]);
	for (u32 i = 0; any && i < PVIO_PORTS / 64; i++) {
		u64 bits = load_once(&relay[i]) ? exchange(&relay[i], 0) : 0;

		/* ID 0 is no port's. */
		wake[i] |= i ? bits : bits & ~1ull;
	}
	return any;
}
