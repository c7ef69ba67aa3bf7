// SPDX-License-Identifier: GPL-2.0-only
/* Tests that need the kernel's rights. Loading the module runs one set. For the lab only. */

#include <linux/module.h>

#include "probe.h"

static bool calls, cache, relaxed;
static unsigned int domid;

module_param(calls, bool, 0);
MODULE_PARM_DESC(calls, "Test the hypercall, not the page tables");
module_param(domid, uint, 0);
MODULE_PARM_DESC(domid, "This domain's ID");
module_param(cache, bool, 0);
MODULE_PARM_DESC(cache, "The cache is on; the test switches it off");
module_param(relaxed, bool, 0);
MODULE_PARM_DESC(relaxed, "Expect no protection");

static int __init probe_init(void)
{
	int err = edu_open();

	if (err)
		return err;
	if (calls)
		test_calls(domid);
	else
		test_dma(relaxed ? LANDS : BLOCKED, cache);
	edu_close();
	return 0;
}
module_init(probe_init);

static void __exit probe_exit(void)
{
}
module_exit(probe_exit);

MODULE_DESCRIPTION("Tests of Xen's safe pages");
MODULE_LICENSE("GPL");
