// SPDX-License-Identifier: GPL-2.0-only
/* Whether a vCPU may run with a gate. Each function returns why not, or NULL. */
#include "fastio.h"

#include "cpuid.h"
#include "features.h"
#include "kvm_cache_regs.h"
#include "smm.h"
#include "x86.h"

/* The text lasts until that vCPU's next reason. */
static __printf(2, 3) const char *because(struct kvm_vcpu *vcpu, const char *format, ...)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(v->why, sizeof(v->why), format, arguments);
	va_end(arguments);
	return v->why;
}

#define UNKNOWN ", which gates do not know to be safe; "

/* CPUID cannot change once a vCPU has run, so this is asked only as it is armed. */
const char *fastio_unfit_cpuid(struct kvm_vcpu *vcpu)
{
	for (int i = 0; i < vcpu->arch.cpuid_nent; i++) {
		const struct kvm_cpuid_entry2 *leaf = &vcpu->arch.cpuid_entries[i];
		const u32 values[] = { leaf->eax, leaf->ebx, leaf->ecx, leaf->edx };

		for (int reg = 0; leaf->function == 7 && reg < ARRAY_SIZE(values); reg++) {
			u32 unknown = values[reg] & ~fastio_known_cpuid(leaf->index, reg);
			const char *name;

			if (!unknown)
				continue;
			name = fastio_cpuid_name(leaf->index, reg, __ffs(unknown));
			if (name)
				return because(vcpu, "it has %s" UNKNOWN "add %s=off to QEMU's -cpu",
					       name, name);
			return because(vcpu, "it has CPUID 7.%u E%cX bit %lu" UNKNOWN
				       "give QEMU an older -cpu", leaf->index, 'A' + reg,
				       __ffs(unknown));
		}
	}
	return NULL;
}

static const char *unfit_for_cr3_gate(struct kvm_vcpu *vcpu)
{
	if (kvm_is_cr4_bit_set(vcpu, X86_CR4_LA57))
		return "the cr3 gate follows only four levels of page tables; use gate=vmfunc";
	if (kvm_is_cr4_bit_set(vcpu, X86_CR4_VMXE))
		return "the cr3 gate cannot be open while it has VT-x on; use gate=vmfunc";
	return NULL;
}

/* For each entry. KVM intercepts every change to what this looks at. */
const char *fastio_unfit(struct kvm_vcpu *vcpu, u8 gate)
{
	unsigned long cr4 = kvm_read_cr4_bits(vcpu, ~FASTIO_KNOWN_CR4);
	u64 xcr0 = vcpu->arch.xcr0 & ~FASTIO_KNOWN_XCR0;

	if (is_guest_mode(vcpu))
		return "it ran a guest of its own; the gate opens again once that has ended";
	if ((!is_long_mode(vcpu) || is_smm(vcpu)) && guarded(GUARD_MODES))
		return "a vCPU is not in 64-bit mode, as after a reset";
	if (cr4 || xcr0)
		return because(vcpu, "it set %s bit %lu" UNKNOWN "give QEMU an older -cpu",
			       cr4 ? "CR4" : "XCR0", __ffs(cr4 ?: xcr0));
	return (gate == PVIO_GATE_CR3 ? unfit_for_cr3_gate(vcpu) : NULL) ?:
		       kvm_fastio_vendor.lacks(vcpu, gate);
}

/* An event in the vmfunc gate must find no IDT. Its delivery then exits. */
static bool has_idt_in_view(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	struct desc_ptr idt;

	kvm_x86_call(get_idt)(vcpu, &idt);
	return fastio_view_has(guest, idt.address, PAGE_SIZE) && guarded(GUARD_EVENTS);
}

/* As fastio_unfit(), for a gate that is open. A nested exit can change any of this. */
const char *fastio_unfit_for(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	const char *why = fastio_unfit(vcpu, guest->gate);

	if (why)
		return why;
	if (fastio_paging_levels(vcpu) != guest->paging_levels && guarded(GUARD_MODES))
		return "it changed the number of levels of its page tables";
	if (fastio_ept_levels(vcpu) != guest->ept_levels)
		return "its vCPUs differ in their address bits; give them all one -cpu";
	if (guest->gate == PVIO_GATE_VMFUNC && has_idt_in_view(guest, vcpu))
		return "it put its IDT at the gate's addresses";
	return NULL;
}
