// SPDX-License-Identifier: GPL-2.0-only
/*
 * Dynamic binary opcode subtraction. A frame is either data or code. As code, it
 * is a private, execute-only copy, with int3 in each instruction that holds the
 * start of the opcode. So the guest never sees a patch, and no write reaches what runs.
 *
 * A page's neighbours can change at any time, and a stale TLB entry can make any
 * page a neighbour. So we take out what could become the opcode beside any page:
 * its first two bytes at a page's end, and its last two at a page's start.
 *
 * What we can neither patch nor emulate runs as it is, exposed, while no vCPU has
 * CR3 targets: then the opcode exits like any other. The next call of the gate
 * hides those pages again.
 */
#include "fastio.h"

#include <linux/moduleparam.h>

#include "kvm_cache_regs.h"
#include "mmu.h"
#include "mmu/mmu_internal.h"
#include "mmu/spte.h"
#include "opcode.h"
#include "x86.h"

#define INT3 0xcc
/* How long we emulate a page, in the hope of learning where its instructions start. */
#define EMULATIONS 16

static unsigned int fastio_max_code_pages = 16384;
module_param(fastio_max_code_pages, uint, 0644);
MODULE_PARM_DESC(fastio_max_code_pages, "The most code pages of one gated VM to keep copies of");

static gpa_t rip_to_gpa(struct kvm_vcpu *vcpu)
{
	struct kvm_mmu *mmu = vcpu->arch.walk_mmu;
	u64 access = PFERR_FETCH_MASK | (kvm_x86_call(get_cpl)(vcpu) == 3 ? PFERR_USER_MASK : 0);
	struct x86_exception ignored;

	return mmu->gva_to_gpa(vcpu, mmu, kvm_get_linear_rip(vcpu), access, &ignored);
}

/* The next offset, from that one on, of a byte that must not stay; or PAGE_SIZE. */
static size_t next_match(const u8 *code, size_t from)
{
	const struct opcode opcode = OPCODE_MOV_TO_CR3;
	const bool edges = guarded(GUARD_EDGES);
	size_t at;

	if (!guarded(GUARD_OPCODE))
		return PAGE_SIZE;
	if (edges && !from && opcode_ends(opcode, code))
		return 0;
	at = opcode_find(opcode, code, PAGE_SIZE, from);
	if (edges && at == PAGE_SIZE && from <= PAGE_SIZE - 2 &&
	    code[PAGE_SIZE - 2] == OPCODE_ESCAPE && code[PAGE_SIZE - 1] == opcode.second)
		return PAGE_SIZE - 2;
	return at;
}

/* Returns whether the copy is now fit to run. */
static bool patch(struct fastio_guest *guest, struct kvm_vcpu *vcpu, struct fastio_page *page)
{
	DECLARE_BITMAP(places, PAGE_SIZE);
	size_t at = next_match(page->copy, 0);
	u8 *code = page->copy;
	int known, start;
	gpa_t rip;

	if (at == PAGE_SIZE)
		return true;
	rip = rip_to_gpa(vcpu);
	known = gpa_to_gfn(rip) == page->gfn ? offset_in_page(rip) : -1;
	bitmap_zero(places, PAGE_SIZE);
	for (; at < PAGE_SIZE; at = next_match(code, at + 1)) {
		if (!page->emulations && (code[at] != OPCODE_ESCAPE || at == PAGE_SIZE - 2))
			fastio_count(guest, edge_pages);
		start = fastio_find_start(code, at, known, is_64_bit_mode(vcpu));
		if (start < 0)
			return false;
		__set_bit(start, places);
		__set_bit(at, places);
	}
	/* A wrong start could only break the guest: the opcode is gone either way. */
	for_each_set_bit(at, places, PAGE_SIZE)
		code[at] = INT3;
	page->patched = true;
	fastio_count(guest, patched_pages);
	return true;
}

static struct fastio_page *add_page(struct fastio_guest *guest, gfn_t gfn)
{
	struct fastio_page *page;

	/* An instruction needs up to two pages, and those of other vCPUs must stay a while too. */
	while (fastio_counter(guest, code_pages_held) >=
	       max(READ_ONCE(fastio_max_code_pages), 64U)) {
		if (list_empty(&guest->code))
			fastio_code_hide(guest);
		fastio_page_forget(guest, list_first_entry(&guest->code, struct fastio_page, link));
	}
	fastio_page_unmap(guest, gfn);
	page = fastio_page_add(guest, gfn, PAGE_UNSURE);
	if (page)
		list_add_tail(&page->link, &guest->code);
	return page;
}

static void give_up_on(struct fastio_guest *guest, struct fastio_page *page)
{
	fastio_page_unmap(guest, page->gfn);
	page->kind = PAGE_EXPOSED;
	guest->code_changes++;
}

static int expose(struct fastio_guest *guest, struct kvm_vcpu *vcpu, struct kvm_page_fault *fault,
		  struct fastio_page *page)
{
	if (!guest->exposed) {
		WRITE_ONCE(guest->exposed, true);
		/* Once this returns, no vCPU runs with targets. */
		kvm_make_all_cpus_request(guest->kvm, KVM_REQ_FASTIO);
	}
	if (!page->mapped) {
		page->mapped = true;
		list_move_tail(&page->link, &guest->exposed_pages);
		fastio_count(guest, exposed_pages);
	}
	return fastio_page_map_own(vcpu, fault, ACC_ALL);
}

void fastio_code_hide(struct fastio_guest *guest)
{
	struct fastio_page *page;

	list_for_each_entry(page, &guest->exposed_pages, link) {
		fastio_page_unmap(guest, page->gfn);
		page->mapped = false;
	}
	list_splice_tail_init(&guest->exposed_pages, &guest->code);
	WRITE_ONCE(guest->exposed, false);
}

static int data_fault(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
		      struct kvm_page_fault *fault, struct fastio_page *page)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	/* An instruction that reads or writes its own page needs it as both at once. */
	if (page->kind == PAGE_CODE && v->fetched_gfn == page->gfn &&
	    v->fetched_rip == kvm_rip_read(vcpu)) {
		give_up_on(guest, page);
		return expose(guest, vcpu, fault, page);
	}
	if (page->mapped)
		return expose(guest, vcpu, fault, page);
	fastio_page_forget(guest, page);
	return fastio_page_map_own(vcpu, fault, ACC_USER_MASK | ACC_WRITE_MASK);
}

/* For a fetch from any frame but a table, and for any access to a frame that is code. */
int fastio_code_fault(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
		      struct kvm_page_fault *fault, struct fastio_page *page)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	fastio_count(guest, code_exits);
	if (!fault->exec)
		return data_fault(guest, vcpu, fault, page);
	v->fetched_gfn = fault->gfn;
	v->fetched_rip = kvm_rip_read(vcpu);

	page = page ?: add_page(guest, fault->gfn);
	if (!page || (page->kind == PAGE_UNSURE &&
		      kvm_read_guest_page(guest->kvm, page->gfn, page->copy, 0, PAGE_SIZE))) {
		fastio_close(guest, page ? "it ran code outside its memory" : FASTIO_NO_MEMORY);
		return RET_PF_RETRY;
	}
	if (page->kind == PAGE_UNSURE) {
		fastio_count(guest, scanned_pages);
		if (patch(guest, vcpu, page))
			page->kind = PAGE_CODE;
		else if (page->emulations++ >= EMULATIONS)
			give_up_on(guest, page);
	}
	if (page->kind == PAGE_UNSURE) {
		v->emulating = EMULATING_SOON;
		v->emulated_gfn = page->gfn;
		return RET_PF_RETRY;
	}
	if (page->kind == PAGE_EXPOSED)
		return expose(guest, vcpu, fault, page);
	if (!guarded(GUARD_COPIES) && !page->patched)
		return fastio_page_map_own(vcpu, fault, ACC_EXEC_MASK | ACC_USER_MASK);
	return fastio_page_map(vcpu, fault, page->copy, ACC_EXEC_MASK);
}

static bool is_up_to_date(struct fastio_guest *guest, const struct fastio_page *page)
{
	unsigned long hva = gfn_to_hva_prot(guest->kvm, page->gfn, NULL);
	const u64 __user *own = (const u64 __user *)hva;
	const u64 *copy = page->copy;
	u64 word, differences = 0;

	if (kvm_is_error_hva(hva) || !user_read_access_begin(own, PAGE_SIZE))
		return false;
#pragma GCC unroll 16
	for (int i = 0; i < PAGE_SIZE / sizeof(u64); i++) {
		unsafe_get_user(word, own + i, fault);
		differences |= word ^ copy[i];
	}
	user_read_access_end();
	return !differences;
fault:
	user_read_access_end();
	return false;
}

static void recheck(struct fastio_guest *guest, struct fastio_page *page)
{
	if (page && page->kind != PAGE_TABLE &&
	    (page->kind != PAGE_CODE || !is_up_to_date(guest, page)))
		fastio_page_forget(guest, page);
}

/* The guest maps these frames as code. A disk may have put a new program into them, unseen. */
void fastio_code_recheck(struct fastio_guest *guest, gfn_t gfn, unsigned long count)
{
	struct fastio_page *page;
	unsigned long index;

	if (count == 1) {
		recheck(guest, fastio_page_find(guest, gfn));
		return;
	}
	xa_for_each_range(&guest->pages, index, page, gfn, gfn + count - 1) {
		recheck(guest, page);
		cond_resched();
	}
}

/* The instruction will run again, from the guest's own page. */
static void run_natively(struct kvm_vcpu *vcpu)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);
	struct fastio_page *page;

	guard(mutex)(&guest->lock);
	page = fastio_page_find(guest, kvm_fastio_vcpu(vcpu)->emulated_gfn);
	if (page && (page->kind == PAGE_CODE || page->kind == PAGE_UNSURE))
		give_up_on(guest, page);
}

bool kvm_fastio_emulation_failed(struct kvm_vcpu *vcpu)
{
	switch (kvm_fastio_vcpu(vcpu)->emulating) {
	case EMULATING_CODE:
		run_natively(vcpu);
		return true;
	case EMULATING_TABLE:
		fastio_close(kvm_fastio_guest(vcpu->kvm),
			     "it wrote a page table in a way that KVM cannot emulate");
		return true;
	default:
		return false;
	}
}

/* Reads what the guest's own page has at RIP, and returns how many bytes. */
int fastio_fetch(struct kvm_vcpu *vcpu, u8 bytes[FASTIO_INSTRUCTION_MAX], gpa_t *gpa)
{
	int size;

	*gpa = rip_to_gpa(vcpu);
	size = min_t(int, FASTIO_INSTRUCTION_MAX, PAGE_SIZE - offset_in_page(*gpa));
	return *gpa == INVALID_GPA || kvm_vcpu_read_guest(vcpu, *gpa, bytes, size) ? 0 : size;
}

static int emulate(struct kvm_vcpu *vcpu, u8 *bytes, int size, bool *loads_cr3)
{
	if (!fastio_can_emulate(bytes, size, loads_cr3)) {
		run_natively(vcpu);
		return 1;
	}
	kvm_fastio_vcpu(vcpu)->emulating = EMULATING_CODE;
	return kvm_emulate_instruction_from_buffer(vcpu, bytes, size);
}

/* A one-byte int3 has trapped. It is the guest's if its own page has it too. */
bool kvm_fastio_is_patch(struct kvm_vcpu *vcpu, int *result)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);
	u8 bytes[FASTIO_INSTRUCTION_MAX];
	bool loads_cr3;
	gpa_t gpa;
	int size;

	*result = 1;
	if (fastio_shortcut_cr3(guest, vcpu)) {
		fastio_count(guest, cr3_exits);
		return true;
	}
	size = fastio_fetch(vcpu, bytes, &gpa);
	if (!size) {
		/* It ran from a TLB entry that is out of date. */
		kvm_make_request(KVM_REQ_TLB_FLUSH_GUEST, vcpu);
		return gpa == INVALID_GPA;
	}
	if (bytes[0] == INT3)
		return false;
	kvm_fastio_vcpu(vcpu)->emulated_gfn = gpa_to_gfn(gpa);
	*result = emulate(vcpu, bytes, size, &loads_cr3);
	atomic64_inc(&guest->counters[loads_cr3 ? COUNT_cr3_exits : COUNT_patch_exits]);
	return true;
}
EXPORT_SYMBOL_GPL(kvm_fastio_is_patch);

/* The emulator's writes take guest->lock, so a fault leaves its emulation to this. */
int kvm_fastio_after_exit(struct kvm_vcpu *vcpu, int result)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	if (v->emulating == EMULATING_SOON && result == 1) {
		u8 bytes[FASTIO_INSTRUCTION_MAX];
		bool loads_cr3;
		gpa_t gpa;

		result = emulate(vcpu, bytes, fastio_fetch(vcpu, bytes, &gpa), &loads_cr3);
	}
	v->emulating = EMULATING_NOTHING;
	return result;
}
EXPORT_SYMBOL_GPL(kvm_fastio_after_exit);
