/* SPDX-License-Identifier: MIT */
/* /dev/netmap: opening it, and binding a descriptor to a port's rings. */
#ifndef DEVICE_H
#define DEVICE_H

#include "files.h"

/* Returns a new descriptor, or -1. Of open()'s flags, only O_CLOEXEC counts. */
int device_open(int flags);
/* For the library's own use, since its close() may not be redirected. It leaves errno alone. */
void device_close(int fd);

/*
 * NETMAP_REQ_REGISTER, for a name as it stands in nr_name. It sets nr_offset and nr_extra_bufs. It
 * needs the lock in files.h, and leaves the descriptor unbound if it fails.
 */
int device_bind(int fd, const char *name, struct nmreq_register *request);

/* NIOCTXSYNC or NIOCRXSYNC. */
int device_sync(struct file *file, enum direction direction);

/* Locks the descriptor's port and returns it, or fails with null. The caller has entered the library. */
struct port *device_lock_port(struct file *file);

#endif
