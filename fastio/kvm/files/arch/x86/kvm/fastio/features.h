/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The CPU features with which a gate is known to hold. Any other keeps it shut, since
 * it may add a way in: FRED delivers events with no IDT, APX encodes a load of CR3
 * without the opcode that we look for, and LAM and LASS change what an address means.
 *
 * A test compiles this file outside the kernel.
 */
#ifndef __KVM_X86_FASTIO_FEATURES_H
#define __KVM_X86_FASTIO_FEATURES_H

/* The cr3 gate takes neither of the last two. */
#define FASTIO_KNOWN_CR4 \
	(X86_CR4_VME | X86_CR4_PVI | X86_CR4_TSD | X86_CR4_DE | X86_CR4_PSE | X86_CR4_PAE | \
	 X86_CR4_MCE | X86_CR4_PGE | X86_CR4_PCE | X86_CR4_OSFXSR | X86_CR4_OSXMMEXCPT | \
	 X86_CR4_UMIP | X86_CR4_FSGSBASE | X86_CR4_PCIDE | X86_CR4_OSXSAVE | X86_CR4_SMEP | \
	 X86_CR4_SMAP | X86_CR4_PKE | X86_CR4_CET | X86_CR4_LA57 | X86_CR4_VMXE)

/* x87, SSE, AVX, MPX and AVX-512; PKRU; and AMX. The body uses none of those registers. */
#define FASTIO_KNOWN_XCR0 (GENMASK_ULL(7, 0) | BIT_ULL(9) | GENMASK_ULL(18, 17))

enum { FASTIO_EAX, FASTIO_EBX, FASTIO_ECX, FASTIO_EDX };

/*
 * Leaf 1 is full, and Intel announces each new feature in leaf 7. These are its bits
 * that only add instructions or describe the CPU, and those of the features above.
 */
static inline u32 fastio_known_cpuid(u32 subleaf, int reg)
{
	static const u32 known[][4] = {
		{
			/* The number of subleaves. */
			~0U,
			/* All but Processor Trace and a reserved bit. */
			~(u32)(BIT(22) | BIT(25)),
			/* Not TME, Key Locker, ENQCMD or PKS. */
			GENMASK(12, 0) | BIT(14) | GENMASK(22, 16) | GENMASK(25, 24) |
				GENMASK(28, 27) | BIT(30),
			/* Not user interrupts, PCONFIG or architectural LBRs. */
			GENMASK(4, 2) | GENMASK(11, 8) | GENMASK(16, 13) | BIT(20) |
				GENMASK(31, 22),
		}, {
			/* Not LASS, FRED, HRESET, LAM or MSRLIST. */
			GENMASK(5, 0) | BIT(7) | GENMASK(12, 10) | GENMASK(19, 18) | BIT(21) |
				BIT(23),
			0,
			BIT(5),
			/* Not user MSRs or APX. */
			GENMASK(5, 4) | BIT(8) | BIT(10) | BIT(14) | BIT(19),
		}, {
			/* Controls of speculation. */
			[FASTIO_EDX] = GENMASK(5, 0),
		},
	};

	return subleaf < ARRAY_SIZE(known) ? known[subleaf][reg] : 0;
}

/* QEMU's name for a bit of leaf 7 that KVM can give to guests and we do not take, or NULL. */
static inline const char *fastio_cpuid_name(u32 subleaf, int reg, int bit)
{
	static const struct { u8 subleaf, reg, bit; const char *name; } names[] = {
		{ 0, FASTIO_EBX, 25, "intel-pt" },
		{ 0, FASTIO_ECX, 31, "pks" },
		{ 0, FASTIO_EDX, 19, "arch-lbr" },
		{ 1, FASTIO_EAX, 6, "lass" },
		{ 1, FASTIO_EAX, 17, "fred" },
		{ 1, FASTIO_EAX, 26, "lam" },
		{ 1, FASTIO_EDX, 21, "apxf" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (names[i].subleaf == subleaf && names[i].reg == reg && names[i].bit == bit)
			return names[i].name;
	return NULL;
}

#endif
