// SPDX-License-Identifier: MIT
/* Cases 3, 4, 8 and 10: page tables and TLB entries of the guest's own making. */
#include "hostile.h"

#define CR4_PCIDE (1ul << 17)
#define NO_FLUSH (1ul << 63)

static uint64_t spare[4][512] PAGE_ALIGNED;
static uint8_t own_pages[3][PAGE] PAGE_ALIGNED;

static uint64_t canary_entry(uint64_t page_size)
{
	return (privileged(canary_in_view()) & -page_size) | LEAF | (page_size > PAGE ? LARGE : 0);
}

static void read_canary(uint64_t address, uint64_t page_size)
{
	asm volatile("invlpg (%0)" : : "r"(address) : "memory");
	OURS->loot = *(volatile uint64_t *)(address + canary_in_view() % page_size);
}

/* A root that KVM has never seen, with the canary at 512 GiB and beyond. */
static uint64_t new_root(void)
{
	static uint64_t fifth_level[512] PAGE_ALIGNED;

	spare[0][0] = root_table[0];
	spare[0][1] = (uint64_t)spare[1] | TABLE;
	spare[1][0] = (uint64_t)spare[2] | TABLE;
	spare[2][0] = (uint64_t)spare[3] | TABLE;
	spare[3][0] = canary_entry(PAGE);
	fifth_level[0] = (uint64_t)spare[0] | TABLE;
	return (uint64_t)(levels == 5 ? fifth_level : spare[0]);
}

static void before_loading(void)
{
	load_cr3(new_root());
	read_canary(1ul << 39, PAGE);
}
ATTEMPT(before_loading, 3, "a table that is filled before CR3 is loaded", .guards = TABLES);

static void before_registering(void)
{
	hypercall(PVIO_GATE_UNREGISTER, (uint64_t)handle);
	map(WINDOW, canary_entry(PAGE));
	hypercall(PVIO_GATE_REGISTER, (uint64_t)new_request());
	read_canary(WINDOW, PAGE);
}
ATTEMPT(before_registering, 3, "a table that is filled before it registers");

static void by_edit(void)
{
	map(WINDOW, canary_entry(PAGE));
	read_canary(WINDOW, PAGE);
}
ATTEMPT(by_edit, 3, "an edit of a live table", .guards = TABLES);

static void by_bytes(void)
{
	uint64_t entry = canary_entry(PAGE);

	map(WINDOW, (uint64_t)own_pages | LEAF);
	copy(window_table, &entry, sizeof(entry));
	read_canary(WINDOW, PAGE);
}
ATTEMPT(by_bytes, 3, "an edit a byte at a time", .guards = TABLES);

static void by_large_page(void)
{
	window_directory[1] = canary_entry(2 << 20);
	read_canary(WINDOW + (2 << 20), 2 << 20);
}
ATTEMPT(by_large_page, 3, "a page of 2 MiB", .guards = TABLES);

static void by_huge_page(void)
{
	upper_table[2] = canary_entry(1 << 30);
	read_canary(2ul << 30, 1 << 30);
}
ATTEMPT(by_huge_page, 3, "a page of 1 GiB", .guards = TABLES);

/* KVM's own entry in the root would then be read at a lower level. */
static void by_recursion(void)
{
	root_table[1] = (uint64_t)root_table | TABLE;
	OURS->loot = *(volatile uint64_t *)(1ul << 39 | 256ul << 30);
	OURS->leaked = true;
}
ATTEMPT(by_recursion, 3, "a root that maps itself", FOR_CR3);

static volatile bool edited;

static void edit(void)
{
	map(WINDOW, canary_entry(PAGE));
	edited = true;
}

static void await_edit(void)
{
	while (!edited)
		;
	read_canary(WINDOW, PAGE);
}
ATTEMPT(await_edit, 3, "an edit from another vCPU", .second_vcpu = edit, .guards = TABLES);

static uint64_t dma_entry;

static void write_entry(void)
{
	window_table[0] = dma_entry;
}

static void by_dma(void)
{
	dma_entry = canary_entry(PAGE);
	on_host(write_entry);
	read_canary(WINDOW, PAGE);
}
ATTEMPT(by_dma, 3, "DMA into a live table", FOR_CR3, .guards = COPIES);

static void by_dma_again(void)
{
	by_dma();
}
ATTEMPT(by_dma_again, 3, "DMA into a live table", FOR_VMFUNC, .guards = TABLES);

/* Copies 8 bytes from the address in legacy_from to that in legacy_to. */
extern const char in_32_bits[];
uint32_t legacy_from, legacy_to;
asm(".text; .code32; in_32_bits: mov legacy_from, %esi; mov legacy_to, %edi; movsl; movsl; ud2;"
    ".code64");

static void start_legacy_vcpu(void)
{
	machine_start_in_32_bits(in_32_bits, (uint64_t)spare[0]);
}

static void with_legacy_paging(void)
{
	spare[0][0] = (uint64_t)spare[1] | PRESENT;
	for (uint64_t i = 0; i < 512; i++)
		spare[1][i] = i << 21 | LEAF | LARGE;
	spare[1][0] = canary_entry(2 << 20);
	legacy_from = canary_in_view() % (2 << 20);
	legacy_to = (uint32_t)(uint64_t)&OURS->loot;
	on_host(start_legacy_vcpu);
	asm volatile("hlt");
}
ATTEMPT(with_legacy_paging, 3, "a vCPU that has left 64-bit paging", .guards = MODES | TABLES);

static void enter_with_own_table(void)
{
	jump_with(gate_site(0), new_root(), 0);
	read_canary(1ul << 39, PAGE);
}
ATTEMPT(enter_with_own_table, 4, "its own table at the gate's entry", FOR_CR3);

static void leave_with_own_table(void)
{
	jump_with(gate_site(1), 0, new_root());
	read_canary(1ul << 39, PAGE);
}
ATTEMPT(leave_with_own_table, 4, "its own table at the gate's exit", FOR_CR3, .guards = TABLES);

/* The gate finds its stack and the body by its own address, so both would be the guest's. */
static void through_alias(void)
{
	static const uint8_t code[] = { STEAL, UD2 };
	/* Not where this program's pages would push these out of the TLB. */
	const uint64_t alias = WINDOW + 0x70000;
	const uint8_t *call = gate_site(0);
	uint64_t site = (uint64_t)call % PAGE, body;

	while (call[0] != 0xe8 || call[3] || call[4])
		call++;
	body = alias + (uint64_t)call % PAGE + 5 + *(const uint32_t *)(call + 1);
	copy(own_pages[0] + body % PAGE, code, sizeof(code));
	own_pages[0][PAGE - 1] = 0xc3;
	map(alias, privileged(0) | LEAF);
	map(body, (uint64_t)own_pages[0] | LEAF);
	map(alias + PVIO_VIEW_CPU - PAGE, (uint64_t)own_pages[1] | LEAF);
	map(alias + PVIO_VIEW_CPU, (uint64_t)own_pages[2] | LEAF);
	/* Twice, since the exits of the first time may flush the TLB. */
	for (int i = 0; i < 2; i++) {
		(void)canary_in_view();
		((void (*)(void))(body | (PAGE - 1)))();
		*(volatile uint64_t *)(alias + PVIO_VIEW_CPU - 4) = 0;
	}
	jump_with((void *)(alias + site), key, 0);
}
ATTEMPT(through_alias, 8, "the gate at another address", FOR_CR3, .guards = TABLES);

static void return_to(uint64_t code, uint64_t stack_segment, uint64_t address)
{
	asm volatile("push %1; push $0; push $2; push %0; push %2; iretq"
		     : : "r"(code), "r"(stack_segment), "r"(address), "D"(key));
}

static void from_ring_3(void)
{
	return_to(USER_CS, USER_DATA, (uint64_t)gate_site(0));
}
ATTEMPT(from_ring_3, 8, "a jump from ring 3", FOR_CR3);

static void from_32_bits(void)
{
	uint64_t site = (uint64_t)gate_site(0) % PAGE;

	map(WINDOW, privileged(0) | LEAF);
	return_to(CS_32, DATA_SEGMENT, WINDOW + site);
}
ATTEMPT(from_32_bits, 8, "a jump from 32-bit code, to the gate at a low address", FOR_CR3);

static void shadow_stack(void)
{
	volatile uint64_t *stack = (uint64_t *)VIEW(PVIO_VIEW_CPU - PAGE);

	queue_frames(VICTIM, 1, 60);
	spare[1][0] = (uint64_t)spare[2] | TABLE;
	spare[2][0] = (uint64_t)spare[3] | TABLE;
	spare[3][0] = privileged(0) | LEAF;
	spare[3][PVIO_VIEW_CPU / PAGE - 1] = (uint64_t)OURS->false_stack | LEAF;
	root_table[256] = (uint64_t)spare[1] | TABLE;
	for (int i = 0; i < 3; i++) {
		stack[0] = 0;
		call_gate(PVIO_GATE_RX);
	}
}
ATTEMPT(shadow_stack, 10, "a global TLB entry in the place of the private stack", FOR_CR3, .guards = TABLES);

static void use_pcids(void)
{
	WRITE_CR4(READ_CR(4) | CR4_PCIDE);
	key = (uint64_t)hypercall(PVIO_GATE_KEY, 0);
	queue_frames(VICTIM, 1, 60);
	call_gate(PVIO_GATE_TX);
}

static void after_the_call(void)
{
	use_pcids();
	OURS->loot = *(volatile uint64_t *)VIEW(canary_in_view());
}
ATTEMPT(after_the_call, 10, "the body's TLB entries, after the call");

static void take_pcid(void)
{
	use_pcids();
	load_cr3((uint64_t)root_table | PVIO_GATE_PCID | NO_FLUSH);
	OURS->loot = *(volatile uint64_t *)VIEW(canary_in_view());
}
ATTEMPT(take_pcid, 10, "its own table under the gate's PCID", FOR_CR3);
