// SPDX-License-Identifier: MIT
/* The C half of netmap.rs: api.c's work on the rings, as a netmap program does it. */
#define NETMAP_WITH_LIBS
#include <net/netmap_user.h>

#include "numbered.h"

/* What --wrap makes of a program's ioctl(). The rest of the benchmark is not linked so. */
int redirected_ioctl(int fd, unsigned long request, ...) __asm__("__wrap_ioctl");

INLINE int send_frames(size_t size, struct nm_desc *port, struct numbered *frames, uint32_t most)
{
	struct netmap_ring *ring = NETMAP_TXRING(port->nifp, 0);
	uint32_t at = ring->head, room = nm_ring_space(ring);

	for (most = most < room ? most : room; most; most--, frames->next++, at = nm_ring_next(ring, at)) {
		ring->slot[at].len = size;
		write_copy(frames, size, (uint8_t *)NETMAP_BUF(ring, ring->slot[at].buf_idx));
	}
	ring->head = ring->cur = at;
	return redirected_ioctl(port->fd, NIOCTXSYNC, NULL);
}

INLINE int receive_frames(size_t size, struct nm_desc *port, struct numbered *frames, uint32_t most)
{
	struct netmap_ring *ring = NETMAP_RXRING(port->nifp, 0);
	uint32_t at = ring->head;
	int right = 0;

	if (redirected_ioctl(port->fd, NIOCRXSYNC, NULL))
		return -1;
	for (; most && at != ring->tail; most--, at = nm_ring_next(ring, at))
		right += accept_copy(frames, size, (uint8_t *)NETMAP_BUF(ring, ring->slot[at].buf_idx),
				     ring->slot[at].len);
	ring->head = ring->cur = at;
	return right;
}

int netmap_send(struct nm_desc *port, struct numbered *frames, size_t size, uint32_t most)
{
	return WITH_SIZE(send_frames, size, port, frames, most);
}

int netmap_receive(struct nm_desc *port, struct numbered *frames, size_t size, uint32_t most)
{
	return WITH_SIZE(receive_frames, size, port, frames, most);
}

int netmap_forward(struct nm_desc *from, struct nm_desc *to)
{
	struct netmap_ring *in = NETMAP_RXRING(from->nifp, 0), *out = NETMAP_TXRING(to->nifp, 0);
	uint32_t taken = in->head, given = out->head;

	if (redirected_ioctl(from->fd, NIOCRXSYNC, NULL))
		return -1;
	for (; taken != in->tail && given != out->tail;
	     taken = nm_ring_next(in, taken), given = nm_ring_next(out, given)) {
		uint32_t spare = out->slot[given].buf_idx;

		out->slot[given].buf_idx = in->slot[taken].buf_idx;
		out->slot[given].len = in->slot[taken].len;
		in->slot[taken].buf_idx = spare;
		out->slot[given].flags = in->slot[taken].flags = NS_BUF_CHANGED;
	}
	in->head = in->cur = taken;
	out->head = out->cur = given;
	return redirected_ioctl(to->fd, NIOCTXSYNC, NULL);
}
