// SPDX-License-Identifier: MIT
/* Direct I/O, so that the disk's DMA reaches this process's own pages. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "workload.h"

#define CHUNK (64 << 10)

static _Alignas(4096) unsigned char buffer[1 << 20];

int disk_open(const char *path)
{
	int disk = open(path, O_RDWR | O_DIRECT | O_CLOEXEC);

	must(disk >= 0);
	return disk;
}

void disk_write(int disk, off_t at, size_t size, int byte)
{
	must(pwrite(disk, memset(buffer, byte, size), size, at) == (ssize_t)size);
}

void disk_check(int disk, off_t at, size_t size, int byte)
{
	must(pread(disk, memset(buffer, ~byte, size), size, at) == (ssize_t)size);
	must(buffer[0] == (unsigned char)byte && !memcmp(buffer, buffer + 1, size - 1));
}

void disk_stream(unsigned int chunks, void (*after_chunk)(void))
{
	int disk = disk_open("/dev/nvme0n1");

	for (unsigned int i = 0; i < chunks; i++) {
		disk_write(disk, (off_t)i * CHUNK, CHUNK, (int)i);
		if (after_chunk)
			after_chunk();
		disk_check(disk, (off_t)i * CHUNK, CHUNK, (int)i);
	}
	must(!close(disk));
}
