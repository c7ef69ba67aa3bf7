/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A PV guest's page is mapped in its IOMMU when the page's type is writable
 * and the page is not safe.
 *
 * _get_page_type() trusts PGT_safe to mean "unmapped, and flushed".  That is
 * untrue only inside a batch, and a batch holds a writable type reference to
 * each of its pages, so none can change its type or owner meanwhile.  The
 * domain's lock keeps a second batch from reporting success on the strength of
 * a flag whose flush is not done.
 */

#include <xen/guest_access.h>
#include <xen/init.h>
#include <xen/iommu.h>
#include <xen/mm.h>
#include <xen/param.h>
#include <xen/sched.h>

#include <asm/pv/safe-page.h>

#include <public/arch-x86/safe-page.h>

static bool __ro_after_init opt_safe_pages = true;
boolean_param("safe-pages", opt_safe_pages);

static unsigned long host_pages;

/* The pages that a call changes, each with a general and a type reference. */
struct batch {
    unsigned int nr;
    struct page_info *page[XEN_SAFE_BATCH];
};

void safe_page_domain_init(struct domain *d)
{
    spin_lock_init(&d->arch.pv.safe.lock);
}

static void account(struct domain *d, long change)
{
    arch_fetch_and_add(&d->arch.pv.safe.pages, change);
    arch_fetch_and_add(&host_pages, change);
}

/* The page's last reference is gone, and it is about to leave its domain. */
void safe_page_forget(struct page_info *page)
{
    if ( __test_and_clear_bit(_PGT_safe, &page->u.inuse.type_info) )
        account(page_get_owner(page), -1);
}

bool frame_is_safe(unsigned long frame)
{
    struct page_info *page = mfn_to_page(_mfn(frame));
    bool safe;

    if ( !mfn_valid(_mfn(frame)) || !page_get_owner_and_reference(page) )
        return false;

    safe = page_is_safe(page);
    put_page(page);

    return safe;
}

/*
 * Whether the caller's lock and the pin are all the uses of this top-level
 * table.  No CPU walks it then, nor reaches it through a linear mapping, so
 * changing it is like changing it while unpinned, which flushes no TLB.
 */
bool safe_page_is_idle_root(const struct page_info *page)
{
    const unsigned long flags = PGT_safe | PGT_pinned;

    /* Pairs with the cmpxchg() in _get_page_type(), before CR3 is loaded. */
    smp_mb();

    return (ACCESS_ONCE(page->u.inuse.type_info) & (flags | PGT_count_mask)) ==
           (flags | 2);
}

static int batch_add(struct batch *b, struct domain *d, mfn_t mfn, bool safe)
{
    struct page_info *page = mfn_to_page(mfn);
    unsigned int i;

    if ( !mfn_valid(mfn) )
        return -EINVAL;

    for ( i = 0; i < b->nr; i++ )
        if ( b->page[i] == page )
            return 0;

    if ( !get_page(page, d) )
        return -EINVAL;

    if ( is_special_page(page) )
    {
        put_page(page);
        return -EINVAL;
    }

    if ( !get_page_type(page, PGT_writable_page) )
    {
        put_page(page);
        return -EBUSY;
    }

    if ( !page_is_safe(page) == !safe )
        put_page_and_type(page);
    else
        b->page[b->nr++] = page;

    return 0;
}

/* Page by page: a range that covered scattered frames would evict much else. */
static int set_mapped(struct domain *d, const struct page_info *page, bool map)
{
    mfn_t mfn = page_to_mfn(page);

    return map ? iommu_legacy_map(d, _dfn(mfn_x(mfn)), mfn, 1,
                                  IOMMUF_readable | IOMMUF_writable)
               : iommu_legacy_unmap(d, _dfn(mfn_x(mfn)), 1);
}

/* Returns -EAGAIN if a failure has been undone, and -EIO if that failed too. */
static int batch_set_mapped(const struct batch *b, struct domain *d, bool map)
{
    unsigned int i = 0;
    int rc = -EAGAIN;

    while ( need_iommu_pt_sync(d) && i < b->nr )
    {
        if ( !set_mapped(d, b->page[i++], map) )
            continue;

        while ( i )
            if ( set_mapped(d, b->page[--i], !map) )
                rc = -EIO;

        return rc;
    }

    return 0;
}

static void batch_clear_flags(const struct batch *b)
{
    unsigned int i;

    for ( i = 0; i < b->nr; i++ )
        clear_bit(_PGT_safe, &b->page[i]->u.inuse.type_info);
}

static int batch_mark(const struct batch *b, struct domain *d)
{
    unsigned int i;
    int rc = 0;

    for ( i = 0; i < b->nr; i++ )
    {
        /*
         * A grant may have put the page in another domain's IOMMU.  So allow
         * only the allocation's reference, ours, and the guest's own mapping.
         * The locked set_bit() pairs with the locked get_page() before the
         * test in map_grant_ref(): it sees our flag, or we see its reference.
         */
        set_bit(_PGT_safe, &b->page[i]->u.inuse.type_info);
        if ( (ACCESS_ONCE(b->page[i]->count_info) & PGC_count_mask) > 3 )
            rc = -EBUSY;
    }

    if ( !rc )
        rc = batch_set_mapped(b, d, false);

    if ( rc )
    {
        batch_clear_flags(b);
        return rc;
    }

    account(d, b->nr);
    d->arch.pv.safe.marked += b->nr;
    d->arch.pv.safe.batches++;

    return 0;
}

static int batch_release(const struct batch *b, struct domain *d)
{
    int rc = batch_set_mapped(b, d, true);

    if ( rc == -EAGAIN )
        return rc;

    batch_clear_flags(b);
    account(d, -(long)b->nr);
    d->arch.pv.safe.released += b->nr;
    d->arch.pv.safe.batches++;

    return rc;
}

static int set_safe(struct domain *d, const struct mmuext_op *op, bool safe)
{
    XEN_GUEST_HANDLE_PARAM(const_uint64_t) frames =
        const_guest_handle_from_ptr(_p(op->arg1.linear_addr), uint64_t);
    struct batch b;
    unsigned int i;
    int rc = 0;

    if ( d != current->domain )
        return -EPERM;

    if ( !opt_safe_pages )
        return -EOPNOTSUPP;

    if ( op->arg2.nr_ents > ARRAY_SIZE(b.page) )
        return -E2BIG;

    /* Waiting in the guest keeps this CPU preemptible. */
    if ( !spin_trylock(&d->arch.pv.safe.lock) )
        return -ERESTART;

    for ( i = b.nr = 0; i < op->arg2.nr_ents && !rc; i++ )
    {
        uint64_t frame;

        rc = copy_from_guest_offset(&frame, frames, i, 1)
             ? -EFAULT : batch_add(&b, d, _mfn(frame), safe);
    }

    if ( !rc && b.nr )
        rc = safe ? batch_mark(&b, d) : batch_release(&b, d);

    /*
     * Nobody knows whether devices reach these pages.  With our references they
     * never become tables, nor leave.  Any other domain has just been crashed.
     */
    if ( rc == -EIO && is_hardware_domain(d) )
        b.nr = 0;

    while ( b.nr )
        put_page_and_type(b.page[--b.nr]);

    spin_unlock(&d->arch.pv.safe.lock);

    return rc;
}

static int query(const struct domain *d, const struct mmuext_op *op)
{
    XEN_GUEST_HANDLE_PARAM(void) to =
        guest_handle_from_ptr(_p(op->arg1.linear_addr), void);
    const struct safe_pages *safe = &d->arch.pv.safe;
    const struct xen_safe_info info = {
        .version = XEN_SAFE_VERSION,
        .size = min_t(unsigned int, op->arg2.nr_ents, sizeof(info)),
        .flags = (opt_safe_pages ? XEN_SAFE_available : 0) |
                 (need_iommu_pt_sync(d) ? XEN_SAFE_enforced : 0),
        .batch_max = XEN_SAFE_BATCH,
        .pages = safe->pages,
        .marked = safe->marked,
        .released = safe->released,
        .batches = safe->batches,
        .flushes = dom_iommu(d)->flushes,
        .host_pages = is_control_domain(current->domain) ? host_pages : 0,
    };

    return copy_to_guest(to, (const char *)&info, info.size) ? -EFAULT : 0;
}

int safe_page_op(struct domain *d, const struct mmuext_op *op)
{
    /* compat_mmuext_op() does not translate these commands' arguments. */
    if ( is_pv_32bit_domain(current->domain) )
        return -ENOSYS;

    switch ( op->cmd )
    {
    case MMUEXT_QUERY_SAFE:
        return query(d, op);

    case MMUEXT_MARK_SAFE:
    case MMUEXT_RELEASE_SAFE:
        return set_safe(d, op, op->cmd == MMUEXT_MARK_SAFE);
    }

    return -ENOSYS;
}

void safe_page_dump(const struct domain *d)
{
    const struct safe_pages *safe = &d->arch.pv.safe;

    if ( is_pv_domain(d) )
        printk("    safe pages=%lu marked=%lu released=%lu batches=%lu"
               " iotlb_flushes=%lu\n", safe->pages, safe->marked,
               safe->released, safe->batches, dom_iommu(d)->flushes);
}

#ifdef CONFIG_DEBUG
/* No guest can take this many references, so try it on a page of our own. */
static int __init cf_check overflow_selftest(void)
{
    const unsigned long full = PGT_writable_page | PGT_validated |
                               PGT_count_mask;
    struct page_info *page = alloc_domheap_page(NULL, 0);

    BUILD_BUG_ON(PGT_safe != PGT_count_mask + 1);
    BUG_ON(!page);

    page->u.inuse.type_info = full;
    BUG_ON(get_page_type(page, PGT_writable_page));
    BUG_ON(page->u.inuse.type_info != full);

    page->u.inuse.type_info = 0;
    free_domheap_page(page);
    printk("Safe pages: a full type count does not carry into the flag\n");

    return 0;
}
__initcall(overflow_selftest);
#endif
