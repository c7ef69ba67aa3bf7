// SPDX-License-Identifier: MIT
/*
 * One of the ends of a NIC's traffic, whose other end is src/fastio/peer.rs. It takes lines of
 * words and numbers, and answers each line as a guest's shell would:
 *
 *   send N, receive N   that many frames, with the wire never waiting for us
 *   share N             as send, but with no flow control other than the switch's own
 *   size N, batch N     of each frame; and how many go to the switch together
 *   polls 0|1           whether it polls or sleeps when it must wait
 *   burst N             frames come and go that many at a time, with a rest between; 0 for no rests
 *   rate N              the wire's, in Mbit/s
 *
 * Each way, frames are numbered from 1, and none may be lost. The first 60 bytes and the last 8 are checked.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "exercise.h"

#define PEER 0xff
/* Frames under way are topped up this many at a time, and are three times as many at most. */
#define STEP 256
#define REST_US 1500
#define REST_US_A_FRAME 200
/* The byte after the type. The next is the burst that is wanted, and then comes the size. */
enum { WANTS_ANSWER = 1, WANTS_FRAMES = 2, FOR_SHARES = 4, SETS_RATE = 8, STARTS = 16 };

static const struct transport *way;
static uint8_t me, burst;
static uint32_t batch = BATCH, sent, received;

static void push(uint8_t kind, uint32_t number)
{
	const uint8_t header[20] = { 2, 0, 0, 0, 1, PEER, 2, 0, 0, 0, 1, me, 0x88, 0xb5, kind };
	struct frame *frame = (void *)way->push();

	memcpy(frame->header, header, sizeof(header));
	number_frame(frame, number);
	memcpy((uint8_t *)frame + frame_size - 8, &(uint64_t){ frame->words[WORDS - 1] }, 8);
	if (kind == WANTS_FRAMES) {
		frame->header[15] = burst;
		memcpy(frame->header + 16, &frame_size, 2);
	}
}

static void say(uint8_t kind, uint32_t number)
{
	push(kind, number);
	way->flush();
}

static void expect(uint8_t kind, uint32_t number, uint32_t size)
{
	const uint8_t header[16] = { 2, 0, 0, 0, 1, me, 2, 0, 0, 0, 1, PEER, 0x88, 0xb5, kind };
	const struct frame *frame;
	uint64_t last;

	do
		frame = (const void *)way->next();
	while (memcmp(frame->header, header, sizeof(header)));
	check_number(frame, number);
	memcpy(&last, (const uint8_t *)frame + size - 8, 8);
	if (last != frame->words[WORDS - 1])
		errx(1, "frame %u has the wrong end", number);
}

static void send(uint8_t kind, uint32_t count)
{
	uint32_t first = sent, answered = 0, together = burst ?: batch, unflushed = 0;

	for (uint32_t n = 1; n <= count; n++) {
		/* A sender that waited for answers would get the share that their timing gave it. */
		bool asks = n == count || (n % STEP == 0 && kind != FOR_SHARES);

		push(kind | asks, ++sent);
		if (++unflushed == together || asks) {
			way->flush();
			unflushed = 0;
			if (burst)
				usleep(REST_US + burst * REST_US_A_FRAME);
		}
		while (asks && kind != FOR_SHARES && answered + STEP < (n == count ? n : n - STEP))
			expect(WANTS_ANSWER, first + (answered += STEP), FRAME);
	}
	expect(WANTS_ANSWER, sent, FRAME);
}

static void receive(uint32_t count)
{
	for (uint32_t n = 0, asked = 0; n < count; n++) {
		if (n % STEP == 0 && asked < count) {
			asked = burst || count - n < 3 * STEP ? count : n + 3 * STEP;
			say(WANTS_FRAMES, received - n + asked);
		}
		expect(0, ++received, frame_size);
	}
}

static bool obey(const char *word, uint32_t number)
{
	if (!strcmp(word, "send") || !strcmp(word, "share"))
		send(strcmp(word, "send") ? FOR_SHARES : 0, number);
	else if (!strcmp(word, "receive"))
		receive(number);
	else if (!strcmp(word, "size"))
		frame_size = number;
	else if (!strcmp(word, "batch"))
		batch = number;
	else if (!strcmp(word, "polls"))
		polls = number;
	else if (!strcmp(word, "burst"))
		burst = (uint8_t)number;
	else if (!strcmp(word, "rate") || !strcmp(word, "start"))
		say(strcmp(word, "rate") ? STARTS : SETS_RATE, number);
	else
		return false;
	return true;
}

/* Its first order must be "start 0", for which the far end forgets its numbers. Any other line ends it. */
void run_agent(const struct transport *transport, const char *name, uint8_t number)
{
	char line[80];

	way = transport, me = number;
	way->open(name);
	for (puts("=ended 0"); fgets(line, sizeof(line), stdin); puts("=ended 0"))
		for (char *word = strtok(line, " \n"); word; word = strtok(0, " \n"))
			if (!obey(word, (uint32_t)atoi(strtok(0, " \n") ?: "0")))
				return;
}
