/* SPDX-License-Identifier: MIT */
/*
 * The memory that a netmap program sees: one sparse file with the rings and buffers of all its
 * ports. The switch never maps it. A buffer's index is thus valid on every port and through a
 * restart of the switch, and the program may keep or grow a frame that it has received.
 *
 * The functions need the lock in files.h.
 */
#ifndef REGION_H
#define REGION_H

#include <sys/stat.h>

#include "context.h"

#define PORTS_MAX 64u
#define BINDINGS_MAX 16u /* descriptors on one port */
#define RING_SLOTS 1024u
/* With 2,048, the first lines of all buffers would fall into two of the first cache's sets. */
#define BUFFER_SIZE PVIO_BUF_STRIDE
#define FIRST_BUFFER 2u /* netmap reserves 0, which ends a list, and 1 */
#define EXTRA_BUFFERS_MAX 65536u
#define BUFFERS (FIRST_BUFFER + PORTS_MAX * 2 * RING_SLOTS + EXTRA_BUFFERS_MAX)

struct layout {
	struct {
		_Alignas(NM_CACHE_ALIGN) uint64_t count;
	} uses[PORTS_MAX]; /* see port_lock() */
	uint8_t interfaces[PORTS_MAX][BINDINGS_MAX][NM_CACHE_ALIGN];
	uint8_t rings[PORTS_MAX][2][sizeof(struct netmap_ring) + RING_SLOTS * sizeof(struct netmap_slot)];
	uint8_t joined[PORTS_MAX][PVIO_FRAME_MAX]; /* see ring_take_frame() */
	_Alignas(4096) uint8_t buffers[BUFFERS][BUFFER_SIZE];
};

struct region {
	struct nmem_d public;
	struct layout *layout;
	struct region *older;
	int fd;
	struct stat file;
	uint32_t free_buffers;
	uint32_t lowest_free;
	bool is_taken[BUFFERS];
};

/* Returns the region for new ports, which lasts as long as the process; or fails with null. */
struct region *region_get(void);
/* For the child of a fork, whose new ports must not take buffers from its parent's region. */
void region_start_anew(void);
/* Whether the library's own mapping of some region starts there. It needs no lock. */
bool region_starts_at(const void *address);

/* There must be a free one. */
uint32_t region_take_buffer(struct region *region);
/* Returns false if that is not the index of a buffer that was taken. */
bool region_free_buffer(struct region *region, uint32_t index);
void region_free_all(struct region *region);

static inline bool is_buffer(uint32_t index)
{
	return index - FIRST_BUFFER < BUFFERS - FIRST_BUFFER;
}

#endif
