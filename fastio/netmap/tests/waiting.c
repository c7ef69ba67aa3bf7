// SPDX-License-Identifier: MIT
/* poll(), select() and epoll; threads and signals. */
#include <pthread.h>
#include <sys/epoll.h>

#include "cases.h"

enum way { POLL, PPOLL, SELECT, PSELECT, EPOLL, WAYS };

/* Waits for either descriptor to be readable. Returns 1 and 2 for those that are, or -1. */
static int wait_by(int way, int first, int second, int timeout_ms, const sigset_t *signals)
{
	struct timespec time = { timeout_ms / 1000, timeout_ms % 1000 * 1000000L };
	struct timeval left = { 0, timeout_ms * 1000L };
	struct pollfd fds[] = { { first, POLLIN, 0 }, { -1, POLLIN, POLLIN }, { second, POLLIN, 0 } };
	struct epoll_event events[2];
	volatile nfds_t count = 3;
	int ready, found = 0;
	fd_set set;

	if (way == POLL || way == PPOLL) {
		ready = way == POLL ? poll(fds, count, timeout_ms) : ppoll(fds, count, &time, signals);
		found = (fds[0].revents == POLLIN) | (fds[2].revents == POLLIN) << 1 | fds[1].revents << 2;
	} else if (way == EPOLL) {
		int instance = epoll_create1(0);

		for (int i = 0; i < 2; i++) {
			events[i].events = EPOLLIN;
			events[i].data.u64 = 1 << i;
			CHECK(!epoll_ctl(instance, EPOLL_CTL_ADD, i ? second : first, &events[i]));
		}
		ready = epoll_pwait(instance, events, 2, timeout_ms, signals);
		for (int i = 0; i < ready; i++)
			found |= events[i].data.u64;
		CHECK(!close(instance));
	} else {
		FD_ZERO(&set);
		FD_SET(first, &set);
		FD_SET(second, &set);
		ready = way == SELECT ? select(getdtablesize(), &set, NULL, NULL, &left) :
					pselect(FD_SETSIZE, &set, NULL, NULL, &time, signals);
		found = FD_ISSET(first, &set) | FD_ISSET(second, &set) << 1;
		CHECK(way != SELECT || ready || !timerisset(&left));
	}
	CHECK(ready < 0 || ready == __builtin_popcount(found));
	return ready < 0 ? ready : found;
}

static long milliseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

CASE(each_way_to_wait_sends_and_sees_a_port_and_a_pipe)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	int ends[2];
	char byte;

	CHECK(!pipe(ends));
	for (int way = POLL; way < WAYS; way++) {
		long start = milliseconds(CLOCK_MONOTONIC);

		CHECK(nm_inject(a, frame_of(way, 60), 60) && wait_by(way, a->fd, ends[0], 20, NULL) == 0);
		CHECK(milliseconds(CLOCK_MONOTONIC) - start >= 20);
		CHECK(wait_by(way, b->fd, ends[0], PATIENCE_MS, NULL) == 1);
		CHECK(write(ends[1], "x", 1) == 1 && wait_by(way, b->fd, ends[0], PATIENCE_MS, NULL) == 3);
		expect_frame(b, way, 60);
		CHECK(wait_by(way, b->fd, ends[0], PATIENCE_MS, NULL) == 2 && read(ends[0], &byte, 1) == 1);
	}
}

static void ignore(int signal)
{
	(void)signal;
}

CASE(a_signal_that_a_wait_unblocks_ends_it)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	sigset_t blocked, before;

	signal(SIGUSR1, ignore);
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR1);
	CHECK(!sigprocmask(SIG_BLOCK, &blocked, &before));
	for (int way = PPOLL; way < WAYS; way += way == PPOLL ? 2 : 1)
		CHECK(!raise(SIGUSR1) && wait_by(way, a->fd, b->fd, PATIENCE_MS, &before) < 0 &&
		      errno == EINTR);
}

static volatile sig_atomic_t interrupted_fd, times_busy;

static void sync_in_handler(int signal)
{
	int error = errno;

	(void)signal;
	if (ioctl(interrupted_fd, NIOCRXSYNC, NULL) && errno == EBUSY)
		times_busy = times_busy + 1;
	errno = error;
}

CASE(a_handler_that_interrupts_a_sync_does_not_deadlock)
{
	struct itimerval often = { { 0, 200 }, { 0, 200 } };

	interrupted_fd = open_port("netmap:a")->fd;
	signal(SIGALRM, sync_in_handler);
	CHECK(!setitimer(ITIMER_REAL, &often, NULL));
	while (times_busy < 100)
		CHECK(!ioctl(interrupted_fd, NIOCRXSYNC, NULL));
}

CASE(polls_flags_choose_which_rings_it_syncs)
{
	struct nm_desc *a = nm_open("netmap:a", NULL, NETMAP_NO_TX_POLL, NULL);
	struct nm_desc *b = nm_open("netmap:b", NULL, NETMAP_DO_RX_POLL, NULL);

	CHECK(nm_inject(a, frame_of(0, 60), 60) && !poll_one(a->fd, POLLIN, 0) &&
	      !poll_one(b->fd, POLLIN, 50));
	CHECK(poll_one(a->fd, POLLOUT, 0) == POLLOUT);
	while (nm_ring_empty(RX(b)))
		CHECK(poll_one(b->fd, POLLOUT, 0) == POLLOUT);
}

CASE(select_passes_over_a_hang_up_that_it_was_not_asked_about)
{
	int port = open_port("netmap:a")->fd, ends[2];
	struct timeval left = { 0, 20000 };
	fd_set set;

	CHECK(!pipe(ends) && !close(ends[1]));
	FD_ZERO(&set);
	FD_SET(port, &set);
	FD_SET(ends[0], &set);
	CHECK(!select(FD_SETSIZE, NULL, NULL, &set, &left) && !timerisset(&left) && !FD_ISSET(ends[0], &set));
	FD_SET(port, &set);
	FD_SET(ends[1], &set);
	CHECK(select(FD_SETSIZE, NULL, &set, NULL, NULL) < 0 && errno == EBADF);
}

CASE(epoll_keeps_its_list_and_refuses_what_it_cannot_do)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	int instance = epoll_create1(0), seen = 0;
	struct epoll_event event = { EPOLLOUT | EPOLLET, { NULL } };

	REFUSED(epoll_ctl(instance, EPOLL_CTL_ADD, a->fd, &event), EOPNOTSUPP, "EPOLLET");
	event.events = EPOLLOUT;
	CHECK(epoll_ctl(STDERR_FILENO, EPOLL_CTL_ADD, a->fd, &event) && errno == EINVAL);
	for (event.data.u32 = 1; event.data.u32 <= 2; event.data.u32++)
		CHECK(!epoll_ctl(instance, EPOLL_CTL_ADD, event.data.u32 == 1 ? a->fd : b->fd, &event));
	CHECK(epoll_ctl(instance, EPOLL_CTL_ADD, a->fd, &event) && errno == EEXIST);
	for (int i = 0; i < 2; i++, seen |= event.data.u32)
		CHECK(epoll_wait(instance, &event, 1, 0) == 1 && event.events == EPOLLOUT);
	CHECK(seen == 3 && !nm_close(b));
	event.events = EPOLLOUT | EPOLLONESHOT;
	CHECK(!epoll_ctl(instance, EPOLL_CTL_MOD, a->fd, &event));
	open_port("netmap:c");
	CHECK(epoll_wait(instance, &event, 1, 0) == 1 && !epoll_wait(instance, &event, 1, 0));
	CHECK(!epoll_ctl(instance, EPOLL_CTL_DEL, a->fd, NULL) &&
	      epoll_ctl(instance, EPOLL_CTL_DEL, a->fd, NULL) && errno == ENOENT);
	REFUSED(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, instance, &event), EINVAL, "epoll_wait");
	REFUSED(poll_one(instance, POLLIN, 0) == POLLERR, 0, "epoll_wait");
}

static volatile pid_t helper;

static void *wait_in_epoll(void *instance)
{
	struct epoll_event event;

	helper = gettid();
	CHECK(epoll_wait(*(int *)instance, &event, 1, PATIENCE_MS) == 1 && event.data.u64 == 7);
	return NULL;
}

CASE(a_thread_in_epoll_sees_a_port_that_another_adds)
{
	int port = open_port("netmap:a")->fd, instance = epoll_create1(0);
	struct epoll_event event = { EPOLLOUT, { NULL } };
	pthread_t thread;

	event.data.u64 = 7;
	for (int round = 0; round < 2; round++, helper = 0) {
		CHECK(!pthread_create(&thread, NULL, wait_in_epoll, &instance));
		await_sleep(&helper);
		CHECK(!epoll_ctl(instance, EPOLL_CTL_ADD, port, &event) && !pthread_join(thread, NULL));
		CHECK(!epoll_ctl(instance, EPOLL_CTL_DEL, port, NULL));
	}
}

static unsigned int received;

static void *receive_all(void *port)
{
	helper = gettid();
	for (unsigned int number = 0;; __atomic_store_n(&received, ++number, __ATOMIC_RELEASE))
		expect_frame((struct nm_desc *)port, number, 60);
	return NULL;
}

CASE(one_thread_sleeps_on_a_port_that_another_syncs_and_can_be_cancelled)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, receive_all, b));
	for (unsigned int number = 0; number < 300; number++) {
		await_sleep(&helper);
		CHECK(!ioctl(b->fd, NIOCTXSYNC, NULL));
		send_frame(a, number, 60);
		while (__atomic_load_n(&received, __ATOMIC_ACQUIRE) == number)
			CHECK(!usleep(50) && (number % 2 || !ioctl(b->fd, NIOCTXSYNC, NULL)));
	}
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL));
	send_frame(a, 0, 60);
	expect_frame(b, 0, 60);
}

CASE(a_wait_that_nothing_can_end_takes_no_cpu)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	int unbound = open("/dev/netmap", O_RDWR);
	long start;

	for (unsigned int number = 0; number < 1100; number++) {
		CHECK(poll_one(a->fd, POLLOUT, PATIENCE_MS) == POLLOUT);
		send_frame(a, number, 60);
	}
	await_slots(b, 1023);
	while (nm_tx_pending(TX(a)))
		CHECK(!ioctl(a->fd, NIOCTXSYNC, NULL));
	RX(b)->cur = RX(b)->tail;
	TX(b)->cur = TX(b)->tail;
	start = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
	CHECK(!poll_one(b->fd, POLLIN | POLLOUT, 300) && milliseconds(CLOCK_PROCESS_CPUTIME_ID) - start < 20);
	/* A program that ignores an error gets it again only after a pause. */
	REFUSED(poll_one(unbound, POLLIN, -1) == POLLERR, 0, "no port");
	start = milliseconds(CLOCK_MONOTONIC);
	CHECK(poll_one(unbound, POLLIN, -1) == POLLERR && milliseconds(CLOCK_MONOTONIC) - start >= 50);
}
