// SPDX-License-Identifier: GPL-2.0-only
/* What we know of a VM, from its first registration to its end; and closing its gate. */
#include "fastio.h"

#include <linux/delay.h>
#include <linux/eventfd.h>
#include <linux/moduleparam.h>

#include "mmu.h"

struct static_key_false kvm_fastio_used = STATIC_KEY_FALSE_INIT;
EXPORT_SYMBOL_GPL(kvm_fastio_used);

struct fastio_vendor kvm_fastio_vendor __read_mostly;
EXPORT_SYMBOL_GPL(kvm_fastio_vendor);

#ifdef FASTIO_TEST_BUILD
unsigned int fastio_guards_off;
module_param(fastio_guards_off, uint, 0600);
#endif

static_assert(PVIO_GATE_PORTS * sizeof(struct pvio_gate_port) <= PAGE_SIZE);
static_assert(FASTIO_COUNTERS <= PVIO_HOST_COUNTERS_MAX);

/* The first call makes it. */
struct fastio_guest *fastio_guest_get(struct kvm_vcpu *vcpu)
{
	struct kvm *kvm = vcpu->kvm;
	struct fastio_guest *guest;
	int bits;

	guard(mutex)(&fastio_lock);
	guest = kvm_fastio_guest(kvm);
	if (guest)
		return guest;
	guest = kzalloc(sizeof(*guest), GFP_KERNEL_ACCOUNT);
	if (guest)
		guest->gate_ports = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (!guest || !guest->gate_ports) {
		kfree(guest);
		return NULL;
	}
	guest->kvm = kvm;
	guest->ept_levels = fastio_ept_levels(vcpu);
	bits = min_t(int, boot_cpu_data.x86_phys_bits, PAGE_SHIFT + 9 * guest->ept_levels);
	guest->base = PHYS_PFN(BIT_ULL(bits) - PVIO_VIEW_SIZE);
	mutex_init(&guest->lock);
	xa_init(&guest->pages);
	INIT_LIST_HEAD(&guest->ept_tables);
	INIT_LIST_HEAD(&guest->idle_roots);
	INIT_LIST_HEAD(&guest->code);
	INIT_LIST_HEAD(&guest->exposed_pages);
	/* Pairs with the acquire in kvm_fastio_guest(). */
	smp_store_release((struct fastio_guest **)((u8 *)kvm + kvm_fastio_vendor.vm_offset), guest);
	return guest;
}

/* Leaves word for the daemon. */
void __fastio_tell(struct fastio_port *port, const char *why)
{
	strscpy(port->last.why, why);
	/* A guest could keep the daemon busy with them. It finds the latest when it next asks. */
	if (__ratelimit(&port->told))
		eventfd_signal(port->sw->event);
}

/*
 * Returns once no call that has begun can run on. Those that have not ended by
 * the deadline are cut short. The caller has changed what later calls will find.
 */
void __fastio_end_calls(struct fastio_guest *guest, ktime_t deadline)
{
	struct kvm_vcpu *vcpu;
	bool doomed = false;
	unsigned long i;

	/* Pairs with the gate's locked increment: it sees the change, or we see its call. */
	smp_mb();
	kvm_for_each_vcpu(i, vcpu, guest->kvm) {
		struct fastio_vcpu *v = kvm_fastio_vcpu(vcpu);
		/* Pairs with the release in fastio_view_build_vcpu(). */
		struct pvio_gate_cpu *cpu = smp_load_acquire(&v->cpu);
		u64 call = cpu ? READ_ONCE(cpu->calls) : 0;

		if (!(call & 1))
			continue;
		while (READ_ONCE(cpu->calls) == call && ktime_before(ktime_get(), deadline))
			usleep_range(50, 200);
		WRITE_ONCE(v->doomed_call, call);
		doomed |= READ_ONCE(cpu->calls) == call;
	}
	if (doomed)
		kvm_make_all_cpus_request(guest->kvm, KVM_REQ_FASTIO);
}

static void release_port(struct fastio_guest *guest, struct fastio_port *port, const char *why)
{
	WRITE_ONCE(guest->gate_ports[port->handle].id, 0);
	for (int i = 0; i < FASTIO_COUNTERS; i++)
		port->last.counters[i] = atomic64_read(&guest->counters[i]);
	guest->ports[port->handle] = NULL;
	port->guest = NULL;
	__fastio_tell(port, why);
}

/* Once this returns, no armed vCPU runs. */
void __fastio_close(struct fastio_guest *guest, const char *why)
{
	if (!fastio_is_open(guest))
		return;
	WRITE_ONCE(guest->epoch, guest->epoch + 1);
	kvm_make_all_cpus_request(guest->kvm, KVM_REQ_FASTIO);
	for (int i = 0; i < PVIO_GATE_PORTS; i++)
		if (guest->ports[i])
			release_port(guest, guest->ports[i], why);
	pr_info_ratelimited("closed the gate of process %d: %s\n", guest->kvm->userspace_pid, why);
}

void fastio_close(struct fastio_guest *guest, const char *why)
{
	guard(mutex)(&fastio_lock);
	__fastio_close(guest, why);
}

/* Takes one port from its guest. The gate closes with the last. */
void __fastio_unbind(struct fastio_port *port, const char *why)
{
	struct fastio_guest *guest = port->guest;
	int ports = 0;

	for (int i = 0; i < PVIO_GATE_PORTS; i++)
		ports += !!guest->ports[i];
	if (ports == 1) {
		__fastio_close(guest, why);
		return;
	}
	release_port(guest, port, why);
	__fastio_end_calls(guest, 0);
}

/* Frees what a closed gate has left. It needs guest->lock, so the daemon leaves it to a vCPU. */
void fastio_clear_away(struct fastio_guest *guest)
{
	struct fastio_switch *sw = guest->sw;

	if (!sw)
		return;
	fastio_page_forget_all(guest);
	fastio_ept_free(guest);
	WRITE_ONCE(guest->exposed, false);
	clear_page(guest->gate_ports);
	kvm_clear_apicv_inhibit(guest->kvm, APICV_INHIBIT_REASON_FASTIO);
	scoped_guard(mutex, &fastio_lock) {
		list_del(&guest->link);
		WRITE_ONCE(guest->sw, NULL);
	}
	fastio_switch_put(sw);
}

/* Our copies may be of memory that has gone, and a migration would miss the body's writes. */
void kvm_fastio_memory_changed(struct kvm *kvm)
{
	fastio_close(kvm_fastio_guest(kvm), "its memory map changed, or it began to migrate");
}

void kvm_fastio_destroy_vm(struct kvm *kvm)
{
	struct fastio_guest *guest = kvm_fastio_guest(kvm);
	struct kvm_vcpu *vcpu;
	unsigned long i;

	fastio_close(guest, "its VM has ended");
	scoped_guard(mutex, &guest->lock)
		fastio_clear_away(guest);
	kvm_for_each_vcpu(i, vcpu, kvm) {
		free_page((unsigned long)kvm_fastio_vcpu(vcpu)->cpu);
		free_page((unsigned long)kvm_fastio_vcpu(vcpu)->list);
		kvm_fastio_vcpu(vcpu)->gate = 0;
	}
	*(struct fastio_guest **)((u8 *)kvm + kvm_fastio_vendor.vm_offset) = NULL;
	free_page((unsigned long)guest->gate_ports);
	kfree(guest);
}
