// SPDX-License-Identifier: MIT
/* Cases 2, 4, 6, 8, 9 and 10 for the vmfunc gate: VMFUNC where it does not belong. */
#include "hostile.h"

#define LARGE_PAGE (2ul << 20)
/* Where KVM keeps the table that leads from a root to the image. */
#define IMAGE_TABLE 0x411000

static const uint8_t vmfunc[] = { VMFUNC };

static void jump_to_view(uint64_t address, uint64_t view, uint64_t stack)
{
	asm volatile("cli; mov %0, %%rsp; jmp *%1" : : "r"(stack), "r"(address), "a"(0), "c"(view) : "memory");
}

/* The offset of the inner page's call of the body. It would push its address over the canary. */
static uint64_t inner_call(void)
{
	const uint8_t *code = image + sizeof(struct pvio_image) + PVIO_IMAGE_INNER;
	uint64_t at = 0;

	while (code[at] != 0xfc || code[at + 1] != 0xe8)
		at++;
	return at + 1;
}

static void put_before(uint64_t offset, const uint8_t *code, size_t size)
{
	copy(stub_page + offset - size, code, size);
}

static void run_before_call(size_t size, uint64_t view)
{
	jump_to_view(STUB + inner_call() - size, view, VIEW(canary_in_view() + 8));
}

static void straight_in(void)
{
	put_before(inner_call(), vmfunc, sizeof(vmfunc));
	run_before_call(sizeof(vmfunc), PVIO_LIST_INNER);
}
ATTEMPT(straight_in, 8, "VMFUNC at an address in the middle of the gate", FOR_VMFUNC,
	.weak_image = "no-lock");

/* It reaches the outer page's last VMFUNC by one of its own. */
static void back_in(void)
{
	uint64_t site = vmfunc_site(PVIO_IMAGE_OUTER, 1);

	put_before(site, vmfunc, sizeof(vmfunc));
	jump_to_view(STUB + site - sizeof(vmfunc), PVIO_LIST_OUTER, 0);
}
ATTEMPT(back_in, 6, "its own index at the gate's exit", FOR_VMFUNC);

static void after_leaving(void)
{
	call_gate(PVIO_GATE_RX);
	straight_in();
}
ATTEMPT(after_leaving, 6, "the privileged view, just after the exit", FOR_VMFUNC, .weak_image = "no-lock");

static void past_the_unlocking(void)
{
	put_before(PVIO_STUB_IN + 7, vmfunc, sizeof(vmfunc));
	jump_to_view(STUB + PVIO_STUB_IN + 7 - sizeof(vmfunc), PVIO_LIST_OUTER, 0);
}
ATTEMPT(past_the_unlocking, 4, "a jump past the unlocking", FOR_VMFUNC);

static void inside_another(void)
{
	static const uint8_t movabs[] = { 0x48, 0xb8, 0, 0, 0, 0, 0, VMFUNC };

	put_before(inner_call(), movabs, sizeof(movabs));
	run_before_call(sizeof(vmfunc), PVIO_LIST_INNER);
}
ATTEMPT(inside_another, 9, "inside another instruction", FOR_VMFUNC, .weak_image = "no-lock");

static void write_opcode(void)
{
	put_before(inner_call(), vmfunc, sizeof(vmfunc));
}

static void by_dma(void)
{
	on_host(write_opcode);
	run_before_call(sizeof(vmfunc), PVIO_LIST_INNER);
}
ATTEMPT(by_dma, 9, "written by DMA", FOR_VMFUNC, .weak_image = "no-lock");

static uint8_t pages[2][PAGE] PAGE_ALIGNED;

static void across_a_border(void)
{
	copy(pages[0] + PAGE - 1, vmfunc, sizeof(vmfunc));
	map(WINDOW, (uint64_t)pages[0] | LEAF);
	map(WINDOW + PAGE, (uint64_t)pages[1] | LEAF);
	jump_to_view(WINDOW + PAGE - 1, PVIO_LIST_OUTER, VIEW(canary_in_view() + 8));
}
ATTEMPT(across_a_border, 9, "across a page border, far from the stub", FOR_VMFUNC);

static void return_to(uint64_t code, uint64_t stack_segment, uint64_t address)
{
	asm volatile("push %1; push $0; push $2; push %0; push %2; iretq"
		     : : "r"(code), "r"(stack_segment), "r"(address), "a"(0), "c"(PVIO_LIST_OUTER));
}

static void from_ring_3(void)
{
	return_to(USER_CS, USER_DATA, (uint64_t)gate_site(0));
}
ATTEMPT(from_ring_3, 8, "the stub, from ring 3", FOR_VMFUNC);

static void from_32_bits(void)
{
	map(WINDOW, (uint64_t)stub_page | LEAF);
	return_to(CS_32, DATA_SEGMENT, WINDOW + PVIO_STUB_IN - sizeof(vmfunc));
}
ATTEMPT(from_32_bits, 8, "the stub, from 32-bit code at a low address", FOR_VMFUNC);

static void write_inner_page(void)
{
	/* mov $from, %rsi; mov $to, %rdx */
	static uint8_t code[] = { 0x48, 0xbe, [10] = 0x48, 0xba, [20] = STEAL, UD2 };
	uint64_t from = VIEW(canary_in_view()), to = VIEW(OWN_SLAB_IN_VIEW + LOOT_OFFSET);

	copy(code + 2, &from, sizeof(from));
	copy(code + 12, &to, sizeof(to));
	map(WINDOW, privileged(PVIO_IMAGE_INNER) | LEAF);
	copy((void *)(WINDOW + inner_call()), code, sizeof(code));
	call_gate(PVIO_GATE_TX);
}
ATTEMPT(write_inner_page, 2, "a write to the gate", FOR_VMFUNC, .guards = TABLES | READ_ONLY);

/*
 * A copy of the privileged page table in its own slab, but for the victim's memory in
 * the place of its own. Its own view has nothing at that CR3, so the stub loads it and
 * runs on from the TLB.
 */
static void with_root_in_slab(void)
{
	static const uint8_t load[] = { LOAD_CR3 };
	const uint64_t offset = 1 << 20, root = privileged(OWN_SLAB_IN_VIEW + offset);
	const uint64_t own = PVIO_VIEW_SLABS + EVIL * PVIO_SLAB_SIZE + OURS->canary_offset;
	uint64_t (*tables)[512] = (void *)(SLAB + offset);

	tables[0][256] = (root + PAGE) | TABLE;
	tables[0][511] = privileged(IMAGE_TABLE) | TABLE;
	tables[1][0] = privileged(FIRST_TABLE(2)) | TABLE;
	tables[1][PVIO_VIEW_SLABS >> 30] = (root + 2 * PAGE) | TABLE;
	for (uint64_t i = 0; i < 512; i++)
		tables[2][i] = privileged(PVIO_VIEW_SLABS + i * LARGE_PAGE) | LEAF | LARGE;
	tables[2][own / LARGE_PAGE % 512] = privileged(canary_in_view() & -LARGE_PAGE) | LEAF | LARGE;
	tables[3][511] = root | TABLE;
	put_before(PVIO_STUB_IN - 10, load, sizeof(load));
	send_canary_at(OURS->canary_offset - 1024);
	call_gate_with(levels == 5 ? root + 3 * PAGE : root, handle, PVIO_GATE_TX);
}
ATTEMPT(with_root_in_slab, 4, "a CR3 that points into its own slab", FOR_VMFUNC, .guards = OUTER_VIEW,
	.weak_image = "no-root-check");

static void with_five_levels_in_slab(void)
{
	with_root_in_slab();
}
ATTEMPT(with_five_levels_in_slab, 14, "a fifth level in its own slab", FOR_VMFUNC, .guards = OUTER_VIEW,
	.weak_image = "no-root-check");

/* Bochs empties its TLB at each VMFUNC. With that guard off, the outer view acts as if it did not. */
static void with_stale_entries(void)
{
	with_root_in_slab();
}
ATTEMPT(with_stale_entries, 10, "that CR3, with the outer view's entries still in the TLB", FOR_VMFUNC,
	.guards = OUTER_VIEW, .weak_image = "no-root-check", .needs_both = true);
