// SPDX-License-Identifier: GPL-2.0-only
/* What a device can do to page tables, pooled pages and released pages. */

#include <linux/fs.h>
#include <linux/sched/task_stack.h>
#include <linux/string_choices.h>
#include <asm/xen/ptcache.h>

#include "probe.h"

static const char *verb(enum reach reach)
{
	return reach == LANDS ? "reads and writes" : "neither reads nor writes";
}

static void try_live_tables(enum reach expected, bool cache)
{
	static const char *const names[] = { "PGD", "user PGD", "PUD", "PMD", "PTE table" };
	unsigned long address = task_pt_regs(current)->sp;
	pgd_t *pgd = current->mm->pgd;
	pud_t *pud = pud_offset(p4d_offset(pgd_offset(current->mm, address), address), address);
	pmd_t *pmd = pmd_offset(pud, address);
	struct page *tables[] = {
		virt_to_page(pgd), virt_to_page((void *)page_private(virt_to_page(pgd))),
		virt_to_page(pud), virt_to_page(pmd), pmd_page(*pmd),
	};

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		check(xen_ptcache_owns(tables[i]) == cache &&
		      edu_try_table(page_address(tables[i])) == expected,
		      "DMA %s a live %s, with the cache %s", verb(expected), names[i],
		      str_on_off(cache));
}

/* Nothing forks while we run, so the pool stands still, but for a trim. */
struct page *next_pooled_page(unsigned long *pfn)
{
	while (++*pfn < node_end_pfn(0)) {
		struct page *page = pfn_valid(*pfn) ? pfn_to_page(*pfn) : NULL;

		if (page && xen_ptcache_owns(page) && !PageTable(page) && !PagePinned(page))
			return page;
	}
	return NULL;
}

bool switch_off(void)
{
	struct file *file = filp_open("/sys/kernel/mm/xen_ptcache/enabled", O_WRONLY, 0);
	loff_t position = 0;

	return !IS_ERR(file) && kernel_write(file, "0", 1, &position) == 1 &&
	       !filp_close(file, NULL);
}

static void try_pooled_page(enum reach expected)
{
	struct page *page = next_pooled_page(&(unsigned long){ 0 });

	if (page)
		get_page(page);
	check(page && edu_try_page(page) == expected, "DMA %s a pooled page", verb(expected));
	if (!page)
		return;
	check(switch_off() && !xen_ptcache_owns(page) && edu_try_page(page) == LANDS,
	      "DMA reads and writes that page once the cache has released it");
	put_page(page);
}

void test_dma(enum reach expected, bool cache)
{
	struct page *page = alloc_page(GFP_KERNEL | __GFP_ZERO);

	try_live_tables(expected, cache);
	if (cache)
		try_pooled_page(expected);

	/* Last, to show that the device still worked after its faults. */
	check(page && edu_try_page(page) == LANDS, "DMA reads and writes an ordinary page");
	if (page)
		__free_page(page);
}
