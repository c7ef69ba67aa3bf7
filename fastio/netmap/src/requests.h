/* SPDX-License-Identifier: MIT */
/* The ioctls on /dev/netmap. */
#ifndef REQUESTS_H
#define REQUESTS_H

#include "device.h"

/* Whether device_ioctl() answers it. The kernel answers the others, such as FIOCLEX. */
static inline bool is_netmap_request(unsigned long request)
{
	return _IOC_TYPE(request) == _IOC_TYPE(NIOCCTRL);
}

/* As ioctl(), on a descriptor that is the library's. */
int device_ioctl(int fd, unsigned int request, void *argument);

/* NIOCREGIF, with a name that may be too long for nr_name. */
int register_legacy(int fd, const char *name, struct nmreq *request);

#endif
