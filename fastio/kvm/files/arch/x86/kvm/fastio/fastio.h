/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * fastio lets a guest run a packet switch's signed body, with no exit, in a view
 * of memory that the rest of the guest cannot get at. Privileged memory lies at the
 * top of the guest-physical addresses, and no event is delivered to a vCPU that is
 * in a gate (vcpu.c). The vmfunc gate has EPT views of its own (ept.c). For the cr3
 * gate:
 *
 *  - Only a vCPU's privileged page table maps privileged memory, and loading that
 *    causes no exit.
 *  - The CPU walks private copies of the guest's page tables, in which we have
 *    checked every entry (tables.c).
 *  - The CPU runs private copies of the guest's code, from which we have taken
 *    the opcode that loads CR3 (dbos.c). So only the gate can load it.
 *
 * Whatever goes wrong, the answer is to close the gate. The guest then runs as
 * if it had never registered, and its driver falls back to the daemon.
 *
 * Locks, in order: guest->lock, fastio_lock, switch->memory_lock, mmu_lock. The
 * first is held while we read guest memory, which its QEMU can make take for
 * ever, so no call of the daemon's takes it.
 */
#ifndef __KVM_X86_FASTIO_H
#define __KVM_X86_FASTIO_H

#undef pr_fmt
#define pr_fmt(fmt) "kvm: fastio: " fmt

#include <linux/kref.h>
#include <linux/ratelimit.h>
#include <linux/xarray.h>

#include "hooks.h"
#include "kvm_cache_regs.h"

#define KVM_REQ_FASTIO KVM_ARCH_REQ_FLAGS(50, KVM_REQUEST_WAIT | KVM_REQUEST_NO_WAKEUP)

/* A test build can switch a guard off, to show that an attack then gets through. */
enum fastio_guard { GUARD_SIGNATURE, GUARD_READ_ONLY, GUARD_TABLES, GUARD_COPIES, GUARD_MODES,
		    GUARD_EVENTS, GUARD_OPCODE, GUARD_EDGES, GUARD_REGISTERS, GUARD_OUTER_VIEW };
#ifdef FASTIO_TEST_BUILD
extern unsigned int fastio_guards_off;
#else
#define fastio_guards_off 0
#endif
#define guarded(guard) (!(fastio_guards_off & BIT(guard)))

#define FASTIO_COUNTER(name) COUNT_##name,
enum fastio_counter { PVIO_HOST_COUNTERS(FASTIO_COUNTER) FASTIO_COUNTERS };
#define fastio_count(guest, name) atomic64_inc(&(guest)->counters[COUNT_##name])
#define fastio_counter(guest, name) atomic64_read(&(guest)->counters[COUNT_##name])

enum fastio_emulating { EMULATING_NOTHING, EMULATING_SOON, EMULATING_CODE, EMULATING_TABLE };

enum fastio_kind {
	PAGE_PRIVILEGED, /* ours, at a privileged address */
	PAGE_TABLE, /* a copy, read-only */
	PAGE_CODE, /* a copy, execute-only */
	PAGE_UNSURE, /* code that we do not know how to patch; it is not mapped */
	PAGE_EXPOSED, /* the guest's own, mapped only while no vCPU has CR3 targets */
};

/* A guest frame that is not plain data. Those are mapped as usual, but not executable. */
struct fastio_page {
	gfn_t gfn;
	void *copy;
	struct list_head link; /* in one of the guest's three lists, or none */
	u32 users; /* of a table: entries that lead to it, or vCPUs */
	u8 kind;
	u8 level;
	u8 access;
	u8 emulations;
	bool patched;
	bool dying; /* a root that has lost an entry */
	bool mapped; /* an exposed page that may be in the EPT */
};

struct fastio_port {
	struct fastio_switch *sw;
	u32 id;
	u8 gate; /* that it offers */
	struct file *slab, *state;
	/* fastio_lock is for these. */
	struct fastio_guest *guest;
	u32 handle;
	struct pvio_host_status last;
	struct ratelimit_state told;
};

struct fastio_switch {
	struct kref users;
	struct list_head link; /* empty before it is set up, and once it is retired */
	struct list_head guests;
	struct pvio_host_setup setup;
	struct eventfd_ctx *event;
	struct rw_semaphore memory_lock; /* changing the rest needs fastio_lock too */
	struct file *state;
	struct xarray ports;
	struct xarray pins; /* by page of the privileged view */
	struct file *nic;
	kvm_pfn_t nic_registers, nic_rings;
};

struct fastio_guest {
	struct kvm *kvm;
	atomic64_t counters[FASTIO_COUNTERS];
	struct pvio_gate_port *gate_ports;
	gfn_t base; /* of privileged memory */
	u8 ept_levels; /* VMFUNC switches only between views with as many */

	/* fastio_lock is for changing these. */
	u32 epoch; /* odd while the gate is open */
	struct fastio_switch *sw; /* until a closed gate has been cleared away */
	struct list_head link;
	struct fastio_port *ports[PVIO_GATE_PORTS];

	struct mutex lock; /* for the rest, and for every fault that we handle */
	u8 gate; /* this and the next four change only while it is closed */
	u8 paging_levels;
	unsigned long resume, stub;
	u64 *directories[PVIO_VIEW_SIZE / PUD_SIZE]; /* of the privileged EPT view */
	struct list_head ept_tables;
	bool exposed;
	u64 code_changes; /* after each, an address in its kernel may hold other code */
	struct xarray pages;
	struct fastio_page *recent_pages[256]; /* some of those, by their frames' low bits */
	struct list_head idle_roots, code, exposed_pages; /* oldest first */
};

extern struct mutex fastio_lock;
extern struct list_head fastio_switches;

static inline bool fastio_is_open(const struct fastio_guest *guest)
{
	return READ_ONCE(guest->epoch) & 1;
}

/* Whether the vCPU was armed for the gate that is open now. */
static inline bool fastio_is_current(const struct fastio_guest *guest, const struct fastio_vcpu *v)
{
	return v->gate && v->epoch == READ_ONCE(guest->epoch);
}

/* Of a page table's entry, or of CR3. */
static inline gfn_t fastio_frame_of(u64 entry)
{
	return (entry & GENMASK_ULL(51, PAGE_SHIFT)) >> PAGE_SHIFT;
}

static inline bool fastio_is_privileged(const struct fastio_guest *guest, gfn_t gfn)
{
	return gfn - guest->base < PVIO_VIEW_SIZE >> PAGE_SHIFT;
}

static inline int fastio_paging_levels(struct kvm_vcpu *vcpu)
{
	return kvm_is_cr4_bit_set(vcpu, X86_CR4_LA57) ? 5 : 4;
}

static inline int fastio_ept_levels(struct kvm_vcpu *vcpu)
{
	return vcpu->arch.root_mmu.root_role.level;
}

/* fitness.c */
const char *fastio_unfit_cpuid(struct kvm_vcpu *vcpu);
const char *fastio_unfit(struct kvm_vcpu *vcpu, u8 gate);
const char *fastio_unfit_for(struct fastio_guest *guest, struct kvm_vcpu *vcpu);

/* guest.c. Those with two underscores need fastio_lock. */
struct fastio_guest *fastio_guest_get(struct kvm_vcpu *vcpu);
void fastio_close(struct fastio_guest *guest, const char *why);
void __fastio_close(struct fastio_guest *guest, const char *why);
void __fastio_tell(struct fastio_port *port, const char *why);
void __fastio_unbind(struct fastio_port *port, const char *why);
void __fastio_end_calls(struct fastio_guest *guest, ktime_t deadline);
void fastio_clear_away(struct fastio_guest *guest);

/* image.c */
const char *fastio_image_check(const struct pvio_host_setup *setup, const u8 *image, u32 size);

/* shared.c: the daemon's memory. */
u8 fastio_shared_frame(struct fastio_switch *sw, u64 offset, kvm_pfn_t *pfn);
int __fastio_set_nic(struct fastio_switch *sw, unsigned long address);
void __fastio_withdraw(struct fastio_switch *sw, u64 offset, u64 size);
void fastio_switch_put(struct fastio_switch *sw);

/* The rest need guest->lock. A string that they return says why they failed. */

/* page.c */
struct fastio_page *fastio_page_find(struct fastio_guest *guest, gfn_t gfn);
struct fastio_page *fastio_page_add(struct fastio_guest *guest, gfn_t gfn, enum fastio_kind kind);
void fastio_page_map_early(struct fastio_guest *guest, struct fastio_page *table);
void fastio_page_unmap(struct fastio_guest *guest, gfn_t gfn);
void fastio_page_forget(struct fastio_guest *guest, struct fastio_page *page);
void fastio_page_forget_all(struct fastio_guest *guest);
int fastio_page_map(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault, void *page, u8 access);
int fastio_page_map_pfn(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault, kvm_pfn_t pfn,
			u8 access, u8 overlay);
int fastio_page_map_own(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault, u8 access);

/* view.c */
/* Offsets in the view: the page tables on the way in, and a vCPU's list of views. */
#define FASTIO_OUTER_TABLES 0x400000
#define FASTIO_OUTER_TABLES_SIZE 0x10000
#define FASTIO_LIST 0x420000
/* No view has this page. */
#define FASTIO_HOLE 0x430000
#define FASTIO_ROOT_SLOT ((PVIO_GATE_ADDRESS >> 39) & 511)
const char *fastio_view_build(struct fastio_guest *guest, const u8 *code, u32 size);
const char *fastio_view_build_vcpu(struct fastio_guest *guest, struct kvm_vcpu *vcpu);
bool fastio_view_takes_stub(unsigned long stub);
bool fastio_view_has(const struct fastio_guest *guest, unsigned long address, unsigned long size);
u64 fastio_view_slot(const struct fastio_guest *guest);
u64 fastio_view_cr3(const struct fastio_guest *guest, struct kvm_vcpu *vcpu);

/* ept.c. The last needs fastio_lock instead, and an open gate. */
bool fastio_ept_build(struct fastio_guest *guest);
bool fastio_ept_build_vcpu(struct fastio_guest *guest, struct kvm_vcpu *vcpu, void *root);
u64 fastio_ept_leaf(kvm_pfn_t pfn, u8 access, u8 overlay);
bool fastio_ept_map(struct fastio_guest *guest, u64 offset, u64 leaf);
void fastio_ept_free(struct fastio_guest *guest);
void __fastio_ept_withdraw(struct fastio_guest *guest, u64 offset, u64 size);

/* tables.c */
const char *fastio_root_get(struct fastio_guest *guest, gfn_t gfn, struct fastio_page **root);
void fastio_root_put(struct fastio_guest *guest, struct fastio_page *root);
void fastio_drop_idle_roots(struct fastio_guest *guest);
const char *fastio_table_sync(struct fastio_guest *guest, struct fastio_page *table, gpa_t gpa);
const char *fastio_table_mark(struct fastio_guest *guest, struct fastio_page *table, gpa_t gpa);
const char *fastio_table_keep_marks(struct fastio_guest *guest, struct fastio_page *table,
				    gpa_t gpa);

/* dbos.c */
int fastio_code_fault(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
		      struct kvm_page_fault *fault, struct fastio_page *page);
void fastio_code_recheck(struct fastio_guest *guest, gfn_t gfn, unsigned long count);
void fastio_code_hide(struct fastio_guest *guest);
#define FASTIO_INSTRUCTION_MAX 15
int fastio_fetch(struct kvm_vcpu *vcpu, u8 bytes[FASTIO_INSTRUCTION_MAX], gpa_t *gpa);

/* shortcut.c. The second needs no lock. */
bool fastio_shortcut_write(struct fastio_guest *guest, struct kvm_vcpu *vcpu,
			   struct kvm_memory_slot *slot, gpa_t gpa);
bool fastio_shortcut_cr3(struct fastio_guest *guest, struct kvm_vcpu *vcpu);

/* decode.c needs no lock. */
void fastio_decode_shortcut(const u8 *bytes, int size, struct fastio_shortcut *it);
int fastio_find_start(const u8 *page, int offset, int known_start, bool long_mode);
bool fastio_can_emulate(const u8 *bytes, int size, bool *loads_cr3);

/* vcpu.c */
u64 fastio_key(const struct fastio_guest *guest, struct kvm_vcpu *vcpu);

#define FASTIO_NO_MEMORY "the host ran out of memory"

#endif
