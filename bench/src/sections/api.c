// SPDX-License-Identifier: MIT
/* The C half of api.rs, which describes these types and does the same work in Rust. */
#include <errno.h>
#include <pvio.h>
#include <stdbool.h>
#include <string.h>

#define SIZE 60
#define NUMBER 16
#define REST (NUMBER + sizeof(uint64_t))

enum style { RINGS, BATCHED, SIMPLE };

struct numbered {
	uint64_t next;
	uint8_t frame[SIZE];
};

static void write_copy(const struct numbered *frames, uint8_t *buffer)
{
	memcpy(buffer, frames->frame, SIZE);
	memcpy(buffer + NUMBER, &frames->next, sizeof(frames->next));
}

static inline bool accept_copy(struct numbered *frames, const uint8_t *frame, uint32_t len)
{
	uint64_t number;

	if (len != SIZE)
		return false;
	memcpy(&number, frame + NUMBER, sizeof(number));
	if (memcmp(frame, frames->frame, NUMBER) ||
	    memcmp(frame + REST, frames->frame + REST, SIZE - REST) || number < frames->next)
		return false;
	frames->next = number + 1;
	return true;
}

struct pvio_port *api_open(const char *dir, const char *name, bool direct)
{
	struct pvio_options options = PVIO_OPTIONS_INIT;
	struct pvio_port *port;

	options.dir = dir;
	options.flags = direct ? PVIO_DIRECT : 0;
	return pvio_open(name, &options, &port) < 0 ? NULL : port;
}

int api_send(struct pvio_port *port, enum style style, struct numbered *frames, uint32_t most)
{
	struct pvio_ring *ring = pvio_tx_ring(port, 0);
	uint8_t copy[SIZE];

	for (; most; most--, frames->next++) {
		if (style == RINGS) {
			uint8_t *buffer = pvio_ring_push(ring, SIZE);

			if (!buffer)
				break;
			write_copy(frames, buffer);
			continue;
		}
		write_copy(frames, copy);
		int sent = style == SIMPLE ? pvio_send(port, copy, SIZE) : pvio_push(port, copy, SIZE);

		if (sent == -EAGAIN)
			break;
		if (sent < 0)
			return sent;
	}
	return pvio_txsync(port);
}

static int receive_in_place(struct pvio_port *port, struct numbered *frames, uint32_t most)
{
	struct pvio_ring *ring = pvio_rx_ring(port, 0);
	int right = 0, error = pvio_rxsync(port);

	if (error < 0)
		return error;
	for (; most && pvio_ring_space(ring); most--, ring->head++) {
		const struct pvio_slot *slot = pvio_ring_slot(ring, ring->head);

		right += accept_copy(frames, pvio_ring_data(ring, slot), slot->len);
	}
	return right;
}

int api_receive(struct pvio_port *port, enum style style, struct numbered *frames, uint32_t most)
{
	uint8_t copy[PVIO_BUF_SIZE];
	int right = 0;

	if (style == RINGS)
		return receive_in_place(port, frames, most);
	for (; most; most--) {
		int len = pvio_recv(port, copy, sizeof(copy));

		if (len == -EAGAIN)
			break;
		if (len < 0)
			return len;
		right += accept_copy(frames, copy, len);
	}
	return right;
}
