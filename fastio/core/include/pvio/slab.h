/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The slab: the memory that one port shares with the switch. This layout is
 * public and only ever grows. Reserved fields are zero.
 */
#ifndef PVIO_SLAB_H
#define PVIO_SLAB_H

#ifdef __KERNEL__
#include <linux/types.h>
#else
#include <stdint.h>
#endif

#ifdef __cplusplus
#define PVIO_ASSERT(test) static_assert(test, #test)
#else
#define PVIO_ASSERT(test) _Static_assert(test, #test)
#endif

#define PVIO_SLAB_MAGIC 0x6f697670u /* "pvio" */
#define PVIO_SLAB_VERSION 1u
#define PVIO_SLAB_SIZE (16u << 20)

/* A frame's length counts its Ethernet header and no FCS. */
#define PVIO_FRAME_MIN 14u
#define PVIO_FRAME_MAX 65536u
/* Transmit only: a frame that stands for segments may hold the longest IP packet, with tags. */
#define PVIO_GSO_MAX (PVIO_FRAME_MAX + 256u)
/* The most slots that one transmitted frame may take. */
#define PVIO_CHAIN_MAX 64u

/* The frame goes on in the next slot. Transmit only: a received frame is one slot. */
#define PVIO_SLOT_MORE 0x01u
/* The checksum at csum_start + csum_offset is partial, as in virtio's NEEDS_CSUM. */
#define PVIO_SLOT_CSUM 0x02u
/* Insert an 802.1Q tag that holds vlan_tci. Transmit only. */
#define PVIO_SLOT_VLAN 0x04u
/* The frame stands for segments of gso_size payload bytes. Needs PVIO_SLOT_CSUM. */
#define PVIO_SLOT_GSO_MASK 0x30u
#define PVIO_SLOT_GSO_TCP4 0x10u
#define PVIO_SLOT_GSO_TCP6 0x20u
#define PVIO_SLOT_GSO_UDP 0x30u
/* The TCP header has CWR set, which only the first segment may keep. */
#define PVIO_SLOT_GSO_ECN 0x40u

/*
 * Where a frame lies, and which offload work it still needs. In a chain, the
 * first slot's fields after len describe the whole frame.
 */
struct pvio_slot {
	uint32_t offset; /* Where the buffer starts, in bytes from the start of the slab. */
	uint32_t len; /* The buffer's length in bytes. */
	uint8_t flags; /* Any of the SLOT_ flags. */
	uint8_t csum_offset; /* The distance from csum_start to the checksum field. */
	uint16_t csum_start; /* Where the checksummed bytes start in the frame. */
	uint16_t gso_size; /* The payload bytes in each segment. */
	uint16_t vlan_tci; /* The 802.1Q tag to insert. */
};

/*
 * The port owns the slots from head up to tail: empty ones on a transmit ring,
 * full ones on a receive ring. Both count up through all 32 bits, and index i
 * means slot i & (slot_count - 1).
 *
 * A side that is about to sleep stores a non-zero ticket that differs from its
 * last, fences, and looks at the ring once more. The other side moves its
 * index, fences, and rings the doorbell once for each ticket. Only the sleeper
 * clears its word.
 */
struct pvio_slab_ring {
	uint32_t slots_offset;
	uint32_t slot_count; /* a power of two */
	uint32_t buffers_offset; /* transmit: the port's to lay out as it likes */
	uint32_t buffers_size;
	uint32_t reserved0[28];
	uint32_t head; /* the port writes */
	uint32_t reserved1[31];
	uint32_t tail; /* the switch writes */
	uint32_t reserved2[31];
	uint32_t port_sleeps;
	uint32_t reserved3[15];
	uint32_t switch_sleeps;
	uint32_t reserved4[15];
};

struct pvio_slab_queue {
	struct pvio_slab_ring tx;
	struct pvio_slab_ring rx;
};

/* Unfinished frames that a port is willing to receive. Any port may send them. */
#define PVIO_OFFLOAD_CSUM 0x01u
#define PVIO_OFFLOAD_TCP4 0x02u
#define PVIO_OFFLOAD_TCP6 0x04u
#define PVIO_OFFLOAD_UDP 0x08u
#define PVIO_OFFLOAD_ECN 0x10u
#define PVIO_OFFLOAD_ALL 0x1fu

#define PVIO_SLAB_ATTACHED 1u
#define PVIO_SLAB_DELETED 2u /* the port is gone for good */
#define PVIO_SLAB_STOPPED 3u /* the switch is gone; it may come back with a new slab */
#define PVIO_SLAB_STALE 4u /* the rings are another switch's, as after a migration: claim them anew */

/* The rings run only while they are claimed. */
#define PVIO_FEATURE_CLAIM 0x01u

/* At offset 0. The switch writes it and never reads it. */
struct pvio_slab_header {
	uint32_t magic;
	uint32_t version;
	uint32_t size;
	uint32_t epoch; /* changes whenever the rings start afresh */
	uint32_t state;
	uint32_t offloads;
	uint32_t queue_count;
	uint32_t queues_offset; /* of an array of struct pvio_slab_queue */
	uint32_t features; /* later additions will be ones that a port may ignore */
	uint32_t claim_offset; /* these three only with PVIO_FEATURE_CLAIM */
	char name[72]; /* the port's, ending with a zero */
	uint8_t mac[8]; /* six bytes: an address for the port, or zeros */
	uint32_t no_carrier; /* 1 while the port is wired to a peer whose link is down */
	uint32_t reserved[33];
};

/*
 * A virtual machine keeps one slab through reboots and migrations, so it asks
 * for the rings to start afresh. It leaves them alone, fills in run and
 * offloads, stores a request that is neither 0 nor granted, and rings the
 * doorbell. The switch drops all frames, sets a new epoch and new indices,
 * copies request to granted, and interrupts.
 */
struct pvio_slab_claim {
	uint32_t request; /* the port writes these four */
	uint32_t run; /* 0 gives the rings up, and takes the link down */
	uint32_t offloads;
	uint32_t gate; /* 1 if it has registered, and asks to run the syncs itself: see gate.h */
	uint32_t reserved0[12];
	uint32_t granted; /* the switch writes the rest */
	uint32_t gated; /* 1 if it may, and the leader will not */
	uint32_t image_offset; /* a signed body to register, in the slab */
	uint32_t image_size; /* 0 if the port offers no gate */
	uint32_t reserved1[12];
};

PVIO_ASSERT(sizeof(struct pvio_slot) == 16);
PVIO_ASSERT(sizeof(struct pvio_slab_ring) == 512);
PVIO_ASSERT(sizeof(struct pvio_slab_header) == 256);
PVIO_ASSERT(sizeof(struct pvio_slab_claim) == 128);

#endif
