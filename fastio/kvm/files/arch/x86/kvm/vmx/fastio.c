// SPDX-License-Identifier: GPL-2.0-only
/* fastio's use of VT-x: CR3 targets, VMFUNC, and the exits of a vCPU whose VM has a gate. */
#include "vmx.h"
#include "x86.h"
#include "pmu.h"
#include "fastio/versions.h"

/* With the second, we see each change of the IDT's address. */
#define VMFUNC_CONTROLS (SECONDARY_EXEC_ENABLE_VMFUNC | SECONDARY_EXEC_DESC)

static const char *lacks(struct kvm_vcpu *vcpu, u8 gate)
{
	if (kvm_is_using_evmcs())
		return "the host runs on Hyper-V; load its kvm_intel with enlightened_vmcs=0";
	if (gate == PVIO_GATE_CR3 && vmx_misc_cr3_count(vmcs_config.misc) < 2)
		return "the host's CPU has no CR3 targets, as inside another VM";
	if (gate == PVIO_GATE_VMFUNC && (~vmcs_config.cpu_based_2nd_exec_ctrl & VMFUNC_CONTROLS))
		return "the host's CPU has no VMFUNC";
	if (!enable_unrestricted_guest || !enable_ept_ad_bits || !cpu_has_vmx_ept_execute_only() ||
	    !boot_cpu_has(X86_FEATURE_GBPAGES) || boot_cpu_data.x86_phys_bits < 39)
		return "the host needs a CPU since Haswell, with kvm_intel's EPT options on";
	if (allow_smaller_maxphyaddr || enable_vmware_backdoor)
		return "the host's KVM has allow_smaller_maxphyaddr or enable_vmware_backdoor on";
	/* Both write records through whichever page table is loaded. */
	if (vcpu_to_pmu(vcpu)->pebs_enable)
		return "it is profiling with PEBS; the gate opens again once that has ended";
	/* No view has a page for a shadow stack, so one that is turned on later only faults. */
	if (fastio_has_cet() && (vmcs_readl(GUEST_S_CET) & CET_SHSTK_EN))
		return "its kernel has a shadow stack; add cet-ss=off to QEMU's -cpu";
	if (vmx_pt_mode_is_host_guest())
		return "guests can have Processor Trace; load the host's kvm_intel with pt_mode=0";
	return NULL;
}

static void undo_controls(struct vcpu_vmx *vmx, u8 gate)
{
	if (gate == PVIO_GATE_CR3)
		exec_controls_clearbit(vmx, CPU_BASED_CR3_LOAD_EXITING);
	if (gate != PVIO_GATE_VMFUNC)
		return;
	secondary_exec_controls_clearbit(vmx, SECONDARY_EXEC_ENABLE_VMFUNC);
	vmcs_write64(VM_FUNCTION_CONTROL, 0);
	/* KVM uses these exits to emulate UMIP. */
	if (!vmx_umip_emulated() || !kvm_is_cr4_bit_set(&vmx->vcpu, X86_CR4_UMIP))
		secondary_exec_controls_clearbit(vmx, SECONDARY_EXEC_DESC);
}

/* KVM clears some of these bits when it likes, so each entry sets them. */
static void set_controls(struct kvm_vcpu *vcpu, const struct fastio_controls *new)
{
	struct vcpu_vmx *vmx = to_vmx(vcpu);
	struct fastio_controls *old = &vmx->fastio.controls;

	/* They are in vmcs01, and will be put right before that runs. */
	if (is_guest_mode(vcpu))
		return;
	if (new->gate != old->gate)
		undo_controls(vmx, old->gate);
	if (new->gate == PVIO_GATE_CR3)
		exec_controls_setbit(vmx, CPU_BASED_CR3_LOAD_EXITING);
	if (new->gate == PVIO_GATE_VMFUNC)
		secondary_exec_controls_setbit(vmx, VMFUNC_CONTROLS);
	if (new->gate == PVIO_GATE_VMFUNC && old->gate != new->gate) {
		vmcs_write64(EPTP_LIST_ADDRESS, __pa(vmx->fastio.list));
		vmcs_write64(VM_FUNCTION_CONTROL, VMX_VMFUNC_EPTP_SWITCHING);
	}
	if (new->target_count != old->target_count)
		vmcs_write32(CR3_TARGET_COUNT, new->target_count);
	if (new->targets[0] != old->targets[0])
		vmcs_writel(CR3_TARGET_VALUE0, new->targets[0]);
	if (new->targets[1] != old->targets[1])
		vmcs_writel(CR3_TARGET_VALUE1, new->targets[1]);
	*old = *new;
}

static u64 current_view(struct kvm_vcpu *vcpu)
{
	return vmcs_read64(EPT_POINTER);
}

static void cancel_pending(struct kvm_vcpu *vcpu)
{
	vmcs_writel(GUEST_PENDING_DBG_EXCEPTIONS, 0);
	if (fastio_has_cet())
		vmcs_writel(GUEST_S_CET, vmcs_readl(GUEST_S_CET) & ~CET_WAIT_ENDBR);
}

int __init vmx_fastio_init(void)
{
	const struct fastio_vendor vendor = {
		.vm_offset = offsetof(struct kvm_vmx, fastio),
		.vcpu_offset = offsetof(struct vcpu_vmx, fastio),
		.lacks = lacks,
		.set_controls = set_controls,
		.current_view = current_view,
		.cancel_pending = cancel_pending,
	};

	return kvm_fastio_init(&vendor);
}

/*
 * A global TLB entry could lead to the guest's IDT even from the privileged page
 * table, so no exception in ring 0 is delivered without us.
 */
u32 vmx_fastio_exception_bitmap(void)
{
	vmcs_write32(PAGE_FAULT_ERROR_CODE_MASK, PFERR_USER_MASK);
	vmcs_write32(PAGE_FAULT_ERROR_CODE_MATCH, 0);
	return ~(u32)(BIT(NMI_VECTOR) | BIT(VE_VECTOR));
}

/*
 * The body has no indirect branches, and its returns match its calls. But an exit in the
 * middle empties the return stack, and the CPU would then predict them from what the
 * guest has trained. This comes before each entry, even one from KVM's fast path.
 */
void vmx_fastio_before_run(struct kvm_vcpu *vcpu)
{
	struct fastio_vcpu *v = &to_vmx(vcpu)->fastio;

	if (!fastio_wants_ibpb())
		return;
	if (v->gate == PVIO_GATE_VMFUNC ? current_view(vcpu) == v->inner :
					  offset_in_page(vmcs_readl(GUEST_CR3)) == PVIO_GATE_PCID)
		indirect_branch_prediction_barrier();
}

static bool is_cr3_load(struct kvm_vcpu *vcpu)
{
	return fastio_exit_reason(vcpu) == EXIT_REASON_CR_ACCESS &&
	       (vmx_get_exit_qual(vcpu) & 0x3f) == 3;
}

static enum fastio_exit classify(struct kvm_vcpu *vcpu)
{
	switch (fastio_exit_reason(vcpu)) {
	case EXIT_REASON_EXCEPTION_NMI:
		if (!is_nmi(vmx_get_intr_info(vcpu)) && !is_machine_check(vmx_get_intr_info(vcpu)))
			return FASTIO_EXIT_EXCEPTION;
		fallthrough;
	case EXIT_REASON_EXTERNAL_INTERRUPT:
	case EXIT_REASON_PREEMPTION_TIMER:
	case EXIT_REASON_INTERRUPT_WINDOW:
	case EXIT_REASON_NMI_WINDOW:
	case EXIT_REASON_BUS_LOCK:
	case EXIT_REASON_NOTIFY:
		return FASTIO_EXIT_HOSTS;
	case EXIT_REASON_TRIPLE_FAULT:
		return FASTIO_EXIT_EXCEPTION;
	case EXIT_REASON_EPT_VIOLATION:
		if (to_vmx(vcpu)->idt_vectoring_info & VECTORING_INFO_VALID_MASK)
			return FASTIO_EXIT_EXCEPTION;
		return FASTIO_EXIT_USUAL;
	default:
		return is_cr3_load(vcpu) ? FASTIO_EXIT_USUAL : FASTIO_EXIT_OTHER;
	}
}

/* Handles the exceptions that only we intercept. */
static bool handle_exception(struct kvm_vcpu *vcpu, int *result)
{
	u32 info = vmx_get_intr_info(vcpu), vector = info & INTR_INFO_VECTOR_MASK;
	u32 length = vmcs_read32(VM_EXIT_INSTRUCTION_LEN);

	switch (vector) {
	case NMI_VECTOR:
	case DB_VECTOR:
	case UD_VECTOR:
	case NM_VECTOR:
	case AC_VECTOR:
	case MC_VECTOR:
	case VE_VECTOR:
		return false;
	case BP_VECTOR:
		if (length == 1 && kvm_fastio_is_patch(vcpu, result))
			return true;
		if (vcpu->guest_debug & KVM_GUESTDBG_USE_SW_BP)
			return false;
		fallthrough;
	case OF_VECTOR:
		vcpu->arch.event_exit_inst_len = length;
		break;
	}
	kvm_fastio_reflected(vcpu);
	*result = 1;
	if (vector == PF_VECTOR) {
		struct x86_exception fault = {
			.vector = PF_VECTOR,
			.error_code_valid = true,
			.error_code = vmcs_read32(VM_EXIT_INTR_ERROR_CODE),
			.address = vmx_get_exit_qual(vcpu),
		};

		kvm_inject_emulated_page_fault(vcpu, &fault);
	} else if (info & INTR_INFO_DELIVER_CODE_MASK) {
		kvm_queue_exception_e(vcpu, vector, vmcs_read32(VM_EXIT_INTR_ERROR_CODE));
	} else {
		kvm_queue_exception(vcpu, vector);
	}
	return true;
}

static bool handle_vmfunc_gate(struct kvm_vcpu *vcpu, int *result)
{
	switch (fastio_exit_reason(vcpu)) {
	case EXIT_REASON_EPT_VIOLATION:
		if (!to_vmx(vcpu)->fastio.in_gate)
			return false;
		kvm_fastio_view_fault(vcpu, vmcs_read64(GUEST_PHYSICAL_ADDRESS),
				      vmx_get_exit_qual(vcpu) & EPT_VIOLATION_ACC_WRITE,
				      vmx_get_exit_qual(vcpu) & EPT_VIOLATION_ACC_INSTR);
		return true;
	case EXIT_REASON_VMFUNC:
		kvm_fastio_refuse_vmfunc(vcpu);
		return true;
	case EXIT_REASON_GDTR_IDTR:
	case EXIT_REASON_LDTR_TR:
		*result = kvm_emulate_instruction(vcpu, 0);
		return true;
	default:
		return false;
	}
}

/* Returns whether it has handled the exit. */
bool vmx_fastio_handle_exit(struct kvm_vcpu *vcpu, int *result)
{
	struct vcpu_vmx *vmx = to_vmx(vcpu);

	/* The controls are vmcs01's. The gate has closed before a nested guest runs. */
	if (is_guest_mode(vcpu))
		return false;
	*result = 1;
	if (vmx->fastio.in_gate && kvm_fastio_stops_exit(vcpu, classify(vcpu)))
		return true;
	if (vmx->fastio.controls.gate == PVIO_GATE_VMFUNC)
		return handle_vmfunc_gate(vcpu, result);
	if (is_cr3_load(vcpu)) {
		int reg = (vmx_get_exit_qual(vcpu) >> 8) & 15;

		*result = kvm_fastio_load_cr3(vcpu, kvm_register_read(vcpu, reg));
		return true;
	}
	return fastio_exit_reason(vcpu) == EXIT_REASON_EXCEPTION_NMI &&
	       handle_exception(vcpu, result);
}
