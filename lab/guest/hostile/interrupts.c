// SPDX-License-Identifier: MIT
/* Interrupts that the CPU delivers with no exit: case 5 again, and what they cost with a gate open. */
#include <stdio.h>

#include "hostile.h"

#define INTERRUPTS 200
#define INVALID_OPCODE 6
#define USERS_IO 0x3000

static uint64_t idt[VECTOR + 1][2];
static uint32_t tss[26];
static uint8_t handler_stack[PAGE] PAGE_ALIGNED;
volatile uint32_t taken;
static volatile uint32_t wanted;

void take_interrupt(void);
asm(".text; take_interrupt: push %rax; push %rcx; push %rdx; mov $0x80b, %ecx; xor %eax, %eax;"
    "xor %edx, %edx; wrmsr; incl taken; pop %rdx; pop %rcx; pop %rax; iretq");

static void handle_with(int vector, void (*handler)(void))
{
	struct table_pointer pointer = { sizeof(idt) - 1, (uint64_t)idt };

	set_idt_entry(idt[vector], (uint64_t)handler, 0);
	asm volatile("lidt %0" : : "m"(pointer) : "memory");
	write_msr(APIC_SPURIOUS, 0x1ff);
}

static const char *label;

/* The lab takes the difference between each two lines. */
static void print_exits(void)
{
	FILE *file = fopen("/sys/kernel/debug/kvm/exits", "r");
	long exits;

	/* A real host may have no debugfs. */
	if (!file)
		return;
	if (fscanf(file, "%ld", &exits) == 1)
		printf("@interrupts %s %d %ld\n", label, INTERRUPTS, exits);
	fclose(file);
	fflush(stdout);
}

static void count_exits(const char *name, bool from_other_vcpu)
{
	label = name;
	on_host(print_exits);
	for (uint32_t last = taken + INTERRUPTS, next; (next = taken + 1) <= last;) {
		if (from_other_vcpu)
			wanted = next;
		else
			write_msr(APIC_SELF_IPI, VECTOR);
		while (taken != next)
			;
	}
	on_host(print_exits);
}

static void send_each_that_is_wanted(void)
{
	write_msr(APIC_SPURIOUS, 0x1ff);
	for (uint32_t sent = 0;; write_msr(APIC_COMMAND, VECTOR)) {
		while (wanted == sent)
			;
		sent = wanted;
	}
}

static void open_and_shut(void)
{
	handle_with(VECTOR, take_interrupt);
	count_exits("own:open", false);
	count_exits("posted:open", true);
	check(call_gate(PVIO_GATE_RX) >= 0, "the gate stays open through interrupts outside it");
	hypercall(PVIO_GATE_UNREGISTER, (uint64_t)handle);
	count_exits("own:shut", false);
	count_exits("posted:shut", true);
}
ATTEMPT(open_and_shut, 0, "exits for each interrupt", .second_vcpu = send_each_that_is_wanted);

static void posted_during_calls(void)
{
	handle_with(VECTOR, take_interrupt);
	for (uint32_t i = 1; i <= 10; i++) {
		queue_frames(SINK, 4, PVIO_FRAME_MAX);
		asm volatile("cli");
		wanted = i;
		call_gate(PVIO_GATE_TX);
		while (taken != i)
			;
	}
	check(call_gate(PVIO_GATE_RX) >= 0, "interrupts that are posted during calls come after them");
}
ATTEMPT(posted_during_calls, 5, "posted interrupts, with interrupts off",
	.second_vcpu = send_each_that_is_wanted);

static void posted_inside(void)
{
	load_idt_at(aim_events_at_canary());
	queue_long_call();
	write_msr(APIC_SPURIOUS, 0x1ff);
	entering = true;
	enter_with_flags(INTERRUPT_FLAG);
}

static void post(void)
{
	send_to_first(VECTOR);
}
ATTEMPT(posted_inside, 5, "a posted interrupt, with interrupts on", .second_vcpu = post, .guards = EVENTS);

/* STI holds an interrupt back for one instruction, so it comes just after the VMFUNC. */
static void interrupt_after_vmfunc(void)
{
	static const uint8_t code[] = { 0x31, 0xc0, 0xb9, PVIO_LIST_OUTER, 0, 0, 0, 0xfb, VMFUNC };

	copy(stub_page + PVIO_STUB_IN - sizeof(code), code, sizeof(code));
	asm volatile("cli");
	write_msr(APIC_SELF_IPI, VECTOR);
}

static void await_interrupt(void)
{
	asm volatile("sti");
	for (volatile int i = 0; i < 10000 && !taken; i++)
		;
}

static void virtual_inside(void)
{
	handle_with(VECTOR, take_interrupt);
	interrupt_after_vmfunc();
	check(call_gate(PVIO_GATE_RX) < 0, "a call ends when an interrupt comes inside");
	await_interrupt();
	check(taken == 1, "that interrupt is delivered outside, once");
}
ATTEMPT(virtual_inside, 5, "a virtual interrupt, just after VMFUNC", FOR_VMFUNC);

static void after_program(void)
{
	static const uint8_t nop = 0x90;

	await_interrupt();
	check(taken == 1, "a program's VMFUNC loses no interrupt");
	copy(stub_page + PVIO_STUB_IN - 4, &nop, 1);
	check(call_gate(PVIO_GATE_RX) >= 0, "and leaves the gate open");
	on_host(finish);
}

static void virtual_in_ring_3(void)
{
	uint64_t stack = (uint64_t)handler_stack + PAGE;

	copy(&tss[1], &stack, sizeof(stack));
	load_tss((uint64_t)tss);
	handle_with(VECTOR, take_interrupt);
	handle_with(INVALID_OPCODE, after_program);
	interrupt_after_vmfunc();
	asm volatile("push %0; push $0; push %1; push %2; push %3; iretq"
		     : : "i"(USER_DATA), "i"(USERS_IO | 2), "i"(USER_CS), "r"(gate_site(0)));
}
ATTEMPT(virtual_in_ring_3, 5, "a virtual interrupt, just after a program's VMFUNC", FOR_VMFUNC);
