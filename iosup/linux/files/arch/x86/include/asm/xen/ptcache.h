/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Hooks of the page-table cache: see arch/x86/xen/ptcache/.
 * Those that return NULL or false leave the page to the page allocator.
 */
#ifndef _ASM_X86_XEN_PTCACHE_H
#define _ASM_X86_XEN_PTCACHE_H

#include <linux/mm.h>

/* The two PGDs never trade places: a kernel PGD keeps its kernel half. */
enum xen_pt_level {
	XEN_PT_PGD,
	XEN_PT_USER_PGD,
	XEN_PT_PUD,
	XEN_PT_PMD,
	XEN_PT_PTE,
	XEN_PT_LEVELS
};

/* On a page table: the page belongs to the cache. */
#define PG_xen_safe PG_private_2

extern bool xen_ptcache_enabled;
extern pud_t level3_user_vsyscall[];

struct page *__xen_ptcache_alloc(gfp_t gfp, enum xen_pt_level level);
void __xen_ptcache_free(struct page *page, enum xen_pt_level level);
void __xen_ptcache_defer(enum xen_pt_level level);
void __xen_ptcache_free_deferred(struct page *page);
void __xen_ptcache_fill_user_pgd(pgd_t *user_pgd, const pgd_t *pgd);
void __xen_ptcache_empty_user_pgd(pgd_t *user_pgd);

#ifdef CONFIG_XEN_PTCACHE
void xen_ptcache_suspend(void);
void xen_ptcache_resume(void);
#else
static inline void xen_ptcache_suspend(void) {}
static inline void xen_ptcache_resume(void) {}
#endif

static __always_inline bool xen_ptcache_owns(const struct page *page)
{
	return IS_ENABLED(CONFIG_XEN_PTCACHE) && test_bit(PG_xen_safe, &page->flags);
}

static inline struct page *xen_ptcache_alloc(gfp_t gfp, enum xen_pt_level level)
{
	if (!IS_ENABLED(CONFIG_XEN_PTCACHE) || !READ_ONCE(xen_ptcache_enabled))
		return NULL;
	return __xen_ptcache_alloc(gfp, level);
}

static inline bool xen_ptcache_free(struct page *page, enum xen_pt_level level)
{
	if (!xen_ptcache_owns(page))
		return false;
	__xen_ptcache_free(page, level);
	return true;
}

/*
 * Only the page tables of an mm that has users need the TLB flush and the RCU
 * grace period.  Without users nobody walks them locklessly, and
 * xen_exit_mmap() has taken them off every CPU and unpinned them.
 */
static inline bool xen_ptcache_free_tlb(struct mm_struct *mm, struct page *page,
					enum xen_pt_level level)
{
	unsigned long flags = page->flags & (BIT(PG_xen_safe) | BIT(PG_pinned));

	if (IS_ENABLED(CONFIG_XEN_PTCACHE) && flags == BIT(PG_xen_safe) &&
	    !atomic_read(&mm->mm_users)) {
		__xen_ptcache_free(page, level);
		return true;
	}
	if (xen_ptcache_owns(page))
		__xen_ptcache_defer(level);
	return false;
}

static inline bool xen_ptcache_free_deferred(struct page *page)
{
	if (!xen_ptcache_owns(page))
		return false;
	__xen_ptcache_free_deferred(page);
	return true;
}

/* One page is enough: page-table isolation is never on in a PV guest. */
static inline pgd_t *xen_ptcache_alloc_pgd(gfp_t gfp, enum xen_pt_level level)
{
	struct page *page = xen_ptcache_alloc(gfp, level);

	return page ? page_address(page) : NULL;
}

/* Whether this user PGD is pinned already, from an earlier mm: see user_pgd.c. */
static inline bool xen_ptcache_kept_pinned(pgd_t *user_pgd)
{
	struct page *page = virt_to_page(user_pgd);

	return xen_ptcache_owns(page) && PagePinned(page);
}

static inline bool xen_ptcache_pin_user_pgd(pgd_t *user_pgd, const pgd_t *pgd)
{
	if (!xen_ptcache_kept_pinned(user_pgd))
		return false;
	__xen_ptcache_fill_user_pgd(user_pgd, pgd);
	return true;
}

static inline bool xen_ptcache_unpin_user_pgd(pgd_t *user_pgd)
{
	if (!xen_ptcache_kept_pinned(user_pgd))
		return false;
	__xen_ptcache_empty_user_pgd(user_pgd);
	return true;
}

/*
 * The kernel's own tables come from the cache too, because a burst of forks
 * needs new ones for its stacks.  Only huge mappings, which a PV guest lacks,
 * would free them past these hooks.
 */
static inline struct ptdesc *xen_ptdesc_alloc(gfp_t gfp, enum xen_pt_level level)
{
	struct page *page = xen_ptcache_alloc(gfp, level);

	return page ? page_ptdesc(page) : pagetable_alloc_noprof(gfp, 0);
}

static inline void xen_ptdesc_free(struct ptdesc *ptdesc, enum xen_pt_level level)
{
	if (!xen_ptcache_free(ptdesc_page(ptdesc), level))
		pagetable_free(ptdesc);
}

#define arch_ptdesc_alloc(gfp, level)	xen_ptdesc_alloc(gfp, XEN_PT_##level)
#define arch_ptdesc_free(ptdesc, level)	xen_ptdesc_free(ptdesc, XEN_PT_##level)

#endif /* _ASM_X86_XEN_PTCACHE_H */
