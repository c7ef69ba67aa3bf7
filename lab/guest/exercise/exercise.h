/* SPDX-License-Identifier: MIT */
/* What the Linux guests of the gate's lab run. */
#ifndef EXERCISE_H
#define EXERCISE_H

#include <err.h>
#include <stdbool.h>
#include <stdint.h>

#define FRAME 60
#define BATCH 64

/* A way to move frames. next() waits, and its frame lasts until it is called again. */
struct transport {
	void (*open)(const char *name);
	uint8_t *(*push)(void);
	void (*flush)(void);
	const uint8_t *(*next)(void);
};

extern const struct transport pvio_rings, packet_rings, udp_socket;
extern bool is_sender, polls, starts_late;
extern int pair;
extern uint32_t frame_size; /* that push() makes */

void run_frames(const struct transport *transport, const char *name, uint32_t count, uint32_t window);
void run_loop(const char *name, uint32_t count);
void run_agent(const struct transport *transport, const char *name, uint8_t number);
void check_code(void);

/* direct.c: a switch of our own, with ports 1 and 2 wired together. Its body is the guests' build. */
uint8_t *direct_open(uint32_t id);
void direct_sync(bool tx);

#define WORDS 5

struct frame {
	uint8_t header[20];
	uint64_t words[WORDS];
} __attribute__((packed));

static inline void number_frame(struct frame *frame, uint32_t number)
{
	for (int i = 0; i < WORDS; i++)
		frame->words[i] = number * 0x100000001ul + (uint64_t)i;
}

static inline void check_number(const struct frame *frame, uint32_t number)
{
	uint64_t wrong = 0;

	for (int i = 0; i < WORDS; i++)
		wrong |= frame->words[i] ^ (number * 0x100000001ul + (uint64_t)i);
	if (wrong)
		errx(1, "frame %u is lost or corrupt", number);
}

#endif
