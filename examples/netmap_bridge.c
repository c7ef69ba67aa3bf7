// SPDX-License-Identifier: MIT
/*
 * Passes frames both ways between two ports by swapping buffers, with nothing but netmap's API:
 *
 *   cc netmap_bridge.c $(pkg-config --cflags --libs pvio-netmap) -o netmap_bridge
 *   ./netmap_bridge netmap:left netmap:right
 */
#include <errno.h>
#include <libnetmap.h>
#include <poll.h>
#include <stdio.h>

/* Returns whether frames are left over, for want of room. */
static int move(struct netmap_ring *in, struct netmap_ring *out)
{
	while (!nm_ring_empty(in) && !nm_ring_empty(out)) {
		struct netmap_slot *from = &in->slot[in->head], *to = &out->slot[out->head];
		uint32_t spare = to->buf_idx;

		/* Here is the place to look at NETMAP_BUF(in, from->buf_idx), or change it. */
		to->buf_idx = from->buf_idx;
		to->len = from->len;
		to->flags = NS_BUF_CHANGED | (from->flags & NS_MOREFRAG);
		from->buf_idx = spare;
		from->flags = NS_BUF_CHANGED;
		in->head = in->cur = nm_ring_next(in, in->head);
		out->head = out->cur = nm_ring_next(out, out->head);
	}
	return !nm_ring_empty(in);
}

int main(int argc, char **argv)
{
	struct nmport_d *port[2];
	struct pollfd fds[2];

	if (argc != 3)
		return fputs("usage: netmap_bridge netmap:PORT netmap:PORT\n", stderr), 2;
	/* The library prints why a call has failed. */
	for (int i = 0; i < 2; i++) {
		port[i] = nmport_open(argv[1 + i]);
		if (!port[i])
			return 1;
		fds[i].fd = port[i]->fd;
	}
	for (;;) {
		int blocked[2];

		for (int i = 0; i < 2; i++)
			blocked[i] = move(NETMAP_RXRING(port[i]->nifp, 0), NETMAP_TXRING(port[!i]->nifp, 0));
		for (int i = 0; i < 2; i++)
			fds[i].events = (blocked[i] ? 0 : POLLIN) | (blocked[!i] ? POLLOUT : 0);
		/* It sends what was queued, and sleeps until there is more to do. */
		if (poll(fds, 2, -1) < 0 && errno != EINTR)
			return perror("poll"), 1;
		if ((fds[0].revents | fds[1].revents) & POLLERR)
			return 1;
	}
}
