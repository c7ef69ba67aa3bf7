// SPDX-License-Identifier: GPL-2.0-only
/*
 * A user PGD only mirrors the few entries in the lower half of its kernel PGD,
 * and Linux never reads it.  So one from the cache stays pinned from one mm to
 * the next, and Xen validates the entries that change instead of all 512.
 * It is filled when its mm is pinned, and emptied when that is unpinned.
 */

#include <asm/xen/hypercall.h>
#include <xen/page.h>

#include "../xen-ops.h"
#include "ptcache.h"

/* Most runs of this many entries are empty. */
#define STRIDE 16
/* At the start of the upper half. Only Xen can write them. */
#define XEN_ENTRIES 16

/* Adds to the caller's multicall batch.  The entries share one call. */
static void set_entry(pgd_t *entry, pgdval_t machine_value)
{
	struct mmu_update *update;
	struct multicall_space call = xen_mc_extend_args(__HYPERVISOR_mmu_update, sizeof(*update));

	if (call.mc) {
		call.mc->args[1]++;
	} else {
		call = __xen_mc_entry(sizeof(*update));
		MULTI_mmu_update(call.mc, call.args, 1, NULL, DOMID_SELF);
	}
	update = call.args;
	update->ptr = virt_to_machine(entry).maddr;
	update->val = machine_value;
}

/* For each entry that is set in @from: copies it, or else clears it. */
static void update(pgd_t *user_pgd, const pgd_t *from, bool copy)
{
	for (int first = 0; first < PTRS_PER_PGD / 2; first += STRIDE) {
		if (!ptcache_any_set(&from[first].pgd, STRIDE))
			continue;
		for (int i = first; i < first + STRIDE; i++)
			if (from[i].pgd)
				set_entry(&user_pgd[i], copy ? from[i].pgd : 0);
	}
}

void __xen_ptcache_fill_user_pgd(pgd_t *user_pgd, const pgd_t *pgd)
{
	update(user_pgd, pgd, true);
}

void __xen_ptcache_empty_user_pgd(pgd_t *user_pgd)
{
	update(user_pgd, user_pgd, false);
}

/* Whether a pinned one has nothing above Xen's own entries but the vsyscall page's. */
bool ptcache_has_usual_top(struct page *page)
{
	const int first = PTRS_PER_PGD / 2 + XEN_ENTRIES, last = PTRS_PER_PGD - 1;
	const pgd_t *entries = page_address(page);
	unsigned long vsyscall = 0;

	if (IS_ENABLED(CONFIG_X86_VSYSCALL_EMULATION))
		vsyscall = __pa_symbol(level3_user_vsyscall);
	return !ptcache_any_set(&entries[first].pgd, last - first) &&
	       (pgd_val(entries[last]) & PTE_PFN_MASK) == vsyscall;
}

/* Xen releases only pages that can be writable. */
void ptcache_unpin_user_pgd(struct page *page)
{
	struct mmuext_op op = { .cmd = MMUEXT_UNPIN_TABLE };

	/* A migration would change the frame number. */
	guard(preempt)();
	op.arg1.mfn = pfn_to_mfn(page_to_pfn(page));
	if (WARN_ON_ONCE(HYPERVISOR_mmuext_op(&op, 1, NULL, DOMID_SELF)))
		return;
	make_lowmem_page_readwrite(page_address(page));
	ClearPagePinned(page);
}
