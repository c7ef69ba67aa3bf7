// SPDX-License-Identifier: MIT
/*
 * One of the ends of a NIC's traffic, whose other end is src/fastio/peer.rs. It takes
 * lines of "send|share|flood|receive COUNT", and answers each as a guest's shell would.
 */
#include <stdio.h>
#include <string.h>

#include "exercise.h"

#define PEER 0xff
#define WINDOW 512
#define SERIAL_AT 16
/* The bits of the byte after the type. */
enum { WANTS_ANSWER = 1, WANTS_FRAMES = 2, FOR_SHARES = 4, MAY_BE_LOST = 8 };

static const struct transport *way;
static uint8_t me;

static void push(uint8_t kind, uint32_t number)
{
	const uint8_t header[20] = { 2, 0, 0, 0, 1, PEER, 2, 0, 0, 0, 1, me, 0x88, 0xb5, kind };
	struct frame *frame = (void *)way->push();

	memcpy(frame->header, header, sizeof(header));
	number_frame(frame, number);
}

/* Up to that frame. A takeover of the NIC can lose some, so the far end may repeat its last. */
static void expect(uint32_t last)
{
	const uint8_t header[14] = { 2, 0, 0, 0, 1, me, 2, 0, 0, 0, 1, PEER, 0x88, 0xb5 };
	static uint32_t seen;

	for (uint32_t number = 0, serial; number != last;) {
		const struct frame *frame = (const void *)way->next();

		memcpy(&serial, frame->header + SERIAL_AT, sizeof(serial));
		if (memcmp(frame->header, header, sizeof(header)) || serial <= seen)
			continue;
		seen = serial;
		number = (uint32_t)frame->words[0];
		check_number(frame, number);
	}
}

static void send(uint8_t kind, uint32_t count)
{
	for (uint32_t number = 1; number <= count; number++) {
		/* A sender that waited for answers would get the share that their timing gave it. */
		bool asks = kind != MAY_BE_LOST && (number == count || (kind != FOR_SHARES && number % WINDOW == 0));

		push(kind | asks, number);
		if (number % BATCH == 0 || number == count)
			way->flush();
		if (asks)
			expect(number);
	}
}

static void receive(uint32_t count)
{
	push(WANTS_FRAMES, count);
	way->flush();
	expect(count);
}

/* Any other line ends it. */
void run_agent(const struct transport *transport, const char *name, uint8_t number)
{
	char line[80], verb[16];
	uint32_t count;

	way = transport, me = number;
	way->open(name);
	for (puts("=ended 0"); fgets(line, sizeof(line), stdin) && sscanf(line, "%15s %u", verb, &count) == 2;
	     puts("=ended 0")) {
		if (!strcmp(verb, "receive"))
			receive(count);
		else
			send(!strcmp(verb, "share") ? FOR_SHARES : !strcmp(verb, "flood") ? MAY_BE_LOST : 0, count);
	}
}
