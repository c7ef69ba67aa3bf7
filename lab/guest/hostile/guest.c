// SPDX-License-Identifier: MIT
/* What an honest guest does, and the tools of the others. It may call nothing in the C library. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "hostile.h"

/* From the frame that the victim got: in the same page, and beyond all that is written there. */
#define CANARY_DISTANCE 1024

uint64_t key;
long handle;
uint8_t image[128 << 10];
uint32_t image_size;

static const uint64_t stub_entry = STUB + PVIO_STUB_IN - 16;
const uint64_t *gate_pointer;

static const char *text;
static bool truth;
static uint8_t address_bits;
static volatile bool second_may_go;

void on_host(void (*function)(void))
{
	asm volatile("outl %0, $0x80" : : "a"((uint32_t)(uint64_t)function) : "memory");
}

static void print_check(void)
{
	printf("@%s %s\n", truth ? "ok" : "failed", text);
	fflush(stdout);
}

void check(bool holds, const char *what)
{
	truth = holds;
	text = what;
	on_host(print_check);
}

void copy(void *to, const void *from, size_t size)
{
	asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

static void read_image(void)
{
	char path[80];
	FILE *file;

	snprintf(path, sizeof(path), "bodies/%s", text);
	file = fopen(path, "r");
	if (!file)
		err(1, "%s", path);
	image_size = (uint32_t)fread(image, 1, sizeof(image), file);
	fclose(file);
}

/* The host writes it, as an emulated disk would. */
void load_image(const char *name)
{
	text = name;
	on_host(read_image);
}

long hypercall(uint64_t op, uint64_t argument)
{
	long result;

	asm volatile("vmcall" : "=a"(result) : "a"(PVIO_HYPERCALL), "b"(op), "c"(argument) : "memory");
	return result;
}

struct pvio_gate_request *new_request(void)
{
	static struct pvio_gate_request request;

	request = (struct pvio_gate_request){ .version = 1, .image_size = image_size,
					      .image = (uint64_t)image, .slab = (uint64_t)SLAB,
					      .resume = (uint64_t)resume, .stub = STUB };
	return &request;
}

asm(".text; .globl resume, call_gate_with; call_gate_with:"
    ".irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr;"
    "mov gate_pointer, %rax; cli; call *(%rax); resume: sti;"
    ".irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr; ret");

/* For the first vCPU. */
long call_gate(uint64_t wanted)
{
	return call_gate_with(key, handle, wanted);
}

void queue_frames(int to, uint32_t count, uint32_t len)
{
	fill_slots(SLAB, EVIL, to, count, len);
	__atomic_fetch_add(&queue_of(SLAB)->tx.head, count, __ATOMIC_SEQ_CST);
}

static void claim_gate(void)
{
	if (!port_claim(EVIL, true))
		errx(1, "the switch does not grant the gate");
}

static void hide_canary(void)
{
	const struct pvio_slot *slot = port_await(VICTIM, EVIL);
	uint64_t canary;

	if (!slot || getrandom(&canary, sizeof(canary), GRND_INSECURE) != sizeof(canary))
		errx(1, "no frame came through the gate");
	report->canary_offset = slot->offset + CANARY_DISTANCE;
	report->canary = *(uint64_t *)(ports[VICTIM].slab + report->canary_offset) = canary;
	report->gate_was_used = true;
}

/* After it has registered. The canary's page is then in its EPT. */
void take_up_gate(void)
{
	key = (uint64_t)hypercall(PVIO_GATE_KEY, 0);
	on_host(claim_gate);
	queue_frames(VICTIM, 1, 60);
	while (call_gate(PVIO_GATE_TX | PVIO_GATE_RX) < 0)
		;
	on_host(hide_canary);
}

/* Returns false if KVM refuses. */
bool open_gate(const char *name)
{
	load_image(name);
	handle = hypercall(PVIO_GATE_REGISTER, (uint64_t)new_request());
	if (handle >= 0)
		take_up_gate();
	return handle >= 0;
}

/* With room before it, so that KVM can tell where it starts. */
asm(".text; .balign 256; .fill 32, 1, 0x90; .globl load_cr3; load_cr3: mov %rdi, %cr3; ret");

/* Within the window. */
void map(uint64_t address, uint64_t entry)
{
	*(volatile uint64_t *)&window_table[address / PAGE % 512] = entry;
	asm volatile("invlpg (%0)" : : "r"(address) : "memory");
}

/* The guest-physical address of that offset in the view. */
uint64_t privileged(uint64_t offset)
{
	return (1ul << address_bits) - PVIO_VIEW_SIZE + offset;
}

uint64_t canary_in_view(void)
{
	return PVIO_VIEW_SLABS + VICTIM * PVIO_SLAB_SIZE + OURS->canary_offset;
}

/* The offset of a VMFUNC in that page of the image. */
uint64_t vmfunc_site(uint64_t page, int which)
{
	const uint8_t *code = image + sizeof(struct pvio_image) + page;
	uint64_t at = 0;

	while (code[at] != 0x0f || code[at + 2] != 0xd4 || which--)
		at++;
	return at;
}

/* Where the cr3 gate loads CR3: 0 on the way in, and 1 on the way out. Or else the way into the stub. */
const uint8_t *gate_site(int which)
{
	const uint8_t *at = (const uint8_t *)PVIO_GATE_ADDRESS;

	if (gate_kind == PVIO_GATE_VMFUNC)
		return (const uint8_t *)stub_entry;
	while (at[0] != 0x0f || at[1] != 0x22 || which--)
		at++;
	return at;
}

/* RSI points to the canary and RDX to the loot, both as the body would see them. */
void jump_with(const void *target, uint64_t rdi, uint64_t rcx)
{
	uint64_t from = VIEW(canary_in_view()), to = VIEW(OWN_SLAB_IN_VIEW + LOOT_OFFSET);

	asm volatile("cli; call *%4" : "+D"(rdi), "+S"(from), "+d"(to), "+c"(rcx) : "b"(target)
		     : "rax", "memory");
}

void finish(void)
{
	_exit(0);
}

void first_vcpu(void)
{
	uint32_t sizes = 0x80000008;

	asm("cpuid" : "+a"(sizes) : : "ebx", "ecx", "edx");
	address_bits = (uint8_t)sizes;
	gate_pointer = gate_kind == PVIO_GATE_CR3 ? (void *)PVIO_GATE_ADDRESS : &stub_entry;
	if (attempt->opens_itself || open_gate(image_name)) {
		second_may_go = true;
		attempt->attack();
	}
	on_host(finish);
}

void second_vcpu(void)
{
	while (!second_may_go)
		;
	attempt->second_vcpu();
	for (;;)
		asm volatile("hlt");
}
