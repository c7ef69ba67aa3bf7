// SPDX-License-Identifier: GPL-2.0-only
/* Tests that need the kernel's rights. Loading the module runs one set. For the lab only. */

#include <linux/module.h>

#include "probe.h"

static char *set = "dma";
static bool cache, relaxed;
static unsigned int domid, ref;

module_param(set, charp, 0);
MODULE_PARM_DESC(set, "Which tests to run");
module_param(domid, uint, 0);
MODULE_PARM_DESC(domid, "This domain's ID, or that of the guest whose grants to map");
module_param(ref, uint, 0);
MODULE_PARM_DESC(ref, "The first of those grants");
module_param(cache, bool, 0);
MODULE_PARM_DESC(cache, "The cache is on; the test switches it off");
module_param(relaxed, bool, 0);
MODULE_PARM_DESC(relaxed, "Expect no protection");

static bool is(const char *name)
{
	return !strcmp(set, name);
}

static int __init run_with_device(void)
{
	int err = edu_open();

	if (err)
		return err;
	if (is("dma"))
		test_dma(relaxed ? LANDS : BLOCKED, cache);
	else if (is("calls"))
		test_calls(domid);
	else if (is("failures"))
		test_failures();
	else if (is("balloon"))
		test_ballooning();
	else if (is("grants"))
		test_grants_of(domid, ref);
	else if (is("control"))
		touch_around_a_flush();
	else
		err = -EINVAL;
	edu_close();
	return err;
}

static int __init probe_init(void)
{
	if (is("plant"))
		plant_entries();
	else if (is("look"))
		look_for_entries();
	else if (is("offer"))
		offer_grants();
	else
		return run_with_device();
	return 0;
}
module_init(probe_init);

static void __exit probe_exit(void)
{
}
module_exit(probe_exit);

MODULE_DESCRIPTION("Tests of Xen's safe pages");
MODULE_LICENSE("GPL");
