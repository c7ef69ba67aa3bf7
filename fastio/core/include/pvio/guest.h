/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * /dev/pvio/NAME, through which a program in a guest takes a vm port's rings
 * from the network interface. libpvio does all this for its callers.
 *
 * After PVIO_IOCTL_ATTACH, mmap gives the slab, write rings the doorbell, and
 * the file polls as readable from an interrupt until the next read. The rings
 * go back with PVIO_IOCTL_DETACH, or when the file is closed, and the mapping
 * then shows the slab no more.
 */
#ifndef PVIO_GUEST_H
#define PVIO_GUEST_H

#include <linux/ioctl.h>

/* The argument is the PVIO_OFFLOAD_ flags. EBUSY if another file has the rings. */
#define PVIO_IOCTL_ATTACH _IO('v', 0xc0)
#define PVIO_IOCTL_DETACH _IO('v', 0xc1)

#endif
