// SPDX-License-Identifier: MIT
/*
 * epoll, in terms of poll(). The library keeps an instance's netmap descriptors in a list of its
 * own. A wait polls those together with the kernel's instance, which has all the others.
 */
#include <sys/eventfd.h>

#include "waiting.h"

#define WATCHES_MAX (2 * PORTS_MAX)

struct watch {
	int fd;
	uint64_t serial; /* of the file that fd stood for */
	struct epoll_event event;
	bool is_spent; /* by EPOLLONESHOT */
};

struct watches {
	int kernel; /* a copy of the instance's descriptor, on which calls are not redirected */
	int changed; /* an eventfd in the instance, which has a waiting thread read the list again */
	unsigned int first; /* where the next answer starts, so that a short array starves nobody */
	unsigned int count;
	struct watch list[WATCHES_MAX];
};

/* Its address marks the event of `changed`. */
static char marker;

int epoll_remove_marker(struct epoll_event *events, int count)
{
	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr == &marker)
			events[i--] = events[--count];
	}
	return count;
}

static void free_watches(struct watches *watches)
{
	int error = errno;

	close(watches->kernel);
	close(watches->changed);
	free(watches);
	errno = error;
}

static void release(struct file *file)
{
	free_watches(file->watches);
}

static struct watches *adopt(int instance)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.ptr = &marker };
	struct watches *watches = calloc(1, sizeof(*watches));
	struct file *file = NULL;

	if (!watches)
		return NULL;
	watches->changed = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	watches->kernel = fcntl(instance, F_DUPFD_CLOEXEC, 0);
	if (watches->changed >= 0 && watches->kernel >= 0 &&
	    !epoll_ctl(instance, EPOLL_CTL_ADD, watches->changed, &event))
		file = file_add(instance, release);
	if (file)
		return file->watches = watches;
	free_watches(watches);
	return NULL;
}

/* Returns an instance's list, without the descriptors that have been closed; or null if it has none. */
static struct watches *watches_of(int instance)
{
	struct file *file = file_of(instance);
	struct watches *watches = file ? file->watches : NULL;

	for (unsigned int i = 0; watches && i < watches->count; i++) {
		file = file_of(watches->list[i].fd);
		if (!file || file->serial != watches->list[i].serial)
			watches->list[i--] = watches->list[--watches->count];
	}
	return watches;
}

static struct watch *find(struct watches *watches, int fd)
{
	for (unsigned int i = 0; watches && i < watches->count; i++) {
		if (watches->list[i].fd == fd)
			return &watches->list[i];
	}
	return NULL;
}

static int change_locked(int instance, int operation, int fd, const struct epoll_event *event)
{
	struct watches *watches = watches_of(instance);
	struct watch *watch = find(watches, fd);
	const struct file *file = file_of(fd);

	if (!file || file->watches)
		return fail(EINVAL, "an epoll instance that watches a netmap port cannot be watched; call "
				    "epoll_wait() on it");
	if (operation != EPOLL_CTL_ADD && operation != EPOLL_CTL_MOD && operation != EPOLL_CTL_DEL)
		return errno = EINVAL, -1;
	if ((operation == EPOLL_CTL_ADD) == (watch != NULL))
		return errno = watch ? EEXIST : ENOENT, -1;
	if (operation == EPOLL_CTL_DEL) {
		*watch = watches->list[--watches->count];
		return 0;
	}
	if (!event)
		return errno = EFAULT, -1;
	if (event->events & EPOLLET)
		return fail(EOPNOTSUPP, "a netmap port cannot be watched with EPOLLET; leave that flag out");
	if (!watches && !(watches = adopt(instance)))
		return -1;
	if (!watch && watches->count == WATCHES_MAX)
		return fail(ENOSPC, "an epoll instance can watch %u netmap descriptors; use another",
			    WATCHES_MAX);
	if (!watch)
		watch = &watches->list[watches->count++];
	*watch = (struct watch){ .fd = fd, .serial = file->serial, .event = *event };
	return eventfd_write(watches->changed, 1);
}

int epoll_change_ours(int instance, int operation, int fd, const struct epoll_event *event)
{
	int result;

	if (!files_lock())
		return -1;
	result = change_locked(instance, operation, fd, event);
	files_unlock();
	return result;
}

/* Fills fds, with the kernel's instance first. Returns how many that is, or -1. */
static int list_entries(int instance, struct pollfd *fds)
{
	struct watches *watches;
	int count = 0;

	if (!files_lock())
		return -1;
	watches = watches_of(instance);
	if (watches)
		fds[count++] = (struct pollfd){ .fd = watches->kernel, .events = POLLIN };
	for (unsigned int i = 0; watches && i < watches->count; i++) {
		/* epoll's events have the values of poll()'s. */
		if (!watches->list[i].is_spent)
			fds[count++] = (struct pollfd){ .fd = watches->list[i].fd,
							.events = (short)watches->list[i].event.events };
	}
	files_unlock();
	return count ? count : (errno = EBADF, -1);
}

static int collect(int instance, const struct pollfd *fds, int count, struct epoll_event *events, int most)
{
	struct watches *watches;
	int found = 0;

	if (!files_lock())
		return -1;
	watches = watches_of(instance);
	for (int step = 0; watches && step < count && found < most; step++) {
		const struct pollfd *entry = &fds[watches->first++ % count];
		struct watch *watch = find(watches, entry->fd);

		if (entry == fds && entry->revents) {
			int given = epoll_wait(watches->kernel, events + found, most - found, 0);

			found += given > 0 ? epoll_remove_marker(events + found, given) : 0;
		} else if (watch && entry->revents && !watch->is_spent) {
			events[found++] =
				(struct epoll_event){ .events = entry->revents, .data = watch->event.data };
			watch->is_spent = watch->event.events & EPOLLONESHOT;
		}
	}
	files_unlock();
	return found;
}

int epoll_wait_ours(int instance, struct epoll_event *events, int most, struct timespec *timeout,
		    const sigset_t *signals)
{
	struct pollfd fds[1 + WATCHES_MAX];
	int found = 0;

	if (most <= 0 || !events)
		return errno = events ? EINVAL : EFAULT, -1;
	while (!found) {
		int count = list_entries(instance, fds);
		int ready = count < 0 ? -1 : poll_ours(fds, count, timeout, signals);

		if (ready <= 0)
			return ready;
		found = collect(instance, fds, count, events, most);
	}
	return found;
}
