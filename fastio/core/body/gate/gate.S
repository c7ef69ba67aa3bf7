/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The cr3 gate: the one page of the image that the guest's own page tables map. The
 * guest may jump to any byte of it with any registers, so nothing before the first
 * load of CR3 is trusted, and neither is what the second loads. pvio/gate.h has
 * the calling convention.
 */
#include <pvio/gate_host.h>

	.section .gate, "ax"
view:
	.quad gate

gate:
	endbr64
	cli
	mov %cr3, %rcx
	/* So that no jump can put a prefix before the load, and change its register. */
	nop
	mov %rdi, %cr3

	mov %rsp, view + PVIO_VIEW_CPU(%rip)
	lea view + PVIO_VIEW_CPU(%rip), %rsp
	cld
	/* The way back keeps the TLB if the way in did. */
	shr $63, %rdi
	shl $63, %rdi
	or %rdi, %rcx
	push %rcx
	push %rcx
	lea view(%rip), %rdi
	call fastio_gate
	pop %rcx

	.irp register, edx, ebx, ebp, esi, edi, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
	xor %\register, %\register
	.endr
	mov view + PVIO_VIEW_CPU(%rip), %rsp
	nop
	mov %rcx, %cr3

	/* Only the privileged page table has this PCID. */
	and $0xfff, %ecx
	cmp $PVIO_GATE_PCID, %ecx
	je 1f
	xor %ecx, %ecx
	lfence
	ret

	/* KVM closes the gate at any hypercall from this page. */
1:	vmcall
	ud2

	.balign 4096, 0xcc
	.section .note.GNU-stack, "", @progbits
