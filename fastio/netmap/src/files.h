/* SPDX-License-Identifier: MIT */
/*
 * Which of the program's descriptors are the library's: those of /dev/netmap, and those of epoll
 * instances that watch one.
 *
 * A descriptor of /dev/netmap is a copy of the region's, so mmap() needs no redirecting. A poll()
 * that has not been redirected finds it always ready, and so cannot hang.
 */
#ifndef FILES_H
#define FILES_H

#include <stdatomic.h>

#include "port.h"

#define DESCRIPTORS_MAX 65536u

/* These are never freed, so a thread may read one that another has just closed. */
struct file {
	unsigned int descriptors; /* 0 if this entry is free */
	uint64_t serial; /* differs for each use of the entry */
	void (*release)(struct file *file); /* called when its last descriptor closes */
	struct watches *watches; /* an epoll instance's, and null for a device */
	struct region *region;
	struct port *_Atomic port; /* null until it is registered */
	struct netmap_if *interface;
	unsigned int binding; /* the number of that interface in the port */
	unsigned int directions;
	uint64_t flags; /* nr_flags */
	atomic_bool has_failed; /* its last poll gave POLLERR */
};

extern struct file *_Atomic files_by_fd[DESCRIPTORS_MAX];
/* Above every descriptor that has ever been the library's. */
extern atomic_uint files_end;

/* Returns null for any other descriptor. It takes no lock. */
static inline struct file *file_of(int fd)
{
	return (unsigned int)fd < files_end ? files_by_fd[fd] : NULL;
}

/* The lock for opening, binding and closing, which comes before any port's. It enters the library. */
bool files_lock(void);
void files_unlock(void);

/* Makes fd the library's, or fails with null. It needs the lock. */
struct file *file_add(int fd, void (*release)(struct file *file));

/* These follow what the program does to its descriptors, and leave errno alone. */
void files_closing(unsigned int first, unsigned int last);
void file_copied(int from, int to);

#endif
