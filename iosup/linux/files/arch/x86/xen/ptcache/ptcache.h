/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A cache of safe pages, from which page tables are made.
 *
 * A page that the cache holds is in one of four states:
 *
 *   pool     ready, in a CPU's list or in the shared depot
 *   in use   a page table
 *   waiting  freed, and waiting for a TLB flush and an RCU grace period
 *   leaving  to be released to the page allocator with the next batch
 */
#ifndef _XEN_PTCACHE_H
#define _XEN_PTCACHE_H

#include <linux/list.h>
#include <linux/mm.h>
#include <asm/xen/ptcache.h>
#include <xen/interface/safe-page.h>

/* On a safe page: Xen may have forgotten the mark, so it must not be reused. */
#define PG_xen_stale PG_owner_2

/* Pages move between a CPU and the depot in batches of this many. */
#define PTCACHE_CPU_BATCH 8UL

/* A threshold that follows the load. */
#define PTCACHE_AUTO ULONG_MAX

#define for_each_pt_level(level) for ((level) = 0; (level) < XEN_PT_LEVELS; (level)++)

/* Read without stopping anybody, so the parts may be a few pages apart. */
struct ptcache_counts {
	unsigned long pool, in_use, waiting, leaving;
	unsigned long hits, misses;
};

struct ptcache_thresholds {
	unsigned long ratio;	/* pool to in use, in percent */
	unsigned long total;	/* pool and in use together, in pages */
};

/* With a constant @count, this takes one instruction for each entry. */
static __always_inline bool ptcache_any_set(const unsigned long *entries, int count)
{
	unsigned long any = 0;

#pragma GCC unroll 128
	for (int i = 0; i < count; i++)
		any |= entries[i];
	return any;
}

/* pool.c: the lists. */
extern bool ptcache_verify;
extern atomic_long_t ptcache_dirty;
void ptcache_pool_init(void);
void ptcache_pool_add(struct list_head *pages, unsigned long nr, enum xen_pt_level level);
unsigned long ptcache_evict(enum xen_pt_level level, unsigned long nr);
void ptcache_evict_all(void);
unsigned long ptcache_take_leaving(struct list_head *to, enum xen_pt_level level,
				   unsigned long nr);
void ptcache_add_leaving(struct page *page, enum xen_pt_level level);
struct ptcache_counts ptcache_count(enum xen_pt_level level);
unsigned long ptcache_idle_pages(enum xen_pt_level level, bool *busy);

/* safe.c: Xen's side. */
extern atomic_long_t ptcache_held[XEN_PT_LEVELS];
extern atomic_long_t ptcache_held_peak, ptcache_refills, ptcache_lost;
int ptcache_query(struct xen_safe_info *info);
unsigned long ptcache_refill_size(unsigned long held);
bool ptcache_refill(enum xen_pt_level level);
void ptcache_release(void);
void ptcache_mark_all_stale(void);
void ptcache_reset_peak(void);
enum xen_pt_level ptcache_level_of(const struct page *page);

/* user_pgd.c */
bool ptcache_has_usual_top(struct page *page);
void ptcache_unpin_user_pgd(struct page *page);

/* policy.c: when the cache is on, and how much it keeps. */
extern struct ptcache_thresholds ptcache_set, ptcache_now;
extern atomic_long_t ptcache_trimmed, ptcache_shrunk;
int ptcache_switch(bool on);
void ptcache_review_soon(void);
void ptcache_review_now(void);

/* sysfs.c */
int ptcache_sysfs_init(void);

#endif /* _XEN_PTCACHE_H */
