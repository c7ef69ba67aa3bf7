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

/*
 * The argument is the PVIO_OFFLOAD_ flags, perhaps with PVIO_ATTACH_GATE. It returns
 * 1 if the port is gated, and else 0. EBUSY if another file has the rings.
 */
#define PVIO_IOCTL_ATTACH _IO('v', 0xc0)
#define PVIO_ATTACH_GATE 0x10000u
#define PVIO_IOCTL_DETACH _IO('v', 0xc1)
/*
 * A gated port's rings move only in this, which takes PVIO_GATE_TX and PVIO_GATE_RX.
 * A slot that a NIC has borrowed comes back in a later PVIO_GATE_TX, so ask while any is out.
 * Sleep on the receive ring only after a sync that followed the store of your ticket.
 */
#define PVIO_IOCTL_SYNC _IO('v', 0xc2)

#endif
