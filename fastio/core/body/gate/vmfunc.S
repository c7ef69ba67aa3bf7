/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The vmfunc gate. Both pages lie at the stub's address, each in its own view, so
 * each VMFUNC goes on at the same offset of another page.
 *
 * The guest can enter the outer page at any byte with any registers, and the list
 * of views is writable there. So from no byte may it decode to any other access to
 * memory, or to a jump: hence the padding, and offsets whose bytes are all int3 or
 * nop. A test decodes it from every byte.
 */
#include <pvio/gate_host.h>

#define LIST(entry) outer - PVIO_LIST_BELOW + 8 * entry(%rip)
#define INNER_IN 0x363
#define INNER_OUT 0x379

	.macro pad
	clc
	clc
	.endm

	.section .outer, "ax"
outer:
	.org PVIO_STUB_IN, 0xcc
	/* The only way to unlock it leads straight through all that follows. */
	movb $PVIO_LIST_UNLOCKED, LIST(PVIO_LIST_INNER)
	/* This page may run from the TLB, under a CR3 that points into a slab in the next view. */
	mov %cr3, %rax
	pad
	pad
	pad
	cmp LIST(PVIO_LIST_LIMIT), %rax
	/* jb, over the int3 */
	.byte 0x72, 1
	int3
	xor %eax, %eax
	pad
	lea PVIO_LIST_INNER(%rax), %ecx
	pad
	vmfunc

	.org INNER_OUT, 0xcc
	movb $PVIO_LIST_LOCKED, LIST(PVIO_LIST_INNER)
	mov %eax, %ecx
	pad
	vmfunc

	.org PVIO_IMAGE_INNER - PVIO_IMAGE_OUTER, 0xcc
inner:
	.org inner + INNER_IN, 0xcc
	jmp 3f
	.org inner + INNER_OUT - 3, 0xcc
2:	vmfunc

	.org inner + 0x400, 0xcc
3:	movabs $PVIO_GATE_ADDRESS + PVIO_VIEW_CPU, %rax
	mov %rsp, (%rax)
	mov %rax, %rsp
	lea -PVIO_VIEW_CPU(%rax), %rdi
	cld
	call fastio_gate
	mov (%rsp), %rsp
	mov %rax, %rdx
	/* The callee has put back the other registers. */
	.irp register, eax, esi, edi, r8d, r9d, r10d, r11d
	xor %\register, %\register
	.endr
	mov $PVIO_LIST_OUTER, %ecx
	jmp 2b

	.balign 4096, 0xcc
	.section .note.GNU-stack, "", @progbits
