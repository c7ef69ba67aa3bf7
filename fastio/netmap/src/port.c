// SPDX-License-Identifier: MIT
#include "port.h"

#include <sys/eventfd.h>

static struct port ports[PORTS_MAX];

static int read_mode(uint32_t *flags)
{
	const char *mode = secure_getenv("PVIO_NETMAP_MODE");

	if (!mode || !*mode || !strcmp(mode, "served"))
		return 0;
	if (strcmp(mode, "direct"))
		return fail(EINVAL, "PVIO_NETMAP_MODE is \"%s\"; set it to served or direct", mode);
	*flags |= PVIO_DIRECT;
	return 0;
}

static struct pvio_port *attach(const char *name, bool may_create)
{
	struct pvio_options options = PVIO_OPTIONS_INIT;
	struct pvio_port *pvio;
	int result;

	options.flags = may_create ? 0 : PVIO_EXISTING;
	if (read_mode(&options.flags))
		return NULL;
	result = pvio_open(name, &options, &pvio);
	if (result == -ENOENT && !may_create) {
		fail(ENXIO,
		     "there is no port %s; add it with `pvio port add app:%s`, or open vale0:%s to make it",
		     name, name, name);
	} else if (result < 0) {
		fail(-result, "%s", pvio_error());
	} else if (pvio_tx_ring(pvio, 0)->mask < RING_SLOTS - 1) {
		pvio_close(pvio);
		fail(EPROTO, "port %s has under %u slots; install the switch's own libpvio-netmap", name,
		     RING_SLOTS);
		return NULL;
	}
	return pvio;
}

static void start_side(struct port *port, enum direction direction, int nudge)
{
	struct layout *layout = port->region->layout;
	struct netmap_ring *ring = (void *)layout->rings[port->number][direction];
	struct side *side = &port->sides[direction];

	/* A thread that slept on this entry's last port may not have left yet. */
	*side = (struct side){
		.ring = ring,
		.pvio = direction == TX ? pvio_tx_ring(port->pvio, 0) : pvio_rx_ring(port->pvio, 0),
		.tail = direction == TX ? RING_SLOTS - 1 : 0,
		.sleepers = side->sleepers,
		.nudge = nudge,
	};
	*ring = (struct netmap_ring){
		.buf_ofs = (char *)layout->buffers - (char *)ring,
		.num_slots = RING_SLOTS,
		.nr_buf_size = BUFFER_SIZE,
		.dir = direction,
		.tail = side->tail,
	};
	for (uint32_t i = 0; i < RING_SLOTS; i++)
		ring->slot[i] = (struct netmap_slot){ .buf_idx = region_take_buffer(port->region) };
}

static int open_port(struct port *port, struct region *region, const char *name, bool may_create)
{
	int nudges[DIRECTIONS] = { eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
				   eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	struct pvio_port *pvio = NULL;

	if (nudges[TX] < 0 || nudges[RX] < 0)
		fail(errno, "cannot open port %s: %s; raise ulimit -n", name, strerror(errno));
	else
		pvio = attach(name, may_create);
	if (!pvio) {
		int error = errno;

		close(nudges[TX]);
		close(nudges[RX]);
		errno = error;
		return -1;
	}
	pthread_mutex_lock(&port->lock);
	port->pvio = pvio;
	port->region = region;
	port->number = port - ports;
	port->unsent = port->reported = 0;
	port->shared_uses = &region->layout->uses[port->number].count;
	port->uses = *port->shared_uses;
	port->is_inherited = false;
	snprintf(port->name, sizeof(port->name), "%s", name);
	for (enum direction direction = TX; direction < DIRECTIONS; direction++)
		start_side(port, direction, nudges[direction]);
	pthread_mutex_unlock(&port->lock);
	return 0;
}

struct port *port_get(struct region *region, const char *name, bool may_create)
{
	struct port *unused = NULL;

	for (struct port *port = ports; port < ports + PORTS_MAX; port++) {
		if (port->pvio && port->region == region && !strcmp(port->name, name))
			return port;
		if (!port->pvio && !unused)
			unused = port;
	}
	if (!unused || region->free_buffers < DIRECTIONS * RING_SLOTS) {
		fail(ENOMEM,
		     "no room for port %s: a process may have %u ports and %u extra buffers; close some",
		     name, PORTS_MAX, EXTRA_BUFFERS_MAX);
		return NULL;
	}
	return open_port(unused, region, name, may_create) ? NULL : unused;
}

bool port_is_ours(const struct port *port)
{
	return !port->is_inherited && __atomic_load_n(port->shared_uses, __ATOMIC_RELAXED) == port->uses;
}

static void nudge(struct side *side)
{
	if (side->sleepers && !side->is_nudged)
		side->is_nudged = !eventfd_write(side->nudge, 1);
}

/* Frees the buffers that its slots have now, which after swaps are not those that it was given. */
static void close_side(struct port *port, struct side *side)
{
	for (uint32_t i = 0; i < RING_SLOTS; i++)
		region_free_buffer(port->region, side->ring->slot[i].buf_idx);
	nudge(side);
	close(side->nudge);
}

void port_close(struct port *port)
{
	bool is_last = true;

	pthread_mutex_lock(&port->lock);
	/* Otherwise the entry stays taken: closing would move the rings under the other process. */
	if (port_is_ours(port)) {
		++*port->shared_uses;
		close_side(port, &port->sides[TX]);
		close_side(port, &port->sides[RX]);
		pvio_close(port->pvio);
		port->pvio = NULL;
	}
	port->name[0] = '\0';
	pthread_mutex_unlock(&port->lock);
	for (unsigned int i = 0; i < PORTS_MAX; i++)
		is_last &= !ports[i].pvio;
	/* That takes back any buffers that the program has lost track of. */
	if (is_last)
		region_free_all(port->region);
}

void ports_after_fork(void)
{
	for (struct port *port = ports; port < ports + PORTS_MAX; port++) {
		pthread_mutex_init(&port->lock, NULL);
		port->sides[TX].sleepers = port->sides[RX].sleepers = 0;
		port->is_inherited = true;
	}
}

/*
 * After a fork, both processes share the rings but each has its own copy of libpvio's state. So
 * the first that uses the port keeps it. It moves a count in the region, and the other's copy of
 * that count then never matches again.
 */
int port_lock(struct port *port)
{
	uint64_t uses;

	pthread_mutex_lock(&port->lock);
	uses = port->uses;
	if (port->pvio && __atomic_compare_exchange_n(port->shared_uses, &uses, uses + 1, false,
						      __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
		port->uses++;
		port->is_inherited = false;
		return 0;
	}
	if (port->pvio)
		(void)port_fail(
			port, FORKED, EBUSY,
			"another process has used or closed it since a fork; open a port in each process");
	else
		errno = EBADF;
	pthread_mutex_unlock(&port->lock);
	return -1;
}

/* Any sync withdraws libpvio's request to be woken, and may consume a sleeper's wake-up. */
static void arm_for_sleepers(struct port *port)
{
	int awaited = 0, ready, error = errno;

	for (struct side *side = port->sides; side < port->sides + DIRECTIONS; side++)
		awaited |= side->sleepers ? side->awaited : 0;
	ready = pvio_prepare_wait(port->pvio, awaited);
	for (struct side *side = port->sides; side < port->sides + DIRECTIONS; side++) {
		if (ready < 0 || ready & side->awaited || side_is_ready(side))
			nudge(side);
	}
	errno = error;
}

void port_unlock(struct port *port)
{
	if (port->sides[TX].sleepers || port->sides[RX].sleepers)
		arm_for_sleepers(port);
	pthread_mutex_unlock(&port->lock);
}

void side_add_sleeper(struct side *side)
{
	eventfd_t count;

	if (side->is_nudged)
		eventfd_read(side->nudge, &count);
	side->is_nudged = false;
	side->sleepers++;
}

void port_remove_sleeper(struct port *port, unsigned int directions)
{
	pthread_mutex_lock(&port->lock);
	for (enum direction direction = TX; direction < DIRECTIONS; direction++)
		port->sides[direction].sleepers -= directions >> direction & 1;
	if (port->pvio && port_is_ours(port))
		port_unlock(port);
	else
		pthread_mutex_unlock(&port->lock);
}
