// SPDX-License-Identifier: MIT
#include "device.h"

#include <sys/syscall.h>

#include "sync.h"

#define MONITOR_FLAGS (NR_MONITOR_TX | NR_MONITOR_RX | NR_ZCOPY_MON)
#define KNOWN_FLAGS                                                                                \
	(NR_EXCLUSIVE | NR_RX_RINGS_ONLY | NR_TX_RINGS_ONLY | NR_ACCEPT_VNET_HDR | NR_DO_RX_POLL | \
	 NR_NO_TX_POLL)

static uint32_t *link_in(struct region *region, uint32_t index)
{
	return (uint32_t *)(void *)region->layout->buffers[index];
}

/* Lists as many as it can, and returns how many that is. */
static uint32_t take_extra_buffers(struct file *file, uint32_t wanted)
{
	uint32_t count = 0;

	for (; count < wanted && count < EXTRA_BUFFERS_MAX && file->region->free_buffers; count++) {
		uint32_t index = region_take_buffer(file->region);

		*link_in(file->region, index) = file->interface->ni_bufs_head;
		file->interface->ni_bufs_head = index;
	}
	return count;
}

/* A list that loops ends at the first buffer that is free already. */
static void free_extra_buffers(struct file *file)
{
	for (uint32_t index = file->interface->ni_bufs_head; region_free_buffer(file->region, index);)
		index = *link_in(file->region, index);
}

static void unbind(struct file *file)
{
	struct port *port = atomic_exchange(&file->port, NULL);

	if (!port)
		return;
	if (port_is_ours(port))
		free_extra_buffers(file);
	for (enum direction direction = TX; direction < DIRECTIONS; direction++)
		port->bound[direction] -= file->directions >> direction & 1;
	/* libpcap's pcap_inject() queues frames and never syncs. */
	if (file->directions & TX_BIT && !port->bound[TX] && !port->is_inherited && !port_lock(port)) {
		if (port->sides[TX].ring->head != port->unsent)
			port_sync(port, TX_BIT);
		port_unlock(port);
	}
	port->bindings &= ~(1u << file->binding);
	if (!port->bindings)
		port_close(port);
}

static int open_locked(int flags)
{
	struct region *region = region_get();
	struct file *file;
	int fd;

	if (!region)
		return -1;
	fd = fcntl(region->fd, flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
	if (fd < 0)
		return fail(errno, "cannot open %s: %s; raise ulimit -n", NETMAP_DEVICE_NAME,
			    strerror(errno));
	file = file_add(fd, unbind);
	if (!file) {
		close(fd);
		return -1;
	}
	file->region = region;
	return fd;
}

int device_open(int flags)
{
	int fd;

	if (!files_lock())
		return -1;
	fd = open_locked(flags);
	files_unlock();
	return fd;
}

void device_close(int fd)
{
	int error = errno;

	files_closing(fd, fd);
	close(fd);
	errno = error;
}

static int check_request(const char *name, const struct nmreq_register *request)
{
	uint32_t mode = request->nr_mode;

	if (strpbrk(name, "{}") || mode == NR_REG_PIPE_MASTER || mode == NR_REG_PIPE_SLAVE)
		return fail(EOPNOTSUPP,
			    "%s: pvio has no netmap pipes; wire two ports with `pvio port add app:A,peer=B`",
			    name);
	if (mode == NR_REG_SW || mode == NR_REG_NIC_SW || mode == NR_REG_ONE_SW)
		return fail(
			EOPNOTSUPP,
			"%s: pvio has no host rings; reach the host's stack through `pvio port add tap:NAME`",
			name);
	if (request->nr_flags & MONITOR_FLAGS)
		return fail(EOPNOTSUPP, "%s: pvio has no netmap monitors; watch a port with `pvio dump`",
			    name);
	if (mode != NR_REG_DEFAULT && mode != NR_REG_ALL_NIC && mode != NR_REG_ONE_NIC)
		return fail(EOPNOTSUPP, "%s: pvio has no nr_mode %u; use NR_REG_ALL_NIC", name, mode);
	if (mode == NR_REG_ONE_NIC && request->nr_ringid)
		return fail(EINVAL,
			    "%s has only ring 0, and no ring %u; for a port that is named so, write %s-%u-0",
			    name, request->nr_ringid, name, request->nr_ringid);
	if (request->nr_flags & ~(uint64_t)KNOWN_FLAGS)
		return fail(EINVAL, "%s: pvio does not know the nr_flags %#llx; clear them", name,
			    (unsigned long long)(request->nr_flags & ~(uint64_t)KNOWN_FLAGS));
	if (request->nr_flags & NR_RX_RINGS_ONLY && request->nr_flags & NR_TX_RINGS_ONLY)
		return fail(EINVAL, "%s: /R and /T together leave no ring; give one, or neither", name);
	return 0;
}

/* As in netmap, a name on a VALE switch is made when it is opened, and any other must exist. */
static struct port *find_port(struct region *region, const char *name)
{
	const char *colon = strchr(name, ':');

	if (strchr(name, '/')) {
		fail(EINVAL, "%s is a path; give a port's name, and its directory in PVIO_DIR", name);
		return NULL;
	}
	if (!colon)
		return port_get(region, name, false);
	if (!strncmp(name, "vale:", 5) || !strncmp(name, "vale0:", 6))
		return port_get(region, colon + 1, true);
	/* To join ports that the program means to keep apart would leak frames. */
	fail(EOPNOTSUPP,
	     "%s: pvio's one switch is vale0; write vale0:%s, and keep ports apart with vlan= or PVIO_DIR",
	     name, colon + 1);
	return NULL;
}

static int check_room(const struct port *port, unsigned int directions, bool is_exclusive)
{
	for (enum direction direction = TX; direction < DIRECTIONS; direction++) {
		if (directions >> direction & 1 && port->bound[direction] &&
		    (is_exclusive || port->is_exclusive[direction]))
			return fail(EBUSY,
				    "port %s is open already, and one of the two asks for /x; close it first",
				    port->name);
	}
	if (port->bindings == (1u << BINDINGS_MAX) - 1)
		return fail(EBUSY, "port %s is open %u times; close one", port->name, BINDINGS_MAX);
	return 0;
}

static void add_binding(struct file *file, struct port *port, const char *name)
{
	struct netmap_if *interface;

	file->binding = __builtin_ctz(~port->bindings);
	port->bindings |= 1u << file->binding;
	interface = memset(port->region->layout->interfaces[port->number][file->binding], 0, NM_CACHE_ALIGN);
	memcpy(interface->ni_name, name, strnlen(name, sizeof(interface->ni_name) - 1));
	interface->ni_version = NETMAP_API;
	interface->ni_tx_rings = interface->ni_rx_rings = 1;
	/* netmap's older headers skip an entry for a host ring, even on a port that has none. */
	interface->ni_host_tx_rings = interface->ni_host_rx_rings = 1;
	for (enum direction direction = TX; direction < DIRECTIONS; direction++) {
		if (!(file->directions >> direction & 1))
			continue;
		interface->ring_ofs[2 * direction] = (char *)port->sides[direction].ring - (char *)interface;
		port->bound[direction]++;
		port->is_exclusive[direction] = file->flags & NR_EXCLUSIVE;
	}
	file->interface = interface;
	file->has_failed = false;
	file->port = port;
}

/* A descriptor that was opened before a fork must come to map this process's own region. */
static int move_to_own_region(int fd, struct file *file)
{
	struct region *region = region_get();

	if (!region)
		return -1;
	/* dup3() itself would be redirected, and end the descriptor's entry. */
	if (region != file->region &&
	    syscall(SYS_dup3, region->fd, fd, fcntl(fd, F_GETFD) ? O_CLOEXEC : 0) < 0)
		return -1;
	file->region = region;
	return 0;
}

int device_bind(int fd, const char *name, struct nmreq_register *request)
{
	struct file *file = file_of(fd);
	struct port *port;

	if (file->port)
		return fail(EBUSY, "this descriptor has port %s already; open %s again for another",
			    file->port->name, NETMAP_DEVICE_NAME);
	if (check_request(name, request) || move_to_own_region(fd, file))
		return -1;
	file->flags = request->nr_flags;
	file->directions =
		(file->flags & NR_RX_RINGS_ONLY ? 0 : TX_BIT) | (file->flags & NR_TX_RINGS_ONLY ? 0 : RX_BIT);
	port = find_port(file->region, name);
	if (!port || check_room(port, file->directions, file->flags & NR_EXCLUSIVE))
		return -1;
	add_binding(file, port, name);
	request->nr_offset = (char *)file->interface - (char *)file->region->layout;
	request->nr_extra_bufs = take_extra_buffers(file, request->nr_extra_bufs);
	return 0;
}

struct port *device_lock_port(struct file *file)
{
	struct port *port = file->port;

	if (port)
		return port_lock(port) ? NULL : port;
	errno = ENXIO;
	if (atomic_exchange(&file->has_failed, true))
		return NULL;
	if (file->watches)
		fail(EINVAL, "an epoll instance that watches a netmap port cannot be polled; call "
			     "epoll_wait() on it");
	else
		fail(ENXIO, "this descriptor of %s has no port; register one with NIOCCTRL or NIOCREGIF",
		     NETMAP_DEVICE_NAME);
	return NULL;
}

int device_sync(struct file *file, enum direction direction)
{
	struct port *port;
	int result = -1;

	if (!library_enter())
		return -1;
	port = device_lock_port(file);
	if (port) {
		result = file->directions >> direction & 1 ? port_sync(port, 1u << direction) : 0;
		port_unlock(port);
	}
	library_leave();
	return result;
}
