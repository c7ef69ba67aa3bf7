// SPDX-License-Identifier: GPL-2.0-only
/*
 * Most exits of the cr3 gate come from a few instructions in the guest's kernel, which
 * write an entry of a page table or load CR3. We decode each once, and then carry it out
 * without KVM's emulator. Safety does not rest on decoding it rightly: the entry or the
 * value is checked as any other is.
 */
#include "fastio.h"

#include <linux/hash.h>

#include "x86.h"

#define ARITHMETIC_FLAGS (X86_EFLAGS_CF | X86_EFLAGS_PF | X86_EFLAGS_AF | X86_EFLAGS_ZF | \
			  X86_EFLAGS_SF | X86_EFLAGS_OF)

/* The instruction at RIP, if it is a 64-bit kernel's and nothing else is under way. */
static const struct fastio_shortcut *look_up(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	unsigned long rip = kvm_rip_read(vcpu);
	struct fastio_shortcut *known =
		&kvm_fastio_vcpu(vcpu)->shortcuts[hash_long(rip, FASTIO_SHORTCUT_BITS)];
	u64 changes = guest->code_changes;

	if (kvm_x86_call(get_cpl)(vcpu) || !is_64_bit_mode(vcpu) ||
	    (kvm_get_rflags(vcpu) & X86_EFLAGS_TF) || kvm_event_needs_reinjection(vcpu) ||
	    vcpu->guest_debug)
		return NULL;
	if (known->rip != rip || known->code_changes != changes) {
		u8 bytes[FASTIO_INSTRUCTION_MAX];
		gpa_t gpa;
		int size = fastio_fetch(vcpu, bytes, &gpa);
		struct fastio_page *page = fastio_page_find(guest, gpa_to_gfn(gpa));

		*known = (struct fastio_shortcut){ .rip = rip, .code_changes = changes };
		/* Any other page can change without our seeing it. */
		if (page && page->kind == PAGE_CODE)
			fastio_decode_shortcut(bytes, size, known);
	}
	return known;
}

static void step_over(struct kvm_vcpu *vcpu, const struct fastio_shortcut *it, unsigned long flags)
{
	kvm_rip_write(vcpu, it->rip + it->length);
	kvm_x86_call(set_rflags)(vcpu, flags & ~X86_EFLAGS_RF);
	kvm_x86_call(set_interrupt_shadow)(vcpu, 0);
}

static unsigned long flags_of_comparison(u64 left, u64 right)
{
	u64 difference = left - right;

	return (left < right ? X86_EFLAGS_CF : 0) | (difference ? 0 : X86_EFLAGS_ZF) |
	       (hweight8(difference) & 1 ? 0 : X86_EFLAGS_PF) |
	       ((left ^ right ^ difference) & X86_EFLAGS_AF) |
	       (difference >> 63 ? X86_EFLAGS_SF : 0) |
	       (((left ^ right) & (left ^ difference)) >> 63 ? X86_EFLAGS_OF : 0);
}

/* A fault at a page's first byte may come from an operand that starts in the page before. */
static bool is_one_entry(struct kvm_vcpu *vcpu, const struct fastio_shortcut *it, gpa_t gpa)
{
	if (offset_in_page(gpa))
		return !(gpa % sizeof(u64));
	return it->base >= 0 && !offset_in_page(kvm_register_read_raw(vcpu, it->base));
}

/* Returns whether it has written the guest's own entry. */
bool fastio_shortcut_write(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
			   struct kvm_memory_slot *slot, gpa_t gpa)
{
	const struct fastio_shortcut *it = look_up(guest, vcpu);
	unsigned long hva = gfn_to_hva_memslot(slot, gpa_to_gfn(gpa)), flags;
	u64 __user *own = (u64 __user *)(hva + offset_in_page(gpa));
	u64 old, new;

	if (!it || it->operation < SHORTCUT_STORE || !is_one_entry(vcpu, it, gpa) ||
	    kvm_is_error_hva(hva) || get_user(old, own))
		return false;
	flags = kvm_get_rflags(vcpu);
	new = it->operation == SHORTCUT_STORE_CONSTANT ? it->constant :
							 kvm_register_read_raw(vcpu, it->reg);
	if (it->operation == SHORTCUT_COMPARE_EXCHANGE) {
		flags = (flags & ~ARITHMETIC_FLAGS) | flags_of_comparison(kvm_rax_read(vcpu), old);
		new = flags & X86_EFLAGS_ZF ? new : old;
	}
	/* KVM's emulator and its page walker write entries without our lock. */
	if (__try_cmpxchg_user(own, &old, new, fault))
		return false;
	mark_page_dirty_in_slot(guest->kvm, slot, gpa_to_gfn(gpa));
	if (it->operation == SHORTCUT_EXCHANGE)
		kvm_register_write_raw(vcpu, it->reg, old);
	if (it->operation == SHORTCUT_COMPARE_EXCHANGE)
		kvm_rax_write(vcpu, old);
	step_over(vcpu, it, flags);
	return true;
}

/* Returns whether the patch at RIP is a load of CR3, which it has then carried out. */
bool fastio_shortcut_cr3(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	const struct fastio_shortcut *it;

	scoped_guard(mutex, &guest->lock)
		it = look_up(guest, vcpu);
	if (!it || it->operation != SHORTCUT_LOAD_CR3)
		return false;
	if (kvm_set_cr3(vcpu, kvm_register_read_raw(vcpu, it->reg)))
		kvm_inject_gp(vcpu, 0);
	else
		step_over(vcpu, it, kvm_get_rflags(vcpu));
	return true;
}
