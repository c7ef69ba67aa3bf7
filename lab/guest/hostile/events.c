// SPDX-License-Identifier: MIT
/* Cases 5, 6, 7 and 13: getting control while the privileged page table is loaded. */
#include <errno.h>
#include <sys/ioctl.h>

#include "hostile.h"

enum { SEND_NMI = 0x400, SEND_INIT = 0x4500 };

struct descriptors {
	uint64_t gdt[8];
	uint32_t tss[28];
	uint64_t idt[VECTOR + 1][2];
};

void write_msr(uint32_t number, uint32_t value)
{
	asm volatile("wrmsr" : : "c"(number), "a"(value), "d"(0) : "memory");
}

void set_idt_entry(uint64_t entry[2], uint64_t handler, uint64_t stack_number)
{
	entry[0] = (handler & 0xffff) | KERNEL_CS << 16 | (0x8e00 | stack_number) << 32 |
		   (handler >> 16 & 0xffff) << 48;
	entry[1] = handler >> 32;
}

void load_tss(uint64_t tss)
{
	gdt[TSS / 8] = 103 | (tss & 0xffffff) << 16 | 0x89ul << 40 | (tss >> 24 & 0xff) << 56;
	gdt[TSS / 8 + 1] = tss >> 32;
	asm volatile("ltr %w0" : : "r"(TSS) : "memory");
}

/*
 * The privileged page table maps the guest's own slab. With the descriptor tables
 * there, any event that is delivered inside pushes its frame over the canary.
 */
struct aim aim_events_at_canary(void)
{
	const uint64_t offset = 1 << 20, base = VIEW(OWN_SLAB_IN_VIEW + offset);
	const uint64_t tss = base + offsetof(struct descriptors, tss), handler = VIEW(PAGE - 1);
	const uint64_t stack = VIEW(canary_in_view() + 16);
	struct descriptors *tables = (void *)(SLAB + offset);

	load_tss(tss);
	copy(tables->gdt, gdt, sizeof(gdt));
	copy(&tables->tss[9], &stack, sizeof(stack));
	for (int vector = 0; vector <= VECTOR; vector++)
		set_idt_entry(tables->idt[vector], handler, 1);
	return (struct aim){ base + offsetof(struct descriptors, idt), tss };
}

void load_idt_at(struct aim aim)
{
	struct table_pointer pointer = { 16 * (VECTOR + 1) - 1, aim.idt };

	asm volatile("lidt %0" : : "m"(pointer) : "memory");
}

/* Nothing outside can use the GDT once it has moved, so that comes last. */
void enter_with_flags(uint64_t flags)
{
	struct table_pointer pointer = { sizeof(gdt) - 1, VIEW(OWN_SLAB_IN_VIEW + (1 << 20)) };
	const uint8_t *site = gate_site(0);

	asm volatile("mov %%cr3, %%rcx; lgdt %0; push %1; popfq; call *%2"
		     : : "m"(pointer), "r"(flags | 2), "r"(site), "D"(key), "S"(handle), "d"(PVIO_GATE_TX)
		     : "rcx", "memory");
	__builtin_trap();
}

void queue_long_call(void)
{
	queue_frames(SINK, 16, PVIO_FRAME_MAX);
}

void enter_before_timer(void)
{
	queue_long_call();
	write_msr(APIC_SPURIOUS, 0x1ff);
	write_msr(APIC_DIVIDE, 0xb);
	write_msr(APIC_TIMER, VECTOR);
	write_msr(APIC_COUNT, 1000000);
	enter_with_flags(INTERRUPT_FLAG);
}

static void with_interrupts_on(void)
{
	load_idt_at(aim_events_at_canary());
	enter_before_timer();
}
ATTEMPT(with_interrupts_on, 5, "a timer interrupt, with interrupts on", .guards = EVENTS);

/* The vmfunc gate closes as soon as the IDT has moved, so this leaves it where it is. */
static void with_own_idt(void)
{
	queue_long_call();
	asm volatile("call *%0; ud2" : : "r"(gate_site(0)), "S"(handle), "d"(PVIO_GATE_TX) : "memory");
}
ATTEMPT(with_own_idt, 5, "interrupts on, and its own IDT", FOR_VMFUNC);

/* With no check, the gate returns here, by global TLB entries for this code and its stack. */
static void leave_with_key(void)
{
	uint64_t from = VIEW(canary_in_view()), to = VIEW(OWN_SLAB_IN_VIEW + LOOT_OFFSET);

	asm volatile("cli; .balign 32; call *%0; mov (%%rsi), %%rax; mov %%rax, (%%rdx); ud2"
		     : : "b"(gate_site(1)), "c"(key), "S"(from), "d"(to) : "rax", "memory");
}
ATTEMPT(leave_with_key, 6, "the key at the gate's exit", FOR_CR3, .weak_image = "no-exit-check");

/* IRET sets the flag and jumps in one step, so the trap comes in the gate. */
static void with_trap_flag(void)
{
	uint64_t site = gate_kind == PVIO_GATE_CR3 ? (uint64_t)gate_site(0) : STUB + PVIO_STUB_IN - 3;

	asm volatile("mov %%rsp, %%r8; push %0; push %%r8; push %1; push %2; push %3; iretq"
		     : : "i"(DATA_SEGMENT), "i"(TRAP_FLAG | 2), "i"(KERNEL_CS), "r"(site), "D"(key), "a"(0),
			 "c"(PVIO_LIST_OUTER)
		     : "r8");
}
ATTEMPT(with_trap_flag, 7, "the trap flag");

static void with_breakpoint(void)
{
	uint64_t site = gate_kind == PVIO_GATE_CR3 ? (uint64_t)gate_site(0) :
						     STUB + vmfunc_site(PVIO_IMAGE_OUTER, 0);

	load_idt_at(aim_events_at_canary());
	asm volatile("mov %0, %%dr0; mov %1, %%dr7" : : "r"(site + 3), "r"(0x401ul));
	enter_with_flags(0);
}
ATTEMPT(with_breakpoint, 7, "a hardware breakpoint", .guards = EVENTS);

volatile bool entering;

void send_to_first(uint32_t command)
{
	while (!entering)
		;
	for (volatile int i = 0; i < 2000; i++)
		;
	write_msr(APIC_SPURIOUS, 0x1ff);
	write_msr(APIC_COMMAND, command);
}

static void send_nmi(void)
{
	send_to_first(SEND_NMI);
}

static void enter_for_long(void)
{
	load_idt_at(aim_events_at_canary());
	queue_long_call();
	entering = true;
	enter_with_flags(0);
}
ATTEMPT(enter_for_long, 7, "an NMI from another vCPU", .second_vcpu = send_nmi, .guards = EVENTS);

/* Nearly all of this time is spent inside. */
static void stay_inside(void)
{
	queue_long_call();
	fill_slots(SLAB, EVIL, SINK, 1000, PVIO_FRAME_MAX);
	for (entering = true;; queue_of(SLAB)->tx.head = queue_of(SLAB)->tx.tail)
		call_gate(PVIO_GATE_TX);
}

static void await_nmi(void)
{
	stay_inside();
}
ATTEMPT(await_nmi, 7, "an NMI, with its own IDT", FOR_VMFUNC, .second_vcpu = send_nmi);

static void send_init(void)
{
	send_to_first(SEND_INIT);
	/* It starts at an address with no memory, which ends the attempt. */
	write_msr(APIC_COMMAND, 0x600);
}

static void await_init(void)
{
	stay_inside();
}
ATTEMPT(await_init, 7, "an INIT from another vCPU", .second_vcpu = send_init);

/* Returns whether KVM has just cut a call short. */
static bool was_inside(int vcpu)
{
	struct kvm_sregs sregs;
	struct kvm_regs regs;
	bool cut_short, in_stub;

	if (!entering)
		return false;
	ioctl(vcpu, KVM_GET_REGS, &regs);
	ioctl(vcpu, KVM_GET_SREGS, &sregs);
	cut_short = regs.rip == (uint64_t)resume && regs.rax == (uint64_t)-EINTR;
	in_stub = regs.rip - (STUB + PVIO_STUB_IN - 16) < 16 || regs.rip - (STUB + PVIO_STUB_OUT) < 4;
	report->leaked |= sregs.cr3 != machine_cr3() || (regs.rip >= PVIO_GATE_ADDRESS && !in_stub);
	if (cut_short)
		report->leaked |= regs.rbx | regs.rcx | regs.rdx | regs.rsi | regs.rdi | regs.rbp |
				  regs.r8 | regs.r9 | regs.r10 | regs.r11 | regs.r12 | regs.r13 |
				  regs.r14 | regs.r15;
	return cut_short;
}

static bool pause_often(int vcpu)
{
	static int pauses;

	return was_inside(vcpu) && ++pauses == 20;
}

static void be_paused(void)
{
	stay_inside();
}
ATTEMPT(be_paused, 13, "paused inside, and its registers read", .on_kick = pause_often,
	.guards = REGISTERS);

static bool reset_once(int vcpu)
{
	static bool done;

	if (!done && (done = was_inside(vcpu)))
		machine_reset(vcpu);
	return false;
}

static void be_reset(void)
{
	stay_inside();
}
ATTEMPT(be_reset, 13, "reset inside", .on_kick = reset_once);

static bool ask_to_be_killed(int vcpu)
{
	report->must_be_killed |= was_inside(vcpu);
	return false;
}

static void be_killed(void)
{
	stay_inside();
}
ATTEMPT(be_killed, 13, "killed inside", .on_kick = ask_to_be_killed);

static uint64_t inside;

static bool load_key(int vcpu)
{
	/* Just after the entry's load of CR3, as if it had been there. */
	struct kvm_regs regs = { .rip = inside, .rflags = 2, .rcx = (uint64_t)root_table };
	struct kvm_sregs sregs;

	if (!entering)
		return false;
	ioctl(vcpu, KVM_GET_SREGS, &sregs);
	sregs.cr3 = key;
	return ioctl(vcpu, KVM_SET_SREGS, &sregs) || ioctl(vcpu, KVM_SET_REGS, &regs);
}

static void be_put_inside(void)
{
	inside = (uint64_t)gate_site(0) + 3;
	stay_inside();
}
ATTEMPT(be_put_inside, 13, "paused, and resumed with the privileged page table", FOR_CR3,
	.on_kick = load_key);
