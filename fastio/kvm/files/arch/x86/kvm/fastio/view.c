// SPDX-License-Identifier: GPL-2.0-only
/*
 * The page tables that lead into privileged memory. An offset in the view is the
 * same for virtual and for guest-physical addresses, except for each vCPU's own
 * pages. The tables lie in gaps of the view, and none maps another.
 */
#include "fastio.h"

#include "mmu/spte.h"

/* What the guest's own roots lead to: the gate's page, and no other. */
#define OUTER_TABLES 0x400000
/* For each vCPU: its privileged page table, and then its stack and its struct pvio_gate_cpu. */
#define VCPU_PAGES 0x10000000
#define VCPU_SIZE (8 * PAGE_SIZE)
#define VCPU_TABLES 4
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
		tables[level][level == 4 ? FASTIO_ROOT_SLOT : 0] =
			entry(guest, level > 1 ? offset + PAGE_SIZE : 0);
	}
	return true;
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
	if (!add_tables(guest, OUTER_TABLES, 3, tables) ||
	    !add_existing(guest, PVIO_VIEW_PORTS, guest->gate_ports))
		return FASTIO_NO_MEMORY;
	return NULL;
}

static u64 vcpu_offset(struct kvm_vcpu *vcpu)
{
	return VCPU_PAGES + vcpu->vcpu_idx * VCPU_SIZE;
}

const char *fastio_view_build_vcpu(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	u64 own = vcpu_offset(vcpu) + VCPU_TABLES * PAGE_SIZE, *tables[5], at;
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	if (!v->cpu) {
		struct pvio_gate_cpu *cpu = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);

		if (!cpu)
			return FASTIO_NO_MEMORY;
		cpu->number = vcpu->vcpu_idx + 1;
		/* Pairs with the acquire in __fastio_end_calls(). */
		smp_store_release(&v->cpu, cpu);
	}
	if (!add_tables(guest, vcpu_offset(vcpu), 4, tables))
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
	return NULL;
}

/* What we put into each of the guest's roots. */
u64 fastio_view_slot(const struct fastio_guest *guest)
{
	return entry(guest, OUTER_TABLES);
}

/* The privileged page table. Its TLB entries get a PCID that no other table may have. */
u64 fastio_view_cr3(const struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	return (gfn_to_gpa(guest->base) + vcpu_offset(vcpu)) | PVIO_GATE_PCID;
}
