// SPDX-License-Identifier: MIT
/*
 * The C library's calls that can name /dev/netmap or one of its descriptors. Each goes on to the C
 * library unchanged if it names neither.
 *
 * The shared library has this file twice, since either way alone misses some callers:
 *
 * - As __wrap_NAME, for the linker's --wrap in pvio-netmap.pc. That reaches a library such as
 *   libpcap.so, even in a program that finds the C library's names before ours.
 * - With INTERPOSE, as NAME. That reaches a library that was not linked with us, such as an event
 *   loop's, in a program that was.
 *
 * So a call may pass through both. The Makefile takes the list for --wrap from the REDIRECT lines.
 */
#include <dlfcn.h>
#include <stdarg.h>

#include "requests.h"
#include "waiting.h"

#define EXPORTED __attribute__((visibility("default")))

#ifdef INTERPOSE
static void *find_next(const char *name, void *_Atomic *found)
{
	return *found ? *found : (*found = dlsym(RTLD_NEXT, name));
}

/* The constructor spares a signal handler the call of dlsym(), which is not safe there. */
#define REDIRECT(type, name, ...)                                      \
	EXPORTED type our_##name(__VA_ARGS__) __asm__(#name);          \
	static void *_Atomic next_##name;                              \
	static __attribute__((constructor)) void find_##name(void)     \
	{                                                              \
		find_next(#name, &next_##name);                        \
	}                                                              \
	type our_##name(__VA_ARGS__)
#define NEXT(name) ((__typeof__(&our_##name))find_next(#name, &next_##name))
#else
#define REDIRECT(type, name, ...)                                      \
	EXPORTED type our_##name(__VA_ARGS__) __asm__("__wrap_" #name); \
	EXPORTED type next_##name(__VA_ARGS__) __asm__(#name);         \
	type our_##name(__VA_ARGS__)
#define NEXT(name) next_##name
#endif

/* The one optional argument of open(), ioctl() and fcntl(). On x86-64 a register holds it, given or not. */
#define ARGUMENT_AFTER(last)                     \
	({                                       \
		va_list rest;                    \
		va_start(rest, last);            \
		void *next = va_arg(rest, void *); \
		va_end(rest);                    \
		next;                            \
	})

#define OPEN(name, ...) \
	(path && !strcmp(path, NETMAP_DEVICE_NAME) ? device_open(flags) : NEXT(name)(__VA_ARGS__))

/* _FILE_OFFSET_BITS=64 and _FORTIFY_SOURCE give open() its other names. */
REDIRECT(int, open, const char *path, int flags, ...)
{
	return OPEN(open, path, flags, ARGUMENT_AFTER(flags));
}

REDIRECT(int, open64, const char *path, int flags, ...)
{
	return OPEN(open64, path, flags, ARGUMENT_AFTER(flags));
}

REDIRECT(int, __open_2, const char *path, int flags)
{
	return OPEN(__open_2, path, flags);
}

REDIRECT(int, __open64_2, const char *path, int flags)
{
	return OPEN(__open64_2, path, flags);
}

REDIRECT(int, openat, int dir, const char *path, int flags, ...)
{
	return OPEN(openat, dir, path, flags, ARGUMENT_AFTER(flags));
}

REDIRECT(int, openat64, int dir, const char *path, int flags, ...)
{
	return OPEN(openat64, dir, path, flags, ARGUMENT_AFTER(flags));
}

REDIRECT(int, __openat_2, int dir, const char *path, int flags)
{
	return OPEN(__openat_2, dir, path, flags);
}

REDIRECT(int, __openat64_2, int dir, const char *path, int flags)
{
	return OPEN(__openat64_2, dir, path, flags);
}

REDIRECT(int, ioctl, int fd, unsigned long request, ...)
{
	void *argument = ARGUMENT_AFTER(request);

	if (is_netmap_request(request) && file_of(fd))
		return device_ioctl(fd, request, argument);
	return NEXT(ioctl)(fd, request, argument);
}

REDIRECT(int, close, int fd)
{
	if (file_of(fd))
		files_closing(fd, fd);
	return NEXT(close)(fd);
}

REDIRECT(int, close_range, unsigned int first, unsigned int last, int flags)
{
	if (!flags)
		files_closing(first, last);
	return NEXT(close_range)(first, last, flags);
}

REDIRECT(void, closefrom, int first)
{
	files_closing(first < 0 ? 0 : first, ~0u);
	NEXT(closefrom)(first);
}

/*
 * Programs unmap the memory that nm_open() gave them, which the library still uses. This call is
 * only wrapped, since allocators make it where dlsym() is not safe.
 */
#ifndef INTERPOSE
REDIRECT(int, munmap, void *address, size_t size)
{
	return region_starts_at(address) ? 0 : NEXT(munmap)(address, size);
}
#endif

static int copied(int from, int to)
{
	file_copied(from, to);
	return to;
}

REDIRECT(int, dup, int fd)
{
	return copied(fd, NEXT(dup)(fd));
}

REDIRECT(int, dup2, int fd, int to)
{
	return copied(fd, NEXT(dup2)(fd, to));
}

REDIRECT(int, dup3, int fd, int to, int flags)
{
	return copied(fd, NEXT(dup3)(fd, to, flags));
}

static int after_fcntl(int fd, int command, int result)
{
	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? copied(fd, result) : result;
}

REDIRECT(int, fcntl, int fd, int command, ...)
{
	return after_fcntl(fd, command, NEXT(fcntl)(fd, command, ARGUMENT_AFTER(command)));
}

REDIRECT(int, fcntl64, int fd, int command, ...)
{
	return after_fcntl(fd, command, NEXT(fcntl64)(fd, command, ARGUMENT_AFTER(command)));
}

/* Each gives a timeout that may be lowered, or null for none. */
#define FROM_MILLISECONDS(time) \
	((time) < 0 ? NULL : &(struct timespec){ (time) / 1000, (time) % 1000 * 1000000L })
#define COPY_OF(time) ((time) ? &(struct timespec){ (time)->tv_sec, (time)->tv_nsec } : NULL)

REDIRECT(int, poll, struct pollfd *fds, nfds_t count, int timeout)
{
	if (poll_has_ours(fds, count))
		return poll_ours(fds, count, FROM_MILLISECONDS(timeout), NULL);
	return NEXT(poll)(fds, count, timeout);
}

REDIRECT(int, ppoll, struct pollfd *fds, nfds_t count, const struct timespec *timeout,
	 const sigset_t *signals)
{
	if (poll_has_ours(fds, count))
		return poll_ours(fds, count, COPY_OF(timeout), signals);
	return NEXT(ppoll)(fds, count, timeout, signals);
}

/* _FORTIFY_SOURCE calls these two. The C library still gets to abort if the array is too short. */
REDIRECT(int, __poll_chk, struct pollfd *fds, nfds_t count, int timeout, size_t size)
{
	if (count <= size / sizeof(*fds) && poll_has_ours(fds, count))
		return poll_ours(fds, count, FROM_MILLISECONDS(timeout), NULL);
	return NEXT(__poll_chk)(fds, count, timeout, size);
}

REDIRECT(int, __ppoll_chk, struct pollfd *fds, nfds_t count, const struct timespec *timeout,
	 const sigset_t *signals, size_t size)
{
	if (count <= size / sizeof(*fds) && poll_has_ours(fds, count))
		return poll_ours(fds, count, COPY_OF(timeout), signals);
	return NEXT(__ppoll_chk)(fds, count, timeout, signals, size);
}

REDIRECT(int, select, int end, fd_set *reads, fd_set *writes, fd_set *exceptions, struct timeval *timeout)
{
	fd_set *const sets[] = { reads, writes, exceptions };
	struct timespec left;
	int result;

	if (!select_has_ours(end, sets))
		return NEXT(select)(end, reads, writes, exceptions, timeout);
	if (!timeout)
		return select_ours(end, sets, NULL, NULL);
	/* Linux takes any number of microseconds, and leaves the time that is left. */
	left = (struct timespec){ timeout->tv_sec + timeout->tv_usec / 1000000,
				  timeout->tv_usec % 1000000 * 1000 };
	result = select_ours(end, sets, &left, NULL);
	TIMESPEC_TO_TIMEVAL(timeout, &left);
	return result;
}

REDIRECT(int, pselect, int end, fd_set *reads, fd_set *writes, fd_set *exceptions,
	 const struct timespec *timeout, const sigset_t *signals)
{
	fd_set *const sets[] = { reads, writes, exceptions };

	if (select_has_ours(end, sets))
		return select_ours(end, sets, COPY_OF(timeout), signals);
	return NEXT(pselect)(end, reads, writes, exceptions, timeout, signals);
}

REDIRECT(int, epoll_ctl, int instance, int operation, int fd, struct epoll_event *event)
{
	if (file_of(fd))
		return epoll_change_ours(instance, operation, fd, event);
	return NEXT(epoll_ctl)(instance, operation, fd, event);
}

/* Another thread may give the instance its first netmap descriptor while the kernel's wait lasts. */
#define EPOLL_WAIT(kernels_wait, timeout, signals)                                         \
	({                                                                                 \
		int found = file_of(instance) ? 0 : kernels_wait;                          \
		if (found > 0 && file_of(instance))                                        \
			found = epoll_remove_marker(events, found);                        \
		if (!found && file_of(instance))                                           \
			found = epoll_wait_ours(instance, events, most, timeout, signals); \
		found;                                                                     \
	})

REDIRECT(int, epoll_wait, int instance, struct epoll_event *events, int most, int timeout)
{
	return EPOLL_WAIT(NEXT(epoll_wait)(instance, events, most, timeout), FROM_MILLISECONDS(timeout),
			  NULL);
}

REDIRECT(int, epoll_pwait, int instance, struct epoll_event *events, int most, int timeout,
	 const sigset_t *signals)
{
	return EPOLL_WAIT(NEXT(epoll_pwait)(instance, events, most, timeout, signals),
			  FROM_MILLISECONDS(timeout), signals);
}

REDIRECT(int, epoll_pwait2, int instance, struct epoll_event *events, int most,
	 const struct timespec *timeout, const sigset_t *signals)
{
	return EPOLL_WAIT(NEXT(epoll_pwait2)(instance, events, most, timeout, signals), COPY_OF(timeout),
			  signals);
}
