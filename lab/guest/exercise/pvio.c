// SPDX-License-Identifier: MIT
/* A vm port's rings, served or gated, through pvio/guest.h. */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <pvio/gate.h>
#include <pvio/guest.h>
#include <pvio/ring.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "exercise.h"

/* The two may be of different ports. */
static struct side {
	struct pvio_ring ring;
	struct pvio_slab_ring *shared;
	int device;
	uint32_t rung;
} tx, rx;
static enum { SERVED, GATED, DIRECT } mode;

static struct pvio_ring take_up(uint8_t *slab, const struct pvio_slab_ring *shared)
{
	return (struct pvio_ring){
		shared->head, shared->tail, shared->slot_count - 1, shared->buffers_offset,
		shared->buffers_offset + shared->slot_count * PVIO_BUF_STRIDE, shared->head,
		(void *)(slab + shared->slots_offset), slab,
	};
}

static uint8_t *attach(const char *path, int *device)
{
	uint8_t *slab;
	int gated;

	*device = open(path, O_RDWR);
	gated = ioctl(*device, PVIO_IOCTL_ATTACH, PVIO_ATTACH_GATE);
	slab = mmap(0, PVIO_SLAB_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, *device, 0);
	if (gated < 0 || slab == MAP_FAILED)
		err(1, "%s", path);
	mode = gated ? GATED : SERVED;
	return slab;
}

static struct pvio_slab_queue *queue_of(uint8_t *slab)
{
	return (void *)(slab + ((struct pvio_slab_header *)slab)->queues_offset);
}

/* PATH, TX-PATH,RX-PATH or direct. */
static void open_port(const char *name)
{
	char *second = strdup(name), *first = strsep(&second, ",");
	uint8_t *from, *to;

	if (!strcmp(name, "direct")) {
		mode = DIRECT;
		from = direct_open(1), to = direct_open(2);
	} else {
		from = attach(first, &tx.device);
		rx.device = tx.device;
		to = second ? attach(second, &rx.device) : from;
	}
	tx.ring = take_up(from, tx.shared = &queue_of(from)->tx);
	rx.ring = take_up(to, rx.shared = &queue_of(to)->rx);
}

static void sync_ring(struct side *side)
{
	struct pvio_slab_ring *shared = side->shared;
	bool moved = __atomic_exchange_n(&shared->head, side->ring.head, __ATOMIC_SEQ_CST) != side->ring.head;
	uint32_t ticket = __atomic_load_n(&shared->switch_sleeps, __ATOMIC_SEQ_CST);

	if (mode == DIRECT)
		direct_sync(side == &tx);
	if (mode == GATED && ioctl(side->device, PVIO_IOCTL_SYNC, side == &tx ? PVIO_GATE_TX : PVIO_GATE_RX))
		err(1, "the gate");
	if (mode == SERVED && moved && ticket && ticket != side->rung && write(side->device, "", 1) == 1)
		side->rung = ticket;
	side->ring.tail = __atomic_load_n(&shared->tail, __ATOMIC_ACQUIRE);
}

static void await_slots(struct side *side)
{
	static uint32_t ticket;

	while (!pvio_ring_space(&side->ring)) {
		sync_ring(side);
		if (pvio_ring_space(&side->ring) || polls)
			continue;
		ticket = (ticket ?: (uint32_t)getpid() << 16) + 1;
		__atomic_store_n(&side->shared->port_sleeps, ticket, __ATOMIC_SEQ_CST);
		sync_ring(side);
		if (!pvio_ring_space(&side->ring) &&
		    (poll(&(struct pollfd){ side->device, POLLIN, 0 }, 1, -1) < 0 ||
		     read(side->device, &(char){ 0 }, 1)))
			err(1, "waiting");
		side->shared->port_sleeps = 0;
	}
}

static void flush(void)
{
	sync_ring(&tx);
}

static uint8_t *push(void)
{
	if (!pvio_ring_space(&tx.ring))
		await_slots(&tx);
	return pvio_ring_push(&tx.ring, frame_size);
}

static const uint8_t *next(void)
{
	if (!pvio_ring_space(&rx.ring))
		await_slots(&rx);
	return pvio_ring_data(&rx.ring, pvio_ring_slot(&rx.ring, rx.ring.head++));
}

const struct transport pvio_rings = { open_port, push, flush, next };
