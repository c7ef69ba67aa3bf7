// SPDX-License-Identifier: GPL-2.0-only
/* The hypercall: see pvio/gate.h. */
#include "fastio.h"

#include <uapi/linux/kvm_para.h>

#include "kvm_cache_regs.h"
#include "mmu.h"
#include "x86.h"

#define IMAGE_MAX (sizeof(struct pvio_image) + PVIO_IMAGE_CODE_MAX + PVIO_IMAGE_SIGNATURE_MAX)

/* What a registration has found so far. The port may go at any time, so it is known by its slab. */
struct attempt {
	struct kvm_vcpu *vcpu;
	struct pvio_gate_request request;
	struct file *slab;
	struct fastio_switch *sw;
	u8 gate;
	u8 *image;
	const char *why;
};

static long fail(struct attempt *attempt, int error, const char *why)
{
	attempt->why = why;
	return error;
}

/* The file that QEMU has mapped at that address. Having a port's slab is what binds a VM to it. */
static struct file *file_at(struct kvm_vcpu *vcpu, gpa_t gpa)
{
	unsigned long hva = kvm_vcpu_gfn_to_hva(vcpu, gpa_to_gfn(gpa));
	struct vm_area_struct *vma;
	struct file *file = NULL;

	if (kvm_is_error_hva(hva))
		return NULL;
	mmap_read_lock(current->mm);
	vma = vma_lookup(current->mm, hva);
	if (vma && vma->vm_file && (vma->vm_flags & VM_SHARED))
		file = get_file(vma->vm_file);
	mmap_read_unlock(current->mm);
	return file;
}

static struct fastio_port *__find_port(const struct attempt *attempt)
{
	struct fastio_switch *sw;
	struct fastio_port *port;
	unsigned long id;

	if (!attempt->slab)
		return NULL;
	list_for_each_entry(sw, &fastio_switches, link)
		xa_for_each(&sw->ports, id, port)
			if (port->gate && file_inode(port->slab) == file_inode(attempt->slab) &&
			    (!attempt->sw || attempt->sw == sw))
				return port;
	return NULL;
}

static const char *unfit_vm(const struct attempt *attempt)
{
	struct kvm_vcpu *vcpu = attempt->vcpu;
	gfn_t root = fastio_frame_of(kvm_read_cr3(vcpu));
	struct kvm_memory_slot *slot = kvm_vcpu_gfn_to_memslot(vcpu, root);

	if (!tdp_mmu_enabled)
		return "the host's KVM runs without EPT, or with tdp_mmu=0";
	if (slot && kvm_slot_dirty_track_enabled(slot))
		return "it is migrating";
	if (attempt->gate == PVIO_GATE_VMFUNC && !attempt->request.stub)
		return "its driver has no vmfunc gate";
	return fastio_unfit(vcpu, attempt->gate) ?: fastio_unfit_cpuid(vcpu);
}

/* All that is slow, and so done under no lock. */
static long examine(struct attempt *attempt, gpa_t gpa)
{
	struct pvio_gate_request *request = &attempt->request;
	struct kvm_vcpu *vcpu = attempt->vcpu;
	struct fastio_port *port;

	if (kvm_vcpu_read_guest(vcpu, gpa, request, sizeof(*request)))
		return fail(attempt, -EFAULT, "its request is outside its memory");
	if (request->version != 1 || memchr_inv(request->reserved, 0, sizeof(request->reserved)) ||
	    !__is_canonical_address(request->resume, 48) ||
	    (request->stub && !fastio_view_takes_stub(request->stub)))
		return fail(attempt, -EINVAL, "its request is malformed");

	attempt->slab = file_at(vcpu, request->slab);
	scoped_guard(mutex, &fastio_lock) {
		port = __find_port(attempt);
		if (!port)
			return fail(attempt, -EACCES, "no switch offers it a gate");
		attempt->sw = port->sw;
		attempt->gate = port->gate;
		kref_get(&attempt->sw->users);
	}
	attempt->why = unfit_vm(attempt);
	if (attempt->why)
		return -EOPNOTSUPP;

	if (!request->image_size || request->image_size > IMAGE_MAX)
		return fail(attempt, -EINVAL, "its image is empty, or too long");
	attempt->image = kvmalloc(request->image_size, GFP_KERNEL_ACCOUNT);
	if (!attempt->image)
		return fail(attempt, -ENOMEM, FASTIO_NO_MEMORY);
	if (kvm_vcpu_read_guest(vcpu, request->image, attempt->image, request->image_size))
		return fail(attempt, -EFAULT, "its image is outside its memory");
	attempt->why = fastio_image_check(&attempt->sw->setup, attempt->image, request->image_size);
	return attempt->why ? -EKEYREJECTED : 0;
}

/* Makes all but the last step of opening a gate. If that fails, the next entry clears this away. */
static const char *prepare(struct fastio_guest *guest, struct attempt *attempt)
{
	const struct pvio_image *header = (void *)attempt->image;

	fastio_clear_away(guest);
	scoped_guard(mutex, &fastio_lock) {
		kref_get(&attempt->sw->users);
		WRITE_ONCE(guest->sw, attempt->sw);
		list_add(&guest->link, &attempt->sw->guests);
	}
	/* It delivers interrupts with no exit, and a global TLB entry could lead to the IDT. */
	if (attempt->gate == PVIO_GATE_CR3)
		kvm_set_apicv_inhibit(guest->kvm, APICV_INHIBIT_REASON_FASTIO);
	WRITE_ONCE(guest->gate, attempt->gate);
	WRITE_ONCE(guest->paging_levels, fastio_paging_levels(attempt->vcpu));
	WRITE_ONCE(guest->resume, attempt->request.resume);
	WRITE_ONCE(guest->stub, attempt->request.stub);
	return fastio_view_build(guest, (void *)(header + 1), header->code_size);
}

/* A gate that is open keeps the body that it has, for further ports too. */
static long bind(struct attempt *attempt)
{
	struct fastio_guest *guest;
	struct fastio_port *port;
	bool opening;
	u32 handle;

	static_branch_enable(&kvm_fastio_used);
	guest = fastio_guest_get(attempt->vcpu);
	if (!guest)
		return fail(attempt, -ENOMEM, FASTIO_NO_MEMORY);
	guard(mutex)(&guest->lock);
	opening = !fastio_is_open(guest);
	attempt->why = opening ? prepare(guest, attempt) : NULL;
	if (attempt->why)
		return -ENOMEM;

	guard(mutex)(&fastio_lock);
	port = __find_port(attempt);
	if (!port || opening == fastio_is_open(guest))
		return fail(attempt, -EAGAIN, "its port or its gate went meanwhile");
	if (port->guest == guest)
		return port->handle;
	if (port->guest)
		return fail(attempt, -EBUSY, "another VM has registered its port");
	for (handle = 0; handle < PVIO_GATE_PORTS && guest->ports[handle]; handle++)
		;
	if (handle == PVIO_GATE_PORTS || guest->sw != port->sw || guest->gate != port->gate)
		return fail(attempt, -ENOSPC,
			    "a VM has 8 gated ports at most, of one switch and gate");
	guest->ports[handle] = port;
	port->guest = guest;
	port->handle = handle;
	if (opening) {
		WRITE_ONCE(guest->epoch, guest->epoch + 1);
		kvm_make_all_cpus_request(guest->kvm, KVM_REQ_FASTIO);
	}
	return handle;
}

static long register_port(struct kvm_vcpu *vcpu, gpa_t gpa)
{
	struct attempt attempt = { .vcpu = vcpu };
	long result = examine(&attempt, gpa) ?: bind(&attempt);

	if (result < 0) {
		struct fastio_port *port;

		pr_info_ratelimited("refused process %d a gate: %s\n", vcpu->kvm->userspace_pid,
				    attempt.why);
		guard(mutex)(&fastio_lock);
		port = __find_port(&attempt);
		if (port)
			__fastio_tell(port, attempt.why);
	}
	kvfree(attempt.image);
	if (attempt.sw)
		fastio_switch_put(attempt.sw);
	if (attempt.slab)
		fput(attempt.slab);
	return result;
}

static long unregister_port(struct fastio_guest *guest, unsigned long handle)
{
	struct fastio_port *port;

	if (!guest || handle >= PVIO_GATE_PORTS)
		return -ENOENT;
	guard(mutex)(&fastio_lock);
	port = guest->ports[array_index_nospec(handle, PVIO_GATE_PORTS)];
	if (!port)
		return -ENOENT;
	__fastio_unbind(port, "its driver gave the gate up");
	return 0;
}

long kvm_fastio_hypercall(struct kvm_vcpu *vcpu, unsigned long op, unsigned long argument)
{
	struct fastio_guest *guest = kvm_fastio_guest(vcpu->kvm);

	if (!kvm_fastio_vendor.lacks || vcpu->kvm->arch.vm_type != KVM_X86_DEFAULT_VM)
		return -KVM_ENOSYS;
	switch (op) {
	case PVIO_GATE_REGISTER:
		return register_port(vcpu, argument);
	case PVIO_GATE_UNREGISTER:
		return unregister_port(guest, argument);
	case PVIO_GATE_KEY:
		return guest && guest->gate == PVIO_GATE_CR3 ? fastio_key(guest, vcpu) : 0;
	default:
		pr_info_ratelimited("refused process %d a call: number %lu is unknown\n",
				    vcpu->kvm->userspace_pid, op);
		return -EINVAL;
	}
}
