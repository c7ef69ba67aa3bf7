// SPDX-License-Identifier: MIT
/* A vm port, with us in the place of QEMU and of the guest's driver. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "hostile.h"

#define TRIES 2000
#define PAUSE_US 1000

struct port ports[IDS];

/* One of ivshmem's messages. Returns its descriptor, if it has one. */
static int receive(int connection)
{
	char number[8], control[CMSG_SPACE(sizeof(int))];
	struct iovec part = { number, sizeof(number) };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1, .msg_control = control,
				  .msg_controllen = sizeof(control) };
	int fd = -1;

	if (recvmsg(connection, &message, MSG_WAITALL) != sizeof(number))
		errx(1, "the switch turned us away");
	if (CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(fd));
	return fd;
}

void port_open(int id)
{
	static const char *const names[IDS] = { 0, "evil", "victim", "friend", "sink" };
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct port *port = &ports[id];
	int fds[5];

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s.sock", getenv("PVIO_DIR"), names[id]);
	port->connection = socket(AF_UNIX, SOCK_STREAM, 0);
	if (connect(port->connection, (void *)&address, sizeof(address)))
		err(1, "%s", address.sun_path);
	for (size_t i = 0; i < COUNT(fds); i++)
		fds[i] = receive(port->connection);
	port->doorbell = fds[3];
	port->slab = mmap(0, PVIO_SLAB_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fds[2], 0);
	if (port->slab == MAP_FAILED)
		err(1, "the slab");
	port_claim(id, false);
}

/* Returns whether the port is now gated. */
bool port_claim(int id, bool gate)
{
	uint8_t *slab = ports[id].slab;
	volatile struct pvio_slab_claim *claim =
		(void *)(slab + ((struct pvio_slab_header *)slab)->claim_offset);

	claim->run = 1;
	claim->gate = gate;
	claim->request = claim->granted + 1;
	eventfd_write(ports[id].doorbell, 1);
	for (int tries = 0; claim->granted != claim->request; usleep(PAUSE_US))
		if (++tries == TRIES)
			errx(1, "the switch does not answer");
	return claim->gated;
}

void port_send(int from, int to)
{
	fill_slots(ports[from].slab, from, to, 1, 60);
	__atomic_fetch_add(&queue_of(ports[from].slab)->tx.head, 1, __ATOMIC_SEQ_CST);
	eventfd_write(ports[from].doorbell, 1);
}

/* Gives back the frame before. Null if there is none. */
const struct pvio_slot *port_next(int id)
{
	static struct pvio_slot slot;
	struct pvio_slab_ring *rx = &queue_of(ports[id].slab)->rx;

	if (rx->head == __atomic_load_n(&rx->tail, __ATOMIC_ACQUIRE)) {
		eventfd_write(ports[id].doorbell, 1);
		return 0;
	}
	slot = *slot_of(ports[id].slab, rx, rx->head);
	__atomic_fetch_add(&rx->head, 1, __ATOMIC_SEQ_CST);
	return &slot;
}

/* The next frame from that port, or null if none comes. */
const struct pvio_slot *port_await(int id, int from)
{
	for (int tries = 0; tries < TRIES;) {
		const struct pvio_slot *slot = port_next(id);

		if (slot && ports[id].slab[slot->offset + 11] == from)
			return slot;
		if (!slot) {
			tries++;
			usleep(PAUSE_US);
		}
	}
	return 0;
}
