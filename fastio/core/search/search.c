// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The search, for Rust: built once as KVM builds it, and once for AVX2. */
#include "search.h"

#include "opcode.h"

/* In the order of Opcode in search.rs. */
size_t BUILT(fastio_search)(u32 which, const u8 *bytes, size_t size, size_t from)
{
	const struct opcode all[] = { OPCODE_MOV_TO_CR3, OPCODE_MOV_TO_CR4, OPCODE_LGDT,
				      OPCODE_VMFUNC };

	return opcode_find(all[which % 4], bytes, size, from);
}
