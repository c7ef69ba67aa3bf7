// SPDX-License-Identifier: GPL-2.0-only
/* Lets the lab see what the emulated IOTLB forgets when one page is flushed: see control.rs. */

#include <linux/io.h>
#include <xen/page.h>

#include "probe.h"

#define PAGES 16
/* Several have the same low 8 bits in their numbers, which QEMU 7.2 took for the same page. */
#define STRIDE 64

/* As in workload/phase.c. */
static void begin_phase(void)
{
	outw(0x3f00, 0x510);
}

static void touch(const u64 *frames)
{
	begin_phase();
	for (int i = 0; i < PAGES; i++)
		edu_read(frames[i]);
	begin_phase();
}

void touch_around_a_flush(void)
{
	struct page *block = alloc_pages(GFP_KERNEL, ilog2(PAGES * STRIDE));
	u64 frames[PAGES];

	if (WARN_ON(!block))
		return;
	for (int i = 0; i < PAGES; i++)
		frames[i] = pfn_to_mfn(page_to_pfn(block + i * STRIDE));
	touch(frames);
	touch(frames);
	WARN_ON(mark(frames, 1) || release(frames, 1));
	touch(frames);
	__free_pages(block, ilog2(PAGES * STRIDE));
}
