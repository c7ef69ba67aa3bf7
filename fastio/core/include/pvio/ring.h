/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* A port's own handle on one of its rings. Nothing here is seen by the switch until a sync. */
#ifndef PVIO_RING_H
#define PVIO_RING_H

#ifndef __KERNEL__
#include <stddef.h>
#endif

#include <pvio/slab.h>

/*
 * For each transmit slot there is a buffer of PVIO_BUF_SIZE bytes, and a densely
 * packed small one. They are handed out from the first again whenever a sync
 * finds all slots sent, since those are still in the cache.
 */
#define PVIO_BUF_SIZE 2048u
#define PVIO_BUF_SMALL 64u
/* One line more than the size, so that the buffers' first lines fall into different cache sets. */
#define PVIO_BUF_STRIDE 2112u

/* Only the library makes these, and it may add fields at the end. */
struct pvio_ring {
	uint32_t head; /* your first slot: advance it to send slots, or to give them back */
	uint32_t tail; /* one past your last slot: a sync advances it */
	uint32_t mask; /* the number of slots, less one */
	uint32_t buffers; /* transmit: the offset of the first buffer */
	uint32_t small_buffers;
	uint32_t origin; /* the index that has the first buffer */
	struct pvio_slot *slots;
	uint8_t *slab;
};

/* Empty slots on a transmit ring; frames on a receive ring. */
static inline uint32_t pvio_ring_space(const struct pvio_ring *ring)
{
	return ring->tail - ring->head;
}

static inline struct pvio_slot *pvio_ring_slot(const struct pvio_ring *ring, uint32_t index)
{
	return &ring->slots[index & ring->mask];
}

static inline void *pvio_ring_data(const struct pvio_ring *ring, const struct pvio_slot *slot)
{
	return ring->slab + slot->offset;
}

/*
 * Sets up the transmit slot at head for len bytes, advances head, and returns
 * the buffer to fill. Returns null if the ring is full or len is above
 * PVIO_BUF_SIZE.
 */
static inline void *pvio_ring_push(struct pvio_ring *ring, uint32_t len)
{
	uint32_t i = (ring->head - ring->origin) & ring->mask;
	struct pvio_slot slot = { ring->buffers + i * PVIO_BUF_STRIDE, len, 0, 0, 0, 0, 0 };

	if (!pvio_ring_space(ring) || len > PVIO_BUF_SIZE)
		return NULL;
	if (len <= PVIO_BUF_SMALL)
		slot.offset = ring->small_buffers + i * PVIO_BUF_SMALL;
	*pvio_ring_slot(ring, ring->head++) = slot;
	return ring->slab + slot.offset;
}

#endif
