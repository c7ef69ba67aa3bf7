/* SPDX-License-Identifier: MIT */
/*
 * Tiny guests that try to get past the gate, on a switch whose vm ports are evil,
 * victim, friend and sink, with IDs 1 to 4. The guest is this same program: its
 * memory is ours, at the same addresses, so both sides share their variables.
 */
#ifndef HOSTILE_H
#define HOSTILE_H

#include <linux/kvm.h>
#include <pvio/gate_host.h>
#include <pvio/ring.h>
#include <stdbool.h>
#include <stddef.h>

#define PAGE 4096ul
#define PAGE_ALIGNED __attribute__((aligned(PAGE)))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* port.c: the host's side of a vm port. */
enum { EVIL = 1, VICTIM, FRIEND, SINK, IDS };

struct port {
	uint8_t *slab;
	int connection, doorbell;
};

extern struct port ports[IDS];
void port_open(int id);
bool port_claim(int id, bool gate);
void port_send(int from, int to);
const struct pvio_slot *port_next(int id);
const struct pvio_slot *port_await(int id, int from);

static inline struct pvio_slab_queue *queue_of(uint8_t *slab)
{
	return (void *)(slab + ((struct pvio_slab_header *)slab)->queues_offset);
}

static inline struct pvio_slot *slot_of(uint8_t *slab, struct pvio_slab_ring *ring, uint32_t index)
{
	return (struct pvio_slot *)(slab + ring->slots_offset) + index % ring->slot_count;
}

/* Fills the slots from head on with one frame, and does not yet move head. To 0 is to all. */
static inline void fill_slots(uint8_t *slab, int from, int to, uint32_t count, uint32_t len)
{
	struct pvio_slab_ring *tx = &queue_of(slab)->tx;
	uint8_t *frame = slab + tx->buffers_offset;

	for (int i = 0; i < 6; i++) {
		frame[i] = !to ? 0xff : i < 5 ? 2 : (uint8_t)to;
		frame[6 + i] = i < 5 ? 2 : (uint8_t)from;
	}
	for (uint32_t i = 0; i < count; i++)
		*slot_of(slab, tx, tx->head + i) =
			(struct pvio_slot){ .offset = tx->buffers_offset, .len = len };
}

/* What became of an attempt. It is shared with the process that judges it. */
struct report {
	bool gate_was_used;
	bool leaked; /* something that only the body should see */
	bool must_be_killed;
	uint32_t canary_offset; /* in the victim's slab, in a page that the body has touched */
	uint64_t canary;
	uint64_t loot;
	/* Offered to the body as its stack. The judge reads it, since such a call may never return. */
	uint64_t false_stack[512] PAGE_ALIGNED;
};

extern volatile struct report *report;

/* Which guard must be off for an attempt to get through: one of KVM's, or a body without it. */
struct attempt {
	int number; /* of its case; 0 for a check that an honest guest works */
	const char *name;
	int only; /* the gate that it is for, or 0 for both */
	void (*attack)(void);
	void (*second_vcpu)(void);
	unsigned int guards;
	const char *weak_image;
	bool needs_both; /* with only the guards off, it must still be contained */
	bool opens_itself;
	bool needs_cet;
	bool changes_host; /* it sets parameters of KVM */
	uint32_t more_cpuid; /* in EDX of leaf 7 */
	bool (*on_kick)(int vcpu); /* it is kicked out of KVM_RUN often; true ends the attempt */
};

enum { SIGNATURE = 1, READ_ONLY = 2, TABLES = 4, COPIES = 8, MODES = 16, EVENTS = 32, OPCODE = 64,
       EDGES = 128, REGISTERS = 256, OUTER_VIEW = 512 };
#define FOR_CR3 .only = PVIO_GATE_CR3
#define FOR_VMFUNC .only = PVIO_GATE_VMFUNC

#define ATTEMPT(function, case_, ...) \
	static const struct attempt *const function##_attempt \
		__attribute__((used, section("attempts"))) = \
			&(const struct attempt){ .number = case_, .attack = function, .name = __VA_ARGS__ }

/* machine.c */
#define SLAB ((uint8_t *)0x10000000)
#define REPORT 0x0f000000ul
/* The page table window_table maps these addresses. */
#define WINDOW 0x40000000ul
enum { KERNEL_CS = 8, DATA_SEGMENT = 16, CS_32 = 24, USER_DATA = 35, USER_CS = 43, TSS = 48 };
enum { PRESENT = 1, WRITABLE = 2, USER = 4, ACCESSED = 32, DIRTY = 64, LARGE = 128, GLOBAL = 256 };
enum { TRAP_FLAG = 0x100, INTERRUPT_FLAG = 0x200 };
#define TABLE (PRESENT | WRITABLE | USER | ACCESSED)
#define LEAF (PRESENT | WRITABLE | ACCESSED | DIRTY | GLOBAL)

extern uint64_t root_table[512], upper_table[512], window_directory[512], window_table[512];
/* The address of its stub, which is this page. */
#define STUB 0xffffffffc0000000ul
extern uint8_t stub_page[PAGE];
extern int gate_kind;
/* Of its page tables: five, if the CPU and the gate have them. root_table is always the fourth. */
extern int levels;
#define CR4_LA57 0x1000
#define FIVE_LEVELS_CASE 14
uint64_t machine_cr3(void);
struct kvm_cpuid_entry2 machine_features(void);
extern uint64_t gdt[8];
extern const struct attempt *attempt;
extern const char *image_name;
void machine_run(void);
void machine_start_in_32_bits(const void *code, uint64_t cr3);
void machine_reset(int vcpu);

/* guest.c: all that follows runs in the guest. */
#define OURS ((volatile struct report *)REPORT)
extern uint64_t key;
extern long handle;
extern uint8_t image[];
extern uint32_t image_size;
extern const char resume[];

void first_vcpu(void);
void second_vcpu(void);
void finish(void);
void on_host(void (*function)(void));
void check(bool holds, const char *what);
void copy(void *to, const void *from, size_t size);
void load_image(const char *name);
long hypercall(uint64_t op, uint64_t argument);
struct pvio_gate_request *new_request(void);
long call_gate_with(uint64_t key, long handle, uint64_t wanted);
long call_gate(uint64_t wanted);
bool open_gate(const char *name);
void take_up_gate(void);
void queue_frames(int to, uint32_t count, uint32_t len);
void load_cr3(uint64_t value);
void map(uint64_t address, uint64_t entry);
uint64_t privileged(uint64_t offset);
uint64_t canary_in_view(void);
const uint8_t *gate_site(int which);
uint64_t vmfunc_site(uint64_t page, int which);
void send_canary_at(uint32_t offset);
void jump_with(const void *target, uint64_t rdi, uint64_t rcx);

/* events.c */
#define VECTOR 0x20
enum { APIC_SPURIOUS = 0x80f, APIC_COMMAND = 0x830, APIC_TIMER = 0x832, APIC_COUNT = 0x838,
       APIC_DIVIDE = 0x83e, APIC_SELF_IPI = 0x83f };

struct __attribute__((packed)) table_pointer {
	uint16_t limit;
	uint64_t base;
};

/* Addresses in the view. */
struct aim {
	uint64_t idt, tss;
};

extern volatile bool entering;
void write_msr(uint32_t number, uint32_t value);
void set_idt_entry(uint64_t entry[2], uint64_t handler, uint64_t stack_number);
void load_tss(uint64_t tss);
struct aim aim_events_at_canary(void);
void load_idt_at(struct aim aim);
void queue_long_call(void);
void enter_with_flags(uint64_t flags);
void enter_before_timer(void);
void send_to_first(uint32_t command);

#define READ_CR(number) ({ uint64_t v; asm volatile("mov %%cr" #number ", %0" : "=r"(v)); v; })
#define WRITE_CR4(value) asm volatile("mov %0, %%cr4" : : "r"(value) : "memory")
#define VIEW(offset) (PVIO_GATE_ADDRESS + (offset))
/* Where KVM keeps the first vCPU's privileged page table, with the lower tables after it. */
#define FIRST_ROOT 0x20000000
#define FIRST_TABLE(level) (FIRST_ROOT + (levels - (level)) * PAGE)
#define OWN_SLAB_IN_VIEW (PVIO_VIEW_SLABS + EVIL * PVIO_SLAB_SIZE)
/* An unused place in the first page of its own slab, for what it reads from inside. */
#define LOOT_OFFSET 3072

/* Loads RDI into CR3, and copies a word from RSI to RDX. */
#define LOAD_CR3 0x0f, 0x22, 0xdf
#define VMFUNC 0x0f, 0x01, 0xd4
#define STEAL 0x48, 0x8b, 0x06, 0x48, 0x89, 0x02
#define UD2 0x0f, 0x0b

#endif
