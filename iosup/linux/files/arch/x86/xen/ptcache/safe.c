// SPDX-License-Identifier: GPL-2.0-only
/*
 * Pages enter and leave the cache here, in batches that Xen marks and releases.
 *
 * The cache has a second reference to each page that it holds.  So a free that
 * no hook sees leaks the page, and never hands a device a buffer that it cannot
 * reach.
 */

#include <linux/gfp.h>
#include <linux/jiffies.h>
#include <linux/xarray.h>
#include <asm/xen/hypercall.h>
#include <xen/page.h>

#include "ptcache.h"

/* An ordinary page table is better than reclaim for a whole batch. */
#define REFILL_GFP (GFP_NOWAIT | __GFP_NOWARN | __GFP_NOMEMALLOC)
#define REFILL_PAUSE (HZ / 10)

atomic_long_t ptcache_held[XEN_PT_LEVELS];
atomic_long_t ptcache_held_peak, ptcache_refills, ptcache_lost;

/* The level of each page that the cache holds, by PFN. */
static DEFINE_XARRAY(levels);
static unsigned long refill_failed = INITIAL_JIFFIES - REFILL_PAUSE;

static int call_xen(unsigned int cmd, void *arg, unsigned int nr)
{
	struct mmuext_op op = {
		.cmd = cmd,
		.arg1.linear_addr = (unsigned long)arg,
		.arg2.nr_ents = nr,
	};

	return HYPERVISOR_mmuext_op(&op, 1, NULL, DOMID_SELF);
}

int ptcache_query(struct xen_safe_info *info)
{
	memset(info, 0, sizeof(*info));
	return call_xen(MMUEXT_QUERY_SAFE, info, sizeof(*info));
}

static int call_xen_on(unsigned int cmd, struct list_head *pages)
{
	u64 frames[XEN_SAFE_BATCH];
	unsigned int nr = 0;
	struct page *page;

	/* A migration would change the frame numbers. */
	guard(preempt)();
	list_for_each_entry(page, pages, lru)
		frames[nr++] = pfn_to_mfn(page_to_pfn(page));
	return call_xen(cmd, frames, nr);
}

enum xen_pt_level ptcache_level_of(const struct page *page)
{
	return xa_to_value(xa_load(&levels, page_to_pfn(page)));
}

static long held_in_all(void)
{
	long held = 0;
	int level;

	for_each_pt_level(level)
		held += atomic_long_read(&ptcache_held[level]);
	return held;
}

void ptcache_reset_peak(void)
{
	atomic_long_set(&ptcache_held_peak, held_in_all());
}

static void raise_peak(void)
{
	long held = held_in_all(), peak = atomic_long_read(&ptcache_held_peak);

	while (peak < held && !atomic_long_try_cmpxchg(&ptcache_held_peak, &peak, held))
		;
}

static struct page *acquire_page(enum xen_pt_level level)
{
	struct page *page = alloc_page(REFILL_GFP | __GFP_ZERO);

	if (!page)
		return NULL;
	if (xa_insert(&levels, page_to_pfn(page), xa_mk_value(level), REFILL_GFP)) {
		__free_page(page);
		return NULL;
	}
	get_page(page);
	set_bit(PG_xen_safe, &page->flags);
	atomic_long_inc(&ptcache_held[level]);
	return page;
}

/* @err is Xen's last answer for them.  A page that devices may not reach is of no use. */
static void give_back(struct list_head *pages, int err)
{
	struct page *page, *next;

	if (err == -EIO)
		pr_err_once("xen_ptcache: the IOMMU has failed, so pages are lost\n");
	list_for_each_entry_safe(page, next, pages, lru) {
		list_del(&page->lru);
		atomic_long_dec(&ptcache_held[xa_to_value(xa_erase(&levels, page_to_pfn(page)))]);
		clear_bit(PG_xen_safe, &page->flags);
		page_ref_dec(page);
		if (err == -EIO)
			atomic_long_inc(&ptcache_lost);
		else
			__free_page(page);
	}
}

/* A quarter of what is held, so that a load of any size needs few batches. */
unsigned long ptcache_refill_size(unsigned long held)
{
	return clamp_t(unsigned long, held / 4, PTCACHE_CPU_BATCH, XEN_SAFE_BATCH);
}

static int mark_and_pool(struct list_head *pages, unsigned long nr, enum xen_pt_level level)
{
	struct page *page;
	int err;

	/* A suspend finds these pages either unmarked, or in the pool. */
	guard(preempt)();
	err = call_xen_on(MMUEXT_MARK_SAFE, pages);
	if (err)
		return err;
	list_for_each_entry(page, pages, lru)
		clear_bit(PG_xen_stale, &page->flags);
	atomic_long_inc(&ptcache_refills);
	raise_peak();
	ptcache_pool_add(pages, nr, level);
	return 0;
}

bool ptcache_refill(enum xen_pt_level level)
{
	unsigned long nr, want = ptcache_refill_size(atomic_long_read(&ptcache_held[level]));
	struct page *page;
	LIST_HEAD(pages);
	int err;

	if (jiffies - READ_ONCE(refill_failed) < REFILL_PAUSE)
		return false;

	for (nr = 0; nr < want && (page = acquire_page(level)); nr++)
		list_add(&page->lru, &pages);

	err = nr ? mark_and_pool(&pages, nr, level) : -ENOMEM;
	if (!err)
		return true;

	/* Memory is short, or the toolstack has a page mapped for a migration. */
	give_back(&pages, err);
	WRITE_ONCE(refill_failed, jiffies);
	return false;
}

static bool release_batch(struct list_head *pages)
{
	struct page *page;
	int err;

	list_for_each_entry(page, pages, lru)
		if (PagePinned(page) && ptcache_level_of(page) == XEN_PT_USER_PGD)
			ptcache_unpin_user_pgd(page);
	err = call_xen_on(MMUEXT_RELEASE_SAFE, pages);

	/* After a move to a Xen without safe pages, nothing is marked. */
	if (err && err != -ENOSYS && err != -EOPNOTSUPP && err != -EIO)
		return false;
	give_back(pages, err);
	return true;
}

/* Releases the leaving pages.  Those that Xen refuses stay, to be tried again. */
void ptcache_release(void)
{
	struct page *page, *next;
	unsigned long nr;
	LIST_HEAD(refused);

	do {
		LIST_HEAD(pages);
		int level;

		nr = 0;
		for_each_pt_level(level)
			nr += ptcache_take_leaving(&pages, level, XEN_SAFE_BATCH - nr);
		if (nr && !release_batch(&pages))
			list_splice(&pages, &refused);
		if (nr == XEN_SAFE_BATCH)
			cond_resched();
	} while (nr == XEN_SAFE_BATCH);

	/* One page must not keep back the rest of its batch. */
	list_for_each_entry_safe(page, next, &refused, lru) {
		LIST_HEAD(one);

		list_move(&page->lru, &one);
		if (WARN_ONCE(!release_batch(&one), "xen_ptcache: Xen does not release a page\n")) {
			list_del(&page->lru);
			ptcache_add_leaving(page, ptcache_level_of(page));
		}
	}
}

/* Live tables cannot be marked anew, so each leaves the cache when it is freed. */
void ptcache_mark_all_stale(void)
{
	unsigned long pfn;
	void *level;

	xa_for_each(&levels, pfn, level)
		set_bit(PG_xen_stale, &pfn_to_page(pfn)->flags);
}
