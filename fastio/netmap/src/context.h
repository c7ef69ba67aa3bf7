/* SPDX-License-Identifier: MIT */
/* The public headers, whose functions are exported, and how the library reports a failure. */
#ifndef CONTEXT_H
#define CONTEXT_H

#include <stdbool.h>

#pragma GCC visibility push(default)
#define NETMAP_WITH_LIBS
#include <libnetmap.h>
#include <pvio.h>
#pragma GCC visibility pop

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

/* Reports a line with the cause and the fix, sets errno, and returns -1. */
int fail_in(struct nmctx *context, int error, const char *format, ...)
	__attribute__((format(printf, 3, 4), cold));
#define fail(...) fail_in(nmctx_get(), __VA_ARGS__)

/*
 * All locks are taken, and libpvio is called, between these two. The thread cannot be cancelled
 * there. library_enter() fails with EBUSY in a signal handler that has interrupted the library,
 * which would wait for its own thread's lock.
 */
bool library_enter(void);
void library_leave(void);

#endif
