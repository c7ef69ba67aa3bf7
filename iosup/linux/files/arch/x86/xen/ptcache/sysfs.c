// SPDX-License-Identifier: GPL-2.0-only
/* /sys/kernel/mm/xen_ptcache.  Later versions only add files. */

#include <linux/kobject.h>
#include <linux/sysfs.h>

#include "ptcache.h"

#define SYSFS_VERSION	1
#define RATIO_MIN	100UL
#define RATIO_MAX	1000000UL
#define TOTAL_MAX	(1UL << 32)

/* A read-only number: which one, and of which level. */
struct number {
	struct kobj_attribute attr;
	unsigned long what;
	enum xen_pt_level level;
};

#define NUMBER(name, show, what, level) \
	(&((struct number){ __ATTR(name, 0444, show, NULL), what, level }).attr.attr)

static const struct number *to_number(struct kobj_attribute *attr)
{
	return container_of(attr, struct number, attr);
}

static ssize_t show_constant(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%lu\n", to_number(attr)->what);
}

static ssize_t show_word(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%lu\n", READ_ONCE(*(unsigned long *)to_number(attr)->what));
}

static ssize_t show_count(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	const struct number *number = to_number(attr);
	struct ptcache_counts counts = ptcache_count(number->level);

	return sysfs_emit(buf, "%lu\n", *(unsigned long *)((void *)&counts + number->what));
}

/* A Xen without safe pages reads as all zeros. */
static ssize_t show_xen_count(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	struct xen_safe_info info;

	ptcache_query(&info);
	return sysfs_emit(buf, "%llu\n", *(u64 *)((void *)&info + to_number(attr)->what));
}

static ssize_t show_xen_flag(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	struct xen_safe_info info;

	ptcache_query(&info);
	return sysfs_emit(buf, "%d\n", !!(info.flags & to_number(attr)->what));
}

static ssize_t enabled_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", READ_ONCE(xen_ptcache_enabled));
}

/* Not kstrtobool(), which reads one character, and takes "10" or "nonsense". */
static int parse_switch(const char *buf)
{
	static const char *const words[] = { "0", "1", "off", "on" };
	int word = sysfs_match_string(words, buf);

	return word < 0 ? word : word % 2;
}

static ssize_t enabled_store(struct kobject *kobj, struct kobj_attribute *attr, const char *buf,
			     size_t size)
{
	int on = parse_switch(buf);

	return on < 0 ? on : ptcache_switch(on) ?: size;
}

static ssize_t verify_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", READ_ONCE(ptcache_verify));
}

static ssize_t verify_store(struct kobject *kobj, struct kobj_attribute *attr, const char *buf,
			    size_t size)
{
	int on = parse_switch(buf);

	if (on < 0)
		return on;
	WRITE_ONCE(ptcache_verify, on);
	return size;
}

static ssize_t show_threshold(unsigned long value, char *buf)
{
	return value == PTCACHE_AUTO ? sysfs_emit(buf, "auto\n") : sysfs_emit(buf, "%lu\n", value);
}

static int store_threshold(unsigned long *to, const char *buf, unsigned long min, unsigned long max)
{
	unsigned long value = PTCACHE_AUTO;

	if (!sysfs_streq(buf, "auto")) {
		if (kstrtoul(buf, 10, &value))
			return -EINVAL;
		if (value < min || value > max)
			return -ERANGE;
	}
	WRITE_ONCE(*to, value);
	ptcache_review_now();
	return 0;
}

static ssize_t ratio_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return show_threshold(READ_ONCE(ptcache_set.ratio), buf);
}

static ssize_t ratio_store(struct kobject *kobj, struct kobj_attribute *attr, const char *buf,
			   size_t size)
{
	return store_threshold(&ptcache_set.ratio, buf, RATIO_MIN, RATIO_MAX) ?: size;
}

static ssize_t total_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return show_threshold(READ_ONCE(ptcache_set.total), buf);
}

static ssize_t total_store(struct kobject *kobj, struct kobj_attribute *attr, const char *buf,
			   size_t size)
{
	return store_threshold(&ptcache_set.total, buf, 0, TOTAL_MAX) ?: size;
}

static ssize_t held_peak_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%ld\n", atomic_long_read(&ptcache_held_peak));
}

static ssize_t held_peak_store(struct kobject *kobj, struct kobj_attribute *attr, const char *buf,
			       size_t size)
{
	if (!sysfs_streq(buf, "0"))
		return -EINVAL;
	ptcache_reset_peak();
	return size;
}

static struct kobj_attribute enabled_attr = __ATTR_RW(enabled);
static struct kobj_attribute verify_attr = __ATTR_RW(verify);
static struct kobj_attribute ratio_attr = __ATTR_RW(ratio);
static struct kobj_attribute total_attr = __ATTR_RW(total);
static struct kobj_attribute held_peak_attr = __ATTR_RW(held_peak);

#define WORD(name, variable) NUMBER(name, show_word, (unsigned long)&(variable), 0)

static struct attribute *top_attrs[] = {
	NUMBER(version, show_constant, SYSFS_VERSION, 0),
	&enabled_attr.attr,
	&verify_attr.attr,
	&ratio_attr.attr,
	&total_attr.attr,
	&held_peak_attr.attr,
	WORD(ratio_now, ptcache_now.ratio),
	WORD(total_now, ptcache_now.total),
	WORD(refills, ptcache_refills.counter),
	WORD(trimmed, ptcache_trimmed.counter),
	WORD(shrunk, ptcache_shrunk.counter),
	WORD(dirty, ptcache_dirty.counter),
	WORD(lost, ptcache_lost.counter),
	NULL
};

#define XEN_COUNT(name) NUMBER(name, show_xen_count, offsetof(struct xen_safe_info, name), 0)

static struct attribute *xen_attrs[] = {
	NUMBER(available, show_xen_flag, XEN_SAFE_available, 0),
	NUMBER(enforced, show_xen_flag, XEN_SAFE_enforced, 0),
	XEN_COUNT(pages),
	XEN_COUNT(marked),
	XEN_COUNT(released),
	XEN_COUNT(batches),
	XEN_COUNT(flushes),
	XEN_COUNT(host_pages),
	NULL
};

#define COUNT(name, level) NUMBER(name, show_count, offsetof(struct ptcache_counts, name), level)
#define LEVEL(directory, level) (&(const struct attribute_group){			\
	.name = directory,								\
	.attrs = (struct attribute *[]){						\
		COUNT(pool, level), COUNT(in_use, level), COUNT(waiting, level),	\
		COUNT(leaving, level), COUNT(hits, level), COUNT(misses, level), NULL	\
	},										\
})

static const struct attribute_group *groups[] = {
	&(const struct attribute_group){ .attrs = top_attrs },
	&(const struct attribute_group){ .name = "xen", .attrs = xen_attrs },
	LEVEL("pgd", XEN_PT_PGD),
	LEVEL("user_pgd", XEN_PT_USER_PGD),
	LEVEL("pud", XEN_PT_PUD),
	LEVEL("pmd", XEN_PT_PMD),
	LEVEL("pte", XEN_PT_PTE),
	NULL
};

int __init ptcache_sysfs_init(void)
{
	struct kobject *kobj = kobject_create_and_add("xen_ptcache", mm_kobj);
	int err = kobj ? sysfs_create_groups(kobj, groups) : -ENOMEM;

	if (err)
		kobject_put(kobj);
	return err;
}
