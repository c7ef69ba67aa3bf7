// SPDX-License-Identifier: MIT
/* A vm port's rings, served or gated, through pvio/guest.h. */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <pvio/gate.h>
#include <pvio/guest.h>
#include <pvio/ring.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "exercise.h"

static struct pvio_slab_queue *queue;
static struct pvio_ring tx, rx;
static int device, gated;

static struct pvio_ring take_up(uint8_t *slab, const struct pvio_slab_ring *shared)
{
	return (struct pvio_ring){
		shared->head, shared->tail, shared->slot_count - 1, shared->buffers_offset,
		shared->buffers_offset + shared->slot_count * PVIO_BUF_STRIDE, shared->head,
		(void *)(slab + shared->slots_offset), slab,
	};
}

static void open_port(const char *path)
{
	uint8_t *slab;

	device = open(path, O_RDWR);
	gated = ioctl(device, PVIO_IOCTL_ATTACH, PVIO_ATTACH_GATE);
	slab = mmap(0, PVIO_SLAB_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0);
	if (gated < 0 || slab == MAP_FAILED)
		err(1, "%s", path);
	queue = (void *)(slab + ((struct pvio_slab_header *)slab)->queues_offset);
	tx = take_up(slab, &queue->tx);
	rx = take_up(slab, &queue->rx);
}

static void sync_ring(struct pvio_ring *ring, struct pvio_slab_ring *shared, uint32_t *rung)
{
	bool moved = __atomic_exchange_n(&shared->head, ring->head, __ATOMIC_SEQ_CST) != ring->head;
	uint32_t ticket = __atomic_load_n(&shared->switch_sleeps, __ATOMIC_SEQ_CST);

	if (gated && ioctl(device, PVIO_IOCTL_SYNC, ring == &tx ? PVIO_GATE_TX : PVIO_GATE_RX))
		err(1, "the gate");
	if (!gated && moved && ticket && ticket != *rung && write(device, "", 1) == 1)
		*rung = ticket;
	ring->tail = __atomic_load_n(&shared->tail, __ATOMIC_ACQUIRE);
}

static void flush(void)
{
	static uint32_t rung;

	sync_ring(&tx, &queue->tx, &rung);
}

static uint8_t *push(void)
{
	while (!pvio_ring_space(&tx))
		flush();
	return pvio_ring_push(&tx, FRAME);
}

static const uint8_t *next(void)
{
	static uint32_t rung, ticket;

	while (!pvio_ring_space(&rx)) {
		sync_ring(&rx, &queue->rx, &rung);
		if (pvio_ring_space(&rx) || polls)
			continue;
		ticket = (ticket ?: (uint32_t)getpid() << 16) + 1;
		__atomic_store_n(&queue->rx.port_sleeps, ticket, __ATOMIC_SEQ_CST);
		sync_ring(&rx, &queue->rx, &rung);
		if (!pvio_ring_space(&rx) &&
		    (poll(&(struct pollfd){ device, POLLIN, 0 }, 1, -1) < 0 || read(device, &(char){ 0 }, 1)))
			err(1, "waiting");
		queue->rx.port_sleeps = 0;
	}
	return pvio_ring_data(&rx, pvio_ring_slot(&rx, rx.head++));
}

const struct transport pvio_rings = { open_port, push, flush, next };
