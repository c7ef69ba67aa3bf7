// SPDX-License-Identifier: GPL-2.0-only
/*
 * When the cache is on, and how many pages it keeps.
 *
 * The rule: if the pool is above a proportion of the pages in use, and both
 * together are above a total, release the pool's excess over the pages in use.
 * By default both thresholds come from the most that the load needed lately.
 */

#include <linux/init.h>
#include <linux/mutex.h>
#include <linux/shrinker.h>
#include <linux/workqueue.h>
#include <xen/xen.h>

#include "ptcache.h"

#define REVIEW_PERIOD	HZ
#define WINDOW_MIN	(5UL * HZ)
#define WINDOW_MAX	(120UL * HZ)

struct ptcache_thresholds ptcache_set = { PTCACHE_AUTO, PTCACHE_AUTO };
struct ptcache_thresholds ptcache_now = { .ratio = 100 };
atomic_long_t ptcache_trimmed, ptcache_shrunk;

static DEFINE_MUTEX(switch_lock);
static bool wanted;

/* A need is remembered for this window and the next.  Only the review uses this. */
static struct {
	unsigned long window, window_start;
	unsigned long need[XEN_PT_LEVELS], need_before[XEN_PT_LEVELS];
	unsigned long trimmed_at, refills_at_trim;
	bool trimmed;
} load = { .window = WINDOW_MIN, .window_start = INITIAL_JIFFIES };

static void ptcache_review(struct work_struct *work);
static DECLARE_DELAYED_WORK(review_work, ptcache_review);

void ptcache_review_soon(void)
{
	if (!delayed_work_pending(&review_work))
		queue_delayed_work(system_unbound_wq, &review_work, REVIEW_PERIOD);
}

void ptcache_review_now(void)
{
	mod_delayed_work(system_unbound_wq, &review_work, 0);
	flush_delayed_work(&review_work);
}

static void move_window(void)
{
	unsigned long since_trim = jiffies - load.trimmed_at;

	/* A refill soon after a trim: bursts are further apart than we waited. */
	if (load.trimmed && atomic_long_read(&ptcache_refills) != load.refills_at_trim) {
		load.window = since_trim > WINDOW_MAX ? WINDOW_MIN :
			      min(2 * load.window + since_trim, WINDOW_MAX);
		load.trimmed = false;
	}

	if (jiffies - load.window_start >= load.window) {
		memcpy(load.need_before, load.need, sizeof(load.need));
		memset(load.need, 0, sizeof(load.need));
		load.window_start = jiffies;
	}
}

static unsigned long pages_to_keep(enum xen_pt_level level, const struct ptcache_counts *count)
{
	unsigned long held = count->pool + count->in_use + count->waiting, need;
	bool busy;

	need = held - min(ptcache_idle_pages(level, &busy), count->pool);

	/* Or the rest of a refill would be released, and soon be wanted again. */
	if (busy)
		need += ptcache_refill_size(held);

	load.need[level] = max(load.need[level], need);
	return max(load.need[level], load.need_before[level]);
}

static void trim(const struct ptcache_counts *count, const unsigned long *keep, unsigned long nr)
{
	unsigned long done = 0;
	int level;

	for_each_pt_level(level) {
		const struct ptcache_counts *its = &count[level];
		long spare = its->pool - its->in_use;

		if (keep)
			spare = min_t(long, spare,
				      its->pool + its->in_use + its->waiting - keep[level]);
		if (spare > 0)
			done += ptcache_evict(level, min_t(unsigned long, spare, nr - done));
	}

	if (done) {
		atomic_long_add(done, &ptcache_trimmed);
		load.trimmed = true;
		load.trimmed_at = jiffies;
		load.refills_at_trim = atomic_long_read(&ptcache_refills);
	}
}

static void ptcache_review(struct work_struct *work)
{
	unsigned long ratio = READ_ONCE(ptcache_set.ratio), total = READ_ONCE(ptcache_set.total);
	unsigned long keep[XEN_PT_LEVELS], pool = 0, in_use = 0, need = 0;
	struct ptcache_counts count[XEN_PT_LEVELS];
	bool follow = total == PTCACHE_AUTO;
	int level;

	move_window();
	for_each_pt_level(level) {
		count[level] = ptcache_count(level);
		keep[level] = pages_to_keep(level, &count[level]);
		pool += count[level].pool;
		in_use += count[level].in_use;
		need += keep[level];
	}

	if (follow)
		total = need;
	if (ratio == PTCACHE_AUTO)
		ratio = max(100 * (need - in_use) / max(in_use, 1UL), 100UL);
	WRITE_ONCE(ptcache_now.ratio, ratio);
	WRITE_ONCE(ptcache_now.total, total);

	if (100 * pool > ratio * in_use && pool + in_use > total)
		trim(count, follow ? keep : NULL, pool - in_use);
	ptcache_release();

	/* While the cache is off, each table that comes back wakes us. */
	if (READ_ONCE(xen_ptcache_enabled) || need > in_use)
		ptcache_review_soon();
}

static bool xen_has_safe_pages(void)
{
	struct xen_safe_info info;

	return !ptcache_query(&info) && (info.flags & XEN_SAFE_available);
}

int ptcache_switch(bool on)
{
	guard(mutex)(&switch_lock);

	/* A suspend must not come between the answer and its use. */
	scoped_guard(preempt) {
		if (on && !xen_has_safe_pages())
			return -EOPNOTSUPP;
		wanted = on;
		WRITE_ONCE(xen_ptcache_enabled, on);
	}

	if (on) {
		ptcache_review_soon();
	} else {
		ptcache_evict_all();
		ptcache_review_now();
	}
	return 0;
}

static unsigned long shrinker_count(struct shrinker *shrinker, struct shrink_control *control)
{
	unsigned long pool = 0;
	int level;

	for_each_pt_level(level)
		pool += ptcache_count(level).pool;
	return pool ?: SHRINK_EMPTY;
}

static unsigned long shrinker_scan(struct shrinker *shrinker, struct shrink_control *control)
{
	unsigned long done = 0;
	int level;

	/* PTE tables first: there are most of them. */
	for (level = XEN_PT_PTE; level >= 0; level--)
		done += ptcache_evict(level, control->nr_to_scan - done);
	ptcache_release();
	atomic_long_add(done, &ptcache_shrunk);
	return done ?: SHRINK_STOP;
}

/* Marks are not saved with a domain.  This runs with all other CPUs stopped. */
void xen_ptcache_suspend(void)
{
	WRITE_ONCE(xen_ptcache_enabled, false);
	ptcache_evict_all();
	ptcache_mark_all_stale();
}

/* This may be another host, with another Xen. */
void xen_ptcache_resume(void)
{
	if (!xen_pv_domain())
		return;

	guard(mutex)(&switch_lock);
	WRITE_ONCE(xen_ptcache_enabled, wanted && xen_has_safe_pages());
	ptcache_review_soon();
}

static int __init parse_option(char *value)
{
	return !kstrtobool(value, &wanted);
}
__setup("xen_ptcache=", parse_option);

static int __init ptcache_init(void)
{
	struct shrinker *shrinker;

	if (!xen_pv_domain())
		return 0;

	ptcache_pool_init();

	shrinker = shrinker_alloc(0, "xen-ptcache");
	if (!shrinker)
		return -ENOMEM;
	shrinker->count_objects = shrinker_count;
	shrinker->scan_objects = shrinker_scan;
	shrinker->batch = XEN_SAFE_BATCH;
	shrinker_register(shrinker);

	/* Our PGDs are single pages. */
	if (WARN_ON(boot_cpu_has(X86_FEATURE_PTI))) {
		wanted = false;
		return 0;
	}

	if (wanted && ptcache_switch(true))
		pr_info("xen_ptcache: off, because this Xen has no safe pages\n");

	return ptcache_sysfs_init();
}
subsys_initcall(ptcache_init);
