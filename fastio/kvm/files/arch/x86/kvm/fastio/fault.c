// SPDX-License-Identifier: GPL-2.0-only
/* Faults on the gated EPT root, and the emulator's writes, which do not go through it. */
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

static int privileged_fault(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
			    struct kvm_page_fault *fault, struct fastio_page *page)
{
	u8 wanted = fault->exec ? ACC_EXEC_MASK : fault->write ? ACC_WRITE_MASK : ACC_USER_MASK;
	struct page *shared;
	int result = RET_PF_RETRY;

	fastio_count(guest, mapping_exits);
	if (!(wanted & (page ? page->access : READ_WRITE)))
		return refuse(guest, fault->exec ? "it ran privileged data" : "it wrote to the body");
	if (page)
		return fastio_page_map(vcpu, fault, page->copy, page->access);
	if (!kvm_fastio_vcpu(vcpu)->inside)
		return refuse(guest, "it touched privileged memory from outside the gate");

	down_read(&guest->sw->memory_lock);
	shared = fastio_shared_page(guest->sw, gfn_to_gpa(fault->gfn - guest->base));
	if (shared)
		result = fastio_page_map_pfn(vcpu, fault, page_to_pfn(shared), READ_WRITE);
	up_read(&guest->sw->memory_lock);

	/* A doomed call may go on to a port that has left. It is cut short before it runs again. */
	if (!shared && READ_ONCE(kvm_fastio_vcpu(vcpu)->doomed_call) != kvm_fastio_vcpu(vcpu)->cpu->calls)
		return refuse(guest, "the body touched memory that the switch cannot supply");
	return result;
}

static int table_fault(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
		       struct kvm_page_fault *fault, struct fastio_page *table)
{
	if (fault->exec) {
		fastio_drop_idle_roots(guest);
		return refuse(guest, xa_load(&guest->pages, fault->gfn) ? "it ran a page table" : NULL);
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
		return refuse(guest, fastio_table_sync(guest, fault->addr));
	kvm_fastio_vcpu(vcpu)->emulating = EMULATING_TABLE;
	return RET_PF_EMULATE;
}

int kvm_fastio_page_fault(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	struct fastio_page *page;

	if (fault->prefetch)
		return RET_PF_SPURIOUS;
	guard(mutex)(&guest->lock);
	if (!fastio_is_current(guest, v))
		return RET_PF_RETRY;

	page = xa_load(&guest->pages, fault->gfn);
	if (fastio_is_privileged(guest, fault->gfn))
		return privileged_fault(guest, vcpu, fault, page);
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

	if (!fastio_is_open(guest))
		return;
	guard(mutex)(&guest->lock);
	for (gpa_t at = round_down(gpa, sizeof(u64)); at < gpa + bytes; at += sizeof(u64)) {
		struct fastio_page *page = xa_load(&guest->pages, gpa_to_gfn(at));

		if (!page || page->kind == PAGE_PRIVILEGED || !fastio_is_open(guest))
			return;
		if (page->kind == PAGE_TABLE)
			refuse(guest, fastio_table_sync(guest, at));
		else
			fastio_page_forget(guest, page);
	}
}
