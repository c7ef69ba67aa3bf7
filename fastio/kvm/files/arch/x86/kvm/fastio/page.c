// SPDX-License-Identifier: GPL-2.0-only
/*
 * The frames that we watch, and mapping them in the gated EPT root. KVM never lets
 * an SPTE change its frame, so whoever changes a page's kind unmaps it first.
 */
#include "fastio.h"

#include "mmu.h"
#include "mmu/mmu_internal.h"
#include "mmu/spte.h"
#include "mmu/tdp_mmu.h"

static struct fastio_page **recent(struct fastio_guest *guest, gfn_t gfn)
{
	return &guest->recent_pages[gfn % ARRAY_SIZE(guest->recent_pages)];
}

struct fastio_page *fastio_page_find(struct fastio_guest *guest, gfn_t gfn)
{
	struct fastio_page *page = *recent(guest, gfn);

	lockdep_assert_held(&guest->lock);
	if (page && page->gfn == gfn)
		return page;
	page = xa_load(&guest->pages, gfn);
	if (page)
		*recent(guest, gfn) = page;
	return page;
}

struct fastio_page *fastio_page_add(struct fastio_guest *guest, gfn_t gfn, enum fastio_kind kind)
{
	struct fastio_page *page = kzalloc(sizeof(*page), GFP_KERNEL_ACCOUNT);

	if (!page)
		return NULL;
	page->gfn = gfn;
	page->kind = kind;
	INIT_LIST_HEAD(&page->link);
	page->copy = (void *)__get_free_page(GFP_KERNEL_ACCOUNT);
	if (!page->copy || xa_insert(&guest->pages, gfn, page, GFP_KERNEL_ACCOUNT)) {
		free_page((unsigned long)page->copy);
		kfree(page);
		return NULL;
	}
	*recent(guest, gfn) = page;
	if (kind == PAGE_TABLE)
		fastio_count(guest, tables_held);
	else if (kind != PAGE_PRIVILEGED)
		fastio_count(guest, code_pages_held);
	return page;
}

/* This flushes, so that no TLB and no cache of table entries leads to the old page. */
void fastio_page_unmap(struct fastio_guest *guest, gfn_t gfn)
{
	kvm_zap_gfn_range(guest->kvm, gfn, gfn + 1);
}

static void free_unmapped(struct fastio_guest *guest, struct fastio_page *page)
{
	if (page->kind == PAGE_TABLE) {
		atomic64_dec(&guest->counters[COUNT_tables_held]);
	} else if (page->kind != PAGE_PRIVILEGED) {
		atomic64_dec(&guest->counters[COUNT_code_pages_held]);
		guest->code_changes++;
	}
	*recent(guest, page->gfn) = NULL;
	xa_erase(&guest->pages, page->gfn);
	list_del(&page->link);
	free_page((unsigned long)page->copy);
	kfree(page);
}

/* Makes it plain data again. */
void fastio_page_forget(struct fastio_guest *guest, struct fastio_page *page)
{
	fastio_page_unmap(guest, page->gfn);
	free_unmapped(guest, page);
}

void fastio_page_forget_all(struct fastio_guest *guest)
{
	struct fastio_page *page;
	unsigned long gfn;

	gfn = guest->gate == PVIO_GATE_CR3 ? 0 : guest->base;
	kvm_zap_gfn_range(guest->kvm, gfn, kvm_mmu_max_gfn() + 1);
	xa_for_each(&guest->pages, gfn, page) {
		free_unmapped(guest, page);
		cond_resched();
	}
}

u64 kvm_fastio_make_spte(const struct kvm_page_fault *fault)
{
	u64 spte = SPTE_MMU_PRESENT_MASK | SPTE_TDP_AD_DISABLED | shadow_present_mask |
		   fastio_ept_leaf(fault->pfn, ACC_ALL & ~fault->denied, fault->overlay);

	if (!(fault->denied & ACC_WRITE_MASK))
		spte |= shadow_host_writable_mask | shadow_mmu_writable_mask;
	return spte;
}

/* Maps a page that no memslot has, and so QEMU neither. The caller keeps it from being freed. */
int fastio_page_map_pfn(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault, kvm_pfn_t pfn,
			u8 access, u8 overlay)
{
	int result = mmu_topup_memory_caches(vcpu, false);

	if (result)
		return result;
	fault->overlay = overlay;
	fault->denied = ACC_ALL & ~access;
	fault->max_level = PG_LEVEL_4K;
	fault->pfn = pfn;

	read_lock(&vcpu->kvm->mmu_lock);
	result = RET_PF_RETRY;
	if (!root_to_sp(vcpu->arch.mmu->root.hpa)->role.invalid)
		result = kvm_tdp_mmu_map(vcpu, fault);
	read_unlock(&vcpu->kvm->mmu_lock);
	return result;
}

int fastio_page_map(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault, void *page, u8 access)
{
	return fastio_page_map_pfn(vcpu, fault, PHYS_PFN(__pa(page)), access,
				   FASTIO_OVERLAY_MEMORY);
}

/* Does now what the CPU's first walk of that table would exit for, if this vCPU is ready. */
void fastio_page_map_early(struct fastio_guest *guest, struct fastio_page *table)
{
	struct kvm_vcpu *vcpu = kvm_get_running_vcpu();
	struct kvm_page_fault fault = {
		.addr = gfn_to_gpa(table->gfn),
		.gfn = table->gfn,
		.slot = gfn_to_memslot(guest->kvm, table->gfn),
		.is_tdp = true,
		.req_level = PG_LEVEL_4K,
		.goal_level = PG_LEVEL_4K,
	};

	/* Arming drops a vCPU's root, so one that it has now is the gated one. */
	if (fastio_is_current(guest, kvm_fastio_vcpu(vcpu)) &&
	    VALID_PAGE(vcpu->arch.mmu->root.hpa) &&
	    !(table->gfn >> (9 * vcpu->arch.mmu->root_role.level)))
		fastio_page_map(vcpu, &fault, table->copy, ACC_USER_MASK);
}

/* Maps the guest's own page. Never a large one: KVM makes those executable when it splits them. */
int fastio_page_map_own(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault, u8 access)
{
	fault->denied = ACC_ALL & ~access;
	fault->max_level = PG_LEVEL_4K;
	return kvm_tdp_mmu_page_fault(vcpu, fault);
}
