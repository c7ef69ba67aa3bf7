// SPDX-License-Identifier: MIT
/* Passes frames both ways between two ports, as a link in a service chain: forward PORT PORT. */
#include <errno.h>
#include <poll.h>
#include <pvio.h>
#include <stdio.h>
#include <stdlib.h>

static int check(int result)
{
	if (result < 0) {
		fprintf(stderr, "forward: %s\n", pvio_error());
		exit(1);
	}
	return result;
}

/* Returns whether frames are left over, for want of room. */
static int forward(struct pvio_ring *in, struct pvio_port *out)
{
	for (; pvio_ring_space(in); in->head++) {
		const struct pvio_slot *slot = pvio_ring_slot(in, in->head);

		/* Here is the place to look at the frame, change it or skip it. */
		int pushed = pvio_push_like(out, pvio_ring_data(in, slot), slot->len, slot);

		if (pushed == -EAGAIN)
			return 1;
		check(pushed);
	}
	return 0;
}

int main(int argc, char **argv)
{
	struct pvio_options options = PVIO_OPTIONS_INIT;
	struct pvio_port *port[2];
	struct pollfd fds[2];

	if (argc != 3)
		return fputs("usage: forward PORT PORT\n", stderr), 2;
	options.flags = PVIO_EXISTING;
	/* Large TCP frames pass through whole, since each keeps its slot's offload fields. */
	options.offloads = PVIO_OFFLOAD_ALL;
	for (int i = 0; i < 2; i++) {
		check(pvio_open(argv[1 + i], &options, &port[i]));
		fds[i] = (struct pollfd){ .fd = pvio_fd(port[i]), .events = POLLIN };
	}
	for (;;) {
		int blocked[2], ready = 0;

		for (int i = 0; i < 2; i++)
			blocked[i] = forward(pvio_rx_ring(port[i], 0), port[!i]);
		for (int i = 0; i < 2; i++)
			ready |= check(pvio_prepare_wait(port[i], (blocked[i] ? 0 : PVIO_READ) |
							 (blocked[!i] ? PVIO_WRITE : 0)));
		if (!ready)
			poll(fds, 2, -1);
	}
}
