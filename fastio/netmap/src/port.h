/* SPDX-License-Identifier: MIT */
/* A libpvio port with a pair of netmap rings, which several descriptors and threads may share. */
#ifndef PORT_H
#define PORT_H

#include <pthread.h>

#include "region.h"

/* The values are those of netmap_ring.dir. A set of directions has the bit 1 << direction. */
enum direction { TX, RX, DIRECTIONS };
#define TX_BIT (1u << TX)
#define RX_BIT (1u << RX)

/* One netmap ring. The program can write all of it, so the indices that count are these. */
struct side {
	struct netmap_ring *ring;
	struct pvio_ring *pvio;
	uint32_t head;
	uint32_t tail;
	int awaited; /* the libpvio event after which a sync could advance tail, or 0 */
	unsigned int sleepers;
	int nudge; /* an eventfd, by which another thread wakes the sleepers */
	bool is_nudged;
};

/* Each is reported once for a port, since a program may meet it in every sync. */
enum fault { BAD_HEAD, BAD_BUFFER, BAD_LENGTH, BAD_CHAIN, WANTS_HOST, NO_SWITCH, DELETED, FORKED };

/* These are never freed, so a thread may lock one that another has just closed. */
struct port {
	_Alignas(NM_CACHE_ALIGN) pthread_mutex_t lock;
	struct pvio_port *pvio; /* null if this entry is free */
	struct region *region;
	struct side sides[DIRECTIONS];
	uint32_t unsent; /* the first transmit slot that libpvio does not have yet */
	uint32_t reported; /* a bit for each fault */
	uint64_t uses, *shared_uses;
	bool is_inherited; /* this process got it by a fork, and has not used it */
	unsigned int number;
	/* The lock in files.h guards the rest. */
	uint32_t bindings; /* a bit for each netmap_if in use */
	unsigned int bound[DIRECTIONS];
	bool is_exclusive[DIRECTIONS];
	char name[NETMAP_REQ_IFNAMSIZ];
};

/* These need the lock in files.h. port_get() finds the port open or opens it, or fails with null. */
struct port *port_get(struct region *region, const char *name, bool may_create);
void port_close(struct port *port);
/* Whether this process was the last to use the port, and so may change its memory. */
bool port_is_ours(const struct port *port);
void ports_after_fork(void);

/* It fails, without the lock, if the port is closed or another process has used it. */
int port_lock(struct port *port);
void port_unlock(struct port *port);

/* The rest needs the port's lock. */
#define port_fail(port, fault, error, format, ...)                                      \
	((port)->reported & 1u << (fault) ? (errno = (error), -1) :                     \
					    ((port)->reported |= 1u << (fault),         \
					     fail(error, "port %s: " format, (port)->name, ##__VA_ARGS__)))

static inline bool side_is_ready(const struct side *side)
{
	return __atomic_load_n(&side->ring->cur, __ATOMIC_RELAXED) != side->tail;
}

/* From the unlock on, pvio_fd() or the side's nudge becomes readable when a sync is due. */
void side_add_sleeper(struct side *side);

/* This one takes the lock itself. */
void port_remove_sleeper(struct port *port, unsigned int directions);

#endif
