// SPDX-License-Identifier: MIT
/*
 * Numbered frames, of which the receiver checks every byte. It answers after each
 * window and the sender waits for that, so that no way of moving them drops any.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "exercise.h"

#define PATIENCE_S 120
#define LATE_US 400000

#define HEADER(to, from) { 2, 0, 0, 0, 1, to, 2, 0, 0, 0, 1, from, 0x88, 0xb5 }
static const uint8_t forth[20] = HEADER(2, 1), back[20] = HEADER(1, 2);

static void write_frame(const struct transport *transport, uint32_t number)
{
	struct frame *frame = (void *)transport->push();

	memcpy(frame->header, is_sender ? forth : back, sizeof(frame->header));
	number_frame(frame, number);
}

static void read_frame(const struct transport *transport, uint32_t number)
{
	const struct frame *frame;

	/* The kernel's own frames, and the receiver's first, are not part of it. */
	do
		frame = (const void *)transport->next();
	while (memcmp(frame->header, is_sender ? back : forth, 16) || (is_sender && !frame->words[0]));
	check_number(frame, number);
}

void run_frames(const struct transport *transport, const char *name, uint32_t count, uint32_t window)
{
	alarm(PATIENCE_S);
	transport->open(name);
	if (!is_sender && transport != &udp_socket) {
		/* So that the switch knows where we are. */
		write_frame(transport, 0);
		transport->flush();
	}
	if (!is_sender)
		puts("listening");
	if (!is_sender && starts_late)
		usleep(LATE_US);
	for (uint32_t done = 0; done < count;) {
		uint32_t end = count - done < window ? count : done + window;

		while (done < end) {
			(is_sender ? write_frame : read_frame)(transport, ++done);
			if (is_sender && (done % BATCH == 0 || done == end))
				transport->flush();
		}
		(is_sender ? read_frame : write_frame)(transport, done);
		if (!is_sender)
			transport->flush();
	}
}

/* From one port to another of the same program, so that nobody sleeps or polls in vain. */
void run_loop(const char *name, uint32_t count)
{
	alarm(PATIENCE_S);
	polls = true;
	pvio_rings.open(name);
	for (uint32_t done = 0; done < count; done += BATCH) {
		is_sender = true;
		for (uint32_t i = 1; i <= BATCH; i++)
			write_frame(&pvio_rings, done + i);
		pvio_rings.flush();
		is_sender = false;
		for (uint32_t i = 1; i <= BATCH; i++)
			read_frame(&pvio_rings, done + i);
	}
}
