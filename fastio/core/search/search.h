/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The two builds of search.c. */
#ifndef PVIO_SEARCH_H
#define PVIO_SEARCH_H

#include <stddef.h>

#include "../body/once.h"

/* Returns the offset of the first match at or after from, or size if there is none. */
size_t fastio_search_plain(u32 which, const u8 *bytes, size_t size, size_t from);
size_t fastio_search_avx2(u32 which, const u8 *bytes, size_t size, size_t from);

#endif
