// SPDX-License-Identifier: MIT
/* select(), in terms of poll(). */
#include "waiting.h"

#define SETS 3

/* For each set, what is asked of poll(), and the answers that Linux counts as ready. */
static const short asked[SETS] = { POLLIN, POLLOUT, POLLPRI };
static const short counted[SETS] = { POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI };

/* A program may pass sets that are larger than fd_set, on which FD_ISSET() would abort. */
static unsigned long *word_of(fd_set *set, int fd)
{
	return (unsigned long *)(void *)set + fd / NFDBITS;
}

static unsigned long bit_of(int fd)
{
	return 1ul << fd % NFDBITS;
}

static short events_for(int fd, fd_set *const sets[SETS])
{
	short events = 0;

	for (int set = 0; set < SETS; set++)
		events |= sets[set] && *word_of(sets[set], fd) & bit_of(fd) ? asked[set] : 0;
	return events;
}

bool select_has_ours(int end, fd_set *const sets[SETS])
{
	for (int fd = 0; fd < end && (unsigned int)fd < files_end; fd++) {
		if (file_of(fd) && events_for(fd, sets))
			return true;
	}
	return false;
}

static bool is_ready(const struct pollfd *entry, int set)
{
	return entry->events & asked[set] && entry->revents & counted[set];
}

static int count_ready(struct pollfd *fds, nfds_t count)
{
	int ready = 0;

	for (struct pollfd *entry = fds; entry < fds + count; entry++) {
		int before = ready;

		if (entry->revents & POLLNVAL) {
			errno = EBADF;
			return -1;
		}
		for (int set = 0; set < SETS; set++)
			ready += is_ready(entry, set);
		/* poll() reports a hang-up that select() does not, and would do so again at once. */
		if (entry->revents && ready == before)
			entry->fd = ~entry->fd;
	}
	return ready;
}

static int poll_and_answer(struct pollfd *fds, nfds_t count, fd_set *const sets[SETS],
			   struct timespec *timeout, const sigset_t *signals)
{
	int polled, ready;

	do {
		polled = poll_ours(fds, count, timeout, signals);
		ready = polled > 0 ? count_ready(fds, count) : polled;
	} while (polled > 0 && !ready);
	for (struct pollfd *entry = fds; ready >= 0 && entry < fds + count; entry++) {
		int fd = entry->fd < 0 ? ~entry->fd : entry->fd;

		for (int set = 0; set < SETS; set++) {
			if (sets[set] && !is_ready(entry, set))
				*word_of(sets[set], fd) &= ~bit_of(fd);
		}
	}
	return ready;
}

/* Programs pass getdtablesize() with sets of the usual size, since Linux stops at its table's end. */
static int end_in_use(int end)
{
	FILE *status = end > FD_SETSIZE ? fopen("/proc/self/status", "re") : NULL;
	char line[128];
	int size = end;

	while (status && fgets(line, sizeof(line), status) && sscanf(line, "FDSize: %d", &size) != 1)
		;
	if (status)
		fclose(status);
	return size < end ? size : end;
}

int select_ours(int end, fd_set *const sets[SETS], struct timespec *timeout, const sigset_t *signals)
{
	struct pollfd *fds;
	nfds_t count = 0;
	int result;

	end = end_in_use(end);
	fds = malloc(end * sizeof(*fds));
	if (!fds)
		return -1;
	for (int fd = 0; fd < end; fd++) {
		fds[count] = (struct pollfd){ .fd = fd, .events = events_for(fd, sets) };
		count += fds[count].events != 0;
	}
	pthread_cleanup_push(free, fds);
	result = poll_and_answer(fds, count, sets, timeout, signals);
	pthread_cleanup_pop(true);
	return result;
}
