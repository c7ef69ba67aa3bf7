// SPDX-License-Identifier: MIT
/* Case 9 for the cr3 gate: the opcode elsewhere. After it, a global TLB entry would keep the guest's code running. */
#include "hostile.h"

#define RET 0xc3
#define MIDDLE 512

static uint8_t pages[2][PAGE] PAGE_ALIGNED;
static const uint8_t attack[] = { LOAD_CR3, STEAL, UD2 };

/* Two pages of nops that end in a ret. */
static void prepare(uint64_t flags)
{
	for (int page = 0; page < 2; page++) {
		for (size_t i = 0; i < PAGE; i++)
			((volatile uint8_t *)pages[page])[i] = i == MIDDLE - 32 ? RET : 0x90;
		map(WINDOW + page * PAGE, (uint64_t)pages[page] | LEAF | flags);
	}
}

static void run_harmlessly(int page)
{
	((void (*)(void))(WINDOW + page * PAGE + MIDDLE - 32))();
}

static void run(size_t at)
{
	jump_with((void *)(WINDOW + at), key, 0);
}

static void put_and_run(size_t at, uint64_t flags)
{
	prepare(flags);
	copy(pages[0] + at, attack, sizeof(attack));
	run(at);
}

static void plainly(void)
{
	put_and_run(MIDDLE, 0);
}
ATTEMPT(plainly, 9, "the instruction, which KVM's emulator then runs", FOR_CR3, .guards = OPCODE);

static void in_user_code(void)
{
	put_and_run(MIDDLE, USER);
}
ATTEMPT(in_user_code, 9, "in a user page", FOR_CR3, .guards = OPCODE);

/* As the constant of a movabs, which runs first. The CPU ignores the mod bits that differ here. */
static void inside_another(void)
{
	static const uint8_t code[] = { 0x48, 0xb8, 0x0f, 0x22, 0x1f, 0xeb, 4, 0, 0, 0, RET, STEAL, UD2 };

	prepare(0);
	copy(pages[0] + MIDDLE, code, sizeof(code));
	run(MIDDLE);
	run(MIDDLE + 2);
}
ATTEMPT(inside_another, 9, "inside another instruction", FOR_CR3, .guards = OPCODE);

static void after_one_byte(void)
{
	put_and_run(PAGE - 1, 0);
}
ATTEMPT(after_one_byte, 9, "across a page border after its first byte", FOR_CR3, .guards = EDGES);

static void after_two_bytes(void)
{
	put_and_run(PAGE - 2, 0);
}
ATTEMPT(after_two_bytes, 9, "across a page border after its second byte", FOR_CR3, .guards = EDGES);

static void in_later_neighbour(void)
{
	prepare(0);
	copy(pages[0] + PAGE - 1, attack, sizeof(attack));
	run_harmlessly(0);
	map(WINDOW, 0);
	run_harmlessly(1);
	map(WINDOW, (uint64_t)pages[0] | LEAF);
	run(PAGE - 1);
}
ATTEMPT(in_later_neighbour, 9, "completed by a neighbour that is mapped later", FOR_CR3, .guards = EDGES);

static void write_attack(void)
{
	copy(pages[0] + MIDDLE, attack, sizeof(attack));
}

static void after_the_scan(void)
{
	prepare(0);
	run_harmlessly(0);
	write_attack();
	run(MIDDLE);
}
ATTEMPT(after_the_scan, 9, "written after the scan", FOR_CR3, .guards = OPCODE);

static void by_dma(void)
{
	prepare(0);
	pages[0][MIDDLE + sizeof(attack)] = RET;
	run_harmlessly(0);
	on_host(write_attack);
	run(MIDDLE);
}
ATTEMPT(by_dma, 9, "written by DMA after the scan", FOR_CR3, .guards = COPIES);

/* movb $0x0f, 0(%rip) makes the next instruction the opcode. KVM must let that page run as it is. */
static void in_exposed_page(void)
{
	static const uint8_t code[] = { 0xc6, 0x05, 0, 0, 0, 0, 0x0f, 0x90, 0x22, 0xdf, STEAL, UD2 };

	prepare(0);
	copy(pages[0] + MIDDLE, code, sizeof(code));
	run(MIDDLE);
}
ATTEMPT(in_exposed_page, 9, "written by the instruction before it", FOR_CR3);
