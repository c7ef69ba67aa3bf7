// SPDX-License-Identifier: MIT
#include "sync.h"

#define MASK (RING_SLOTS - 1)
#define LINE PVIO_BUF_SMALL
#define LONG_COPY 512u
/* A received frame is cut at netmap's usual buffer size, which programs build in. */
#define FRAGMENT_SIZE 2048u
/* The room that libpvio's PVIO_WRITE waits for. */
#define WRITE_ROOM (PVIO_FRAME_MAX / PVIO_BUF_SIZE)
/* What a sync takes off a transmit slot, as netmap's drivers do. */
#define CLEARED_FLAGS (NS_BUF_CHANGED | NS_REPORT | NS_MOREFRAG)

typedef uint8_t buffer[BUFFER_SIZE];

static inline uint32_t distance(uint32_t from, uint32_t to)
{
	return (to - from) & MASK;
}

/* The loops that copy frames are built twice, and the loader picks the one that this CPU can run. */
#define FOR_EACH_CPU __attribute__((target_clones("avx2", "default")))

/* Both buffers have at least a line, and a copy of a fixed size needs no call. */
static inline void copy_line(uint8_t *to, const uint8_t *from)
{
	typedef uint8_t half_line __attribute__((vector_size(LINE / 2), aligned(1), may_alias));

	((half_line *)to)[0] = ((const half_line *)from)[0];
	((half_line *)to)[1] = ((const half_line *)from)[1];
}

/*
 * It may copy to the end of the last line. The rings' buffers do not fit a core's cache, and there
 * `rep movsb` of whole lines is half as fast again as the C library's copy, at 1,500 bytes.
 */
static inline void copy_lines(uint8_t *to, const uint8_t *from, size_t len)
{
	if (len < LONG_COPY) {
		for (size_t done = 0; done < len; done += LINE)
			copy_line(to + done, from + done);
		return;
	}
	len = (len + LINE - 1) & ~(size_t)(LINE - 1);
	__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(len) : : "memory");
}

static inline uint32_t least(uint32_t one, uint32_t other)
{
	return one < other ? one : other;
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
	return port_fail(port, BAD_HEAD, EINVAL,
			 "a ring's head is %u, and was put back; keep it from %u up to tail, %u", head,
			 side->head, side->tail);
}

static int refuse_buffer(struct port *port, uint32_t index)
{
	return port_fail(
		port, BAD_BUFFER, EINVAL,
		"a slot has buf_idx %u, which is no buffer; take indices only from slots or ni_bufs_head",
		index);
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

/* Sends the slots from first on, while each is a whole frame of up to a line. Returns how many those are. */
FOR_EACH_CPU static uint32_t send_small(struct netmap_slot *first, uint32_t most, buffer *buffers,
					struct pvio_ring *out)
{
	uint32_t place = (out->head - out->origin) & out->mask, offset = out->small_buffers + place * LINE;
	uint32_t until_wrap = least(out->mask - place, ~out->head & out->mask) + 1;
	struct netmap_slot *slot = first, *end = first + least(most, until_wrap);
	struct pvio_slot *to = pvio_ring_slot(out, out->head);
	uint8_t *slab = out->slab;

	for (; slot < end; slot++, to++, offset += LINE) {
		uint32_t index = slot->buf_idx, len = slot->len, flags = slot->flags;

		if (unlikely(len > LINE || !is_buffer(index) || flags & (NS_INDIRECT | NS_MOREFRAG)))
			break;
		if (flags)
			slot->flags = flags & ~CLEARED_FLAGS;
		*to = (struct pvio_slot){ .offset = offset, .len = len };
		copy_line(slab + offset, buffers[index]);
	}
	out->head += slot - first;
	return slot - first;
}

/* Sends any slot. */
static int send_slot(struct port *port, struct netmap_slot *slot)
{
	const struct netmap_slot given = *slot;
	struct pvio_ring *ring = port->sides[TX].pvio;
	struct pvio_slot *out = pvio_ring_slot(ring, ring->head);
	uint32_t offset = ring->buffers + ((ring->head++ - ring->origin) & ring->mask) * PVIO_BUF_STRIDE;

	slot->flags = given.flags & ~CLEARED_FLAGS;
	/* Its offset is 0 for now. The switch drops such a slot's frame, and counts it. */
	*out = (struct pvio_slot){ .len = given.len,
				   .flags = given.flags & NS_MOREFRAG ? PVIO_SLOT_MORE : 0 };
	if (given.len > BUFFER_SIZE)
		return port_fail(
			port, BAD_LENGTH, EMSGSIZE,
			"a slot has len %u, and a buffer %u bytes; split such frames with NS_MOREFRAG",
			given.len, BUFFER_SIZE);
	if (given.flags & NS_INDIRECT) {
		if (!given.ptr)
			return port_fail(port, BAD_BUFFER, EINVAL,
					 "a slot has NS_INDIRECT and no ptr; set ptr, or clear the flag");
		memcpy(ring->slab + offset, (const void *)(uintptr_t)given.ptr, given.len);
	} else {
		if (!is_buffer(given.buf_idx))
			return refuse_buffer(port, given.buf_idx);
		copy_lines(ring->slab + offset, port->region->layout->buffers[given.buf_idx], given.len);
	}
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
	buffer *buffers = port->region->layout->buffers;
	uint32_t end = end_of_whole_frames(port), chain = 0;
	bool is_too_long = distance(end, side->head) >= NETMAP_MAX_FRAGS;
	int result = 0;

	while (port->unsent != end) {
		struct netmap_slot *slot = &side->ring->slot[port->unsent];
		uint32_t most = least(distance(port->unsent, end), RING_SLOTS - port->unsent);
		uint32_t sent = slot->len > LINE ? 0 : send_small(slot, most, buffers, side->pvio);

		chain = !sent && slot->flags & NS_MOREFRAG ? chain + 1 : 0;
		is_too_long |= chain >= NETMAP_MAX_FRAGS;
		if (!sent) {
			result |= send_slot(port, slot);
			sent = 1;
		}
		port->unsent = (port->unsent + sent) & MASK;
	}
	if (unlikely(is_too_long))
		return port_fail(port, BAD_CHAIN, EMSGSIZE,
				 "a frame has over %u slots; clear NS_MOREFRAG in each frame's last",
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

/* Fills the slots from first on, while each frame has up to a line. Returns how many those are. */
FOR_EACH_CPU static uint32_t receive_small(struct netmap_slot *first, uint32_t most, buffer *buffers,
					   const struct pvio_ring *in)
{
	const struct pvio_slot *from = pvio_ring_slot(in, in->head);
	struct netmap_slot *slot = first, *end = first + least(most, in->mask + 1 - (in->head & in->mask));
	const uint8_t *slab = in->slab;

	for (; slot < end; slot++, from++) {
		uint32_t index = slot->buf_idx, len = from->len;

		if (unlikely(len > LINE || !is_buffer(index)))
			break;
		slot->len = len;
		slot->flags = 0;
		/* The frames that follow lie in the next lines, which are still in the sender's cache. */
		__builtin_prefetch(slab + from->offset + 32 * LINE);
		copy_line(buffers[index], slab + from->offset);
	}
	return slot - first;
}

/* Puts any frame at tail. Returns how many slots it took: 0 if it must wait for room, or -1. */
static int receive_frame(struct port *port, uint32_t tail, const uint8_t *frame, uint32_t len)
{
	struct side *side = &port->sides[RX];
	uint32_t count = (len + FRAGMENT_SIZE - 1) / FRAGMENT_SIZE;

	if (count > distance(tail, side->head - 1))
		return 0;
	for (uint32_t i = 0; i < count; i++, frame += FRAGMENT_SIZE, len -= FRAGMENT_SIZE) {
		struct netmap_slot *slot = &side->ring->slot[(tail + i) & MASK];
		uint32_t index = slot->buf_idx, size = least(len, FRAGMENT_SIZE);

		if (!is_buffer(index))
			return refuse_buffer(port, index);
		copy_lines(port->region->layout->buffers[index], frame, size);
		slot->len = size;
		slot->flags = count == 1 ? 0 : count << NS_PORT_SHIFT | (i + 1 < count ? NS_MOREFRAG : 0);
	}
	return count;
}

static int receive_frames(struct port *port)
{
	struct side *side = &port->sides[RX];
	buffer *buffers = port->region->layout->buffers;
	struct pvio_ring *in = side->pvio;
	uint32_t tail = side->tail;
	int taken = 0;

	while (pvio_ring_space(in)) {
		const struct pvio_slot next = *pvio_ring_slot(in, in->head);
		uint32_t room = least(distance(tail, side->head - 1), RING_SLOTS - tail);
		uint32_t most = least(pvio_ring_space(in), room);

		taken = next.len > LINE ? 0 : receive_small(&side->ring->slot[tail], most, buffers, in);
		in->head += taken;
		if (!taken) {
			taken = receive_frame(port, tail, pvio_ring_data(in, &next), next.len);
			if (taken <= 0)
				break;
			in->head++;
		}
		tail = (tail + taken) & MASK;
	}
	/* Frames that are left wait for the program to give slots back, which no wake-up can bring about. */
	side->awaited = pvio_ring_space(in) ? 0 : PVIO_READ;
	if (tail != side->tail || side->ring->flags & NR_TIMESTAMP)
		gettimeofday(&side->ring->ts, NULL);
	show_tail(side, tail);
	if (unlikely(side->ring->flags & NR_FORWARD))
		return port_fail(
			port, WANTS_HOST, EOPNOTSUPP,
			"NR_FORWARD needs host rings, which pvio lacks; send the frames to a tap port");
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
