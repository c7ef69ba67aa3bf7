// SPDX-License-Identifier: MIT
/* Broadcasts numbered frames: send PORT COUNT.  cc send.c $(pkg-config --cflags --libs pvio) */
#include <pvio.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int result)
{
	if (result < 0) {
		fprintf(stderr, "send: %s\n", pvio_error());
		exit(1);
	}
}

int main(int argc, char **argv)
{
	static const uint8_t blank[60] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, /* to everybody */
					   2, 0, 0, 0, 0, 1, /* from */
					   0x88, 0xb5 }; /* a type for experiments */
	struct pvio_options options = PVIO_OPTIONS_INIT;
	struct pvio_port *port;

	if (argc != 3 || argv[2][strspn(argv[2], "0123456789")])
		return fputs("usage: send PORT COUNT\n", stderr), 2;
	options.flags = PVIO_EXISTING;
	check(pvio_open(argv[1], &options, &port));

	struct pvio_ring *ring = pvio_tx_ring(port, 0);

	for (uint64_t n = 0, count = strtoull(argv[2], NULL, 10); n < count; n++) {
		uint8_t *frame;

		/* Waiting syncs the ring, so one sync serves a whole batch. */
		while (!(frame = pvio_ring_push(ring, sizeof(blank))))
			check(pvio_wait(port, PVIO_WRITE, -1));
		memcpy(frame, blank, sizeof(blank));
		memcpy(frame + 16, &n, sizeof(n));
	}
	check(pvio_wait(port, PVIO_SENT, -1));
	pvio_close(port);
	return 0;
}
