// SPDX-License-Identifier: MIT
/* host-agent PORT NUMBER: exercise's agent as a program on the host, whose port the leader serves. */
#include <pvio.h>
#include <stdio.h>
#include <stdlib.h>

#include "../exercise/exercise.h"

/* It never polls, since its leader may need the same CPU. */
bool polls;
uint32_t frame_size = FRAME;

static struct pvio_port *port;
static struct pvio_ring *tx, *rx;

static void must(int result)
{
	if (result < 0)
		errx(1, "%s", pvio_error());
}

static void open_port(const char *name)
{
	must(pvio_open(name, 0, &port));
	tx = pvio_tx_ring(port, 0), rx = pvio_rx_ring(port, 0);
}

static uint8_t *push(void)
{
	while (!pvio_ring_space(tx))
		must(pvio_wait(port, PVIO_WRITE, -1));
	return pvio_ring_push(tx, frame_size);
}

static void flush(void)
{
	must(pvio_txsync(port));
}

static const uint8_t *next(void)
{
	while (!pvio_ring_space(rx))
		must(pvio_wait(port, PVIO_READ, -1));
	return pvio_ring_data(rx, pvio_ring_slot(rx, rx->head++));
}

int main(int argc, char **argv)
{
	static const struct transport library = { open_port, push, flush, next };

	if (argc != 3)
		errx(2, "see the head of main.c");
	setvbuf(stdout, 0, _IOLBF, 0);
	run_agent(&library, argv[1], (uint8_t)atoi(argv[2]));
	return 0;
}
