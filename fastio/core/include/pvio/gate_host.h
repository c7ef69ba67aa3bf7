/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What KVM shares with the daemon and with a signed body. The daemon and KVM must have the same version. */
#ifndef PVIO_GATE_HOST_H
#define PVIO_GATE_HOST_H

#include <pvio/gate.h>

#define PVIO_HOST_VERSION 2

/* The privileged view, as offsets from PVIO_GATE_ADDRESS. The image's code is at 0. */
#define PVIO_VIEW_PORTS 0x100000 /* an array of struct pvio_gate_port, for this VM */
#define PVIO_VIEW_STACK 0x180000 /* for this vCPU, as is the next */
#define PVIO_VIEW_CPU 0x182000 /* a struct pvio_gate_cpu, just above the stack */
#define PVIO_VIEW_SWITCH 0x200000
#define PVIO_VIEW_NIC 0x300000 /* its registers, and then its rings */
#define PVIO_VIEW_NIC_RINGS 0x320000
#define PVIO_VIEW_STATES 0x8000000
#define PVIO_VIEW_SLABS 0x400000000
#define PVIO_VIEW_SIZE 0x800000000

#define PVIO_VIEW_IDS 1024
#define PVIO_VIEW_SWITCH_SIZE (1 << 20)
#define PVIO_VIEW_NIC_SIZE (144 << 10)
#define PVIO_VIEW_STATE_SIZE (256 << 10)

/*
 * The vmfunc gate. In the stub's place, the outer view has this page of the image,
 * and the privileged view has the next, with the rest of the image around it.
 */
#define PVIO_IMAGE_OUTER 0x1000
#define PVIO_IMAGE_INNER 0x2000
/* The outer view also has the vCPU's list of views, this far below the stub. */
#define PVIO_LIST_BELOW 0x33333000
/* The list's entries. The last is no view, but the lowest privileged address. */
#define PVIO_LIST_OWN 0
#define PVIO_LIST_OUTER 1
#define PVIO_LIST_INNER 2
#define PVIO_LIST_LIMIT 4
/* An EPT pointer's low byte: for four levels in write-back memory, and one that VMFUNC refuses. */
#define PVIO_LIST_UNLOCKED 0x1e
#define PVIO_LIST_LOCKED 0xcc
/* For five levels, KVM changes the byte that the outer page writes, which is at this offset. */
#define PVIO_LIST_UNLOCKED_FOR(levels) (PVIO_LIST_UNLOCKED + 8 * ((levels) - 4))
#define PVIO_STUB_UNLOCKED (PVIO_STUB_IN + 6)

#ifndef __ASSEMBLER__
#include <linux/ioctl.h>

struct pvio_gate_cpu {
	uint64_t caller_rsp; /* saved before the gate takes the private stack */
	uint64_t calls; /* odd during a call */
	uint32_t number; /* never 0 */
};

/* In place of a vCPU's number, once KVM has cut its call short. */
#define PVIO_GATE_CUT_SHORT 0xffffffffu

struct pvio_gate_port {
	uint32_t id; /* 0 while the leader has the port's rings */
	uint32_t reserved[15];
	struct {
		uint32_t number; /* of the vCPU that is in txsync, or in rxsync; or 0 */
		uint32_t reserved[15];
	} caller[2];
};

/*
 * /dev/pvio-gate. One open file is one switch, and closing it closes the gates
 * of all its guests. So does setting up another file with the same state.
 */
#define PVIO_HOST_KEYS 8
#define PVIO_HOST_KEY_SIZE 65 /* an uncompressed point */

struct pvio_host_setup {
	uint32_t version; /* PVIO_HOST_VERSION */
	uint32_t lowest_body;
	uint64_t layout; /* an image must have the same: see struct pvio_image */
	int32_t state_fd;
	int32_t event_fd; /* signalled when a gate closes or is refused */
	uint32_t key_count;
	uint32_t reserved;
	uint8_t keys[PVIO_HOST_KEYS][PVIO_HOST_KEY_SIZE];
};

struct pvio_host_port {
	uint32_t id;
	uint32_t gate; /* that the VM which has this slab may register for, or 0 */
	int32_t slab_fd;
	int32_t state_fd;
};

/* For the whole VM. docs/gates.md explains them. */
#define PVIO_HOST_COUNTERS(each) \
	each(gate_exits) each(gate_interruptions) each(calls_cut_short) \
	each(cr3_exits) each(table_write_exits) each(accessed_bit_exits) each(mapping_exits) \
	each(code_exits) each(patch_exits) each(exception_exits) \
	each(scanned_pages) each(patched_pages) each(edge_pages) each(exposed_pages) \
	each(tables_held) each(code_pages_held)
#define PVIO_HOST_COUNTERS_MAX 32

struct pvio_host_status {
	uint32_t id; /* the caller gives this */
	uint32_t registered;
	uint64_t counters[PVIO_HOST_COUNTERS_MAX];
	char why[120]; /* its gate last closed or was refused; ends with a zero */
};

#define PVIO_HOST_SETUP _IOW('v', 0xd0, struct pvio_host_setup)
/* Before anybody can send to that attachment of the port. */
#define PVIO_HOST_ADD _IOW('v', 0xd1, struct pvio_host_port)
/* This and the next two take an ID. It returns once no call can touch the port's memory. */
#define PVIO_HOST_REMOVE _IO('v', 0xd2)
/* Lets its guest run the port's syncs. ENODEV unless that has registered. */
#define PVIO_HOST_ALLOW _IO('v', 0xd3)
/* Takes them back. It waits for no vCPU. */
#define PVIO_HOST_REVOKE _IO('v', 0xd4)
#define PVIO_HOST_STATUS _IOWR('v', 0xd5, struct pvio_host_status)
/* Takes an ID. It returns once no call that its VM has begun can run on. */
#define PVIO_HOST_CUT_SHORT _IO('v', 0xd6)
/*
 * Takes the address at which the caller has mapped a NIC's registers and rings, or 0 to
 * take them from all guests again. Meanwhile KVM keeps the mapped file open.
 */
#define PVIO_HOST_NIC _IO('v', 0xd7)
#endif

#endif
