/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Writing a slab's header and rings, for a new attachment and for a guest's new claim. */
#ifndef PVIO_HOST_DESCRIBE_H
#define PVIO_HOST_DESCRIBE_H

#include "../body/state.h"

/* Writes all that a port reads before it starts. No sync may be under way. */
INLINE void slab_describe(u8 *slab, struct pvio_port_state *port)
{
	struct pvio_slab_header *header = (void *)slab;
	struct pvio_slab_queue *queue = queue_of(slab);

	header->magic = PVIO_SLAB_MAGIC;
	header->version = PVIO_SLAB_VERSION;
	header->size = PVIO_SLAB_SIZE;
	header->epoch = port->epoch;
	header->state = PVIO_SLAB_ATTACHED;
	header->offloads = port->offloads;
	header->no_carrier = load_once(&port->no_carrier);
	header->queue_count = 1;
	header->queues_offset = SLAB_QUEUES;

	queue->tx.slots_offset = SLAB_TX_SLOTS;
	queue->tx.slot_count = PVIO_RING_SLOTS;
	queue->tx.buffers_offset = SLAB_TX_BUFFERS;
	queue->tx.buffers_size = SLAB_TX_SIZE;
	queue->tx.head = port->tx.progress.slot;
	queue->tx.tail = port->tx_shown = port->tx.progress.slot + PVIO_RING_SLOTS;

	queue->rx.slots_offset = SLAB_RX_SLOTS;
	queue->rx.slot_count = PVIO_RING_SLOTS;
	queue->rx.buffers_offset = SLAB_POOL;
	queue->rx.buffers_size = SLAB_END - SLAB_POOL;
	queue->rx.head = port->rx_head;
	queue->rx.tail = port->rx_shown = port->rx_tail;
}

#endif
