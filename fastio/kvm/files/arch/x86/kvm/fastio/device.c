// SPDX-License-Identifier: GPL-2.0-only
/* /dev/pvio-gate, the daemon's side: see pvio/gate_host.h. */
#include "fastio.h"

#include <linux/eventfd.h>
#include <linux/miscdevice.h>
#include <linux/shmem_fs.h>

/* How long calls get to end by themselves when a port leaves. Only a preempted vCPU needs more. */
#define GRACE_MS 10

DEFINE_MUTEX(fastio_lock);
LIST_HEAD(fastio_switches);

static struct file *get_memory(int fd, loff_t size)
{
	struct file *file = fget(fd);

	if (file && shmem_mapping(file->f_mapping) && (file->f_mode & FMODE_READ) &&
	    (file->f_mode & FMODE_WRITE) && i_size_read(file_inode(file)) >= size)
		return file;
	if (file)
		fput(file);
	return NULL;
}

static void free_port(struct fastio_port *port)
{
	if (port->slab)
		fput(port->slab);
	if (port->state)
		fput(port->state);
	kfree(port);
}

static void remove_port(struct fastio_switch *sw, struct fastio_port *port)
{
	ktime_t deadline = ktime_add_ms(ktime_get(), GRACE_MS);
	struct fastio_guest *guest;

	if (port->guest)
		__fastio_unbind(port, "its port has gone");
	list_for_each_entry(guest, &sw->guests, link)
		if (fastio_is_open(guest))
			__fastio_end_calls(guest, deadline);
	scoped_guard(rwsem_write, &sw->memory_lock)
		xa_erase(&sw->ports, port->id);
	__fastio_withdraw(sw, PVIO_VIEW_SLABS + (u64)port->id * PVIO_SLAB_SIZE, PVIO_SLAB_SIZE);
	__fastio_withdraw(sw, PVIO_VIEW_STATES + port->id * PVIO_VIEW_STATE_SIZE,
			  PVIO_VIEW_STATE_SIZE);
	free_port(port);
}

static void retire(struct fastio_switch *sw)
{
	struct fastio_guest *guest;
	struct fastio_port *port;
	unsigned long id;

	if (list_empty(&sw->link))
		return;
	list_del_init(&sw->link);
	list_for_each_entry(guest, &sw->guests, link)
		__fastio_close(guest, "its switch has stopped");
	xa_for_each(&sw->ports, id, port)
		remove_port(sw, port);
	__fastio_set_nic(sw, 0);
	scoped_guard(rwsem_write, &sw->memory_lock) {
		fput(sw->state);
		sw->state = NULL;
	}
	__fastio_withdraw(sw, PVIO_VIEW_SWITCH, PVIO_VIEW_SWITCH_SIZE);
}

static long set_up(struct fastio_switch *sw, const struct pvio_host_setup *setup)
{
	struct fastio_switch *other, *next;
	struct eventfd_ctx *event;

	if (sw->event || setup->version != PVIO_HOST_VERSION || setup->reserved ||
	    setup->key_count > PVIO_HOST_KEYS)
		return -EINVAL;
	event = eventfd_ctx_fdget(setup->event_fd);
	if (IS_ERR(event))
		return PTR_ERR(event);
	sw->state = get_memory(setup->state_fd, PVIO_VIEW_SWITCH_SIZE);
	if (!sw->state) {
		eventfd_ctx_put(event);
		return -EBADF;
	}
	sw->event = event;
	sw->setup = *setup;
	/* A daemon that has been killed may not have closed its file yet. */
	list_for_each_entry_safe(other, next, &fastio_switches, link)
		if (file_inode(other->state) == file_inode(sw->state))
			retire(other);
	list_add(&sw->link, &fastio_switches);
	return 0;
}

static long add_port(struct fastio_switch *sw, const struct pvio_host_port *given)
{
	struct fastio_port *port;
	int err = -EBADF;

	if (!given->id || given->id >= PVIO_VIEW_IDS || given->gate > PVIO_GATE_VMFUNC)
		return -EINVAL;
	port = kzalloc(sizeof(*port), GFP_KERNEL_ACCOUNT);
	if (!port)
		return -ENOMEM;
	port->sw = sw;
	port->id = given->id;
	port->gate = given->gate;
	ratelimit_state_init(&port->told, 10 * HZ, 10);
	ratelimit_set_flags(&port->told, RATELIMIT_MSG_ON_RELEASE);
	port->slab = get_memory(given->slab_fd, PVIO_SLAB_SIZE);
	port->state = get_memory(given->state_fd, PVIO_VIEW_STATE_SIZE);
	if (port->slab && port->state)
		err = xa_insert(&sw->ports, port->id, port, GFP_KERNEL_ACCOUNT);
	if (err)
		free_port(port);
	return err;
}

static void describe(const struct fastio_port *port, struct pvio_host_status *status)
{
	*status = port->last;
	status->id = port->id;
	status->registered = !!port->guest;
	for (int i = 0; port->guest && i < FASTIO_COUNTERS; i++)
		status->counters[i] = atomic64_read(&port->guest->counters[i]);
}

union argument {
	struct pvio_host_setup setup;
	struct pvio_host_port port;
	struct pvio_host_status status;
};

static long obey(struct fastio_switch *sw, unsigned int command, unsigned long id,
		 union argument *argument)
{
	struct fastio_port *port;

	guard(mutex)(&fastio_lock);
	if (command == PVIO_HOST_SETUP)
		return set_up(sw, &argument->setup);
	if (list_empty(&sw->link))
		return -ENXIO;
	if (command == PVIO_HOST_ADD)
		return add_port(sw, &argument->port);
	if (command == PVIO_HOST_NIC)
		return __fastio_set_nic(sw, id);
	port = xa_load(&sw->ports, command == PVIO_HOST_STATUS ? argument->status.id : id);
	if (!port)
		return -ENOENT;

	switch (command) {
	case PVIO_HOST_REMOVE:
		remove_port(sw, port);
		return 0;
	case PVIO_HOST_ALLOW:
		if (!port->guest)
			return -ENODEV;
		WRITE_ONCE(port->guest->gate_ports[port->handle].id, port->id);
		return 0;
	case PVIO_HOST_REVOKE:
		if (port->guest)
			WRITE_ONCE(port->guest->gate_ports[port->handle].id, 0);
		fallthrough;
	case PVIO_HOST_CUT_SHORT:
		if (port->guest)
			__fastio_end_calls(port->guest, 0);
		return 0;
	case PVIO_HOST_STATUS:
		describe(port, &argument->status);
		return 0;
	default:
		return -ENOTTY;
	}
}

static long fastio_ioctl(struct file *file, unsigned int command, unsigned long user)
{
	size_t size = _IOC_SIZE(command);
	union argument argument;
	long result;

	if (size > sizeof(argument))
		return -ENOTTY;
	if (copy_from_user(&argument, (void __user *)user, size))
		return -EFAULT;
	result = obey(file->private_data, command, user, &argument);
	if (!result && command == PVIO_HOST_STATUS &&
	    copy_to_user((void __user *)user, &argument, size))
		return -EFAULT;
	return result;
}

static int fastio_open(struct inode *inode, struct file *file)
{
	struct fastio_switch *sw = kzalloc(sizeof(*sw), GFP_KERNEL_ACCOUNT);

	if (!sw)
		return -ENOMEM;
	kref_init(&sw->users);
	INIT_LIST_HEAD(&sw->link);
	INIT_LIST_HEAD(&sw->guests);
	init_rwsem(&sw->memory_lock);
	xa_init(&sw->ports);
	xa_init(&sw->pins);
	file->private_data = sw;
	return 0;
}

static int fastio_release(struct inode *inode, struct file *file)
{
	scoped_guard(mutex, &fastio_lock)
		retire(file->private_data);
	fastio_switch_put(file->private_data);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = fastio_open,
	.release = fastio_release,
	.unlocked_ioctl = fastio_ioctl,
};

static struct miscdevice device = {
	.name = "pvio-gate",
	.fops = &operations,
	.mode = 0600,
};

int kvm_fastio_init(const struct fastio_vendor *vendor)
{
	int err;

	device.minor = MISC_DYNAMIC_MINOR;
	err = misc_register(&device);
	if (!err)
		kvm_fastio_vendor = *vendor;
#ifdef FASTIO_TEST_BUILD
	pr_notice("this is a test build, whose guards can be switched off\n");
#endif
	return err;
}
EXPORT_SYMBOL_GPL(kvm_fastio_init);

/* The vendor's module is going, so there is no VM. */
void kvm_fastio_exit(void)
{
	static_branch_disable(&kvm_fastio_used);
	kvm_fastio_vendor = (struct fastio_vendor){};
	misc_deregister(&device);
}
EXPORT_SYMBOL_GPL(kvm_fastio_exit);
