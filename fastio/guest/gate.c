// SPDX-License-Identifier: GPL-2.0-only
/* Registering the body that the switch offers, and running it behind the gate. */

#include <linux/kvm_para.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/smp.h>

#include "driver.h"

#define PAUSE_MIN HZ
#define PAUSE_MAX (600 * HZ)
/* A full ring of the largest floods takes more calls. The rest goes with the next poll. */
#define CALLS_MAX 64

static bool use_gate = true;
module_param_named(gate, use_gate, bool, 0644);
MODULE_PARM_DESC(gate, "Run the switch's body in this guest, on ports that offer it");

static DEFINE_PER_CPU(u64, key);

static void fetch_key(void *unused)
{
	this_cpu_write(key, kvm_hypercall1(PVIO_HYPERCALL, PVIO_GATE_KEY));
}

bool pvio_gate_is_offered(const struct pvio_port *port)
{
	return READ_ONCE(use_gate) && READ_ONCE(port->claim->image_size) && kvm_para_available();
}

/* What closed the gate may still be there, so each try waits twice as long as the last. */
void pvio_gate_put_off(struct pvio_port *port)
{
	if (time_after(jiffies, port->gate_after + PAUSE_MAX))
		port->gate_pause = 0;
	port->gate_pause = clamp_t(unsigned long, 2 * port->gate_pause, PAUSE_MIN, PAUSE_MAX);
	port->gate_after = jiffies + port->gate_pause;
}

/* Returns whether it has. KVM tells the switch why not, for pvio status. */
bool pvio_gate_register(struct pvio_port *port)
{
	resource_size_t slab = pci_resource_start(port->pci, PVIO_SLAB_BAR);
	struct pvio_gate_request *request;

	port->handle = -ENODEV;
	if (!pvio_gate_is_offered(port) || time_before(jiffies, port->gate_after))
		return false;
	request = kzalloc(sizeof(*request), GFP_KERNEL);
	if (request) {
		request->version = 1;
		request->slab = slab;
		request->image = slab + READ_ONCE(port->claim->image_offset);
		request->image_size = READ_ONCE(port->claim->image_size);
		request->resume = (unsigned long)pvio_gate_resume;
		request->stub = (unsigned long)pvio_gate_stub;
		port->handle = kvm_hypercall2(PVIO_HYPERCALL, PVIO_GATE_REGISTER, __pa(request));
		kfree(request);
	}
	if (port->handle < 0) {
		pvio_gate_put_off(port);
		return false;
	}
	on_each_cpu(fetch_key, NULL, true);
	return true;
}

void pvio_gate_unregister(struct pvio_port *port)
{
	if (port->handle >= 0)
		kvm_hypercall2(PVIO_HYPERCALL, PVIO_GATE_UNREGISTER, port->handle);
	port->handle = -ENODEV;
}

/* Runs the syncs that are wanted. Returns false if there is more to do. */
bool pvio_gate_sync(struct pvio_port *port, unsigned int wanted)
{
	for (int calls = 0; calls < CALLS_MAX; calls++) {
		unsigned long flags;
		long result;

		local_irq_save(flags);
		result = pvio_gate_call(this_cpu_read(key), port->handle, wanted);
		local_irq_restore(flags);

		if (result == -ENODEV) {
			/* Whoever has the rings sees this, and claims them anew. */
			WRITE_ONCE(port->gate_lost, true);
			WRITE_ONCE(port->header->state, PVIO_SLAB_STALE);
			return false;
		}
		if (result < 0)
			continue;
		if (result & PVIO_GATE_RING)
			pvio_link_wake(port, &port->tx);
		if (!(result & PVIO_GATE_AGAIN))
			return true;
	}
	return false;
}
