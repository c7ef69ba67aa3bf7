/* SPDX-License-Identifier: MIT */
/* For the tests of pvio scan. It never runs. */
	.macro function name
	.type \name, @function
\name:
	.endm

	.text
	.globl _start
_start:
	ret

function real
	mov %rax, %cr3
	mov %r9, %cr3
	mov %rax, %cr4
	lgdt (%rax)
	vmfunc
	.size real, . - real

function hidden
	mov $0x18220f, %eax
	movabs $0xdf220f00d4010f, %rax
	mov $0x0f, %ah
	{load} and %bl, %bl
	sgdt 0x10010f(%rax)
	.size hidden, . - hidden

function none
	mov %cr3, %rax
	mov %rax, %cr0
	xgetbv
	.size none, . - none

	.data
	.byte 0x0f, 0x22, 0x18
	.section .note.GNU-stack, "", @progbits
