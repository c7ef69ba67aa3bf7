/* SPDX-License-Identifier: MIT */
/* What the Linux guests of the gate's lab run. */
#ifndef EXERCISE_H
#define EXERCISE_H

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
extern bool is_sender, polls;
extern int pair;

void run_frames(const struct transport *transport, const char *name, uint32_t count, uint32_t window);
void check_code(void);

#endif
