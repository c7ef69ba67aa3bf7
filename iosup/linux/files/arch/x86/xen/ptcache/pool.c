// SPDX-License-Identifier: GPL-2.0-only
/*
 * The pool: a short list for each CPU and level, and a depot behind them.
 *
 * A page table should be empty by the time it is freed.  A bug can leave an
 * entry in it, or write to it later, so each is checked on its way out.
 *
 * The locks are raw, because a suspend takes them with all CPUs stopped.
 */

#include <linux/memcontrol.h>
#include <linux/percpu.h>
#include <linux/spinlock.h>

#include "ptcache.h"

#define CPU_HIGH (2 * PTCACHE_CPU_BATCH)

/* The most recently used page is first. */
struct pages {
	struct list_head list;
	unsigned long nr;
};

/*
 * Other CPUs take the lock only to count or evict.  Frees come from softirqs
 * too, and only try it, so it needs no masking of interrupts.
 */
struct cpu_pool {
	raw_spinlock_t lock; /* for ready and hits */
	enum xen_pt_level level;
	struct pages ready;
	unsigned long hits, hits_seen, misses, waiting;
} ____cacheline_aligned;

struct depot_level {
	struct pages ready, leaving;
	unsigned long low; /* the fewest ready since ptcache_idle_pages() */
};

bool xen_ptcache_enabled __read_mostly;
bool ptcache_verify __read_mostly = IS_ENABLED(CONFIG_DEBUG_VM);
atomic_long_t ptcache_dirty;

static DEFINE_PER_CPU_ALIGNED(struct cpu_pool, cpu_pools[XEN_PT_LEVELS]);
static DEFINE_RAW_SPINLOCK(depot_lock); /* nests inside a CPU's lock */
static struct depot_level depot[XEN_PT_LEVELS];

void __init ptcache_pool_init(void)
{
	int cpu, level;

	for_each_pt_level(level) {
		INIT_LIST_HEAD(&depot[level].ready.list);
		INIT_LIST_HEAD(&depot[level].leaving.list);
		for_each_possible_cpu(cpu) {
			struct cpu_pool *pool = per_cpu_ptr(&cpu_pools[level], cpu);

			raw_spin_lock_init(&pool->lock);
			pool->level = level;
			INIT_LIST_HEAD(&pool->ready.list);
		}
	}
}

/* Moves up to @nr of the pages that were used longest ago. */
static unsigned long move(struct pages *from, struct pages *to, unsigned long nr)
{
	unsigned long i;

	nr = min(nr, from->nr);
	if (nr == from->nr)
		list_splice_init(&from->list, &to->list);
	else
		for (i = 0; i < nr; i++)
			list_move(from->list.prev, &to->list);
	from->nr -= nr;
	to->nr += nr;
	return nr;
}

static unsigned long move_from_depot(enum xen_pt_level level, struct pages *to, unsigned long nr)
{
	struct depot_level *shared = &depot[level];
	unsigned long flags;

	raw_spin_lock_irqsave(&depot_lock, flags);
	nr = move(&shared->ready, to, nr);
	shared->low = min(shared->low, shared->ready.nr);
	raw_spin_unlock_irqrestore(&depot_lock, flags);
	return nr;
}

static noinline void move_to_depot(struct pages *from, enum xen_pt_level level, unsigned long nr,
				   bool reuse)
{
	struct depot_level *shared = &depot[level];

	/* Whoever switches off evicts afterwards, under this lock. */
	scoped_guard(raw_spinlock_irqsave, &depot_lock) {
		reuse = reuse && READ_ONCE(xen_ptcache_enabled);
		move(from, reuse ? &shared->ready : &shared->leaving, nr);
	}
	ptcache_review_soon();
}

static noinline void put_in_depot(struct page *page, enum xen_pt_level level, bool reuse)
{
	struct pages one = { LIST_HEAD_INIT(one.list), 1 };

	list_add(&page->lru, &one.list);

	/* No suspend may come between the test and the move. */
	guard(preempt)();
	move_to_depot(&one, level, 1, reuse && !test_bit(PG_xen_stale, &page->flags));
}

void ptcache_add_leaving(struct page *page, enum xen_pt_level level)
{
	put_in_depot(page, level, false);
}

void ptcache_pool_add(struct list_head *pages, unsigned long nr, enum xen_pt_level level)
{
	struct pages fresh = { LIST_HEAD_INIT(fresh.list), nr };

	list_splice_init(pages, &fresh.list);
	move_to_depot(&fresh, level, nr, true);
}

static __always_inline struct page *take(enum xen_pt_level level)
{
	/* If we migrate from here on, we use the other CPU's pool: no harm. */
	struct cpu_pool *pool = raw_cpu_ptr(&cpu_pools[level]);
	struct page *page = NULL;

	raw_spin_lock(&pool->lock);
	if (likely(pool->ready.nr) || move_from_depot(level, &pool->ready, PTCACHE_CPU_BATCH)) {
		page = list_first_entry(&pool->ready.list, struct page, lru);
		list_del(&page->lru);
		pool->ready.nr--;
		pool->hits++;
	}
	raw_spin_unlock(&pool->lock);
	return page;
}

/* The upper half of a PGD is not the process's, and is cleared unless it is read-only. */
static bool is_empty(struct page *page, enum xen_pt_level level)
{
	const unsigned long *entries = page_address(page);
	int count = level <= XEN_PT_USER_PGD ? PTRS_PER_PGD / 2 : PTRS_PER_PTE;

	for (int i = 0; i < count; i += 128)
		if (ptcache_any_set(entries + i, 128))
			return false;
	return level != XEN_PT_USER_PGD || !PagePinned(page) || ptcache_has_usual_top(page);
}

/* Returns whether the page could be cleared. */
static noinline bool clear_dirty(struct page *page, enum xen_pt_level level)
{
	pr_err_once("xen_ptcache: a pooled table of level %d was not empty\n", level);
	atomic_long_inc(&ptcache_dirty);
	if (PagePinned(page)) {
		ptcache_add_leaving(page, level);
		return false;
	}
	clear_page(page_address(page));
	return true;
}

/*
 * The page is all zeros, as __GFP_ZERO and init_on_alloc promise.  Only a pinned
 * user PGD, which is read-only, keeps Xen's entries and the vsyscall page's.
 */
struct page *__xen_ptcache_alloc(gfp_t gfp, enum xen_pt_level level)
{
	struct page *page;

	might_alloc(gfp);

	do {
		while (unlikely(!(page = take(level)))) {
			if (!READ_ONCE(xen_ptcache_enabled) || !ptcache_refill(level)) {
				this_cpu_inc(cpu_pools[level].misses);
				return NULL;
			}
		}
	} while (unlikely(!is_empty(page, level)) && !clear_dirty(page, level));

	if (level <= XEN_PT_USER_PGD && !PagePinned(page))
		memset64(page_address(page) + PAGE_SIZE / 2, 0, PTRS_PER_PGD / 2);

	if ((gfp & __GFP_ACCOUNT) && unlikely(memcg_kmem_charge_page(page, gfp, 0))) {
		put_in_depot(page, level, true);
		return NULL;
	}

	/* It was a PGD's user PGD, or a table's lock. */
	set_page_private(page, 0);
	return page;
}

void __xen_ptcache_free(struct page *page, enum xen_pt_level level)
{
	struct cpu_pool *pool = raw_cpu_ptr(&cpu_pools[level]);
	struct pages *ready = &pool->ready;

	WARN_ONCE(READ_ONCE(ptcache_verify) && !is_empty(page, level),
		  "xen_ptcache: a freed table of level %d is not empty\n", level);
	memcg_kmem_uncharge_page(page, 0);

	if (unlikely(!raw_spin_trylock(&pool->lock)))
		return put_in_depot(page, level, true);
	if (unlikely(!READ_ONCE(xen_ptcache_enabled) || test_bit(PG_xen_stale, &page->flags))) {
		ptcache_add_leaving(page, level);
	} else {
		if (unlikely(ready->nr >= CPU_HIGH))
			move_to_depot(ready, level, PTCACHE_CPU_BATCH, true);
		list_add(&page->lru, &ready->list);
		ready->nr++;
	}
	raw_spin_unlock(&pool->lock);
}

void __xen_ptcache_defer(enum xen_pt_level level)
{
	this_cpu_inc(cpu_pools[level].waiting);
}

void __xen_ptcache_free_deferred(struct page *page)
{
	enum xen_pt_level level = ptcache_level_of(page);

	this_cpu_dec(cpu_pools[level].waiting);
	__xen_ptcache_free(page, level);
}

/* Makes up to @nr pooled pages leave, those of the depot first. */
unsigned long ptcache_evict(enum xen_pt_level level, unsigned long nr)
{
	struct pages out = { LIST_HEAD_INIT(out.list) };
	int cpu;

	/* In batches, since the lock masks interrupts. */
	while (move_from_depot(level, &out, min_t(unsigned long, nr - out.nr, XEN_SAFE_BATCH)))
		;

	for_each_possible_cpu(cpu) {
		struct cpu_pool *pool = per_cpu_ptr(&cpu_pools[level], cpu);

		raw_spin_lock(&pool->lock);
		move(&pool->ready, &out, nr - out.nr);
		raw_spin_unlock(&pool->lock);
	}

	scoped_guard(raw_spinlock_irqsave, &depot_lock)
		nr = move(&out, &depot[level].leaving, out.nr);
	return nr;
}

/* The cache is off already, so nothing comes back behind us. */
void ptcache_evict_all(void)
{
	int level;

	for_each_pt_level(level)
		ptcache_evict(level, ULONG_MAX);
}

unsigned long ptcache_take_leaving(struct list_head *to, enum xen_pt_level level, unsigned long nr)
{
	struct pages out = { LIST_HEAD_INIT(out.list) };

	scoped_guard(raw_spinlock_irqsave, &depot_lock)
		move(&depot[level].leaving, &out, nr);
	list_splice(&out.list, to);
	return out.nr;
}

struct ptcache_counts ptcache_count(enum xen_pt_level level)
{
	struct ptcache_counts sum = {
		.pool = READ_ONCE(depot[level].ready.nr),
		.leaving = READ_ONCE(depot[level].leaving.nr),
	};
	long waiting = 0, held = atomic_long_read(&ptcache_held[level]);
	int cpu;

	for_each_possible_cpu(cpu) {
		const struct cpu_pool *pool = per_cpu_ptr(&cpu_pools[level], cpu);

		sum.pool += READ_ONCE(pool->ready.nr);
		sum.hits += READ_ONCE(pool->hits);
		sum.misses += READ_ONCE(pool->misses);
		waiting += READ_ONCE(pool->waiting);
	}
	sum.waiting = max(waiting, 0L);
	sum.in_use = max_t(long, held - sum.pool - sum.waiting - sum.leaving, 0);
	return sum;
}

/*
 * The pooled pages that the load has not needed since the last call: what the
 * depot never gave out, and the lists of CPUs that allocated nothing.
 */
unsigned long ptcache_idle_pages(enum xen_pt_level level, bool *busy)
{
	unsigned long idle = 0;
	int cpu;

	*busy = false;
	for_each_possible_cpu(cpu) {
		struct cpu_pool *pool = per_cpu_ptr(&cpu_pools[level], cpu);

		raw_spin_lock(&pool->lock);
		if (pool->hits == pool->hits_seen)
			idle += pool->ready.nr;
		else
			*busy = true;
		pool->hits_seen = pool->hits;
		raw_spin_unlock(&pool->lock);
	}

	scoped_guard(raw_spinlock_irqsave, &depot_lock) {
		idle += depot[level].low;
		depot[level].low = depot[level].ready.nr;
	}
	return idle;
}
