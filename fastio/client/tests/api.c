// SPDX-License-Identifier: MIT
/* The C API against a running switch, in the mode that the argument names, or through a forwarder. */
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pvio.h>
#include <stdio.h>
#include <string.h>

static struct pvio_options options = PVIO_OPTIONS_INIT;
static struct pvio_port *a, *b;
static uint8_t out[PVIO_FRAME_MAX + 1] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0, 9 };
static uint8_t in[PVIO_FRAME_MAX];

static void a_failed_open_gives_an_errno_and_a_sentence(void)
{
	struct pvio_options other = options;
	struct pvio_port *port = a;

	assert(pvio_open("c-a", &options, &port) == -EBUSY && !port);
	assert(strstr(pvio_error(), "in use"));
	assert(pvio_open("two words", &options, &port) == -EINVAL);
	assert(pvio_open(NULL, NULL, &port) == -EINVAL);
	other.flags |= PVIO_EXISTING;
	assert(pvio_open("missing", &other, &port) == -ENOENT);
	other.dir = "/nonexistent";
	assert(pvio_open("c-a", &other, &port) == -ECONNREFUSED);
	assert(strstr(pvio_error(), "no switch is running"));
	other.size = 0;
	assert(pvio_open("c-c", &other, &port) == -EINVAL);
	pvio_close(NULL);
}

static void options_from_a_later_header_work_unless_they_are_used(void)
{
	struct {
		struct pvio_options known;
		uint64_t later;
	} grown = { options, 0 };
	struct pvio_port *port;

	grown.known.size = sizeof(grown);
	assert(pvio_open("c-c", &grown.known, &port) == 0);
	pvio_close(port);
	grown.later = 1;
	assert(pvio_open("c-c", &grown.known, &port) == -EINVAL);
}

static void send_and_recv_carry_every_size(void)
{
	static const int sizes[] = { PVIO_FRAME_MIN, 60, 1500, 2049, PVIO_FRAME_MAX };

	assert(pvio_recv(b, in, sizeof(in)) == -EAGAIN);
	assert(pvio_send(a, out, PVIO_FRAME_MIN - 1) == -EMSGSIZE);
	assert(pvio_send(a, out, PVIO_FRAME_MAX + 1) == -EMSGSIZE);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		assert(pvio_send(a, out, sizes[i]) == sizes[i]);
		assert(pvio_wait(b, PVIO_READ, 60000) == PVIO_READ);
		assert(pvio_recv(b, in, sizes[i] - 1) == -EMSGSIZE);
		assert(pvio_recv(b, in, sizeof(in)) == sizes[i] && !memcmp(in, out, sizes[i]));
	}
}

static void a_full_ring_goes_out_in_place_and_in_order(void)
{
	struct pvio_ring *tx = pvio_tx_ring(a, 0), *rx = pvio_rx_ring(b, 0);
	uint32_t sent = 0;
	uint8_t *frame;

	assert(pvio_queue_count(a) == 1 && !pvio_tx_ring(a, 1));
	assert(pvio_wait(a, PVIO_SENT, 60000) == PVIO_SENT);
	assert(!pvio_ring_push(tx, PVIO_BUF_SIZE + 1));
	for (; (frame = pvio_ring_push(tx, 20 + sent % 200)); sent++)
		memcpy((uint8_t *)memcpy(frame, out, 20 + sent % 200) + 16, &sent, 4);
	assert(sent == tx->mask + 1 && pvio_push(a, out, 60) == -EAGAIN);
	assert(pvio_txsync(a) == 0);
	for (uint32_t n = 0; n < sent; n++, rx->head++) {
		if (!pvio_ring_space(rx))
			assert(pvio_wait(b, PVIO_READ, 60000) == PVIO_READ);
		assert(pvio_ring_slot(rx, rx->head)->len == 20 + n % 200);
		frame = pvio_ring_data(rx, pvio_ring_slot(rx, rx->head));
		assert(!memcmp(frame + 16, &n, 4));
	}
	assert(pvio_rxsync(b) == 0 && pvio_ring_space(rx) == 0);
}

static void number_frame(void *next, void *frame, size_t len)
{
	memcpy(frame, out, len);
	memset(frame, 0, 14);
	memcpy((uint8_t *)frame + 16, next, 4);
	++*(uint32_t *)next;
}

static void send_each_gives_each_frame_its_header_and_keeps_the_order(void)
{
	static const size_t sizes[] = { 20, 1500, 9000 };
	static const uint8_t header[14] = { 2, 0, 0, 0, 0, 8, 2, 0, 0, 0, 0, 9, 0x88, 0xb5 };
	uint32_t next = 0, expected = 0;

	/* An answer teaches the switch where the frames go. */
	memcpy(in, header + 6, 6);
	memcpy(in + 6, header, 6);
	assert(pvio_send(b, in, 60) == 60 && pvio_wait(a, PVIO_READ, 60000) == PVIO_READ);
	assert(pvio_send_each(a, header, 1, 13, number_frame, &next) == -EMSGSIZE);
	for (size_t i = 0; i < 9; i++) {
		size_t len = sizes[i % 3];

		assert(pvio_wait(a, PVIO_SENT, 60000) == PVIO_SENT);
		assert(pvio_send_each(a, header, 100, len, number_frame, &next) == 100);
		for (; expected < next; expected++) {
			assert(pvio_wait(b, PVIO_READ, 60000) == PVIO_READ);
			assert(pvio_recv(b, in, sizeof(in)) == (int)len && !memcmp(in, header, 14));
			assert(!memcmp(in + 16, &expected, 4) && !memcmp(in + 20, out + 20, len - 20));
		}
	}
}

static void the_descriptor_is_readable_once_a_frame_has_come(void)
{
	struct pollfd fd = { .fd = pvio_fd(b), .events = POLLIN };
	uint32_t epoch = pvio_epoch(b);

	assert(pvio_wait(b, PVIO_READ, 5) == 0);
	assert(pvio_prepare_wait(b, PVIO_READ) == 0 && poll(&fd, 1, 0) == 0);
	assert(pvio_send(a, out, 60) == 60);
	assert(poll(&fd, 1, 60000) == 1);
	assert(pvio_wait(b, PVIO_READ, 60000) == PVIO_READ && pvio_recv(b, in, sizeof(in)) == 60);
	assert(pvio_sync(b) == 0 && poll(&fd, 1, 0) == 0 && pvio_epoch(b) == epoch);
}

/* From port "from" to port "to", with a forwarder between them. */
static void an_unfinished_frame_is_forwarded_whole_and_received_with_its_fields(void)
{
	const struct pvio_slot like = { .flags = PVIO_SLOT_CSUM | PVIO_SLOT_GSO_TCP4,
					.csum_start = 34, .csum_offset = 16, .gso_size = 1000 };
	struct pvio_slot got;

	options.offloads = PVIO_OFFLOAD_ALL;
	assert(pvio_open("from", &options, &a) == 0 && pvio_open("to", &options, &b) == 0);
	memcpy(out + 12, (uint8_t[]){ 8, 0, 0x45, 0, 9986 >> 8, 9986 & 255, 0, 0, 0, 0, 64, 6 }, 12);
	out[34 + 12] = 5 << 4;
	assert(pvio_push_like(a, out, 10000, &like) == 10000 && pvio_txsync(a) == 0);
	assert(pvio_wait(b, PVIO_READ, 60000) == PVIO_READ);
	assert(pvio_carrier(a) == 1);
	assert(pvio_recv_slot(b, in, sizeof(in), &got) == 10000 && !memcmp(in, out, 10000));
	assert(got.flags == like.flags && got.gso_size == like.gso_size);
	assert(got.csum_start == like.csum_start && got.csum_offset == like.csum_offset);
	pvio_close(a);
	pvio_close(b);
}

int main(int argc, char **argv)
{
	assert(argc == 2);
	if (!strcmp(argv[1], "forwarded")) {
		an_unfinished_frame_is_forwarded_whole_and_received_with_its_fields();
		return 0;
	}
	options.flags = strcmp(argv[1], "direct") ? 0 : PVIO_DIRECT;
	assert(pvio_open("c-a", &options, &a) == 0 && pvio_open("c-b", &options, &b) == 0);
	assert(pvio_flags(a) == options.flags);
	for (size_t at = 20; at < sizeof(out); at++)
		out[at] = (uint8_t)(at % 251);

	a_failed_open_gives_an_errno_and_a_sentence();
	options_from_a_later_header_work_unless_they_are_used();
	send_and_recv_carry_every_size();
	a_full_ring_goes_out_in_place_and_in_order();
	the_descriptor_is_readable_once_a_frame_has_come();
	send_each_gives_each_frame_its_header_and_keeps_the_order();
	pvio_close(a);
	pvio_close(b);
	printf("C API, %s: ok\n", argv[1]);
	return 0;
}
