// SPDX-License-Identifier: MIT
/*
 * Two programs that know only netmap's API:
 *
 *   netmap echo PORT COUNT   returns that many frames to their sender, by swapping buffers
 *   netmap ask PORT COUNT    sends that many, and checks each byte of those that come back
 */
#define NETMAP_WITH_LIBS
#include <err.h>
#include <libnetmap.h>
#include <poll.h>

#define WINDOW 100
#define LONGEST 1500
#define PATIENCE_MS 30000

/* To the echo, from the asker, with IEEE 802's second type for experiments. */
static const uint8_t question[14] = { 2, 0, 0, 0, 0xee, 2, 2, 0, 0, 0, 0xee, 1, 0x88, 0xb6 };

static void turn_round(uint8_t *frame)
{
	memcpy(frame, question + 6, 6);
	memcpy(frame + 6, question, 6);
}

static size_t make_frame(uint8_t *frame, unsigned int number)
{
	size_t len = number % 10 ? 60 : 60 + number * 7 % (LONGEST - 59);

	for (size_t at = 0; at < len; at++)
		frame[at] = at + number * 3;
	memcpy(frame, question, sizeof(question));
	memcpy(frame + sizeof(question), &number, sizeof(number));
	return len;
}

static void await(int fd, short events)
{
	struct pollfd entry = { .fd = fd, .events = events };

	if (poll(&entry, 1, PATIENCE_MS) != 1 || entry.revents != events)
		errx(1, "poll gave the events %#x, and not %#x", entry.revents, events);
}

static void ask(const char *name, unsigned int count)
{
	struct nm_desc *port = nm_open(name, NULL, 0, NULL);
	uint8_t frame[LONGEST], *answer;
	struct nm_pkthdr header;

	if (!port)
		err(1, "%s", name);
	for (unsigned int sent = 0, checked = 0; checked < count;) {
		while (sent < count && sent - checked < WINDOW &&
		       nm_inject(port, frame, make_frame(frame, sent)))
			sent++;
		await(port->fd, POLLIN);
		while ((answer = nm_nextpkt(port, &header))) {
			size_t len = make_frame(frame, checked);

			turn_round(frame);
			if (memcmp(answer, frame, sizeof(question)))
				continue;
			if (header.len != len || memcmp(answer, frame, len))
				errx(1, "frame %u is lost, changed or out of order", checked);
			checked++;
		}
	}
	nm_close(port);
}

static void echo(const char *name, unsigned int count)
{
	struct nmport_d *port = nmport_open(name);
	struct netmap_ring *in, *out;

	if (!port)
		err(1, "%s", name);
	in = NETMAP_RXRING(port->nifp, 0);
	out = NETMAP_TXRING(port->nifp, 0);
	puts("listening");
	fflush(stdout);
	while (count) {
		await(port->fd, nm_ring_empty(out) ? POLLOUT : POLLIN);
		for (; count && !nm_ring_empty(in) && !nm_ring_empty(out);
		     in->head = in->cur = nm_ring_next(in, in->head)) {
			struct netmap_slot *from = &in->slot[in->head], *to = &out->slot[out->head],
					   spare = *to;
			uint8_t *frame = (uint8_t *)NETMAP_BUF(in, from->buf_idx);

			if (memcmp(frame, question, sizeof(question)))
				continue;
			turn_round(frame);
			*to = *from;
			*from = spare;
			to->flags = from->flags = NS_BUF_CHANGED;
			out->head = out->cur = nm_ring_next(out, out->head);
			count--;
		}
	}
	if (ioctl(port->fd, NIOCTXSYNC, NULL))
		err(1, "%s", name);
	nmport_close(port);
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: netmap echo|ask PORT COUNT");
	(strcmp(argv[1], "echo") ? ask : echo)(argv[2], atoi(argv[3]));
	return 0;
}
