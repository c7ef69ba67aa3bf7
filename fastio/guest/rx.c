// SPDX-License-Identifier: GPL-2.0-only
/* From the receive ring to the network stack. */

#include <linux/etherdevice.h>
#include <linux/virtio_net.h>

#include "driver.h"

/* Longer frames go into pages, but for their headers. */
#define LINEAR_MAX 2048U
#define LINEAR_HEAD 256U

static struct sk_buff *copy_out(struct napi_struct *napi, const u8 *data, u32 len)
{
	struct sk_buff *skb;
	int err;

	if (len <= LINEAR_MAX) {
		skb = napi_alloc_skb(napi, len);
		if (skb)
			skb_put_data(skb, data, len);
		return skb;
	}
	skb = alloc_skb_with_frags(LINEAR_HEAD, len - LINEAR_HEAD, PAGE_ALLOC_COSTLY_ORDER, &err,
				   GFP_ATOMIC);
	if (skb) {
		skb_put(skb, LINEAR_HEAD);
		skb->data_len = len - LINEAR_HEAD;
		skb->len = len;
		skb_store_bits(skb, 0, data, len);
	}
	return skb;
}

static int apply_offloads(struct sk_buff *skb, const struct pvio_slot *slot)
{
	struct virtio_net_hdr header = {
		.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
		.gso_size = __cpu_to_virtio16(true, slot->gso_size),
		.csum_start = __cpu_to_virtio16(true, slot->csum_start),
		.csum_offset = __cpu_to_virtio16(true, slot->csum_offset),
	};

	if ((slot->flags & PVIO_SLOT_GSO_MASK) == PVIO_SLOT_GSO_TCP4)
		header.gso_type = VIRTIO_NET_HDR_GSO_TCPV4;
	if ((slot->flags & PVIO_SLOT_GSO_MASK) == PVIO_SLOT_GSO_TCP6)
		header.gso_type = VIRTIO_NET_HDR_GSO_TCPV6;
	if (slot->flags & PVIO_SLOT_GSO_ECN)
		header.gso_type |= VIRTIO_NET_HDR_GSO_ECN;
	return virtio_net_hdr_to_skb(skb, &header, true);
}

static void receive(struct pvio_port *port, struct pvio_slot slot)
{
	struct net_device *netdev = port->netdev;
	struct sk_buff *skb;

	/* Just after a migration, a slot may be half of an old one. */
	if (unlikely(slot.len < PVIO_FRAME_MIN || slot.len > PVIO_FRAME_MAX ||
		     slot.offset > PVIO_SLAB_SIZE - slot.len ||
		     (slot.flags && !port->header->offloads))) {
		netdev->stats.rx_errors++;
		return;
	}
	skb = copy_out(&port->napi, pvio_ring_data(&port->rx.ring, &slot), slot.len);
	if (unlikely(!skb || (slot.flags && apply_offloads(skb, &slot)))) {
		netdev->stats.rx_dropped++;
		kfree_skb(skb);
		return;
	}
	netdev->stats.rx_packets++;
	netdev->stats.rx_bytes += slot.len;
	skb->protocol = eth_type_trans(skb, netdev);
	napi_gro_receive(&port->napi, skb);
}

int pvio_poll(struct napi_struct *napi, int budget)
{
	struct pvio_port *port = container_of(napi, struct pvio_port, napi);
	struct pvio_side *rx = &port->rx;
	int done = 0;

	if (unlikely(pvio_link_is_stale(port))) {
		mod_delayed_work(system_long_wq, &port->revive, 0);
		if (budget)
			napi_complete(napi);
		return 0;
	}
	pvio_follow_carrier(port);
	pvio_tx_resume(port);
	if (!budget)
		return 0;

	WRITE_ONCE(rx->shared->port_sleeps, 0);
	pvio_sync(port, rx);
	for (; done < budget && pvio_ring_space(&rx->ring); done++) {
		struct pvio_slot slot = *pvio_ring_slot(&rx->ring, rx->ring.head++);

		/* So that what we check is what we use. */
		barrier();
		receive(port, slot);
	}
	if (done < budget)
		pvio_want_interrupt(rx, true);
	pvio_sync(port, rx);

	if (done == budget || pvio_ring_space(&rx->ring))
		return budget;
	napi_complete_done(napi, done);
	return done;
}
