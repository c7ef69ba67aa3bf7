/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* bindgen cannot expand a list macro, but it can read a string that was made from one. */
#include "headers.h"

#define WORD(name) #name " "
#define REASON(name, meaning) #name " " meaning "\n"

static const char *const PVIO_HOST_COUNTER_NAMES = PVIO_HOST_COUNTERS(WORD);
static const char *const PVIO_NIC_COUNTER_NAMES = PVIO_NIC_COUNTERS(WORD);
static const char *const PVIO_DROP_REASON_LINES = PVIO_DROP_REASONS(REASON);
