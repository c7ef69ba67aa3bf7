// SPDX-License-Identifier: MIT
#include <time.h>

#include "sync.h"
#include "waiting.h"

#define NANOSECONDS 1000000000L
/* libpcap polls again at once after POLLERR. So a repeated error comes only after this long. */
#define ERROR_PAUSE (NANOSECONDS / 20)

static const short events_of[DIRECTIONS] = { [TX] = POLLOUT | POLLWRNORM, [RX] = POLLIN | POLLRDNORM };

/* What a look at the descriptors found. */
struct survey {
	nfds_t ours;
	nfds_t ready; /* of ours, with those that have failed */
	nfds_t failed_again;
	bool has_others;
};

/* One ppoll(). fds has the program's entries, with ours blanked, and then those that wake our ports. */
struct sleep {
	struct pollfd *fds;
	nfds_t count;
	struct sleeper {
		struct port *port;
		unsigned int directions;
	} *sleepers;
	nfds_t sleeper_count;
};

bool poll_has_ours(const struct pollfd *fds, nfds_t count)
{
	for (nfds_t i = 0; files_end && fds && i < count; i++) {
		if (file_of(fds[i].fd))
			return true;
	}
	return false;
}

static unsigned int directions_asked(const struct file *file, short events)
{
	return file->directions &
	       ((events & events_of[TX] ? TX_BIT : 0) | (events & events_of[RX] ? RX_BIT : 0));
}

static short sync_and_test(struct file *file, short events)
{
	unsigned int asked = directions_asked(file, events);
	unsigned int unasked =
		(file->flags & NR_NO_TX_POLL ? 0 : TX_BIT) | (file->flags & NR_DO_RX_POLL ? RX_BIT : 0);
	unsigned int synced = asked | (unasked & file->directions);
	struct port *port = device_lock_port(file);
	short found;

	if (!port)
		return POLLERR;
	found = synced && port_sync(port, synced) ? POLLERR : 0;
	for (enum direction direction = TX; direction < DIRECTIONS; direction++) {
		if (asked >> direction & 1 && side_is_ready(&port->sides[direction]))
			found |= events & events_of[direction];
	}
	port_unlock(port);
	return found;
}

static struct survey sync_all(struct pollfd *fds, nfds_t count)
{
	struct survey survey = { 0 };

	for (struct pollfd *entry = fds; entry < fds + count; entry++) {
		struct file *file = file_of(entry->fd);
		bool had_failed;

		entry->revents = 0;
		if (!file) {
			survey.has_others |= entry->fd >= 0;
			continue;
		}
		had_failed = file->has_failed;
		entry->revents = sync_and_test(file, entry->events);
		if (had_failed != !!(entry->revents & POLLERR))
			file->has_failed = !had_failed;
		survey.ours++;
		survey.ready += entry->revents != 0;
		survey.failed_again += had_failed && entry->revents == POLLERR;
	}
	return survey;
}

static void watch(struct sleep *sleep, int fd)
{
	sleep->fds[sleep->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
}

static void add_sleeper(struct sleep *sleep, struct file *file, short events)
{
	unsigned int directions = directions_asked(file, events);
	struct port *port = directions ? device_lock_port(file) : NULL;

	if (!port)
		return;
	watch(sleep, pvio_fd(port->pvio));
	for (enum direction direction = TX; direction < DIRECTIONS; direction++) {
		if (directions >> direction & 1) {
			side_add_sleeper(&port->sides[direction]);
			watch(sleep, port->sides[direction].nudge);
		}
	}
	sleep->sleepers[sleep->sleeper_count++] = (struct sleeper){ port, directions };
	port_unlock(port);
}

/* It also runs if the thread is cancelled in its sleep. */
static void end_sleep(void *argument)
{
	struct sleep *sleep = argument;
	int error = errno;

	if (sleep->sleeper_count && library_enter()) {
		for (nfds_t i = 0; i < sleep->sleeper_count; i++)
			port_remove_sleeper(sleep->sleepers[i].port, sleep->sleepers[i].directions);
		library_leave();
	}
	free(sleep->sleepers);
	errno = error;
}

static int start_sleep(struct sleep *sleep, const struct pollfd *fds, nfds_t count, nfds_t sleepers_max)
{
	size_t entries = count + sleepers_max * (1 + DIRECTIONS);

	*sleep = (struct sleep){ .count = count };
	sleep->sleepers = malloc(sleepers_max * sizeof(struct sleeper) + entries * sizeof(struct pollfd));
	if (!sleep->sleepers || !library_enter()) {
		free(sleep->sleepers);
		return -1;
	}
	sleep->fds = (struct pollfd *)(sleep->sleepers + sleepers_max);
	for (nfds_t i = 0; i < count; i++) {
		struct file *file = file_of(fds[i].fd);

		sleep->fds[i] = (struct pollfd){ .fd = file ? -1 : fds[i].fd, .events = fds[i].events };
		/* A port that has failed would end the sleep at once. */
		if (file && !fds[i].revents && sleep->sleeper_count < sleepers_max)
			add_sleeper(sleep, file, fds[i].events);
	}
	library_leave();
	return 0;
}

static int count_ready(struct pollfd *fds, const struct pollfd *answers, nfds_t count)
{
	int ready = 0;

	for (nfds_t i = 0; i < count; i++) {
		fds[i].revents |= answers[i].revents;
		ready += fds[i].revents != 0;
	}
	return ready;
}

/* Polls the other descriptors, and sleeps on that many of ours too. Returns how many entries are ready. */
static int ask_kernel(struct pollfd *fds, nfds_t count, nfds_t sleepers, const struct timespec *timeout,
		      const sigset_t *signals)
{
	struct sleep sleep;
	int result;

	if (start_sleep(&sleep, fds, count, sleepers))
		return -1;
	pthread_cleanup_push(end_sleep, &sleep);
	result = ppoll(sleep.fds, sleep.count, timeout, signals);
	if (result >= 0)
		result = count_ready(fds, sleep.fds, count);
	pthread_cleanup_pop(true);
	return result;
}

static void subtract_time_since(struct timespec *left, const struct timespec *start)
{
	struct timespec now;
	long borrowed;

	clock_gettime(CLOCK_MONOTONIC, &now);
	borrowed = left->tv_nsec - (now.tv_nsec - start->tv_nsec) + NANOSECONDS;
	left->tv_sec += borrowed / NANOSECONDS - 1 - (now.tv_sec - start->tv_sec);
	left->tv_nsec = borrowed % NANOSECONDS;
	if (left->tv_sec < 0)
		*left = (struct timespec){ 0 };
}

static int wait_once(struct pollfd *fds, nfds_t count, struct survey survey, struct timespec *timeout,
		     const sigset_t *signals)
{
	const struct timespec pause = { .tv_nsec = ERROR_PAUSE }, *limit = timeout;
	struct timespec start;
	int result;

	if (survey.failed_again && (!timeout || timeout->tv_sec || timeout->tv_nsec > ERROR_PAUSE))
		limit = &pause;
	if (timeout)
		clock_gettime(CLOCK_MONOTONIC, &start);
	result = ask_kernel(fds, count, survey.ours, limit, signals);
	if (timeout)
		subtract_time_since(timeout, &start);
	return result;
}

int poll_ours(struct pollfd *fds, nfds_t count, struct timespec *timeout, const sigset_t *signals)
{
	static const struct timespec no_time;

	if (timeout && (timeout->tv_sec < 0 || timeout->tv_nsec < 0 || timeout->tv_nsec >= NANOSECONDS)) {
		errno = EINVAL;
		return -1;
	}
	pthread_testcancel();
	for (;;) {
		struct survey survey;
		int result;

		if (!library_enter())
			return -1;
		survey = sync_all(fds, count);
		library_leave();
		if (survey.ready > survey.failed_again ||
		    (timeout && !timeout->tv_sec && !timeout->tv_nsec)) {
			if (!survey.has_others && (survey.ready || !signals))
				return survey.ready;
			result = ask_kernel(fds, count, 0, &no_time, survey.ready ? NULL : signals);
			return result < 0 && errno == EINTR && survey.ready ? (int)survey.ready : result;
		}
		result = wait_once(fds, count, survey, timeout, signals);
		if (result)
			return result;
	}
}
