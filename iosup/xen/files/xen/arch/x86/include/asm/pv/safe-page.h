/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef __X86_PV_SAFE_PAGE_H__
#define __X86_PV_SAFE_PAGE_H__

#include <xen/errno.h>
#include <xen/spinlock.h>

struct domain;
struct mmuext_op;
struct page_info;

/* The caller must hold a reference to the page. */
#define page_is_safe(pg) (ACCESS_ONCE((pg)->u.inuse.type_info) & PGT_safe)

#ifdef CONFIG_PV_SAFE_PAGES

struct safe_pages {
    spinlock_t lock; /* Held for a whole batch, its flushes included. */
    unsigned long pages;
    unsigned long marked, released, batches;
};

void safe_page_domain_init(struct domain *d);
void safe_page_dump(const struct domain *d);
int safe_page_op(struct domain *d, const struct mmuext_op *op);
void safe_page_forget(struct page_info *page);
bool safe_page_is_idle_root(const struct page_info *page);
bool frame_is_safe(unsigned long frame);

#else

struct safe_pages {};

static inline void safe_page_domain_init(struct domain *d) {}
static inline void safe_page_dump(const struct domain *d) {}
static inline int safe_page_op(struct domain *d, const struct mmuext_op *op)
{
    return -ENOSYS;
}
static inline void safe_page_forget(struct page_info *page) {}
static inline bool safe_page_is_idle_root(const struct page_info *page)
{
    return false;
}
static inline bool frame_is_safe(unsigned long frame) { return false; }

#endif /* CONFIG_PV_SAFE_PAGES */

#endif /* __X86_PV_SAFE_PAGE_H__ */
