// SPDX-License-Identifier: MIT
/* The C half of api.rs, which describes these types and does the same work in Rust. */
#include <errno.h>
#include <pvio.h>

#include "numbered.h"

enum style { RINGS, BATCHED, SIMPLE };

struct pvio_port *api_open(const char *dir, const char *name, bool direct)
{
	struct pvio_options options = PVIO_OPTIONS_INIT;
	struct pvio_port *port;

	options.dir = dir;
	options.flags = direct ? PVIO_DIRECT : 0;
	return pvio_open(name, &options, &port) < 0 ? NULL : port;
}

INLINE int send_frames(size_t size, struct pvio_port *port, enum style style, struct numbered *frames,
		       uint32_t most)
{
	struct pvio_ring *ring = pvio_tx_ring(port, 0);
	uint8_t copy[PVIO_BUF_SIZE];

	for (; most; most--, frames->next++) {
		if (style == RINGS) {
			uint8_t *buffer = pvio_ring_push(ring, size);

			if (!buffer)
				break;
			write_copy(frames, size, buffer);
			continue;
		}
		write_copy(frames, size, copy);
		int sent = style == SIMPLE ? pvio_send(port, copy, size) : pvio_push(port, copy, size);

		if (sent == -EAGAIN)
			break;
		if (sent < 0)
			return sent;
	}
	return pvio_txsync(port);
}

INLINE int receive_in_place(size_t size, struct pvio_port *port, struct numbered *frames, uint32_t most)
{
	struct pvio_ring *ring = pvio_rx_ring(port, 0);
	int right = 0, error = pvio_rxsync(port);

	if (error < 0)
		return error;
	for (; most && pvio_ring_space(ring); most--, ring->head++) {
		const struct pvio_slot *slot = pvio_ring_slot(ring, ring->head);

		right += accept_copy(frames, size, pvio_ring_data(ring, slot), slot->len);
	}
	return right;
}

INLINE int receive_frames(size_t size, struct pvio_port *port, enum style style, struct numbered *frames,
			  uint32_t most)
{
	uint8_t copy[PVIO_BUF_SIZE];
	int right = 0;

	if (style == RINGS)
		return receive_in_place(size, port, frames, most);
	for (; most; most--) {
		int len = pvio_recv(port, copy, sizeof(copy));

		if (len == -EAGAIN)
			break;
		if (len < 0)
			return len;
		right += accept_copy(frames, size, copy, len);
	}
	return right;
}

int api_send(struct pvio_port *port, enum style style, struct numbered *frames, size_t size, uint32_t most)
{
	return WITH_SIZE(send_frames, size, port, style, frames, most);
}

int api_receive(struct pvio_port *port, enum style style, struct numbered *frames, size_t size, uint32_t most)
{
	return WITH_SIZE(receive_frames, size, port, style, frames, most);
}

int api_forward(struct pvio_port *from, struct pvio_port *to)
{
	struct pvio_ring *in = pvio_rx_ring(from, 0), *out = pvio_tx_ring(to, 0);
	int error = pvio_rxsync(from);

	for (; pvio_ring_space(in); in->head++) {
		const struct pvio_slot *slot = pvio_ring_slot(in, in->head);
		void *buffer = pvio_ring_push(out, slot->len);

		if (!buffer)
			break;
		memcpy(buffer, pvio_ring_data(in, slot), slot->len);
	}
	return error < 0 ? error : pvio_txsync(to);
}
