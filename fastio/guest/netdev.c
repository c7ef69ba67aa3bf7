// SPDX-License-Identifier: GPL-2.0-only
/* The network interface: up, down, and carrying on after a migration. */

#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <linux/module.h>

#include "driver.h"

#define RETRY HZ

/*
 * QEMU does not see the switch's writes, so a migration can leave a frame half
 * old and half new. Only its checksum tells, and an offloaded frame has none.
 */
static bool rx_offload;
module_param(rx_offload, bool, 0644);
MODULE_PARM_DESC(rx_offload, "Take large frames with no checksum; not if the guest may migrate");

/* A RARP request (RFC 903), so that switches learn where we are even if we have no IP address. */
static void announce(struct net_device *netdev)
{
	static const u8 request[] = { 0, ARPHRD_ETHER, 8, 0, ETH_ALEN, 4, 0, ARPOP_RREQUEST };
	struct sk_buff *skb = netdev_alloc_skb(netdev, ETH_ZLEN);
	struct ethhdr *header;

	if (!skb)
		return;
	header = skb_put_zero(skb, ETH_ZLEN);
	eth_broadcast_addr(header->h_dest);
	ether_addr_copy(header->h_source, netdev->dev_addr);
	header->h_proto = htons(ETH_P_RARP);
	memcpy(header + 1, request, sizeof(request));
	ether_addr_copy((u8 *)(header + 1) + sizeof(request), netdev->dev_addr);
	ether_addr_copy((u8 *)(header + 1) + sizeof(request) + 10, netdev->dev_addr);
	skb->protocol = header->h_proto;
	skb_set_network_header(skb, ETH_HLEN);
	dev_queue_xmit(skb);
}

static void plan_regate(struct pvio_port *port)
{
	if (!port->gated && pvio_gate_is_offered(port))
		mod_delayed_work(system_long_wq, &port->regate,
				 max_t(long, port->gate_after - jiffies, HZ));
}

/* A claim drops the frames on the rings, so there is none unless KVM agrees. */
static void regate(struct work_struct *work)
{
	struct pvio_port *port = container_of(work, struct pvio_port, regate.work);

	mutex_lock(&port->lock);
	if (port->running && !port->gated) {
		if (pvio_gate_register(port))
			mod_delayed_work(system_long_wq, &port->revive, 0);
		else
			plan_regate(port);
	}
	mutex_unlock(&port->lock);
}

/* The switch interrupts when the peer that the port is wired to goes up or down. */
void pvio_follow_carrier(struct pvio_port *port)
{
	bool carrier = !READ_ONCE(port->header->no_carrier);

	if (likely(carrier == netif_carrier_ok(port->netdev)))
		return;
	if (carrier)
		netif_carrier_on(port->netdev);
	else
		netif_carrier_off(port->netdev);
}

void pvio_netdev_start(struct pvio_port *port)
{
	u32 offloads = rx_offload ? PVIO_OFFLOAD_ALL & ~PVIO_OFFLOAD_UDP : 0;

	if (!port->up || port->running || port->program)
		return;
	if (pvio_link_claim(port, offloads, true)) {
		netif_carrier_off(port->netdev);
		queue_delayed_work(system_long_wq, &port->revive, RETRY);
		return;
	}
	plan_regate(port);
	WRITE_ONCE(port->running, true);
	napi_enable(&port->napi);
	pvio_follow_carrier(port);
	netif_wake_queue(port->netdev);
	local_bh_disable();
	napi_schedule(&port->napi);
	local_bh_enable();
}

void pvio_netdev_stop(struct pvio_port *port)
{
	if (!port->running)
		return;
	WRITE_ONCE(port->running, false);
	napi_disable(&port->napi);
	netif_tx_disable(port->netdev);
}

static void revive(struct work_struct *work)
{
	struct pvio_port *port = container_of(work, struct pvio_port, revive.work);
	bool moved;

	mutex_lock(&port->lock);
	pvio_netdev_stop(port);
	pvio_netdev_start(port);
	moved = port->running && port->has_moved;
	port->has_moved &= !moved;
	mutex_unlock(&port->lock);

	if (moved) {
		announce(port->netdev);
		netdev_notify_peers(port->netdev);
	}
}

static int pvio_open(struct net_device *netdev)
{
	struct pvio_port *port = netdev_priv(netdev);

	mutex_lock(&port->lock);
	port->up = !port->gone;
	netif_stop_queue(netdev);
	pvio_netdev_start(port);
	mutex_unlock(&port->lock);
	return 0;
}

/* It cannot wait for revive(), which takes the lock that our caller holds. */
static int pvio_close(struct net_device *netdev)
{
	struct pvio_port *port = netdev_priv(netdev);

	mutex_lock(&port->lock);
	port->up = false;
	pvio_netdev_stop(port);
	netif_carrier_off(netdev);
	if (!port->program)
		pvio_link_give_up(port);
	mutex_unlock(&port->lock);
	return 0;
}

static const struct net_device_ops netdev_ops = {
	.ndo_open = pvio_open,
	.ndo_stop = pvio_close,
	.ndo_start_xmit = pvio_transmit,
	.ndo_set_mac_address = eth_mac_addr,
	.ndo_validate_addr = eth_validate_addr,
};

static const char counter_names[PVIO_COUNTERS][ETH_GSTRING_LEN] = {
	[PVIO_DOORBELLS] = "doorbells",
	[PVIO_INTERRUPTS] = "interrupts",
	[PVIO_CLAIMS] = "claims",
	[PVIO_TX_STOPS] = "tx_stops",
};

static int count_strings(struct net_device *netdev, int set)
{
	return set == ETH_SS_STATS ? PVIO_COUNTERS : -EOPNOTSUPP;
}

static void get_strings(struct net_device *netdev, u32 set, u8 *data)
{
	memcpy(data, counter_names, sizeof(counter_names));
}

static void get_counters(struct net_device *netdev, struct ethtool_stats *stats, u64 *data)
{
	struct pvio_port *port = netdev_priv(netdev);
	int i;

	for (i = 0; i < PVIO_COUNTERS; i++)
		data[i] = atomic_long_read(&port->counters[i]);
}

static const struct ethtool_ops ethtool_ops = {
	.get_link = ethtool_op_get_link,
	.get_ts_info = ethtool_op_get_ts_info,
	.get_sset_count = count_strings,
	.get_strings = get_strings,
	.get_ethtool_stats = get_counters,
};

void pvio_netdev_setup(struct pvio_port *port)
{
	struct net_device *netdev = port->netdev;
	u8 address[ETH_ALEN];

	netdev->netdev_ops = &netdev_ops;
	netdev->ethtool_ops = &ethtool_ops;
	netdev->priv_flags |= IFF_LIVE_ADDR_CHANGE;
	netdev->max_mtu = PVIO_FRAME_MAX - VLAN_ETH_HLEN;
	netdev->hw_features = NETIF_F_SG | NETIF_F_IP_CSUM | NETIF_F_IPV6_CSUM | NETIF_F_TSO |
			      NETIF_F_TSO6 | NETIF_F_TSO_ECN;
	netdev->features = netdev->hw_features | NETIF_F_HIGHDMA;
	netdev->vlan_features = netdev->features;
	netif_set_tso_max_size(netdev, PVIO_FRAME_MAX - VLAN_ETH_HLEN - VLAN_HLEN);

	memcpy(address, port->header->mac, ETH_ALEN);
	if (is_valid_ether_addr(address))
		eth_hw_addr_set(netdev, address);
	else
		eth_hw_addr_random(netdev);

	INIT_DELAYED_WORK(&port->revive, revive);
	INIT_DELAYED_WORK(&port->regate, regate);
	netif_napi_add(netdev, &port->napi, pvio_poll);
	netif_carrier_off(netdev);
}
