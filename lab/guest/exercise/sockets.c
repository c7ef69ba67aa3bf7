// SPDX-License-Identifier: MIT
/* The kernel's ways: a packet socket's mapped rings, which is as near as virtio-net comes to ours, and UDP. */
#include <arpa/inet.h>
#include <err.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "exercise.h"

#define SLOT 2048
#define SLOTS 1024
#define RING (SLOT * SLOTS)
#define ETHER_TYPE 0x88b5
#define FIRST_PORT 7000

static int fd;
static uint8_t *rings;

static void set_option(int option, const void *value, socklen_t size)
{
	if (setsockopt(fd, SOL_PACKET, option, value, size))
		err(1, "option %d", option);
}

static void open_packet(const char *interface)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET, .sll_protocol = htons(ETHER_TYPE),
				       .sll_ifindex = (int)if_nametoindex(interface) };
	struct tpacket_req ring = { 4096, RING / 4096, SLOT, SLOTS };

	fd = socket(AF_PACKET, SOCK_RAW, 0);
	set_option(PACKET_VERSION, &(int){ TPACKET_V2 }, sizeof(int));
	set_option(PACKET_QDISC_BYPASS, &(int){ 1 }, sizeof(int));
	set_option(PACKET_RX_RING, &ring, sizeof(ring));
	set_option(PACKET_TX_RING, &ring, sizeof(ring));
	rings = mmap(0, 2 * RING, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (rings == MAP_FAILED || bind(fd, (void *)&address, sizeof(address)))
		err(1, "%s", interface);
}

/* It waits until all have gone, so the ring always has room. */
static void flush_packets(void)
{
	if (send(fd, 0, 0, 0) < 0)
		err(1, "send");
}

static uint8_t *push_packet(void)
{
	static uint32_t index;
	struct tpacket2_hdr *slot = (void *)(rings + RING + index++ % SLOTS * SLOT);

	slot->tp_len = frame_size;
	slot->tp_status = TP_STATUS_SEND_REQUEST;
	return (uint8_t *)slot + TPACKET_ALIGN(sizeof(*slot));
}

static const uint8_t *next_packet(void)
{
	static struct tpacket2_hdr *slot;
	static uint32_t index;

	if (slot)
		__atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
	slot = (void *)(rings + index++ % SLOTS * SLOT);
	while (!(__atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
		poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, -1);
	return (uint8_t *)slot + slot->tp_mac;
}

const struct transport packet_rings = { open_packet, push_packet, flush_packets, next_packet };

static uint8_t outgoing[FRAME], incoming[FRAME];
static bool pending;

static void open_udp(const char *peer)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons((uint16_t)(FIRST_PORT + pair)) };

	fd = socket(AF_INET, SOCK_DGRAM, 0);
	if (bind(fd, (void *)&address, sizeof(address)) || !inet_aton(peer, &address.sin_addr) ||
	    connect(fd, (void *)&address, sizeof(address)))
		err(1, "%s", peer);
}

static void flush_udp(void)
{
	if (pending && send(fd, outgoing, FRAME, 0) != FRAME)
		err(1, "send");
	pending = false;
}

/* One system call for each, as most programs do. */
static uint8_t *push_udp(void)
{
	flush_udp();
	pending = true;
	return outgoing;
}

static const uint8_t *next_udp(void)
{
	if (recv(fd, incoming, FRAME, 0) != FRAME)
		err(1, "recv");
	return incoming;
}

const struct transport udp_socket = { open_udp, push_udp, flush_udp, next_udp };
