// SPDX-License-Identifier: MIT
#include "sync.h"

#define MASK (RING_SLOTS - 1)
/* A received frame is cut at netmap's usual buffer size, which programs build in. */
#define FRAGMENT_SIZE 2048u
/* The room that libpvio's PVIO_WRITE waits for. */
#define WRITE_ROOM (PVIO_FRAME_MAX / PVIO_BUF_SIZE)

typedef uint8_t buffer[BUFFER_SIZE];

static inline uint32_t distance(uint32_t from, uint32_t to)
{
	return (to - from) & MASK;
}

/* Both buffers have at least a line, and a copy of a fixed size needs no call. */
static inline void copy_frame(uint8_t *to, const uint8_t *from, uint32_t len)
{
	if (likely(len <= PVIO_BUF_SMALL))
		memcpy(to, from, PVIO_BUF_SMALL);
	else
		memcpy(to, from, len);
}

static void show_tail(struct side *side, uint32_t tail)
{
	side->tail = tail;
	__atomic_store_n(&side->ring->tail, tail, __ATOMIC_RELEASE);
}

static int take_head(struct port *port, struct side *side)
{
	uint32_t head = __atomic_load_n(&side->ring->head, __ATOMIC_ACQUIRE);

	if (likely(head <= MASK && distance(side->head, head) <= distance(side->head, side->tail))) {
		side->head = head;
		return 0;
	}
	side->ring->head = side->ring->cur = side->head;
	return port_fail(port, BAD_HEAD, EINVAL, "a ring's head is %u, and was put back; keep it from %u up to tail, %u",
			 head, side->head, side->tail);
}

static int refuse_buffer(struct port *port, uint32_t index)
{
	return port_fail(port, BAD_BUFFER, EINVAL, "a slot has buf_idx %u, which is no buffer; take indices only from slots or ni_bufs_head", index);
}

/* A frame whose last slot the program has not handed over waits for a later sync. */
static uint32_t end_of_whole_frames(const struct port *port)
{
	const struct side *side = &port->sides[TX];
	uint32_t end = side->head;

	while (end != port->unsent && side->ring->slot[(end - 1) & MASK].flags & NS_MOREFRAG)
		end = (end - 1) & MASK;
	return end;
}

/* Sends a slot that has flags or a fault. *out comes with the place for its bytes. */
static __attribute__((noinline)) int send_unusual(struct port *port, struct netmap_slot *slot, struct pvio_slot *out)
{
	const struct netmap_slot given = *slot;
	const void *from = (const void *)(uintptr_t)given.ptr;
	uint32_t offset = out->offset;

	slot->flags = given.flags & ~(NS_BUF_CHANGED | NS_REPORT | NS_MOREFRAG);
	out->flags = given.flags & NS_MOREFRAG ? PVIO_SLOT_MORE : 0;
	/* For offset 0, which is outside the slab's buffers, the switch drops the frame and counts it. */
	out->offset = 0;
	if (out->len > BUFFER_SIZE)
		return port_fail(port, BAD_LENGTH, EMSGSIZE, "a slot has len %u, and a buffer %u bytes; split such frames with NS_MOREFRAG",
				 out->len, BUFFER_SIZE);
	if (!(given.flags & NS_INDIRECT)) {
		if (!is_buffer(given.buf_idx))
			return refuse_buffer(port, given.buf_idx);
		from = port->region->layout->buffers[given.buf_idx];
	} else if (!from) {
		return port_fail(port, BAD_BUFFER, EINVAL, "a slot has NS_INDIRECT and no ptr; set ptr, or clear the flag");
	}
	memcpy(port->sides[TX].pvio->slab + offset, from, out->len);
	out->offset = offset;
	return 0;
}

/*
 * Each netmap slot becomes one of libpvio's, and comes back to the program only once that has been
 * sent. So libpvio's ring always has room.
 */
static int send_slots(struct port *port)
{
	struct side *side = &port->sides[TX];
	const struct pvio_ring out = *side->pvio;
	struct netmap_slot *slots = side->ring->slot;
	buffer *buffers = port->region->layout->buffers;
	uint32_t end = end_of_whole_frames(port), head = out.head;
	int result = 0;

	for (uint32_t at = port->unsent; at != end; at = (at + 1) & MASK, head++) {
		uint32_t index = slots[at].buf_idx, len = slots[at].len, flags = slots[at].flags;
		uint32_t place = (head - out.origin) & out.mask;
		uint32_t offset = likely(len <= PVIO_BUF_SMALL) ? out.small_buffers + place * PVIO_BUF_SMALL :
								  out.buffers + place * PVIO_BUF_STRIDE;
		struct pvio_slot *slot = pvio_ring_slot(&out, head);

		*slot = (struct pvio_slot){ .offset = offset, .len = len };
		if (unlikely(flags & (NS_INDIRECT | NS_MOREFRAG) || len > BUFFER_SIZE || !is_buffer(index))) {
			result |= send_unusual(port, &slots[at], slot);
			continue;
		}
		if (flags)
			slots[at].flags = flags & ~(NS_BUF_CHANGED | NS_REPORT);
		copy_frame(out.slab + offset, buffers[index], len);
	}
	side->pvio->head = head;
	port->unsent = end;
	if (unlikely(distance(end, side->head) >= NETMAP_MAX_FRAGS))
		return port_fail(port, BAD_CHAIN, EMSGSIZE, "a frame has over %u slots; clear NS_MOREFRAG in each frame's last",
				 NETMAP_MAX_FRAGS);
	return result;
}

static void return_sent_slots(struct port *port)
{
	struct side *side = &port->sides[TX];
	uint32_t room = pvio_ring_space(side->pvio), pending = side->pvio->mask + 1 - room;

	show_tail(side, (port->unsent - pending - 1) & MASK);
	side->awaited = !pending ? 0 : room < WRITE_ROOM ? PVIO_WRITE : PVIO_SENT;
	if (side->ring->flags & NR_TIMESTAMP)
		gettimeofday(&side->ring->ts, NULL);
}

/* Puts any frame at tail. Returns how many slots it took: 0 if it must wait for room, or -1. */
static __attribute__((noinline)) int receive_unusual(struct port *port, uint32_t tail, const uint8_t *frame, uint32_t len)
{
	struct side *side = &port->sides[RX];
	uint32_t count = (len + FRAGMENT_SIZE - 1) / FRAGMENT_SIZE;

	if (count > distance(tail, side->head - 1))
		return 0;
	for (uint32_t i = 0; i < count; i++, frame += FRAGMENT_SIZE, len -= FRAGMENT_SIZE) {
		struct netmap_slot *slot = &side->ring->slot[(tail + i) & MASK];
		uint32_t index = slot->buf_idx, size = len < FRAGMENT_SIZE ? len : FRAGMENT_SIZE;

		if (!is_buffer(index))
			return refuse_buffer(port, index);
		memcpy(port->region->layout->buffers[index], frame, size);
		slot->len = size;
		slot->flags = count << NS_PORT_SHIFT | (i + 1 < count ? NS_MOREFRAG : 0);
	}
	return count;
}

static int receive_frames(struct port *port)
{
	struct side *side = &port->sides[RX];
	const struct pvio_ring in = *side->pvio;
	struct netmap_slot *slots = side->ring->slot;
	buffer *buffers = port->region->layout->buffers;
	uint32_t tail = side->tail, limit = (side->head - 1) & MASK, head = in.head;
	int taken = 0;

	for (; head != in.tail && tail != limit; head++) {
		const struct pvio_slot *slot = pvio_ring_slot(&in, head);
		const uint8_t *frame = pvio_ring_data(&in, slot);
		uint32_t len = slot->len, index = slots[tail].buf_idx;

		if (unlikely(len > FRAGMENT_SIZE || !is_buffer(index))) {
			taken = receive_unusual(port, tail, frame, len);
			if (taken <= 0)
				break;
			tail = (tail + taken) & MASK;
			continue;
		}
		slots[tail].len = len;
		slots[tail].flags = 0;
		copy_frame(buffers[index], frame, len);
		tail = (tail + 1) & MASK;
	}
	side->pvio->head = head;
	/* Frames that are left wait for the program to give slots back, which no wake-up can bring about. */
	side->awaited = head == in.tail ? PVIO_READ : 0;
	if (tail != side->tail || side->ring->flags & NR_TIMESTAMP)
		gettimeofday(&side->ring->ts, NULL);
	show_tail(side, tail);
	if (unlikely(side->ring->flags & NR_FORWARD))
		return port_fail(port, WANTS_HOST, EOPNOTSUPP, "NR_FORWARD needs host rings, which pvio lacks; send the frames to a tap port");
	return taken < 0 ? -1 : 0;
}

static int sync_with_switch(struct port *port, unsigned int directions)
{
	int result = directions == TX_BIT ? pvio_txsync(port->pvio) :
		     directions == RX_BIT ? pvio_rxsync(port->pvio) :
					    pvio_sync(port->pvio);

	if (unlikely(result < 0))
		return port_fail(port, result == -ENODEV ? DELETED : NO_SWITCH, -result, "%s", pvio_error());
	port->reported &= ~(1u << NO_SWITCH);
	return 0;
}

int port_sync(struct port *port, unsigned int directions)
{
	int result = 0, error;

	if (directions & TX_BIT) {
		result |= take_head(port, &port->sides[TX]);
		result |= send_slots(port);
	}
	if (directions & RX_BIT)
		result |= take_head(port, &port->sides[RX]);
	/* libpvio's own system calls may change errno even when it succeeds. */
	error = unlikely(result) ? errno : 0;
	result |= sync_with_switch(port, directions);
	if (directions & TX_BIT)
		return_sent_slots(port);
	if (directions & RX_BIT)
		result |= receive_frames(port);
	if (error)
		errno = error;
	return result;
}
