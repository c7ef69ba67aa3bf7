/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The upper tables of a view, with four or five levels. No emulator has five, so a
 * test compiles this file outside the kernel, with its own new_table() and link_to().
 */
#ifndef __KVM_X86_FASTIO_EPT_VIEW_H
#define __KVM_X86_FASTIO_EPT_VIEW_H

#define DIRECTORY_POINTERS 3

static unsigned int index_at(u64 address, int level)
{
	return (address >> (3 + 9 * level)) & 511;
}

/*
 * The count directories map the GiB from base on, and every other address leads to the
 * same leaf. Returns the view's EPT pointer, or 0.
 */
static u64 build_view(struct fastio_guest *guest, int levels, u64 base, u64 leaf,
		      u64 *const directories[], int count)
{
	/* What a table of this level has for all those other addresses. */
	u64 elsewhere = leaf, *table = NULL;

	for (int level = 1; level <= levels; level++) {
		u64 *below = table;

		if (level > 1)
			elsewhere = link_to(new_table(guest, elsewhere));
		if (!elsewhere)
			return 0;
		if (level < DIRECTORY_POINTERS)
			continue;
		table = new_table(guest, elsewhere);
		if (!table)
			return 0;
		if (below)
			table[index_at(base, level)] = link_to(below);
		for (int i = 0; !below && i < count; i++)
			table[index_at(base, level) + i] = link_to(directories[i]);
	}
	return (link_to(table) & PAGE_MASK) | PVIO_LIST_UNLOCKED_FOR(levels);
}

#endif
