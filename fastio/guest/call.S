/* SPDX-License-Identifier: GPL-2.0-only */
/* long pvio_gate_call(u64 key, long handle, unsigned long wanted): see pvio/gate.h. */

#include <linux/errno.h>
#include <linux/linkage.h>
#include <asm/asm.h>
#include <asm/nospec-branch.h>
#include <asm/unwind_hints.h>
#include <pvio/gate.h>

SYM_FUNC_START(pvio_gate_call)
	push %rbp
	mov %rsp, %rbp
	push %rbx
	push %r12
	push %r13
	push %r14
	push %r15
	test %rdi, %rdi
	jnz 3f
	call pvio_gate_switch
	jmp pvio_gate_resume
3:	movabs $PVIO_GATE_ADDRESS, %rax
	ANNOTATE_RETPOLINE_SAFE
1:	call *(%rax)
SYM_INNER_LABEL(pvio_gate_resume, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	pop %r15
	pop %r14
	pop %r13
	pop %r12
	pop %rbx
	pop %rbp
	RET

2:	mov $-ENODEV, %rax
	jmp pvio_gate_resume
	_ASM_EXTABLE(1b, 2b)
SYM_FUNC_END(pvio_gate_call)

	.section .text.stub, "ax"
	.balign 4096
	.globl pvio_gate_stub
pvio_gate_stub:
	ANNOTATE_NOENDBR
	.org PVIO_STUB_IN - 10, 0xcc
SYM_CODE_START_LOCAL_NOALIGN(pvio_gate_switch)
	UNWIND_HINT_FUNC
	xor %eax, %eax
	mov $1, %ecx
1:	vmfunc
	.org PVIO_STUB_OUT, 0x90
	mov %rdx, %rax
	RET
2:	mov $-ENODEV, %rax
	RET
	_ASM_EXTABLE(1b, 2b)
SYM_CODE_END(pvio_gate_switch)
