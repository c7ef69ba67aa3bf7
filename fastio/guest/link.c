// SPDX-License-Identifier: GPL-2.0-only
/* Claiming the rings, and syncing them. */

#include <linux/io.h>
#include <linux/log2.h>
#include <linux/random.h>

#include "driver.h"

/* ivshmem's register, and what it takes for the switch, which is peer 1. */
#define DOORBELL 12
#define SWITCH_VECTOR (1 << 16)

#define CLAIM_TRIES 20
#define CLAIM_WAIT (HZ / 10)

static bool fits(u32 offset, u64 size)
{
	return IS_ALIGNED(offset, 16) && offset + size <= PVIO_SLAB_SIZE;
}

/* Whether this ivshmem device is a pvio port at all. */
int pvio_link_check(struct pvio_port *port)
{
	struct pvio_slab_header *header = (void *)port->slab;
	u32 claim_offset = READ_ONCE(header->claim_offset);

	if (header->magic != PVIO_SLAB_MAGIC)
		return -ENODEV;
	if (header->version != PVIO_SLAB_VERSION || !(header->features & PVIO_FEATURE_CLAIM) ||
	    !fits(claim_offset, sizeof(*port->claim)))
		return dev_err_probe(&port->pci->dev, -EPROTO, "the switch needs a newer driver\n");
	port->header = header;
	port->handle = -ENODEV;
	port->gate_after = jiffies;
	port->claim = (void *)(port->slab + claim_offset);
	return 0;
}

void pvio_link_ring(struct pvio_port *port)
{
	atomic_long_inc(&port->counters[PVIO_DOORBELLS]);
	writel(SWITCH_VECTOR, port->registers + DOORBELL);
}

static bool is_granted(const struct pvio_port *port, u32 request)
{
	/* Pairs with the switch's release, after it has written the indices. */
	return smp_load_acquire(&port->claim->granted) == request;
}

static int ask(struct pvio_port *port, bool run, u32 offloads, bool gate, int tries)
{
	while (tries-- && READ_ONCE(port->header->state) != PVIO_SLAB_DELETED) {
		/* At random, so that it is not one that another switch has granted. */
		u32 request = get_random_u32() ?: 1;

		WRITE_ONCE(port->claim->run, run);
		WRITE_ONCE(port->claim->offloads, offloads);
		WRITE_ONCE(port->claim->gate, gate);
		/* Pairs with the acquire in the switch's fastio_claim_request(). */
		smp_store_release(&port->claim->request, request);
		pvio_link_ring(port);
		if (wait_event_timeout(port->interrupted, is_granted(port, request), CLAIM_WAIT))
			return 0;
	}
	return -ENOTCONN;
}

static bool take_up(struct pvio_port *port, struct pvio_side *side, struct pvio_slab_ring *shared)
{
	u32 count = READ_ONCE(shared->slot_count), slots = READ_ONCE(shared->slots_offset);
	u32 buffers = READ_ONCE(shared->buffers_offset), head = READ_ONCE(shared->head);

	side->shared = shared;
	side->rung = 0;
	side->ticket = get_random_u32();
	side->ring = (struct pvio_ring){
		.head = head,
		.tail = READ_ONCE(shared->tail),
		.mask = count - 1,
		.buffers = buffers,
		.small_buffers = buffers + count * PVIO_BUF_STRIDE,
		.origin = head,
		.slots = (void *)(port->slab + slots),
		.slab = port->slab,
	};
	WRITE_ONCE(shared->port_sleeps, 0);
	return is_power_of_2(count) && fits(slots, count * sizeof(struct pvio_slot)) &&
	       fits(buffers, (u64)count * (PVIO_BUF_STRIDE + PVIO_BUF_SMALL));
}

/* Under KVM, QEMU connects the interrupt only when MSI-X is turned on: not after a migration. */
static void reconnect_interrupt(struct pci_dev *pci)
{
	int flags_at = pci->msix_cap + PCI_MSIX_FLAGS;
	u16 flags;

	pci_read_config_word(pci, flags_at, &flags);
	pci_write_config_word(pci, flags_at, flags & ~PCI_MSIX_FLAGS_ENABLE);
	pci_write_config_word(pci, flags_at, flags);
}

/* Has the rings start afresh, gated if that is wanted and possible. Nobody may be using them. */
int pvio_link_claim(struct pvio_port *port, u32 offloads, bool gate)
{
	struct pvio_slab_queue *queue;
	u32 offset;
	int err;

	if (port->gate_lost)
		pvio_gate_put_off(port);
	port->gate_lost = false;
	port->has_moved |= READ_ONCE(port->header->state) != PVIO_SLAB_ATTACHED;
	reconnect_interrupt(port->pci);
	err = ask(port, true, offloads, gate && port->handle >= 0, CLAIM_TRIES);
	/* The answer has brought the body, if the switch offers one. */
	if (!err && gate && !READ_ONCE(port->claim->gated) && pvio_gate_register(port))
		err = ask(port, true, offloads, true, CLAIM_TRIES);
	if (err)
		return err;
	port->gated = READ_ONCE(port->claim->gated);
	offset = READ_ONCE(port->header->queues_offset);
	atomic_long_inc(&port->counters[PVIO_CLAIMS]);
	port->epoch = READ_ONCE(port->header->epoch);
	queue = (void *)(port->slab + offset);
	if (!fits(offset, sizeof(*queue)) || !take_up(port, &port->tx, &queue->tx) ||
	    !take_up(port, &port->rx, &queue->rx))
		return -EPROTO;
	return 0;
}

/* If no switch answers now, it finds the request when it is back. */
void pvio_link_give_up(struct pvio_port *port)
{
	ask(port, false, 0, false, 1);
	pvio_gate_unregister(port);
}

/* Whether the rings are no longer those that we claimed, as after a migration. */
bool pvio_link_is_stale(const struct pvio_port *port)
{
	return READ_ONCE(port->header->state) != PVIO_SLAB_ATTACHED ||
	       READ_ONCE(port->header->epoch) != port->epoch;
}

/* Rings once for each time that the leader has gone to sleep on that ring. */
void pvio_link_wake(struct pvio_port *port, struct pvio_side *side)
{
	u32 ticket;

	/* Pairs with the leader's fence: it sees what we did, or we see its ticket. */
	virt_mb();
	ticket = READ_ONCE(side->shared->switch_sleeps);
	if (ticket && ticket != side->rung) {
		side->rung = ticket;
		pvio_link_ring(port);
	}
}

/* Shows our head, has the body run, here or in the leader, and fetches the tail. */
void pvio_sync(struct pvio_port *port, struct pvio_side *side)
{
	struct pvio_ring *ring = &side->ring;
	bool moved = READ_ONCE(side->shared->head) != ring->head;
	u32 tail;

	if (moved)
		/* Pairs with the acquire in the switch's checked_head(). */
		virt_store_release(&side->shared->head, ring->head);
	if (!port->gated) {
		if (moved)
			pvio_link_wake(port, side);
	} else if (!pvio_gate_sync(port, side == &port->tx ? PVIO_GATE_TX : PVIO_GATE_RX)) {
		WRITE_ONCE(port->unfinished, true);
		napi_schedule(&port->napi);
	}

	/* Pairs with the release in the switch's show_tail(). */
	tail = virt_load_acquire(&side->shared->tail);
	/* Just after a migration it may be anything. */
	if (tail - ring->head <= ring->mask + 1)
		ring->tail = tail;
	if (pvio_ring_space(ring) > ring->mask)
		ring->origin = ring->head;
}

/* After asking for one, sync once more. */
void pvio_want_interrupt(struct pvio_side *side, bool wanted)
{
	WRITE_ONCE(side->shared->port_sleeps, wanted ? ++side->ticket ?: ++side->ticket : 0);
	/* Pairs with the leader's fence: we see its tail, or it sees our ticket. */
	virt_mb();
}
