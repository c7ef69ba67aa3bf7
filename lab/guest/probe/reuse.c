// SPDX-License-Identifier: GPL-2.0-only
/* The bugs that could carry an entry from one process to the next. */

#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <asm/xen/ptcache.h>
#include <xen/page.h>

#include "probe.h"

/* In a PGD, the first maps a process, and the second is the kernel's but is never copied. */
static const int slots[] = { 100, 272 };
#define USER_PGD_SLOT 300

static u64 *user_pgd_of(struct mm_struct *mm)
{
	return (u64 *)page_private(virt_to_page(mm->pgd));
}

/* Far from the stack's own entries, where Linux clears nothing. */
static void leave_table_dirty(void)
{
	unsigned long address = task_pt_regs(current)->sp;
	pmd_t *pmd = pmd_off(current->mm, address);
	pte_t *entry = (pte_t *)pmd_page_vaddr(*pmd) + pte_index(address ^ PMD_SIZE / 2);

	set_pte(entry, native_make_pte(FORGED));
	check(xen_ptcache_owns(pmd_page(*pmd)) && entry->pte == FORGED,
	      "a process is about to free a table that is not empty");
}

/* It stays pinned, and so cannot be cleared. */
static void leave_user_pgd_dirty(void)
{
	u64 *entry = user_pgd_of(current->mm) + USER_PGD_SLOT;
	struct mmu_update update = { virt_to_machine(entry).maddr, FORGED };

	check(!HYPERVISOR_mmu_update(&update, 1, NULL, DOMID_SELF) && *entry == FORGED,
	      "and a user PGD with an entry in its upper half");
}

void plant_entries(void)
{
	unsigned long pfn = 0, count = 0;
	struct page *page;

	for (; (page = next_pooled_page(&pfn)); count++)
		((u64 *)page_address(page))[slots[pfn % 2]] = FORGED;
	check(count > 20, "a stray write has hit each pooled page");
	leave_table_dirty();
	leave_user_pgd_dirty();
}

/* The dirty user PGD stays pinned while it waits to leave the cache, so ask the processes. */
static unsigned long processes_with_dirty_user_pgd(void)
{
	struct task_struct *task;
	unsigned long found = 0;

	guard(rcu)();
	for_each_process(task) {
		task_lock(task);
		if (task->mm && user_pgd_of(task->mm))
			found += user_pgd_of(task->mm)[USER_PGD_SLOT] == FORGED;
		task_unlock(task);
	}
	return found;
}

void look_for_entries(void)
{
	unsigned long tables = 0, found = processes_with_dirty_user_pgd();

	for (unsigned long pfn = 0; pfn < node_end_pfn(0); pfn++) {
		struct page *page = pfn_valid(pfn) ? pfn_to_page(pfn) : NULL;

		if (!page || !xen_ptcache_owns(page) || !PagePinned(page))
			continue;
		tables++;
		for (int i = 0; i < PTRS_PER_PTE; i++)
			found += i != USER_PGD_SLOT && ((u64 *)page_address(page))[i] == FORGED;
	}
	check(tables > 100 && !found, "no process has an entry that was planted");
}
