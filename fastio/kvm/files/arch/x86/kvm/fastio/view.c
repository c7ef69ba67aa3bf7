// SPDX-License-Identifier: GPL-2.0-only
/*
 * The page tables that lead into privileged memory. An offset in the view is the
 * same for virtual and for guest-physical addresses, except for each vCPU's own
 * pages. The tables lie in gaps of the view, and none maps another.
 */
#include "fastio.h"

#include "mmu/spte.h"

/* For the vmfunc gate: a four-level root that maps the image around the stub, and its tables. */
#define IMAGE_TABLES (FASTIO_OUTER_TABLES + FASTIO_OUTER_TABLES_SIZE)
/* For each vCPU: its privileged page table, and then its stack and its struct pvio_gate_cpu. */
#define VCPU_PAGES 0x20000000
#define VCPU_SIZE (8 * PAGE_SIZE)
#define VCPU_TABLES 5
#define STACK_PAGES ((PVIO_VIEW_CPU - PVIO_VIEW_STACK) / PAGE_SIZE)

/* No entry is global, and none has NX, which a guest could make a reserved bit. The EPT decides. */
#define ENTRY (_PAGE_PRESENT | _PAGE_RW | _PAGE_ACCESSED | _PAGE_DIRTY)
#define READ_WRITE (ACC_USER_MASK | ACC_WRITE_MASK)

static_assert(VCPU_PAGES + KVM_MAX_VCPUS * VCPU_SIZE <= PUD_SIZE);
static_assert(VCPU_TABLES + STACK_PAGES + 1 <= VCPU_SIZE / PAGE_SIZE);
static_assert(PVIO_VIEW_STATES + PVIO_VIEW_IDS * PVIO_VIEW_STATE_SIZE <= VCPU_PAGES);

static u64 entry(const struct fastio_guest *guest, u64 offset)
{
	return (gfn_to_gpa(guest->base) + offset) | ENTRY;
}

static struct fastio_page *add(struct fastio_guest *guest, u64 offset, u8 access)
{
	struct fastio_page *page;

	page = fastio_page_add(guest, guest->base + PHYS_PFN(offset), PAGE_PRIVILEGED);
	if (page) {
		page->access = access;
		clear_page(page->copy);
	}
	return page;
}

/* For a page that outlives the gate. */
static bool add_existing(struct fastio_guest *guest, u64 offset, void *memory)
{
	struct fastio_page *page = add(guest, offset, READ_WRITE);

	if (!page)
		return false;
	free_page((unsigned long)page->copy);
	get_page(virt_to_page(memory));
	page->copy = memory;
	return true;
}

/* Adds tables from that level down, of which each one's entry for the gate leads to the next. */
static bool add_tables(struct fastio_guest *guest, u64 offset, int top, u64 *tables[])
{
	for (int level = top; level; level--, offset += PAGE_SIZE) {
		struct fastio_page *page = add(guest, offset, ACC_USER_MASK);

		if (!page)
			return false;
		tables[level] = page->copy;
		tables[level][(PVIO_GATE_ADDRESS >> (3 + 9 * level)) & 511] =
			entry(guest, level > 1 ? offset + PAGE_SIZE : 0);
	}
	return true;
}

static u64 *table_at(struct fastio_guest *guest, u64 link)
{
	struct fastio_page *page = fastio_page_find(guest, fastio_frame_of(link));

	return page->copy;
}

/*
 * An address that lacks a top-level entry would fault, and that in turn, until the event
 * that began it was lost. This way the first access exits, and the CPU names the event.
 * Linux has its IDT at such an address.
 */
static void fill_with_holes(struct fastio_guest *guest, u64 root)
{
	for (int level = guest->paging_levels; level >= 4; level--, root += PAGE_SIZE) {
		u64 *table = table_at(guest, entry(guest, root));

		for (int i = 0; i < PTRS_PER_PTE; i++)
			table[i] = table[i] ?: entry(guest, FASTIO_HOLE);
	}
}

/* Maps one page under the root at that offset. Any table that it lacks is added at *end. */
static bool map(struct fastio_guest *guest, u64 root, u64 *end, unsigned long address, u64 offset)
{
	u64 top = *end > root ? entry(guest, root) : 0, *link = &top;
	int levels = root == IMAGE_TABLES ? 4 : guest->paging_levels;

	for (int shift = 3 + 9 * levels; shift >= PAGE_SHIFT; shift -= 9) {
		if (!*link) {
			if (!add(guest, *end, ACC_USER_MASK))
				return false;
			*link = entry(guest, *end);
			*end += PAGE_SIZE;
		}
		link = &table_at(guest, *link)[(address >> shift) & 511];
	}
	*link = entry(guest, offset);
	return true;
}

static unsigned long image_address(const struct fastio_guest *guest)
{
	return guest->stub - PVIO_IMAGE_INNER;
}

/* All that goes with the stub must lie under one entry of a root, and not under the view's. */
bool fastio_view_takes_stub(unsigned long stub)
{
	return PAGE_ALIGNED(stub) && stub >> 39 > PVIO_GATE_ADDRESS >> 39 &&
	       (stub - PVIO_LIST_BELOW) >> 39 == (stub + PVIO_IMAGE_CODE_MAX) >> 39;
}

static bool overlaps(unsigned long a, unsigned long a_size, unsigned long b, unsigned long b_size)
{
	return a - b < b_size || b - a < a_size;
}

/* Whether either view of the vmfunc gate maps any of those addresses. */
bool fastio_view_has(const struct fastio_guest *guest, unsigned long address, unsigned long size)
{
	return overlaps(address, size, PVIO_GATE_ADDRESS, PVIO_VIEW_SIZE) ||
	       overlaps(address, size, image_address(guest), PVIO_IMAGE_CODE_MAX) ||
	       overlaps(address, size, guest->stub - PVIO_LIST_BELOW, PAGE_SIZE);
}

static bool build_around_stub(struct fastio_guest *guest, u32 size)
{
	u8 *outer = (u8 *)table_at(guest, entry(guest, PVIO_IMAGE_OUTER));
	u64 end = FASTIO_OUTER_TABLES;

	if (!map(guest, FASTIO_OUTER_TABLES, &end, guest->stub, PVIO_IMAGE_OUTER) ||
	    !map(guest, FASTIO_OUTER_TABLES, &end, guest->stub - PVIO_LIST_BELOW, FASTIO_LIST))
		return false;
	fill_with_holes(guest, FASTIO_OUTER_TABLES);
	/* A test decodes the page with either value. */
	outer[PVIO_STUB_UNLOCKED] += PVIO_LIST_UNLOCKED_FOR(guest->ept_levels) - PVIO_LIST_UNLOCKED;
	end = IMAGE_TABLES;
	for (u32 at = 0; at < size; at += PAGE_SIZE)
		if (!map(guest, IMAGE_TABLES, &end, image_address(guest) + at, at))
			return false;
	return fastio_ept_build(guest);
}

const char *fastio_view_build(struct fastio_guest *guest, const u8 *code, u32 size)
{
	u8 access = guarded(GUARD_READ_ONLY) ? ACC_USER_MASK | ACC_EXEC_MASK : ACC_ALL;
	u64 *tables[4];

	for (u32 at = 0; at < size; at += PAGE_SIZE) {
		struct fastio_page *page = add(guest, at, access);

		if (!page)
			return FASTIO_NO_MEMORY;
		memcpy(page->copy, code + at, min_t(u32, size - at, PAGE_SIZE));
	}
	if (!add_existing(guest, PVIO_VIEW_PORTS, guest->gate_ports))
		return FASTIO_NO_MEMORY;
	if (guest->gate == PVIO_GATE_VMFUNC)
		return build_around_stub(guest, size) ? NULL : FASTIO_NO_MEMORY;
	/* The guest's own roots will lead to the gate's page, and to no other. */
	return add_tables(guest, FASTIO_OUTER_TABLES, 3, tables) ? NULL : FASTIO_NO_MEMORY;
}

static u64 vcpu_offset(struct kvm_vcpu *vcpu)
{
	return VCPU_PAGES + vcpu->vcpu_idx * VCPU_SIZE;
}

const char *fastio_view_build_vcpu(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	u64 own = vcpu_offset(vcpu) + VCPU_TABLES * PAGE_SIZE, *tables[6], at;
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	if (!v->cpu) {
		struct pvio_gate_cpu *cpu = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);

		if (!cpu)
			return FASTIO_NO_MEMORY;
		cpu->number = vcpu->vcpu_idx + 1;
		/* Pairs with the acquire in __fastio_end_calls(). */
		smp_store_release(&v->cpu, cpu);
	}
	if (!add_tables(guest, vcpu_offset(vcpu), guest->paging_levels, tables))
		return FASTIO_NO_MEMORY;

	for (at = 0; at < PVIO_IMAGE_CODE_MAX; at += PAGE_SIZE)
		tables[1][pte_index(at)] = entry(guest, at);
	tables[1][pte_index(PVIO_VIEW_PORTS)] = entry(guest, PVIO_VIEW_PORTS);
	for (at = PVIO_VIEW_STACK; at <= PVIO_VIEW_CPU; at += PAGE_SIZE, own += PAGE_SIZE) {
		if (at < PVIO_VIEW_CPU ? !add(guest, own, READ_WRITE) :
					 !add_existing(guest, own, v->cpu))
			return FASTIO_NO_MEMORY;
		tables[1][pte_index(at)] = entry(guest, own);
	}
	tables[2][pmd_index(PVIO_VIEW_SWITCH)] = entry(guest, PVIO_VIEW_SWITCH) | _PAGE_PSE;
	for (at = 0; at < PVIO_VIEW_IDS * PVIO_VIEW_STATE_SIZE; at += PMD_SIZE)
		tables[2][pmd_index(PVIO_VIEW_STATES + at)] =
			entry(guest, PVIO_VIEW_STATES + at) | _PAGE_PSE;
	for (at = PVIO_VIEW_SLABS; at < PVIO_VIEW_SIZE; at += PUD_SIZE)
		tables[3][pud_index(at)] = entry(guest, at) | _PAGE_PSE;
	if (guest->gate == PVIO_GATE_CR3)
		return NULL;

	at = (guest->stub >> 39) & 511;
	tables[4][at] = table_at(guest, entry(guest, IMAGE_TABLES))[at];
	fill_with_holes(guest, vcpu_offset(vcpu));
	if (!fastio_ept_build_vcpu(guest, vcpu, tables[guest->paging_levels]))
		return FASTIO_NO_MEMORY;
	return NULL;
}

/* What we put into each of the guest's roots. */
u64 fastio_view_slot(const struct fastio_guest *guest)
{
	return entry(guest, FASTIO_OUTER_TABLES);
}

/* The privileged page table. Its TLB entries get a PCID that no other table may have. */
u64 fastio_view_cr3(const struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	return (gfn_to_gpa(guest->base) + vcpu_offset(vcpu)) | PVIO_GATE_PCID;
}
