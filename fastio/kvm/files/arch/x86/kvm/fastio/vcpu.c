// SPDX-License-Identifier: GPL-2.0-only
/*
 * A vCPU of a VM that has registered. Each entry checks its mode and its CR3, so
 * it does not matter who changed them: the guest, the emulator or QEMU. A call of
 * the gate is cut short before any event is delivered, and before QEMU could see
 * its registers. The body may be stopped at any instruction.
 */
#include "fastio.h"

#include "kvm_cache_regs.h"
#include "lapic.h"
#include "mmu.h"
#include "x86.h"

#define VMFUNC_SIZE 3
#define INTERRUPTS_ON "it entered the gate with interrupts on"

static u64 no_flush(struct kvm_vcpu *vcpu)
{
	return kvm_is_cr4_bit_set(vcpu, X86_CR4_PCIDE) ? X86_CR3_PCID_NOFLUSH : 0;
}

u64 fastio_key(const struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	return fastio_view_cr3(guest, vcpu) | no_flush(vcpu);
}

/* kvm_set_cr3() would refuse addresses beyond those that the guest is told it has. */
static void put_cr3(struct kvm_vcpu *vcpu, u64 cr3)
{
	vcpu->arch.cr3 = cr3;
	kvm_register_mark_dirty(vcpu, VCPU_EXREG_CR3);
	kvm_make_request(KVM_REQ_LOAD_MMU_PGD, vcpu);
	kvm_make_request(KVM_REQ_TLB_FLUSH_GUEST, vcpu);
}

static void leave_view(struct kvm_vcpu *vcpu)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	v->inside = false;
	v->in_gate = false;
	if (v->gate != PVIO_GATE_VMFUNC)
		return;
	v->list[PVIO_LIST_INNER] = (v->inner & PAGE_MASK) | PVIO_LIST_LOCKED;
	kvm_make_request(KVM_REQ_LOAD_MMU_PGD, vcpu);
}

/* With APIC virtualization, the CPU takes an interrupt wherever the guest has allowed that. */
static bool is_interrupted(struct kvm_vcpu *vcpu)
{
	return vcpu->arch.interrupt.injected && !vcpu->arch.interrupt.soft;
}

/* Makes the call return to the driver now, with nothing of the body's left in a register. */
static void cut_short(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	unsigned long rsp = kvm_rsp_read(vcpu);

	fastio_count(guest, calls_cut_short);
	for (int i = 0; i < PVIO_GATE_PORTS; i++)
		for (int sync = 0; sync < 2; sync++)
			cmpxchg(&guest->gate_ports[i].caller[sync].number, v->cpu->number,
				PVIO_GATE_CUT_SHORT);
	WRITE_ONCE(v->cpu->calls, round_up(v->cpu->calls, 2));
	leave_view(vcpu);
	/* An INIT that came at the last moment has cleared the registers already. */
	if (!is_long_mode(vcpu))
		return;

	if (rsp - (PVIO_GATE_ADDRESS + PVIO_VIEW_STACK) <= PVIO_VIEW_CPU - PVIO_VIEW_STACK)
		rsp = v->cpu->caller_rsp;
	for (int reg = 0; guarded(GUARD_REGISTERS) && reg < VCPU_REGS_RIP; reg++)
		kvm_register_write_raw(vcpu, reg, 0);
	kvm_rax_write(vcpu, fastio_is_current(guest, v) ? -EINTR : -ENODEV);
	kvm_rsp_write(vcpu, rsp + sizeof(u64));
	kvm_rip_write(vcpu, READ_ONCE(guest->resume));
	/* An interrupt that the CPU had begun to deliver now is, which takes that flag. */
	kvm_set_rflags(vcpu, X86_EFLAGS_FIXED | (is_interrupted(vcpu) ? X86_EFLAGS_IF : 0));
	if (v->gate == PVIO_GATE_CR3)
		put_cr3(vcpu, v->cr3);
	kvm_clear_exception_queue(vcpu);
	kvm_x86_call(set_interrupt_shadow)(vcpu, 0);
	kvm_fastio_vendor.cancel_pending(vcpu);
}

void kvm_fastio_exited(struct kvm_vcpu *vcpu)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	u64 view;

	if (v->gate == PVIO_GATE_VMFUNC) {
		view = kvm_fastio_vendor.current_view(vcpu);
		v->inside = view == v->inner;
		v->in_gate = v->inside || view == v->outer;
		return;
	}
	view = fastio_view_cr3(kvm_fastio_guest(vcpu->kvm), vcpu);
	v->inside = gpa_to_gfn(kvm_read_cr3(vcpu)) == gpa_to_gfn(view);
	v->in_gate = v->inside || (kvm_rip_read(vcpu) - PVIO_GATE_ADDRESS < PAGE_SIZE &&
				   !kvm_x86_call(get_cpl)(vcpu));
}
EXPORT_SYMBOL_GPL(kvm_fastio_exited);

/* Any program may run VMFUNC, so the gate stays open. It gets what it would without one. */
void kvm_fastio_refuse_vmfunc(struct kvm_vcpu *vcpu)
{
	pr_info_ratelimited("refused process %d a view: it ran VMFUNC outside its driver\n",
			    vcpu->kvm->userspace_pid);
	leave_view(vcpu);
	kvm_clear_exception_queue(vcpu);
	/* The interrupt must not be lost, so it is taken to have come just before the VMFUNC. */
	if (is_interrupted(vcpu))
		kvm_rip_write(vcpu, kvm_rip_read(vcpu) - VMFUNC_SIZE);
	else
		kvm_queue_exception(vcpu, UD_VECTOR);
}
EXPORT_SYMBOL_GPL(kvm_fastio_refuse_vmfunc);

/* For a vCPU in the gate. Returns true if KVM is not to see the exit. */
bool kvm_fastio_stops_exit(struct kvm_vcpu *vcpu, enum fastio_exit exit)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);

	if (kvm_fastio_gate(vcpu) == PVIO_GATE_VMFUNC && kvm_x86_call(get_cpl)(vcpu) == 3) {
		kvm_fastio_refuse_vmfunc(vcpu);
		return exit != FASTIO_EXIT_HOSTS;
	}
	if (exit == FASTIO_EXIT_HOSTS) {
		fastio_count(guest, gate_interruptions);
		return false;
	}
	fastio_count(guest, gate_exits);
	if (exit == FASTIO_EXIT_EXCEPTION && !guarded(GUARD_EVENTS))
		return false;
	if (is_interrupted(vcpu))
		fastio_close(guest, INTERRUPTS_ON);
	else if (exit == FASTIO_EXIT_EXCEPTION)
		fastio_close(guest, "it caused an exception in the gate");
	else if (exit == FASTIO_EXIT_OTHER)
		fastio_close(guest, "it jumped into the gate");
	return !fastio_is_current(guest, kvm_fastio_vcpu(vcpu));
}
EXPORT_SYMBOL_GPL(kvm_fastio_stops_exit);

void kvm_fastio_reflected(struct kvm_vcpu *vcpu)
{
	fastio_count(kvm_fastio_guest(vcpu->kvm), exception_exits);
}
EXPORT_SYMBOL_GPL(kvm_fastio_reflected);

/* A load that is no target: from an exposed page, or in the gate while there are no targets. */
int kvm_fastio_load_cr3(struct kvm_vcpu *vcpu, u64 value)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	bool entering = value == fastio_key(guest, vcpu);

	if (!v->in_gate || (!guarded(GUARD_TABLES) && !entering)) {
		fastio_count(guest, cr3_exits);
		leave_view(vcpu);
		return kvm_complete_insn_gp(vcpu, kvm_set_cr3(vcpu, value));
	}
	if (!entering && value != (v->cr3 | no_flush(vcpu))) {
		fastio_close(guest, "it gave the gate a page table of its own choice");
		return 1;
	}
	if (entering) {
		guard(mutex)(&guest->lock);
		fastio_code_hide(guest);
	}
	put_cr3(vcpu, value & ~X86_CR3_PCID_NOFLUSH);
	v->inside = entering;
	return kvm_skip_emulated_instruction(vcpu);
}
EXPORT_SYMBOL_GPL(kvm_fastio_load_cr3);

void kvm_fastio_before_events(struct kvm_vcpu *vcpu)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	struct kvm_vcpu_arch *arch = &vcpu->arch;
	bool interruptible, exception;

	/* Its barrier pairs with that of the request: we see what was changed before it. */
	kvm_check_request(KVM_REQ_FASTIO, vcpu);
	if (!v->in_gate || !guarded(GUARD_EVENTS))
		return;
	interruptible = kvm_get_rflags(vcpu) & X86_EFLAGS_IF;
	exception = arch->exception.pending || kvm_event_needs_reinjection(vcpu);
	if (v->inside && interruptible)
		fastio_close(guest, INTERRUPTS_ON);
	else if (exception)
		fastio_close(guest, "it caused an exception in the gate");
	if (interruptible || exception || arch->nmi_pending || arch->smi_pending ||
	    kvm_apic_has_pending_init_or_sipi(vcpu))
		cut_short(guest, vcpu);
}

void kvm_fastio_before_userspace(struct kvm_vcpu *vcpu)
{
	if (kvm_fastio_vcpu(vcpu)->in_gate)
		cut_short(kvm_fastio_guest(vcpu->kvm), vcpu);
}

static void arm(struct kvm_vcpu *vcpu, u8 gate)
{
	kvm_fastio_vcpu(vcpu)->gate = gate;
	/* The root's role follows from it. Loading the root also puts it into the list of views. */
	kvm_mmu_reset_context(vcpu);
	kvm_x86_call(update_exception_bitmap)(vcpu);
	kvm_make_request(KVM_REQ_TLB_FLUSH, vcpu);
	kvm_make_request(KVM_REQ_TLB_FLUSH_GUEST, vcpu);
}

static const char *follow_cr3(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	struct fastio_page *root = NULL;
	u64 cr3 = kvm_read_cr3(vcpu);
	gfn_t gfn = fastio_frame_of(cr3);
	const char *why = NULL;

	if (fastio_is_privileged(guest, gfn))
		return "it loaded the privileged page table outside the gate";
	if (offset_in_page(cr3) == PVIO_GATE_PCID)
		return "it took the gate's PCID";
	if (is_long_mode(vcpu))
		why = fastio_root_get(guest, gfn, &root);
	if (why)
		return why;
	if (v->root)
		fastio_root_put(guest, v->root);
	v->root = root;
	v->cr3 = cr3;
	return NULL;
}

/* Afterwards the vCPU is either armed for an open gate, with a checked CR3, or not armed. */
static void catch_up(struct fastio_guest *guest, struct kvm_vcpu *vcpu)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	const char *why = NULL;
	u32 epoch;

	guard(mutex)(&guest->lock);
	epoch = READ_ONCE(guest->epoch);
	if ((epoch & 1) && !(v->gate && v->epoch == epoch)) {
		/* Any root that it had went with the last gate. */
		v->root = NULL;
		v->epoch = epoch;
		why = fastio_unfit_for(guest, vcpu) ?: fastio_unfit_cpuid(vcpu) ?:
			fastio_view_build_vcpu(guest, vcpu);
		if (!why)
			arm(vcpu, guest->gate);
	}
	if ((epoch & 1) && guest->gate == PVIO_GATE_CR3)
		why = why ?: follow_cr3(guest, vcpu);
	if (why)
		fastio_close(guest, why);
	if (!fastio_is_open(guest)) {
		if (v->gate)
			arm(vcpu, 0);
		fastio_clear_away(guest);
	}
}

static bool is_doomed(const struct fastio_vcpu *v)
{
	return (v->cpu->calls & 1) && v->cpu->calls == READ_ONCE(v->doomed_call);
}

static bool has_new_cr3(struct kvm_vcpu *vcpu)
{
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);

	return v->gate == PVIO_GATE_CR3 && !v->inside && kvm_read_cr3(vcpu) != v->cr3;
}

/* Closing the gate here keeps the vCPU from entering, by the request that it makes. */
void kvm_fastio_before_entry(struct kvm_vcpu *vcpu)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);
	struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
	struct fastio_controls controls = {};
	bool stale;

	if (fastio_is_current(guest, v)) {
		const char *why = fastio_unfit_for(guest, vcpu);

		if (why)
			fastio_close(guest, why);
	}
	/* Read once: if the gate closes after this, its request keeps us from entering. */
	stale = !fastio_is_current(guest, v);
	if (v->in_gate && (stale || is_doomed(v)))
		cut_short(guest, vcpu);
	/* Arming makes requests too, so the checks above come again before it runs. */
	if (stale ? v->gate || READ_ONCE(guest->sw) : has_new_cr3(vcpu))
		catch_up(guest, vcpu);

	/*
	 * Every other load of CR3 has just exited, so one target always holds the
	 * value that the gate will return to.
	 */
	controls.gate = v->gate;
	if (v->gate == PVIO_GATE_CR3 && !READ_ONCE(guest->exposed) &&
	    !kvm_vcpu_apicv_active(vcpu)) {
		controls.target_count = 2;
		controls.targets[0] = fastio_key(guest, vcpu);
		controls.targets[1] = v->cr3 | no_flush(vcpu);
	}
	kvm_fastio_vendor.set_controls(vcpu, &controls);
}
