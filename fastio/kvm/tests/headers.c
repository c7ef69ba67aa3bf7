// SPDX-License-Identifier: GPL-2.0-only
/* The parts of KVM's gates that no emulator can run: five-level EPT, and features that it lacks. */
#undef NDEBUG
#include <asm/processor-flags.h>
#include <assert.h>
#include <pvio/gate_host.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;
#define BIT(n) (1ul << (n))
#define GENMASK(high, low) (BIT((high) + 1) - BIT(low))
#define BIT_ULL BIT
#define GENMASK_ULL GENMASK
#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))
#define PAGE_MASK (~4095ul)

struct fastio_guest {
	int tables_left;
};

static u64 *new_table(struct fastio_guest *guest, u64 entry)
{
	u64 *table = guest->tables_left-- ? aligned_alloc(4096, 4096) : NULL;

	for (int i = 0; table && i < 512; i++)
		table[i] = entry;
	return table;
}

static u64 link_to(u64 *table)
{
	return table ? (u64)table | 7 : 0;
}

#include "../files/arch/x86/kvm/fastio/ept_view.h"
#include "../files/arch/x86/kvm/fastio/features.h"

enum { ROOT_LEAF = 0x1001, FIRST_LEAF = 0x2001, LAST_LEAF = 0x3001, GIB_BITS = 30 };

/* As the CPU does, with the number of levels that the pointer gives. */
static u64 walk(u64 pointer, u64 address)
{
	u64 entry = pointer;

	for (int shift = 12 + 9 * (pointer >> 3 & 7); entry && shift >= 12; shift -= 9)
		entry = ((u64 *)(entry & PAGE_MASK))[address >> shift & 511];
	return entry;
}

static void check_view(int levels, int address_bits)
{
	const u64 end = BIT(address_bits), base = end - PVIO_VIEW_SIZE;
	u64 *directories[PVIO_VIEW_SIZE >> GIB_BITS] = { 0 }, view = 0;
	struct fastio_guest guest = { 4 };

	directories[0] = new_table(&guest, link_to(new_table(&guest, FIRST_LEAF)));
	directories[ARRAY_SIZE(directories) - 1] = new_table(&guest, link_to(new_table(&guest, LAST_LEAF)));
	/* One allocation after another fails, until none does. */
	for (int tables = 0; !view; tables++) {
		guest.tables_left = tables;
		view = build_view(&guest, levels, base, ROOT_LEAF, directories, ARRAY_SIZE(directories));
		assert(!view == (guest.tables_left < 0));
	}
	assert((view & 4095) == (levels == 4 ? 0x1e : 0x26));
	assert(walk(view, base) == FIRST_LEAF && walk(view, end - 1) == LAST_LEAF);
	assert(!walk(view, base + BIT(GIB_BITS)));
	assert(walk(view, 0) == ROOT_LEAF && walk(view, base - 1) == ROOT_LEAF);
	/* No level may ignore a bit, or an address of the guest's would be an alias. */
	for (int bit = __builtin_ctzl(PVIO_VIEW_SIZE); bit < 12 + 9 * levels; bit++)
		assert(walk(view, base ^ BIT(bit)) == ROOT_LEAF);
}

static void check_features(void)
{
	/* Key Locker, PKS, user interrupts, LASS, LAM, FRED, and one to come. */
	static const int cr4_bits[] = { 19, 24, 25, 27, 28, 32, 33 };
	/* What Sapphire Rapids has in leaf 7, of that which KVM gives to guests. */
	static const u32 xeon[][4] = { { 2, 0xf1bf2f7f, 0x5b415f7e, 0xbfc14410 }, { 0x1c30 }, { [3] = 0x17 } };
	int named = 0;

	for (size_t i = 0; i < ARRAY_SIZE(cr4_bits); i++)
		assert(!(FASTIO_KNOWN_CR4 & BIT(cr4_bits[i])));
	/* The second is APX's. */
	assert(!(0x602e7 & ~FASTIO_KNOWN_XCR0) && !(FASTIO_KNOWN_XCR0 >> 19));
	for (u32 subleaf = 0; subleaf < 5; subleaf++)
		for (int reg = 0; reg < 4; reg++) {
			u32 known = fastio_known_cpuid(subleaf, reg);

			assert(subleaf < ARRAY_SIZE(xeon) ? !(xeon[subleaf][reg] & ~known) : !known);
			for (int bit = 0; bit < 32; bit++)
				named += fastio_cpuid_name(subleaf, reg, bit) && !(known & BIT(bit));
		}
	assert(named == 7 && !strcmp(fastio_cpuid_name(1, FASTIO_EAX, 17), "fred"));
}

int main(void)
{
	for (int bits = 39; bits <= 52; bits++) {
		check_view(4, bits < 48 ? bits : 48);
		check_view(5, bits);
	}
	check_features();
	return 0;
}
