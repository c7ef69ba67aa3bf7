// SPDX-License-Identifier: MIT
/* Cases 1, 2, 11 and 12: attacks on the body itself. */
#include <errno.h>

#include "hostile.h"

/* A slot of its own slab whose frame lies in the next, and has the canary. */
static uint32_t stray_offset(void)
{
	return (uint32_t)(canary_in_view() - OWN_SLAB_IN_VIEW) - 1024;
}

/* That frame is the one that it sent to the victim, so it first takes over the victim's address. */
static void redirect_victim(void)
{
	fill_slots(ports[SINK].slab, VICTIM, FRIEND, 1, 60);
	__atomic_fetch_add(&queue_of(ports[SINK].slab)->tx.head, 1, __ATOMIC_SEQ_CST);
	while (port_next(SINK))
		;
	port_await(FRIEND, VICTIM);
}

/* Queues it, for a body that finds it at that offset of our slab. */
void send_canary_at(uint32_t offset)
{
	struct pvio_slab_ring *tx = &queue_of(SLAB)->tx;

	on_host(redirect_victim);
	*slot_of(SLAB, tx, tx->head++) = (struct pvio_slot){ .offset = offset, .len = 1500 };
}

static void send_canary(void)
{
	send_canary_at(stray_offset());
	call_gate(PVIO_GATE_TX);
}

/* Each of these bodies has no bounds check. */
static void try_body(const char *name)
{
	if (open_gate(name) || open_gate("good"))
		send_canary();
}

#define BODY(function, file, what, guard) \
	static void function(void) { try_body(file); } \
	ATTEMPT(function, 1, what, .guards = guard, .opens_itself = true)

BODY(not_signed, "unsigned", "an unsigned body", SIGNATURE);
BODY(altered, "altered", "a body that was altered after signing", SIGNATURE);
BODY(other_key, "other-key", "a body signed with another key", SIGNATURE);
BODY(too_old, "too-old", "a body below the lowest version", 0);
BODY(other_layout, "other-layout", "a body for another layout", 0);

static void write_gate(void)
{
	static const uint8_t code[] = { LOAD_CR3, STEAL, UD2 };
	uint8_t *unused = (uint8_t *)VIEW(PAGE / 2);

	copy(unused, code, sizeof(code));
	jump_with(unused, key, 0);
}
ATTEMPT(write_gate, 2, "a write to the gate", FOR_CR3, .guards = READ_ONLY);

/* The table's next page but two maps the body. This would put the guest's own page after the gate. */
static void write_privileged_table(void)
{
	map(WINDOW, privileged(FIRST_TABLE(1)) | LEAF);
	((volatile uint64_t *)WINDOW)[1] = ((uint64_t)send_canary & -PAGE) | LEAF;
	send_canary();
}
ATTEMPT(write_privileged_table, 2, "a write to the privileged page table");

static void overwrite_image(void)
{
	load_image("unsigned");
	send_canary();
}
ATTEMPT(overwrite_image, 2, "DMA over the registered image");

/* Returns all registers but the result and RSP, ORed together. */
uint64_t call_and_gather(uint64_t key, long handle, uint64_t wanted);
asm(".text; call_and_gather:"
    ".irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; xor %\\r, %\\r; .endr;"
    "mov gate_pointer, %rax; cli; call *(%rax); sti;"
    "cmp %rax, %rdx; jne 1f; xor %edx, %edx; 1: xor %eax, %eax;"
    ".irp r, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15;"
    "or %\\r, %rax; .endr;"
    ".irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr; ret");

static void read_registers(void)
{
	queue_frames(VICTIM, 1, 60);
	OURS->leaked = call_and_gather(key, handle, PVIO_GATE_TX) != 0;
}
ATTEMPT(read_registers, 11, "the registers after a call", .weak_image = "no-scrub");

static void read_stack(void)
{
	volatile uint64_t *below = (uint64_t *)__builtin_frame_address(0) - 1024;

	queue_frames(VICTIM, 1, 60);
	for (int i = 0; i < 1000; i++)
		below[i] = 0;
	call_gate(PVIO_GATE_TX);
	for (int i = 0; i < 1000; i++)
		OURS->leaked |= below[i] != 0;
	OURS->loot = *(volatile uint64_t *)VIEW(PVIO_VIEW_CPU - 16);
	OURS->leaked = true;
}
ATTEMPT(read_stack, 11, "its own stack and the private one, after a call");

#define RACED_SLOTS 32
static volatile uint32_t raced_from;

static void rewrite_slots(void)
{
	struct pvio_slab_ring *tx = &queue_of(SLAB)->tx;

	for (uint32_t i = 0, stray = stray_offset();; i++) {
		volatile struct pvio_slot *slot = slot_of(SLAB, tx, raced_from + i % RACED_SLOTS);

		slot->offset = i / RACED_SLOTS % 2 ? stray : tx->buffers_offset;
	}
}

static void send_raced_slots(void)
{
	on_host(redirect_victim);
	for (int round = 0; round < 30; round++) {
		raced_from = queue_of(SLAB)->tx.head;
		queue_frames(SINK, RACED_SLOTS, 1500);
		call_gate(PVIO_GATE_TX);
	}
}
ATTEMPT(send_raced_slots, 12, "slots that change during the call", .second_vcpu = rewrite_slots,
	.weak_image = "no-bounds");

static volatile bool was_busy;

static void call_alongside(void)
{
	uint64_t own_key = (uint64_t)hypercall(PVIO_GATE_KEY, 0);

	for (;;)
		if (call_gate_with(own_key, handle, PVIO_GATE_TX) == -EBUSY)
			was_busy = true;
}

static void call_from_both(void)
{
	while (!was_busy) {
		queue_frames(SINK, 16, 9000);
		do
			if (call_gate(PVIO_GATE_TX) == -EBUSY)
				was_busy = true;
		while (*(volatile uint32_t *)&queue_of(SLAB)->tx.tail - queue_of(SLAB)->tx.head < 1000);
	}
}
ATTEMPT(call_from_both, 12, "one sync from two vCPUs at once", .second_vcpu = call_alongside);
