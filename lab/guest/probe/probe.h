/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _PROBE_H
#define _PROBE_H

#include <linux/mm.h>
#include <linux/printk.h>
#include <linux/types.h>

/* The lab reads these lines from the console. */
#define check(good, name, ...) \
	pr_warn("@%s " name "\n", (good) ? "ok" : "failed", ##__VA_ARGS__)

/* What the device could do to a page. */
enum reach { BLOCKED = 0, READS = 1, WRITES = 2, LANDS = READS | WRITES };

int edu_open(void);
void edu_close(void);
enum reach edu_try_table(u64 *table);
enum reach edu_try_page(struct page *page);

void test_dma(enum reach expected, bool cache);
void test_calls(unsigned int domid);

#endif /* _PROBE_H */
