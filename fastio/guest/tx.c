// SPDX-License-Identifier: GPL-2.0-only
/* From the network stack onto the transmit ring. */

#include <linux/skbuff.h>

#include "driver.h"

/* What the largest frame takes. */
#define SLOTS_NEEDED (PVIO_FRAME_MAX / PVIO_BUF_SIZE)

static void describe(struct pvio_slot *slot, const struct sk_buff *skb)
{
	unsigned int type = skb_shinfo(skb)->gso_type;

	if (skb->ip_summed != CHECKSUM_PARTIAL)
		return;
	slot->flags |= PVIO_SLOT_CSUM;
	slot->csum_start = skb_checksum_start_offset(skb);
	slot->csum_offset = skb->csum_offset;
	if (!skb_is_gso(skb))
		return;
	slot->gso_size = skb_shinfo(skb)->gso_size;
	slot->flags |= type & SKB_GSO_TCPV6 ? PVIO_SLOT_GSO_TCP6 : PVIO_SLOT_GSO_TCP4;
	if (type & SKB_GSO_TCP_ECN)
		slot->flags |= PVIO_SLOT_GSO_ECN;
}

static void push(struct pvio_ring *ring, const struct sk_buff *skb)
{
	u32 first = ring->head, at, len;

	for (at = 0; at < skb->len; at += len) {
		len = min(skb->len - at, PVIO_BUF_SIZE);
		skb_copy_bits(skb, at, pvio_ring_push(ring, len), len);
		if (at + len < skb->len)
			pvio_ring_slot(ring, ring->head - 1)->flags = PVIO_SLOT_MORE;
	}
	describe(pvio_ring_slot(ring, first), skb);
}

/* Needs the queue's lock. If there is no room, an interrupt will say when there is. */
static bool has_room(struct pvio_port *port)
{
	struct pvio_side *tx = &port->tx;

	pvio_sync(port, tx);
	if (pvio_ring_space(&tx->ring) >= SLOTS_NEEDED)
		return true;
	pvio_want_interrupt(tx, true);
	pvio_sync(port, tx);
	return pvio_ring_space(&tx->ring) >= SLOTS_NEEDED;
}

netdev_tx_t pvio_transmit(struct sk_buff *skb, struct net_device *netdev)
{
	struct pvio_port *port = netdev_priv(netdev);
	struct pvio_ring *ring = &port->tx.ring;

	if (likely(skb->len >= PVIO_FRAME_MIN && skb->len <= PVIO_FRAME_MAX &&
		   pvio_ring_space(ring) >= DIV_ROUND_UP(skb->len, PVIO_BUF_SIZE))) {
		skb_tx_timestamp(skb);
		push(ring, skb);
		netdev->stats.tx_packets++;
		netdev->stats.tx_bytes += skb->len;
	} else {
		netdev->stats.tx_dropped++;
	}
	dev_consume_skb_any(skb);

	if ((!netdev_xmit_more() || pvio_ring_space(ring) < SLOTS_NEEDED) && !has_room(port)) {
		atomic_long_inc(&port->counters[PVIO_TX_STOPS]);
		netif_stop_queue(netdev);
		/* The interrupt may have come while the queue still ran. */
		napi_schedule(&port->napi);
	}
	return NETDEV_TX_OK;
}

void pvio_tx_resume(struct pvio_port *port)
{
	struct netdev_queue *queue = netdev_get_tx_queue(port->netdev, 0);
	/* Behind a gate, frames that a rate limit has delayed go only when we sync again. */
	bool has_slots_out = port->gated && pvio_ring_space(&port->tx.ring) <= port->tx.ring.mask;

	if (!netif_tx_queue_stopped(queue) && !READ_ONCE(port->unfinished) && !has_slots_out)
		return;
	__netif_tx_lock(queue, smp_processor_id());
	WRITE_ONCE(port->unfinished, false);
	if (READ_ONCE(port->running) && has_room(port)) {
		pvio_want_interrupt(&port->tx, false);
		netif_tx_wake_queue(queue);
	}
	__netif_tx_unlock(queue);
}
