// SPDX-License-Identifier: GPL-2.0-only
/* Linux's own driver for /dev/cpu/N/msr, which the lab's kernel leaves out. */
#include <../arch/x86/kernel/msr.c>
