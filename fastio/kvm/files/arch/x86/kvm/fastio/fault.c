// SPDX-License-Identifier: GPL-2.0-only
/* An armed vCPU's EPT faults, and the emulator's writes, which do not go through the EPT. */
#include "fastio.h"

#include "mmu.h"
#include "mmu/mmu_internal.h"
#include "mmu/spte.h"

#define READ_WRITE (ACC_USER_MASK | ACC_WRITE_MASK)

static int refuse(struct fastio_guest *guest, const char *why)
{
	if (why)
		fastio_close(guest, why);
	return RET_PF_RETRY;
}

/* With no fault of KVM's, it is for the vmfunc gate's privileged view. */
static int map(struct fastio_guest *guest, struct kvm_vcpu *vcpu, struct kvm_page_fault *fault,
	       u64 offset, kvm_pfn_t pfn, u8 access, u8 overlay)
{
	if (fault)
		return fastio_page_map_pfn(vcpu, fault, pfn, access, overlay);
	return fastio_ept_map(guest, offset, fastio_ept_leaf(pfn, access, overlay)) ? 0 : -ENOMEM;
}

static u8 access_for(bool write, bool exec)
{
	return exec ? ACC_EXEC_MASK : write ? ACC_WRITE_MASK : ACC_USER_MASK;
}

static int privileged_fault(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
			    struct kvm_page_fault *fault, gfn_t gfn, u8 wanted)
{
	struct fastio_page *page = fastio_page_find(guest, gfn);
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	u64 offset = gfn_to_gpa(gfn - guest->base);
	int result = RET_PF_RETRY;
	kvm_pfn_t pfn;
	u8 overlay;

	fastio_count(guest, mapping_exits);
	/* With the cr3 gate, the checked page tables decide who reaches our own pages. */
	if (!v->inside && !(page && v->gate == PVIO_GATE_CR3) && guarded(GUARD_TABLES))
		return refuse(guest, "it touched privileged memory from outside the gate");
	if (!(wanted & (page ? page->access : READ_WRITE)))
		return refuse(guest, wanted == ACC_EXEC_MASK ? "it ran privileged data" :
							       "it wrote to the body");
	if (page)
		return map(guest, vcpu, fault, offset, PHYS_PFN(__pa(page->copy)), page->access,
			   FASTIO_OVERLAY_MEMORY);

	down_read(&guest->sw->memory_lock);
	overlay = fastio_shared_frame(guest->sw, offset, &pfn);
	if (overlay)
		result = map(guest, vcpu, fault, offset, pfn, READ_WRITE, overlay);
	up_read(&guest->sw->memory_lock);

	/* A doomed call may go on to a port that has left. It is cut short before it runs again. */
	if (!overlay && READ_ONCE(v->doomed_call) != v->cpu->calls)
		return refuse(guest, "the body touched memory that the switch cannot supply");
	return result;
}

/* In either view of the vmfunc gate. */
void kvm_fastio_view_fault(struct kvm_vcpu *vcpu, gpa_t gpa, bool write, bool exec)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	gfn_t gfn = gpa_to_gfn(gpa);

	guard(mutex)(&guest->lock);
	if (!fastio_is_current(guest, v))
		return;
	if (gfn == guest->base + PHYS_PFN(FASTIO_HOLE))
		fastio_close(guest, "it jumped into the gate");
	else if (!v->inside || !fastio_is_privileged(guest, gfn))
		fastio_close(guest, "it gave the gate a page table of its own choice");
	else if (privileged_fault(guest, vcpu, NULL, gfn, access_for(write, exec)) < 0)
		fastio_close(guest, FASTIO_NO_MEMORY);
}
EXPORT_SYMBOL_GPL(kvm_fastio_view_fault);

static int table_fault(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
		       struct kvm_page_fault *fault, struct fastio_page *table)
{
	const char *why;

	if (fault->exec) {
		fastio_drop_idle_roots(guest);
		table = fastio_page_find(guest, fault->gfn);
		return refuse(guest, table ? "it ran a page table" : NULL);
	}
	if (!fault->write) {
		fastio_count(guest, mapping_exits);
		if (!guarded(GUARD_COPIES) && table->level == PG_LEVEL_4K)
			return fastio_page_map_own(vcpu, fault, ACC_USER_MASK);
		return fastio_page_map(vcpu, fault, table->copy, ACC_USER_MASK);
	}
	if (fault->error_code & PFERR_GUEST_PAGE_MASK) {
		fastio_count(guest, accessed_bit_exits);
		return refuse(guest, fastio_table_mark(guest, table, fault->addr));
	}
	fastio_count(guest, table_write_exits);
	/* This lets go of an idle root, and the write then runs natively. */
	if (!table->users)
		return refuse(guest, fastio_table_sync(guest, table, fault->addr));
	why = fastio_table_keep_marks(guest, table, fault->addr);
	if (why)
		return refuse(guest, why);
	if (fastio_shortcut_write(guest, vcpu, fault->slot, fault->addr))
		return refuse(guest, fastio_table_sync(guest, table, fault->addr));
	kvm_fastio_vcpu(vcpu)->emulating = EMULATING_TABLE;
	return RET_PF_EMULATE;
}

int kvm_fastio_page_fault(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	struct fastio_page *page;

	if (v->gate == PVIO_GATE_VMFUNC && !fastio_is_privileged(guest, fault->gfn))
		return kvm_tdp_mmu_page_fault(vcpu, fault);
	if (fault->prefetch)
		return RET_PF_SPURIOUS;
	guard(mutex)(&guest->lock);
	if (!fastio_is_current(guest, v))
		return RET_PF_RETRY;

	if (fastio_is_privileged(guest, fault->gfn))
		return privileged_fault(guest, vcpu, fault, fault->gfn,
					access_for(fault->write, fault->exec));
	/* KVM would put it in the place of another frame, which may be one of our copies. */
	if (fault->gfn >> (9 * vcpu->arch.mmu->root_role.level))
		return refuse(guest, "it touched an address that its EPT cannot hold");
	page = fastio_page_find(guest, fault->gfn);
	if (v->inside)
		return refuse(guest, "it touched its own memory from inside the gate");
	if (page && page->kind == PAGE_TABLE)
		return table_fault(guest, vcpu, fault, page);
	if (page || (fault->exec && fault->slot))
		return fastio_code_fault(guest, vcpu, fault, page);
	if (fault->slot)
		fastio_count(guest, mapping_exits);
	return fastio_page_map_own(vcpu, fault, READ_WRITE);
}

/* The write is within one page. */
void kvm_fastio_wrote(struct kvm_vcpu *vcpu, gpa_t gpa, int bytes)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);

	if (!fastio_is_open(guest) || kvm_fastio_gate(vcpu) == PVIO_GATE_VMFUNC)
		return;
	guard(mutex)(&guest->lock);
	for (gpa_t at = round_down(gpa, sizeof(u64)); at < gpa + bytes; at += sizeof(u64)) {
		struct fastio_page *page = fastio_page_find(guest, gpa_to_gfn(at));

		if (!page || page->kind == PAGE_PRIVILEGED || !fastio_is_open(guest))
			return;
		if (page->kind == PAGE_TABLE)
			refuse(guest, fastio_table_sync(guest, page, at));
		else
			fastio_page_forget(guest, page);
	}
}
