// SPDX-License-Identifier: GPL-2.0-only
/* Pages that dom0 gives up in batches, with real DMA before and after. */

#include <xen/grant_table.h>
#include <xen/mem-reservation.h>
#include <xen/page.h>

#include "probe.h"

#define PAGES 32
/* With gaps between them, so that a flush must cover more than they do. */
#define STRIDE 3
#define ORDER 7
#define TRIES 20

static struct page *pages[PAGES];
static xen_pfn_t frames[PAGES];

static bool fill_pages(void)
{
	struct page *block = alloc_pages(GFP_KERNEL, ORDER);

	for (int i = 0; block && i < PAGES; i++) {
		pages[i] = block + i * STRIDE;
		*(u64 *)page_address(pages[i]) = FORGED;
		frames[i] = pfn_to_mfn(page_to_pfn(pages[i]));
	}
	return !WARN_ON(!block);
}

/* Of three. Trying them also puts them in the IOTLB, so that a missing flush shows. */
static int reached(void)
{
	return !!edu_read(frames[0]) + !!edu_read(frames[PAGES / 2]) + !!edu_read(frames[PAGES - 1]);
}

/* Returns how many were reached afterwards, or -1. The pages stay out. */
static int balloon_out(bool skips_flush, u64 *flushes)
{
	u64 before;
	bool good;

	if (!fill_pages() || reached() != 3)
		return -1;
	xenmem_reservation_va_mapping_reset(PAGES, pages);
	skip_flushes(skips_flush);
	before = query().flushes;
	good = xenmem_reservation_decrease(PAGES, frames) == PAGES;
	*flushes = query().flushes - before;
	skip_flushes(false);
	return good ? reached() : -1;
}

void test_ballooning(void)
{
	bool stops = true;
	u64 flushes = 0;

	/* An interrupt splits the hypercall, and each part has its own flush. */
	for (int i = 0; i < TRIES && stops && flushes != 1; i++)
		stops = balloon_out(false, &flushes) == 0;
	check(stops, "DMA stops at pages that are ballooned out");
	check(flushes == 1, "a batch of them takes one flush");
	check(balloon_out(true, &flushes) > 0, "DMA lands without that flush");
}

/* In a domU. */
void offer_grants(void)
{
	grant_ref_t first;

	if (!fill_pages() || WARN_ON(gnttab_alloc_grant_reference_seq(PAGES, &first)))
		return;
	for (int i = 0; i < PAGES; i++)
		gnttab_grant_foreign_access_ref(first + i, 0, frames[i], false);
	pr_warn("first grant %u\n", first);
}

static struct gnttab_unmap_grant_ref unmaps[PAGES];

static bool map_all(domid_t guest, unsigned int first)
{
	for (int i = 0; i < PAGES; i++) {
		struct gnttab_map_grant_ref map = {
			.flags = GNTMAP_device_map, .ref = first + i, .dom = guest,
		};

		if (HYPERVISOR_grant_table_op(GNTTABOP_map_grant_ref, &map, 1) || map.status)
			return false;
		unmaps[i].handle = map.handle;
		unmaps[i].dev_bus_addr = map.dev_bus_addr;
		frames[i] = PHYS_PFN(map.dev_bus_addr);
	}
	return reached() == 3;
}

static int unmap_all(void)
{
	return HYPERVISOR_grant_table_op(GNTTABOP_unmap_grant_ref, unmaps, PAGES);
}

void test_grants_of(domid_t guest, unsigned int first)
{
	bool good = map_all(guest, first);
	u64 flushes = query().flushes;

	check(good && !unmap_all() && query().flushes == flushes + 1 && !reached(),
	      "DMA stops at grants that are unmapped with one flush");

	good = map_all(guest, first);
	skip_flushes(true);
	good &= !unmap_all();
	skip_flushes(false);
	check(good && reached(), "it lands without that flush");

	good = map_all(guest, first);
	fail_flushes(1);
	good &= !unmap_all();
	for (int i = 0; i < PAGES; i++)
		good &= unmaps[i].status == GNTST_general_error;
	check(good, "each grant whose flush fails says so");
}
