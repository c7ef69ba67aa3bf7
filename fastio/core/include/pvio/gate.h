/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The gate, as a guest's kernel sees it. Version 1; it only ever grows. */
#ifndef PVIO_GATE_H
#define PVIO_GATE_H

/* A port offers one of these. */
#define PVIO_GATE_CR3 1
#define PVIO_GATE_VMFUNC 2

/*
 * While a cr3 gate is open, KVM owns the entry for this address in each top-level
 * page table, and the guest must leave that entry 0. Linux keeps it for a
 * hypervisor. The word at the address points to the gate.
 */
#define PVIO_GATE_ADDRESS 0xffff800000000000
/* The guest must not load a CR3 with these low 12 bits. */
#define PVIO_GATE_PCID 0xfe7

/*
 * For a vmfunc gate the guest has a page of code of its own, the stub. That runs
 * VMFUNC with EAX 0 and ECX 1, in an instruction that ends at the first offset.
 * The gate comes back at the second, where the stub moves RDX to RAX and returns.
 */
#define PVIO_STUB_IN 0x33d
#define PVIO_STUB_OUT 0x387

/*
 * To call the gate, disable interrupts. Call the stub if this vCPU's key is 0, or
 * else run "call *(PVIO_GATE_ADDRESS)" in one instruction. That, or VMFUNC, faults
 * if the gate has closed. Give it the key in RDI, a port's handle in RSI, and the
 * syncs wanted in RDX. It returns a negative errno or the bits below in RAX, and
 * leaves nothing else of use in any register but RSP.
 *
 * ENODEV: the switch has not granted a gated claim, or the gate has just closed.
 * EBUSY:  another vCPU is in the same sync of that port.
 * EINTR:  KVM cut the call short. Call again.
 */
#define PVIO_GATE_TX 0x01
#define PVIO_GATE_RX 0x02

#define PVIO_GATE_AGAIN 0x02 /* transmit slots are left */
#define PVIO_GATE_RING 0x04 /* the switch has work: ring the doorbell if it sleeps */

/* The most ports, all of one switch, that one VM may register. */
#define PVIO_GATE_PORTS 8

/* KVM's hypercall number. Its first argument is one of the three below. */
#define PVIO_HYPERCALL 0x7076696f
/* Takes the address of a struct pvio_gate_request. Returns a handle, or a negative errno. */
#define PVIO_GATE_REGISTER 1
/* Takes a handle. The gate closes with the last. */
#define PVIO_GATE_UNREGISTER 2
/* Returns the calling vCPU's key. */
#define PVIO_GATE_KEY 3

#define PVIO_IMAGE_FORMAT 1
#define PVIO_IMAGE_CODE_MIN (12 << 10)
#define PVIO_IMAGE_CODE_MAX (120 << 10)
#define PVIO_IMAGE_SIGNATURE_MAX 72

#ifndef __ASSEMBLER__
#include <pvio/slab.h>

struct pvio_gate_request {
	uint32_t version; /* 1 */
	uint32_t image_size;
	uint64_t image; /* guest-physical, as is the next */
	uint64_t slab;
	uint64_t resume; /* where a call that is cut short returns to */
	uint64_t stub; /* above PVIO_GATE_ADDRESS's 512 GiB, and 1 GiB into its own; or 0 */
	uint64_t reserved[3]; /* zeros */
};

/*
 * A body's image starts with this. Its code follows, with the gates in the first
 * pages. A signed image ends with an ECDSA P-256 signature, in DER, of the
 * SHA-256 of all that comes before.
 */
struct pvio_image {
	uint8_t magic[8]; /* "pviobody" */
	uint32_t format;
	uint32_t code_size;
	uint64_t layout; /* identifies both the code and the layout of switch state */
	uint32_t version; /* the signer's, so that a host can refuse older bodies */
	uint32_t reserved[9];
};

PVIO_ASSERT(sizeof(struct pvio_gate_request) == 64);
PVIO_ASSERT(sizeof(struct pvio_image) == 64);
#endif

#endif
