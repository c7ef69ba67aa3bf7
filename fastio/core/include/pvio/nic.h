/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * /dev/pvio-nic. One open file takes one NIC. Mapping it gives the NIC's registers, and after them
 * memory for its rings, which is in one piece for the NIC too. When the file's last user has gone,
 * the NIC is stopped, its memory is unpinned, and it goes back to the driver that it had.
 */
#ifndef PVIO_NIC_DEVICE_H
#define PVIO_NIC_DEVICE_H

#include <linux/ioctl.h>
#include <pvio/slab.h>

/* The cards. */
#define PVIO_CARD_E1000 0u
#define PVIO_CARD_IGB 1u
#define PVIO_CARD_IXGBE 2u
#define PVIO_CARDS 3u

#define PVIO_NIC_VERSION 2u
#define PVIO_NIC_REGISTERS_SIZE (128u << 10)
#define PVIO_NIC_RINGS_SIZE (16u << 10)
/* What each register of a card that has left the bus reads as. */
#define PVIO_CARD_GONE 0xffffffffu

struct pvio_nic_take {
	uint32_t version; /* PVIO_NIC_VERSION */
	int32_t event_fd; /* signalled at an interrupt, after which all are masked */
	uint32_t domain;
	uint8_t bus, device, function;
	uint8_t reserved[17];
};

struct pvio_nic_pin {
	uint64_t start; /* of whole pages, 16 MiB at most, in the caller's memory */
	uint64_t size;
	uint64_t addresses; /* gets the NIC's address for each page, in 64 bits */
	uint64_t reserved;
};

/*
 * Returns the card's PVIO_CARD_ number.
 *
 * EINVAL:     the module is of another version.
 * ENODEV:     there is no such device.
 * EOPNOTSUPP: it is of a kind that we do not know.
 * ERANGE:     it reaches memory only through bounce buffers.
 * EBUSY:      its interface is up, it has virtual functions, or another kind of driver has it.
 * EALREADY:   another file has it.
 * EIO:        it does not answer.
 */
#define PVIO_NIC_TAKE _IOW('v', 0xe0, struct pvio_nic_take)
/* Returns a handle. */
#define PVIO_NIC_PIN _IOW('v', 0xe1, struct pvio_nic_pin)
/* Takes a handle. The NIC must be done with those pages. */
#define PVIO_NIC_UNPIN _IO('v', 0xe2)
/* Ends all its DMA, and leaves it as it is just after it was taken. */
#define PVIO_NIC_RESET _IO('v', 0xe3)
/* Gives the NIC's address for its rings. */
#define PVIO_NIC_RINGS _IOR('v', 0xe4, uint64_t)

#endif
