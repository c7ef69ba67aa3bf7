/* SPDX-License-Identifier: MIT */
/*
 * Safe pages: pages of a 64-bit PV guest that Xen keeps out of the guest's
 * IOMMU whatever their type, so that changing their type needs no IOTLB flush.
 *
 * These are commands of HYPERVISOR_mmuext_op.  Their numbers are far from the
 * others', so that a Xen without safe pages answers -ENOSYS however it grows.
 */

#ifndef __XEN_PUBLIC_ARCH_X86_SAFE_PAGE_H__
#define __XEN_PUBLIC_ARCH_X86_SAFE_PAGE_H__

/*
 * Fill in the struct xen_safe_info at arg1.linear_addr, which has room for
 * arg2.nr_ents bytes.  A privileged domain may name another as foreigndom.
 */
#define MMUEXT_QUERY_SAFE   0x494f5300

/*
 * Mark or release the arg2.nr_ents frames whose numbers are in the uint64_t
 * array at arg1.linear_addr.  Marking a frame flushes its own IOTLB entry and
 * no other.  Frames that are as asked already stay so.  If the call fails, no
 * frame has changed, unless it fails with -EIO.
 *
 * -E2BIG       More than batch_max frames.
 * -EINVAL      A frame is not ordinary RAM of the caller.
 * -EBUSY       A frame is in use as a page table, GDT or LDT; or it is to be
 *              marked and has more than one mapping or grant in use.
 * -EPERM       foreigndom is not DOMID_SELF.
 * -EOPNOTSUPP  XEN_SAFE_available is clear.
 * -EAGAIN      The IOMMU failed.
 * -EIO         The IOMMU failed, and failed again while that was undone.  Each
 *              frame that was to change is lost: it is not marked, devices may
 *              or may not reach it, and it stays writable for good.
 *
 * A safe page cannot be mapped through a grant.  It loses the mark when it
 * leaves the domain, and marks are not saved with a domain.
 */
#define MMUEXT_MARK_SAFE    0x494f5301
#define MMUEXT_RELEASE_SAFE 0x494f5302

#define XEN_SAFE_VERSION 1

/* batch_max is never lower than this. */
#define XEN_SAFE_BATCH 64

/* The domain may mark pages. */
#define XEN_SAFE_available (1U << 0)
/* The domain's page tables and safe pages are kept from its devices. */
#define XEN_SAFE_enforced  (1U << 1)

/* Later versions only add flags, and fields at the end. */
struct xen_safe_info {
    uint32_t version;
    uint32_t size;       /* Bytes that Xen filled in. */
    uint32_t flags;
    uint32_t batch_max;
    uint64_t pages;      /* Safe now. */
    uint64_t marked;     /* Pages marked so far. */
    uint64_t released;   /* Pages released so far. */
    uint64_t batches;    /* Calls that changed any page. */
    uint64_t flushes;    /* IOTLB flushes for any change but a new mapping. */
    uint64_t host_pages; /* Safe now in all domains; 0 unless privileged. */
};

#endif /* __XEN_PUBLIC_ARCH_X86_SAFE_PAGE_H__ */
