/* SPDX-License-Identifier: GPL-2.0-only */
/* Where KVM calls into fastio. A VM that has never registered takes none of these calls. */
#ifndef __KVM_X86_FASTIO_HOOKS_H
#define __KVM_X86_FASTIO_HOOKS_H

#include <linux/jump_label.h>
#include <linux/kvm_host.h>
#include <pvio/gate_host.h>

/* Only AMD uses that reason, and the list of them is not the module's to change. */
#define APICV_INHIBIT_REASON_FASTIO APICV_INHIBIT_REASON_IRQWIN

struct fastio_guest;
struct fastio_page;
struct kvm_page_fault;

/* What the CPU must do for a gate. */
struct fastio_controls {
	u8 gate;
	u32 target_count; /* of the values that may be loaded into CR3 with no exit */
	u64 targets[2];
};

/* For struct kvm_page_fault: what a frame is that no memslot has. */
enum { FASTIO_OVERLAY_MEMORY = 1, FASTIO_OVERLAY_DEVICE };

/* See shortcut.c. Those from the third on write to memory. */
enum {
	SHORTCUT_NONE, SHORTCUT_LOAD_CR3, SHORTCUT_STORE, SHORTCUT_STORE_CONSTANT,
	SHORTCUT_EXCHANGE, SHORTCUT_COMPARE_EXCHANGE
};

#define FASTIO_SHORTCUT_BITS 6

struct fastio_shortcut {
	unsigned long rip;
	u64 code_changes; /* the guest's, when it was decoded */
	s32 constant;
	u8 operation, reg, length;
	s8 base; /* the register that is the operand's whole address, or -1 */
};

/* Only the vCPU's own thread uses this, but for the last two. */
struct fastio_vcpu {
	u8 gate; /* the one that it is armed for, or 0 */
	bool inside; /* it is in the privileged view */
	bool in_gate; /* that, or it is on its way in or out */
	u8 emulating;
	u32 epoch; /* the guest's, when it was armed */
	u64 cr3; /* its own, as last checked */
	struct fastio_page *root;
	struct fastio_controls controls;
	u64 *list; /* of the views for VMFUNC */
	u64 outer, inner; /* their EPT pointers */
	gfn_t emulated_gfn;
	gfn_t fetched_gfn; /* of its last fault on a fetch */
	unsigned long fetched_rip;
	struct fastio_shortcut shortcuts[1 << FASTIO_SHORTCUT_BITS];
	char why[sizeof_field(struct pvio_host_status, why)];
	struct pvio_gate_cpu *cpu;
	u64 doomed_call;
};

struct fastio_vendor {
	/* Of a pointer to the guest in the vendor's VM, and of a fastio_vcpu in its vCPU. */
	size_t vm_offset, vcpu_offset;
	/* Why this vCPU cannot have that gate, or NULL. */
	const char *(*lacks)(struct kvm_vcpu *vcpu, u8 gate);
	void (*set_controls)(struct kvm_vcpu *vcpu, const struct fastio_controls *controls);
	u64 (*current_view)(struct kvm_vcpu *vcpu);
	/* Forgets what the last instruction has left pending for the next. */
	void (*cancel_pending)(struct kvm_vcpu *vcpu);
};

DECLARE_STATIC_KEY_FALSE(kvm_fastio_used);
extern struct fastio_vendor kvm_fastio_vendor;

/* Other types of VM, such as TDX's, have other structures, in which we have no place. */
static inline bool kvm_fastio_may_have(struct kvm *kvm)
{
	return IS_ENABLED(CONFIG_KVM_FASTIO) && static_branch_unlikely(&kvm_fastio_used) &&
	       kvm->arch.vm_type == KVM_X86_DEFAULT_VM;
}

static inline struct fastio_guest *kvm_fastio_guest(struct kvm *kvm)
{
	if (!kvm_fastio_may_have(kvm))
		return NULL;
	/* Pairs with the release in fastio_guest_get(). */
	return smp_load_acquire((struct fastio_guest **)((u8 *)kvm + kvm_fastio_vendor.vm_offset));
}

static inline struct fastio_vcpu *kvm_fastio_vcpu(struct kvm_vcpu *vcpu)
{
	return (void *)((u8 *)vcpu + kvm_fastio_vendor.vcpu_offset);
}

/* The gate that the vCPU is armed for, or 0. */
static inline u8 kvm_fastio_gate(struct kvm_vcpu *vcpu)
{
	return kvm_fastio_may_have(vcpu->kvm) ? kvm_fastio_vcpu(vcpu)->gate : 0;
}

#ifdef CONFIG_KVM_FASTIO
int vmx_fastio_init(void);
int kvm_fastio_init(const struct fastio_vendor *vendor);
void kvm_fastio_exit(void);
long kvm_fastio_hypercall(struct kvm_vcpu *vcpu, unsigned long op, unsigned long argument);
#else
static inline int vmx_fastio_init(void) { return 0; }
static inline void kvm_fastio_exit(void) {}
#define kvm_fastio_hypercall(vcpu, op, argument) (-KVM_ENOSYS)
#endif

/* For a VM that has a guest. */
void kvm_fastio_before_events(struct kvm_vcpu *vcpu);
void kvm_fastio_before_entry(struct kvm_vcpu *vcpu);
void kvm_fastio_before_userspace(struct kvm_vcpu *vcpu);
void kvm_fastio_wrote(struct kvm_vcpu *vcpu, gpa_t gpa, int bytes);
bool kvm_fastio_emulation_failed(struct kvm_vcpu *vcpu);
void kvm_fastio_memory_changed(struct kvm *kvm);
void kvm_fastio_destroy_vm(struct kvm *kvm);

/* For an armed vCPU. */
int kvm_fastio_page_fault(struct kvm_vcpu *vcpu, struct kvm_page_fault *fault);
u64 kvm_fastio_own_view(struct kvm_vcpu *vcpu, u64 eptp);
u64 kvm_fastio_make_spte(const struct kvm_page_fault *fault);

/* The vendor's exits. Those that return int return what an exit handler does. */
enum fastio_exit { FASTIO_EXIT_HOSTS, FASTIO_EXIT_USUAL, FASTIO_EXIT_EXCEPTION, FASTIO_EXIT_OTHER };

void kvm_fastio_exited(struct kvm_vcpu *vcpu);
bool kvm_fastio_stops_exit(struct kvm_vcpu *vcpu, enum fastio_exit exit);
int kvm_fastio_load_cr3(struct kvm_vcpu *vcpu, u64 value);
void kvm_fastio_view_fault(struct kvm_vcpu *vcpu, gpa_t gpa, bool write, bool exec);
void kvm_fastio_refuse_vmfunc(struct kvm_vcpu *vcpu);
bool kvm_fastio_is_patch(struct kvm_vcpu *vcpu, int *result);
void kvm_fastio_reflected(struct kvm_vcpu *vcpu);
int kvm_fastio_after_exit(struct kvm_vcpu *vcpu, int result);

#endif
