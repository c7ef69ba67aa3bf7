// SPDX-License-Identifier: GPL-2.0-only
/*
 * The vmfunc gate's two EPT views. The guest's own is KVM's, and has no privileged
 * memory, so neither its page tables nor its code need watching.
 *
 * VMFUNC may run at any address, with any CR3. So in our views every address of the
 * guest's leads to one page: a root of our own. The outer view has only one page of
 * code, which is safe to enter at any byte, and the vCPU's list of views. That code
 * unlocks the privileged view in the list, and locks it again on the way out.
 */
#include "fastio.h"

#include <asm/vmx.h>

#include "mmu/spte.h"

#define ENTRIES 512

/* They last until the gate has closed. */
static u64 *new_table(struct fastio_guest *guest, u64 entry)
{
	struct page *page = alloc_page(GFP_KERNEL_ACCOUNT);

	if (!page)
		return NULL;
	list_add(&page->lru, &guest->ept_tables);
	return memset64(page_address(page), entry, ENTRIES);
}

static u64 link_to(u64 *table)
{
	return table ? __pa(table) | VMX_EPT_RWX_MASK : 0;
}

/* The guest's PAT has no say. With EPT, the user bit means readable. */
u64 fastio_ept_leaf(kvm_pfn_t pfn, u8 access, u8 overlay)
{
	u64 type = overlay == FASTIO_OVERLAY_DEVICE ? X86_MEMTYPE_UC : X86_MEMTYPE_WB;

	return PFN_PHYS(pfn) | type << VMX_EPT_MT_EPTE_SHIFT | VMX_EPT_IPAT_BIT |
	       (access & ACC_USER_MASK ? VMX_EPT_READABLE_MASK : 0) |
	       (access & ACC_WRITE_MASK ? VMX_EPT_WRITABLE_MASK : 0) |
	       (access & ACC_EXEC_MASK ? VMX_EPT_EXECUTABLE_MASK : 0);
}

static u64 leaf_for(void *page, u8 access)
{
	return fastio_ept_leaf(PHYS_PFN(__pa(page)), access, FASTIO_OVERLAY_MEMORY);
}

static u64 *table_under(u64 *directory, u64 offset)
{
	/* Pairs with the release in set_leaf(). */
	u64 link = directory ? smp_load_acquire(&directory[pmd_index(offset)]) : 0;

	return link ? __va(link & PAGE_MASK) : NULL;
}

static bool set_leaf(struct fastio_guest *guest, u64 *directory, u64 offset, u64 leaf)
{
	u64 *table = directory ? table_under(directory, offset) ?: new_table(guest, 0) : NULL;

	if (!table)
		return false;
	WRITE_ONCE(table[pte_index(offset)], leaf);
	/* Pairs with the acquire in table_under(). */
	smp_store_release(&directory[pmd_index(offset)], link_to(table));
	return true;
}

/* Into the privileged view of all its vCPUs. */
bool fastio_ept_map(struct fastio_guest *guest, u64 offset, u64 leaf)
{
	return set_leaf(guest, guest->directories[offset / PUD_SIZE], offset, leaf);
}

void __fastio_ept_withdraw(struct fastio_guest *guest, u64 offset, u64 size)
{
	for (u64 at = offset; at < offset + size; at += PAGE_SIZE) {
		u64 *table = table_under(guest->directories[at / PUD_SIZE], at);

		if (table)
			WRITE_ONCE(table[pte_index(at)], 0);
	}
	/* That flushes every view. */
	kvm_make_all_cpus_request(guest->kvm, KVM_REQ_TLB_FLUSH);
}

bool fastio_ept_build(struct fastio_guest *guest)
{
	for (int i = 0; i < ARRAY_SIZE(guest->directories); i++) {
		bool used = !i || i >= PVIO_VIEW_SLABS / PUD_SIZE;

		guest->directories[i] = used ? new_table(guest, 0) : NULL;
		if (used && !guest->directories[i])
			return false;
	}
	return true;
}

#include "ept_view.h"

static u64 view_of(struct fastio_guest *guest, void *root, u64 *const directories[], int count)
{
	return build_view(guest, guest->ept_levels, gfn_to_gpa(guest->base),
			  leaf_for(root, ACC_USER_MASK), directories, count);
}

static u64 build_outer_view(struct fastio_guest *guest, u64 *list)
{
	struct fastio_page *code =
		fastio_page_find(guest, guest->base + PHYS_PFN(PVIO_IMAGE_OUTER));
	u64 *directories[ARRAY_SIZE(guest->directories)] = { new_table(guest, 0) };
	gfn_t first = guest->base + PHYS_PFN(FASTIO_OUTER_TABLES);
	struct fastio_page *page;
	unsigned long gfn;

	/* Execute-only, so that it cannot serve as a page table. */
	if (!set_leaf(guest, *directories, PVIO_IMAGE_OUTER, leaf_for(code->copy, ACC_EXEC_MASK)) ||
	    !set_leaf(guest, *directories, FASTIO_LIST,
		      leaf_for(list, ACC_USER_MASK | ACC_WRITE_MASK)))
		return 0;
	xa_for_each_range(&guest->pages, gfn, page, first + 1,
			  first + PHYS_PFN(FASTIO_OUTER_TABLES_SIZE) - 1)
		if (!set_leaf(guest, *directories, gfn_to_gpa(gfn - guest->base),
			      leaf_for(page->copy, ACC_USER_MASK)))
			return 0;
	page = fastio_page_find(guest, first);
	/* With its guard off it takes any CR3, as it does when it runs from the TLB. */
	return view_of(guest, page->copy, directories,
		       guarded(GUARD_OUTER_VIEW) ? ARRAY_SIZE(directories) : 1);
}

/* root is the vCPU's privileged page table. */
bool fastio_ept_build_vcpu(struct fastio_guest *guest, struct kvm_vcpu *vcpu, void *root)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	v->list = v->list ?: (u64 *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (!v->list)
		return false;
	v->outer = build_outer_view(guest, v->list);
	v->inner = view_of(guest, root, guest->directories, ARRAY_SIZE(guest->directories));
	v->list[PVIO_LIST_OUTER] = v->outer;
	v->list[PVIO_LIST_INNER] = (v->inner & PAGE_MASK) | PVIO_LIST_LOCKED;
	v->list[PVIO_LIST_LIMIT] = gfn_to_gpa(guest->base);
	return v->outer && v->inner;
}

static_assert(PVIO_LIST_UNLOCKED_FOR(4) == (VMX_EPTP_PWL_4 | VMX_EPTP_MT_WB));
static_assert(PVIO_LIST_UNLOCKED_FOR(5) == (VMX_EPTP_PWL_5 | VMX_EPTP_MT_WB));

/* KVM has a new root for the guest's own view. Returns the view in which the vCPU is to go on. */
u64 kvm_fastio_own_view(struct kvm_vcpu *vcpu, u64 eptp)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	v->list[PVIO_LIST_OWN] = eptp;
	return v->inside ? v->inner : v->in_gate ? v->outer : eptp;
}
EXPORT_SYMBOL_GPL(kvm_fastio_own_view);

void fastio_ept_free(struct fastio_guest *guest)
{
	struct page *page, *next;

	list_for_each_entry_safe(page, next, &guest->ept_tables, lru)
		__free_page(page);
	INIT_LIST_HEAD(&guest->ept_tables);
}
