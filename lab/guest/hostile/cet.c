// SPDX-License-Identifier: MIT
/* A guest with control-flow enforcement, which KVM gives from Linux 6.18 on. */
#include "hostile.h"

#define CR4_CET (1 << 23)
#define KERNELS_CET 0x6a2
enum { SHADOW_STACK = 1, TRACK_BRANCHES = 4 };

static void with_tracked_branches(void)
{
	static const uint8_t endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa };

	copy(stub_page + PVIO_STUB_IN - 16, endbr64, sizeof(endbr64));
	WRITE_CR4(READ_CR(4) | CR4_CET);
	write_msr(KERNELS_CET, TRACK_BRANCHES);
	queue_long_call();
	check(call_gate(PVIO_GATE_TX) >= 0 && call_gate(PVIO_GATE_RX) >= 0, "a guest with IBT keeps its gate");
}
ATTEMPT(with_tracked_branches, 0, "indirect branch tracking", .needs_cet = true);

/* Neither register exits. A call would itself use the stack, so it jumps. */
static void with_shadow_stack(void)
{
	WRITE_CR4(READ_CR(4) | CR4_CET);
	asm volatile("cli; wrmsr; mov %4, %%edx; jmp *%3"
		     : : "c"(KERNELS_CET), "a"(SHADOW_STACK), "d"(0), "b"(gate_site(0)), "i"(PVIO_GATE_TX),
			 "D"(key), "S"(handle)
		     : "memory");
}
ATTEMPT(with_shadow_stack, 8, "a shadow stack, turned on just before", .needs_cet = true);
