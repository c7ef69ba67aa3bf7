/* SPDX-License-Identifier: MIT */
/*
 * What the cases share. They are in the C that is also C++, and use only netmap's API.
 * cli/tests/pvio/netmap.rs builds them, and runs each on a switch with two pairs of wired ports:
 * a with b, and c with d.
 */
#ifndef CASES_H
#define CASES_H

#define NETMAP_WITH_LIBS
#include <libnetmap.h>
#include <poll.h>
#include <stdbool.h>

#define PATIENCE_MS 60000
#define LONGEST 65536

#define CHECK(test) ((test) ? (void)0 : fail_check(__FILE__, __LINE__, #test))
/* The call fails with that errno, and the library has given one line that holds the words. */
#define REFUSED(has_failed, error, words) \
	(listen_for_errors(), CHECK(has_failed), CHECK(has_heard(error, words)))

#define CASE(name)                                                \
	static void name(void);                                   \
	static __attribute__((constructor)) void add_##name(void) \
	{                                                         \
		add_case(#name, name);                            \
	}                                                         \
	static void name(void)

#define TX(port) NETMAP_TXRING((port)->nifp, 0)
#define RX(port) NETMAP_RXRING((port)->nifp, 0)

void add_case(const char *name, void (*run)(void));
void fail_check(const char *file, int line, const char *test) __attribute__((noreturn));
void listen_for_errors(void);
bool has_heard(int error, const char *words);

struct nm_desc *open_port(const char *name);
/* Returns what poll() gives for that descriptor alone. */
short poll_one(int fd, short events, int timeout_ms);
/* Advances head and cur by one slot. */
void advance(struct netmap_ring *ring);

/* The bytes of each frame follow from its number. The result lasts until the thread's next call. */
const uint8_t *frame_of(unsigned int number, size_t len);
/* Queues it and syncs. */
void send_frame(struct nm_desc *port, unsigned int number, size_t len);
/* Waits for the next frame, which must be that one. */
void expect_frame(struct nm_desc *port, unsigned int number, size_t len);
/* Waits until the receive ring has that many slots. */
void await_slots(struct nm_desc *port, uint32_t count);
/* Waits until that thread of this process sleeps. */
void await_sleep(const volatile pid_t *thread);

#endif
