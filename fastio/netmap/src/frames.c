// SPDX-License-Identifier: MIT
#include "frames.h"

#include "region.h"

int ring_put_frame(struct netmap_ring *ring, const uint8_t *frame, size_t len)
{
	uint32_t at = ring->cur, room = (ring->tail - at) & (ring->num_slots - 1);

	if (len < PVIO_FRAME_MIN || len > PVIO_FRAME_MAX) {
		static bool is_reported;

		/* A program takes 0 for a full ring, and tries again. */
		if (!__atomic_exchange_n(&is_reported, true, __ATOMIC_RELAXED))
			fail(EMSGSIZE, "cannot send a frame of %zu bytes; give it %u to %u", len,
			     PVIO_FRAME_MIN, PVIO_FRAME_MAX);
		errno = EMSGSIZE;
		return 0;
	}
	if (len > (size_t)room * PVIO_BUF_SIZE)
		return 0;
	for (size_t done = 0; done < len; done += PVIO_BUF_SIZE, at = nm_ring_next(ring, at)) {
		struct netmap_slot *slot = &ring->slot[at];
		bool is_last = len - done <= PVIO_BUF_SIZE;

		slot->len = is_last ? len - done : PVIO_BUF_SIZE;
		slot->flags = is_last ? 0 : NS_MOREFRAG;
		memcpy(NETMAP_BUF(ring, slot->buf_idx), frame + done, slot->len);
	}
	ring->cur = at;
	/* Another thread's poll() may sync this ring. */
	__atomic_store_n(&ring->head, at, __ATOMIC_RELEASE);
	return len;
}

static uint8_t *place_to_join(struct netmap_ring *ring)
{
	struct layout *layout = (void *)(NETMAP_BUF(ring, 0) - offsetof(struct layout, buffers));

	return layout->joined[((char *)ring - (char *)layout->rings) / sizeof(layout->rings[0])];
}

uint8_t *ring_take_frame(struct netmap_ring *ring, struct nm_pkthdr *header)
{
	const struct netmap_slot *slot = &ring->slot[ring->cur];
	uint8_t *frame = (uint8_t *)NETMAP_BUF(ring, slot->buf_idx);
	uint32_t at = ring->cur, len = 0;

	if (at == ring->tail)
		return NULL;
	if (slot->flags & NS_MOREFRAG) {
		frame = place_to_join(ring);
		do {
			slot = &ring->slot[at];
			if (slot->len <= PVIO_FRAME_MAX - len) {
				memcpy(frame + len, NETMAP_BUF(ring, slot->buf_idx), slot->len);
				len += slot->len;
			}
			at = nm_ring_next(ring, at);
		} while (slot->flags & NS_MOREFRAG && at != ring->tail);
	} else {
		len = slot->len;
		at = nm_ring_next(ring, at);
	}
	header->ts = ring->ts;
	header->len = header->caplen = len;
	ring->head = ring->cur = at;
	return frame;
}
