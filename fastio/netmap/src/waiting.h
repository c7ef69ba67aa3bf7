/* SPDX-License-Identifier: MIT */
/*
 * poll(), select() and epoll on a mix of netmap's descriptors and others. As in netmap, a wait
 * syncs the rings. Each timeout may be null, for none, and is lowered by the time that passes.
 */
#ifndef WAITING_H
#define WAITING_H

#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "device.h"

/* poll.c */
bool poll_has_ours(const struct pollfd *fds, nfds_t count);
int poll_ours(struct pollfd *fds, nfds_t count, struct timespec *timeout, const sigset_t *signals);

/* select.c. The sets are those for reading, writing and exceptions, and each may be null. */
bool select_has_ours(int end, fd_set *const sets[3]);
int select_ours(int end, fd_set *const sets[3], struct timespec *timeout, const sigset_t *signals);

/* epoll.c */
int epoll_change_ours(int instance, int operation, int fd, const struct epoll_event *event);
int epoll_wait_ours(int instance, struct epoll_event *events, int most, struct timespec *timeout,
		    const sigset_t *signals);
/* Takes the library's own event out of those that the kernel gave, and returns how many are left. */
int epoll_remove_marker(struct epoll_event *events, int count);

#endif
