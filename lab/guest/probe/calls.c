// SPDX-License-Identifier: GPL-2.0-only
/* The safe-page calls, used rightly and wrongly. The cache must be off and empty. */

#include <xen/grant_table.h>
#include <xen/interface/memory.h>
#include <xen/mem-reservation.h>
#include <xen/page.h>

#include "probe.h"

#define ORDER 7

static struct page *pages;
static u64 frames[1 << ORDER];
static u64 safe_before;

int call(unsigned int cmd, unsigned long arg, unsigned int nr, domid_t domid)
{
	struct mmuext_op op = { .cmd = cmd, .arg1.linear_addr = arg, .arg2.nr_ents = nr };

	return HYPERVISOR_mmuext_op(&op, 1, NULL, domid);
}

int mark(const u64 *list, unsigned int nr)
{
	return call(MMUEXT_MARK_SAFE, (unsigned long)list, nr, DOMID_SELF);
}

int release(const u64 *list, unsigned int nr)
{
	return call(MMUEXT_RELEASE_SAFE, (unsigned long)list, nr, DOMID_SELF);
}

struct xen_safe_info query(void)
{
	struct xen_safe_info info = {};

	WARN_ON(call(MMUEXT_QUERY_SAFE, (unsigned long)&info, sizeof(info), DOMID_SELF));
	return info;
}

static u64 safe_now(void)
{
	return query().pages - safe_before;
}

static int protect_first(pgprot_t prot)
{
	return HYPERVISOR_update_va_mapping((unsigned long)page_address(pages),
					    mfn_pte(frames[0], prot), UVMF_INVLPG | UVMF_ALL);
}

/* A good frame goes first, to show that a refused batch changes nothing. */
static bool refuses(u64 frame, int err)
{
	const u64 list[] = { frames[0], frame };

	return mark(list, 2) == err && release(list, 2) == err && !safe_now();
}

static bool refuses_others_frames(void)
{
	unsigned int tried = 0;

	for (u64 frame = 1; frame < machine_to_phys_nr; frame += machine_to_phys_nr / 24) {
		if (__pfn_to_mfn(mfn_to_pfn_no_overrides(frame)) == frame)
			continue;
		if (!refuses(frame, -EINVAL))
			return false;
		tried++;
	}
	return tried > 8;
}

static void test_refusals(void)
{
	struct xen_safe_info info = { .flags = ~0U };

	check(refuses_others_frames(), "frames of Xen and of other domains are refused");
	check(refuses(~0ULL, -EINVAL) && refuses(1ULL << 40, -EINVAL), "invalid frames are refused");
	check(refuses(PFN_DOWN(xen_start_info->shared_info), -EINVAL),
	      "a page that Xen shares with the guest is refused");
	check(refuses(virt_to_mfn(current->mm->pgd), -EBUSY), "a live page table is refused");
	check(mark(frames, XEN_SAFE_BATCH + 1) == -E2BIG && mark(frames, ~0U) == -E2BIG &&
	      !safe_now(), "an oversized batch is refused");
	check(mark(NULL, 1) == -EFAULT && mark((u64 *)__HYPERVISOR_VIRT_START, 1) == -EFAULT,
	      "a list that is unmapped, or in Xen's memory, is refused");
	check(call(MMUEXT_MARK_SAFE, (unsigned long)frames, 1, DOMID_IO) == -EPERM,
	      "marking for another domain is refused");
	check(!call(MMUEXT_QUERY_SAFE, (unsigned long)&info, 8, DOMID_SELF) && info.size == 8 &&
	      info.version == XEN_SAFE_VERSION && info.flags == ~0U,
	      "a query fills no more than the room that it is given");
}

static void test_batches(void)
{
	const u64 twice[] = { frames[0], frames[0] };
	struct page *last = pages + XEN_SAFE_BATCH - 1;
	/* This also puts them in the IOTLB, so that a missing flush would show. */
	bool reached = edu_try_page(pages) == LANDS && edu_try_page(last) == LANDS;
	u64 flushes = query().flushes;

	check(!mark(frames, XEN_SAFE_BATCH) && safe_now() == XEN_SAFE_BATCH &&
	      query().flushes == flushes + XEN_SAFE_BATCH,
	      "a full batch is marked with a flush of each page");
	check(!mark(frames, XEN_SAFE_BATCH) && !mark(twice, 2) && !mark(frames, 0) &&
	      safe_now() == XEN_SAFE_BATCH && query().flushes == flushes + XEN_SAFE_BATCH,
	      "marking again changes nothing");
	check(reached && edu_try_page(pages) == BLOCKED && edu_try_page(last) == BLOCKED,
	      "DMA that reached a page stops when it is marked");
	check(!release(twice, 2) && safe_now() == XEN_SAFE_BATCH - 1 &&
	      !release(frames, XEN_SAFE_BATCH) && !release(frames, XEN_SAFE_BATCH) && !safe_now(),
	      "releasing again changes nothing");
	check(edu_try_page(last) == LANDS, "DMA reaches a released page");
}

static void test_validation(void)
{
	u64 *entries = page_address(pages), flushes;
	bool good = !mark(frames, 1);

	flushes = query().flushes;
	good &= !protect_first(PAGE_KERNEL_RO) &&
		!call(MMUEXT_PIN_L1_TABLE, frames[0], 0, DOMID_SELF) &&
		release(frames, 1) == -EBUSY &&
		!call(MMUEXT_UNPIN_TABLE, frames[0], 0, DOMID_SELF) && !protect_first(PAGE_KERNEL);
	check(good && query().flushes == flushes, "a safe page changes type with no flush");

	/* A writable mapping of a page table. */
	entries[0] = PFN_PHYS(virt_to_mfn(current->mm->pgd)) | _PAGE_PRESENT | _PAGE_RW;
	good = !protect_first(PAGE_KERNEL_RO) && call(MMUEXT_PIN_L1_TABLE, frames[0], 0, DOMID_SELF);
	check(good, "a safe page is still validated");
	WARN_ON(protect_first(PAGE_KERNEL));
	entries[0] = 0;
	check(edu_try_page(pages) == BLOCKED && !release(frames, 1) && !safe_now(),
	      "a page stays safe when its validation fails");
}

static void test_grants(domid_t domid)
{
	struct gnttab_map_grant_ref map = {
		.flags = GNTMAP_device_map | GNTMAP_readonly,
		.ref = gnttab_grant_foreign_access(domid, frames[0], true),
		.dom = domid,
	};
	struct gnttab_unmap_grant_ref unmap = {};
	bool good;

	good = !mark(frames, 1) && !HYPERVISOR_grant_table_op(GNTTABOP_map_grant_ref, &map, 1);
	check(good && map.status != GNTST_okay, "a safe page cannot be mapped through a grant");

	good = !release(frames, 1) && !HYPERVISOR_grant_table_op(GNTTABOP_map_grant_ref, &map, 1);
	check(good && map.status == GNTST_okay && mark(frames, 1) == -EBUSY && !safe_now(),
	      "a page that is mapped through a grant cannot be marked");

	unmap.handle = map.handle;
	unmap.dev_bus_addr = map.dev_bus_addr;
	WARN_ON(HYPERVISOR_grant_table_op(GNTTABOP_unmap_grant_ref, &unmap, 1) || unmap.status);
	gnttab_end_foreign_access(map.ref, NULL);
}

static bool balloon(xen_pfn_t *old, xen_pfn_t *new)
{
	return xenmem_reservation_decrease(1, old) == 1 && xenmem_reservation_increase(1, new) == 1;
}

static bool exchange(xen_pfn_t *old, xen_pfn_t *new)
{
	struct xen_memory_exchange op = {
		.in = { .nr_extents = 1, .domid = DOMID_SELF },
		.out = { .nr_extents = 1, .domid = DOMID_SELF },
	};

	set_xen_guest_handle(op.in.extent_start, old);
	set_xen_guest_handle(op.out.extent_start, new);
	return !HYPERVISOR_memory_op(XENMEM_exchange, &op);
}

static void test_leaving(bool (*replace)(xen_pfn_t *, xen_pfn_t *), const char *how)
{
	xen_pfn_t old = frames[0], new = page_to_pfn(pages);
	bool good = !mark(frames, 1) && safe_now() == 1;

	xenmem_reservation_va_mapping_reset(1, &pages);
	if (WARN_ON(!replace(&old, &new)))
		return;
	xenmem_reservation_va_mapping_update(1, &pages, &new);
	frames[0] = new;
	clear_page(page_address(pages));
	check(good && !safe_now() && edu_try_page(pages) == LANDS,
	      "a safe page that is %s leaves without its flag", how);
}

void test_calls(unsigned int domid)
{
	pages = alloc_pages(GFP_KERNEL | __GFP_ZERO, ORDER);
	if (WARN_ON(!pages))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(frames); i++)
		frames[i] = pfn_to_mfn(page_to_pfn(pages + i));
	safe_before = query().pages;

	test_refusals();
	test_batches();
	test_validation();
	test_grants(domid);
	test_leaving(balloon, "ballooned out");
	test_leaving(exchange, "exchanged");
	__free_pages(pages, ORDER);
}
