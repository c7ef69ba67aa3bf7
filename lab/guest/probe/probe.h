/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _PROBE_H
#define _PROBE_H

#include <linux/mm.h>
#include <linux/printk.h>
#include <linux/types.h>
#include <asm/xen/hypercall.h>
#include <xen/interface/safe-page.h>

/* The lab reads these lines from the console. */
#define check(good, name, ...) \
	pr_warn("@%s " name "\n", (good) ? "ok" : "failed", ##__VA_ARGS__)

/* Only the lab's debug Xen has this call: see builder/xen. */
#define fail_flushes(bits) WARN_ON(call(0x494f53ff, bits, 0, DOMID_SELF))
#define skip_flushes(skips) WARN_ON(call(0x494f53ff, 0, skips, DOMID_SELF))

/* What the device could do to a page. */
enum reach { BLOCKED = 0, READS = 1, WRITES = 2, LANDS = READS | WRITES };

/* As an entry, this is not present. */
#define FORGED 0xf026ed000ULL

int edu_open(void);
void edu_close(void);
enum reach edu_try_table(u64 *table);
enum reach edu_try_page(struct page *page);
u64 edu_read(u64 frame);

int call(unsigned int cmd, unsigned long arg, unsigned int nr, domid_t domid);
int mark(const u64 *list, unsigned int nr);
int release(const u64 *list, unsigned int nr);
struct xen_safe_info query(void);

struct page *next_pooled_page(unsigned long *pfn);
bool switch_off(void);

void plant_entries(void);
void look_for_entries(void);
void test_failures(void);
void test_ballooning(void);
void offer_grants(void);
void test_grants_of(domid_t guest, unsigned int first);
void touch_around_a_flush(void);
void test_dma(enum reach expected, bool cache);
void test_calls(unsigned int domid);

#endif /* _PROBE_H */
