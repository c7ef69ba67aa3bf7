// SPDX-License-Identifier: GPL-2.0-only
/* An IOMMU that fails in the middle of a call. The cache must be on, with pages in its pool. */

#include <xen/page.h>

#include "probe.h"

/* Of a call's flushes: the second; and then also the first of those that undo it. */
#define ONCE 0b10
#define TWICE 0b110

static bool both(struct page *pages, enum reach reach)
{
	return edu_try_page(pages) == reach && edu_try_page(pages + 1) == reach;
}

static bool can_be_a_table(struct page *page, u64 frame)
{
	return !HYPERVISOR_update_va_mapping((unsigned long)page_address(page),
					     mfn_pte(frame, PAGE_KERNEL_RO), UVMF_INVLPG) &&
	       !call(MMUEXT_PIN_L1_TABLE, frame, 0, DOMID_SELF);
}

/* Its pages are lost at the end. */
static void fail_calls(bool while_marking)
{
	struct page *pages = alloc_pages(GFP_KERNEL | __GFP_ZERO, 1);
	const char *verb = while_marking ? "mark" : "release";
	int (*change)(const u64 *list, unsigned int nr) = while_marking ? mark : release;
	u64 frames[2], safe = query().pages;

	if (WARN_ON(!pages))
		return;
	for (int i = 0; i < 2; i++)
		frames[i] = pfn_to_mfn(page_to_pfn(pages + i));
	WARN_ON(!while_marking && mark(frames, 2));

	fail_flushes(ONCE);
	check(change(frames, 2) == -EAGAIN && query().pages == safe + 2 * !while_marking &&
	      both(pages, while_marking ? LANDS : BLOCKED), "a failed %s changes nothing", verb);
	fail_flushes(TWICE);
	check(change(frames, 2) == -EIO && query().pages == safe,
	      "a %s that cannot be undone says so, and leaves no flag", verb);
	check(!can_be_a_table(pages, frames[0]), "its pages never become tables");
}

static void fail_cache(void)
{
	struct page *page;
	unsigned long pfn = 0, pooled = 0, lost = 0;
	struct page *pool[XEN_SAFE_BATCH];

	while (pooled < ARRAY_SIZE(pool) && (page = next_pooled_page(&pfn)))
		pool[pooled++] = page;
	fail_flushes(TWICE);
	WARN_ON(!switch_off());
	for (int i = 0; i < pooled; i++)
		lost += page_ref_count(pool[i]) == 1;
	check(pooled && lost == pooled, "the cache frees no page that Xen has lost");
}

void test_failures(void)
{
	fail_calls(true);
	fail_calls(false);
	fail_cache();
}
