# SPDX-License-Identifier: GPL-2.0-only
obj-y += policy.o pool.o safe.o sysfs.o user_pgd.o
