// SPDX-License-Identifier: MIT
/* libnetmap's contexts, which say where messages go, and each thread's way into the library. */
#include "context.h"

#include <pthread.h>
#include <stdarg.h>

static void print_error(struct nmctx *context, const char *line)
{
	(void)context;
	fprintf(stderr, "pvio-netmap: %s\n", line);
}

static void *allocate(struct nmctx *context, size_t size)
{
	(void)context;
	return malloc(size);
}

static void release(struct nmctx *context, void *memory)
{
	(void)context;
	free(memory);
}

static struct nmctx built_in = { .verbose = 1, .error = print_error, .malloc = allocate, .free = release };
static struct nmctx *_Atomic chosen = &built_in;

struct nmctx *nmctx_get(void)
{
	return chosen;
}

struct nmctx *nmctx_set_default(struct nmctx *context)
{
	struct nmctx *old = chosen;

	chosen = context;
	return old;
}

void nmctx_set_threadsafe(void)
{
	chosen = &built_in;
}

void *nmctx_malloc(struct nmctx *context, size_t size)
{
	return context->malloc(context, size);
}

void nmctx_free(struct nmctx *context, void *memory)
{
	context->free(context, memory);
}

void nmctx_lock(struct nmctx *context)
{
	if (context->lock)
		context->lock(context, 1);
}

void nmctx_unlock(struct nmctx *context)
{
	if (context->lock)
		context->lock(context, 0);
}

static void report(struct nmctx *context, const char *format, va_list values)
{
	char line[NM_ERRBUF_SIZE];

	if (!context->verbose || !context->error)
		return;
	vsnprintf(line, sizeof(line), format, values);
	/* A name may hold a newline or an escape sequence. */
	for (char *at = line; *at; at++)
		*at = iscntrl((unsigned char)*at) ? '?' : *at;
	context->error(context, line);
}

void nmctx_ferror(struct nmctx *context, const char *format, ...)
{
	int error = errno;
	va_list values;

	va_start(values, format);
	report(context, format, values);
	va_end(values);
	errno = error;
}

int fail_in(struct nmctx *context, int error, const char *format, ...)
{
	va_list values;

	va_start(values, format);
	report(context, format, values);
	va_end(values);
	errno = error;
	return -1;
}

static __thread struct {
	volatile sig_atomic_t is_inside;
	int cancel_state;
} thread;

bool library_enter(void)
{
	if (thread.is_inside) {
		errno = EBUSY;
		return false;
	}
	thread.is_inside = true;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &thread.cancel_state);
	return true;
}

void library_leave(void)
{
	pthread_setcancelstate(thread.cancel_state, NULL);
	thread.is_inside = false;
}
