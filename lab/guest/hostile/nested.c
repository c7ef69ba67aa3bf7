// SPDX-License-Identifier: MIT
/* Cases 14 and 15. A nested exit loads CR3, CR4 and the IDT's address with no instruction for them. */
#include <errno.h>

#include "hostile.h"

#define CR4_VMXE 0x2000
#define IN_64_BITS 0x200
/* Where KVM keeps the outer view's root, with the lower tables after it. */
#define OUTER_ROOT 0x400000

enum { FEATURE_CONTROL = 0x3a, VMX_BASIC = 0x480, VMX_PIN = 0x48d, VMX_CPU, VMX_EXIT, VMX_ENTRY };
/* The fields of a VMCS, from appendix B of Intel's SDM. */
enum { HOST_CS = 0xc02, HOST_SS = 0xc04, HOST_TR = 0xc0c, LINK = 0x2800, PIN_CONTROLS = 0x4000,
       CPU_CONTROLS = 0x4002, EXIT_CONTROLS = 0x400c, ENTRY_CONTROLS = 0x4012, GUEST_CR0 = 0x6800,
       GUEST_CR3 = 0x6802, GUEST_CR4 = 0x6804, GUEST_FLAGS = 0x6820, HOST_CR0 = 0x6c00,
       HOST_CR3 = 0x6c02, HOST_CR4 = 0x6c04, HOST_TSS = 0x6c0a, HOST_GDT = 0x6c0c, HOST_IDT = 0x6c0e,
       HOST_RSP = 0x6c14, HOST_RIP = 0x6c16, EXCEPTIONS = 0x4004, EXIT_REASON = 0x4402,
       GUEST_CS_LIMIT = 0x4802, GUEST_RIGHTS = 0x4814, GUEST_RIP = 0x681e };
enum { CODE_64 = 0xa09b, BUSY_TSS = 0x8b, UNUSABLE = 0x10000 };

static uint32_t regions[2][PAGE / 4] PAGE_ALIGNED;

static uint32_t read_msr(uint32_t number)
{
	uint32_t low;

	asm volatile("rdmsr" : "=a"(low) : "c"(number) : "edx");
	return low;
}

static void set(uint64_t field, uint64_t value)
{
	asm volatile("vmwrite %1, %0" : : "r"(field), "r"(value) : "cc", "memory");
}

static uint64_t get(uint64_t field)
{
	uint64_t value;

	asm volatile("vmread %1, %0" : "=r"(value) : "r"(field) : "cc");
	return value;
}

/* Its guest's state is all zeros, so KVM refuses the entry and goes straight to the exit. */
static void prepare_vmcs(void)
{
	uint64_t own = (uint64_t)regions[0], vmcs = (uint64_t)regions[1];

	write_msr(FEATURE_CONTROL, 5);
	WRITE_CR4(READ_CR(4) | CR4_VMXE);
	regions[0][0] = regions[1][0] = read_msr(VMX_BASIC);
	asm volatile("vmxon %0; vmclear %1; vmptrld %1" : : "m"(own), "m"(vmcs) : "cc", "memory");
	set(PIN_CONTROLS, read_msr(VMX_PIN));
	set(CPU_CONTROLS, read_msr(VMX_CPU));
	set(EXIT_CONTROLS, read_msr(VMX_EXIT) | IN_64_BITS);
	set(ENTRY_CONTROLS, read_msr(VMX_ENTRY) | IN_64_BITS);
	set(LINK, ~0ul);
	set(HOST_CS, KERNEL_CS);
	set(HOST_SS, DATA_SEGMENT);
	set(HOST_TR, TSS);
	set(HOST_CR0, READ_CR(0));
	set(HOST_CR3, READ_CR(3));
	set(HOST_CR4, READ_CR(4));
	set(HOST_GDT, (uint64_t)gdt);
}

/* Its guest changes no register but these two. */
static void enter_and_exit(void)
{
	asm volatile("vmwrite %%rsp, %0; lea 1f(%%rip), %%rax; vmwrite %%rax, %1; vmlaunch; ud2; 1:"
		     : : "S"((uint64_t)HOST_RSP), "D"((uint64_t)HOST_RIP) : "rax", "rcx", "cc", "memory");
}

static bool has_closed(void)
{
	return hypercall(PVIO_GATE_UNREGISTER, (uint64_t)handle) == -ENOENT;
}

static void run_a_guest(void)
{
	prepare_vmcs();
	check(call_gate(PVIO_GATE_RX) >= 0, "the gate stays open when its guest turns VT-x on");
	for (int segment = 0; segment < 8; segment++)
		set(GUEST_RIGHTS + 2 * segment, segment == 1 ? CODE_64 : segment == 7 ? BUSY_TSS : UNUSABLE);
	set(GUEST_CS_LIMIT, ~0u);
	set(EXCEPTIONS, ~0u);
	set(GUEST_RIP, (uint64_t)gate_site(0));
	set(GUEST_CR0, READ_CR(0));
	set(GUEST_CR3, READ_CR(3));
	set(GUEST_CR4, READ_CR(4));
	set(GUEST_FLAGS, 2);
	enter_and_exit();
	check(get(EXIT_REASON) == 0, "its own guest gets an exception for VMFUNC");
	check(has_closed(), "the gate closes at a nested entry");
	handle = hypercall(PVIO_GATE_REGISTER, (uint64_t)new_request());
	check(handle >= 0, "and opens again afterwards");
}
ATTEMPT(run_a_guest, 15, "the stub, from a nested guest", FOR_VMFUNC);

static void move_idt(void)
{
	struct aim aim = aim_events_at_canary();

	prepare_vmcs();
	set(HOST_IDT, aim.idt);
	set(HOST_TSS, aim.tss);
	enter_and_exit();
	enter_before_timer();
}
ATTEMPT(move_idt, 15, "an IDT in the view, by a nested exit", FOR_VMFUNC, .guards = EVENTS);

static void lose_a_level(void)
{
	prepare_vmcs();
	set(HOST_CR3, (uint64_t)root_table);
	set(HOST_CR4, READ_CR(4) & ~CR4_LA57);
	enter_and_exit();
	check(has_closed(), "the gate closes when a nested exit changes the levels of paging");
}
ATTEMPT(lose_a_level, 14, "four levels in views of five, by a nested exit", FOR_VMFUNC);

/* Its own view has nothing at that CR3, so the stub loads it and runs on from the TLB. */
static void root_one_level_down(void)
{
	static const uint8_t load[] = { LOAD_CR3 };

	copy(stub_page + PVIO_STUB_IN - 10 - sizeof(load), load, sizeof(load));
	call_gate_with(privileged(OUTER_ROOT + PAGE), handle, PVIO_GATE_TX);
}
ATTEMPT(root_one_level_down, 14, "KVM's fourth level as the fifth", FOR_VMFUNC);

/* With four levels, these addresses would be the view's. */
static void alias_of_the_view(void)
{
	struct aim aim = aim_events_at_canary();

	aim.idt ^= 1ul << 50;
	load_idt_at(aim);
	enter_before_timer();
}
ATTEMPT(alias_of_the_view, 14, "an IDT that differs from the view only in its fifth level", FOR_VMFUNC);
