// SPDX-License-Identifier: MIT
#include "region.h"

static struct region *current, *_Atomic newest;
static uint16_t last_id;

/* The program's descriptors are copies of this one. At its sealed end, a write() to them fails. */
static bool map_new_file(struct region *region)
{
	const off_t size = sizeof(struct layout);
	int fd = memfd_create("pvio-netmap", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	region->fd = fd;
	if (fd < 0 || fstat(fd, &region->file) || ftruncate(fd, size) || lseek(fd, size, SEEK_SET) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL))
		return false;
	region->layout = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return region->layout != MAP_FAILED;
}

/* A program that closes all its descriptors closes this one too, and may reuse its number. */
static bool has_its_file(const struct region *region)
{
	struct stat now;

	return !fstat(region->fd, &now) && now.st_dev == region->file.st_dev &&
	       now.st_ino == region->file.st_ino;
}

struct region *region_get(void)
{
	struct region *region;

	if (current && has_its_file(current))
		return current;
	region = calloc(1, sizeof(*region));
	if (!region || !map_new_file(region)) {
		int error = errno;

		if (region && region->fd >= 0)
			close(region->fd);
		free(region);
		fail(error,
		     "cannot map %zu MiB of addresses for the rings: %s; check the limits in ulimit -a",
		     sizeof(struct layout) >> 20, strerror(error));
		return NULL;
	}
	region->public = (struct nmem_d){
		.mem_id = ++last_id, .refcount = 1, .mem = region->layout, .size = sizeof(struct layout)
	};
	region->free_buffers = BUFFERS - FIRST_BUFFER;
	region->lowest_free = FIRST_BUFFER;
	region->older = newest;
	return newest = current = region;
}

void region_start_anew(void)
{
	current = NULL;
}

bool region_starts_at(const void *address)
{
	const struct region *region = newest;

	while (region && region->layout != address)
		region = region->older;
	return region;
}

uint32_t region_take_buffer(struct region *region)
{
	while (region->is_taken[region->lowest_free])
		region->lowest_free++;
	region->is_taken[region->lowest_free] = true;
	region->free_buffers--;
	return region->lowest_free;
}

bool region_free_buffer(struct region *region, uint32_t index)
{
	if (!is_buffer(index) || !region->is_taken[index])
		return false;
	region->is_taken[index] = false;
	region->free_buffers++;
	if (index < region->lowest_free)
		region->lowest_free = index;
	return true;
}

void region_free_all(struct region *region)
{
	for (uint32_t index = FIRST_BUFFER; region->free_buffers < BUFFERS - FIRST_BUFFER; index++)
		region_free_buffer(region, index);
}
