// SPDX-License-Identifier: GPL-2.0-only
/* /dev/pvio/NAME: see pvio/guest.h. */

#include <linux/ctype.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <pvio/guest.h>

#include "driver.h"

static struct pvio_port *port_of(struct file *file)
{
	return container_of(file->private_data, struct pvio_port, chardev);
}

/* The next owner's frames are none of its business. */
void pvio_chardev_evict(struct pvio_port *port)
{
	if (port->program)
		unmap_mapping_range(port->program->f_mapping, 0, 0, 1);
	port->program = NULL;
}

static void detach(struct pvio_port *port, struct file *file)
{
	if (port->program != file)
		return;
	pvio_chardev_evict(port);
	if (port->up)
		mod_delayed_work(system_long_wq, &port->revive, 0);
	else if (!port->gone)
		pvio_link_give_up(port);
}

static int attach(struct pvio_port *port, struct file *file, unsigned long flags)
{
	int err;

	if (port->program)
		return -EBUSY;
	pvio_netdev_stop(port);
	netif_carrier_off(port->netdev);
	port->program = file;
	err = pvio_link_claim(port, flags & PVIO_OFFLOAD_ALL, flags & PVIO_ATTACH_GATE);
	if (err)
		detach(port, file);
	return err ?: port->gated;
}

static int sync(struct pvio_port *port, struct file *file, unsigned long wanted)
{
	if (port->program != file || !port->gated)
		return -EACCES;
	if (pvio_gate_sync(port, wanted))
		return 0;
	return port->gate_lost ? -ENOTCONN : -EAGAIN;
}

static long pvio_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct pvio_port *port = port_of(file);
	int err = 0;

	mutex_lock(&port->lock);
	if (command == PVIO_IOCTL_SYNC)
		err = sync(port, file, argument);
	else if (command == PVIO_IOCTL_DETACH)
		detach(port, file);
	else if (command == PVIO_IOCTL_ATTACH)
		err = port->gone ? -ENODEV : attach(port, file, argument);
	else
		err = -ENOTTY;
	mutex_unlock(&port->lock);
	return err;
}

/* Takes the lock if this file has the rings. */
static bool lock_as_owner(struct pvio_port *port, struct file *file)
{
	mutex_lock(&port->lock);
	if (port->program == file && !port->gone)
		return true;
	mutex_unlock(&port->lock);
	return false;
}

/* After an eviction, pointers into the slab lead to a page of no meaning. */
static vm_fault_t pvio_fault(struct vm_fault *fault)
{
	struct vm_area_struct *vma = fault->vma;

	return vmf_insert_pfn(vma, fault->address, PHYS_PFN(__pa(vma->vm_private_data)));
}

static void pvio_vma_open(struct vm_area_struct *vma)
{
	get_page(virt_to_page(vma->vm_private_data));
}

static void pvio_vma_close(struct vm_area_struct *vma)
{
	put_page(virt_to_page(vma->vm_private_data));
}

static const struct vm_operations_struct vm_operations = {
	.open = pvio_vma_open,
	.close = pvio_vma_close,
	.fault = pvio_fault,
};

static int pvio_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct pvio_port *port = port_of(file);
	unsigned long page;
	int err = -ENOMEM;

	if (!(vma->vm_flags & VM_SHARED) || !lock_as_owner(port, file))
		return -EACCES;
	page = get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (page)
		err = vm_iomap_memory(vma, pci_resource_start(port->pci, PVIO_SLAB_BAR),
				      PVIO_SLAB_SIZE);
	mutex_unlock(&port->lock);
	if (err) {
		free_page(page);
		return err;
	}
	vma->vm_private_data = (void *)page;
	vma->vm_ops = &vm_operations;
	return 0;
}

static ssize_t pvio_write(struct file *file, const char __user *data, size_t size, loff_t *at)
{
	struct pvio_port *port = port_of(file);

	if (!lock_as_owner(port, file))
		return -EACCES;
	pvio_link_ring(port);
	mutex_unlock(&port->lock);
	return size;
}

static ssize_t pvio_read(struct file *file, char __user *data, size_t size, loff_t *at)
{
	if (READ_ONCE(port_of(file)->program) == file)
		/* Ordered before the program's next look at the rings. */
		smp_store_mb(port_of(file)->unread, false);
	return 0;
}

static __poll_t pvio_poll_file(struct file *file, poll_table *table)
{
	struct pvio_port *port = port_of(file);

	poll_wait(file, &port->interrupted, table);
	return READ_ONCE(port->gone) ? EPOLLHUP : READ_ONCE(port->unread) ? EPOLLIN : 0;
}

static int pvio_open(struct inode *inode, struct file *file)
{
	kref_get(&port_of(file)->users);
	return stream_open(inode, file);
}

static int pvio_release(struct inode *inode, struct file *file)
{
	pvio_ioctl(file, PVIO_IOCTL_DETACH, 0);
	pvio_port_put(port_of(file));
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = pvio_open,
	.release = pvio_release,
	.unlocked_ioctl = pvio_ioctl,
	.mmap = pvio_mmap,
	.read = pvio_read,
	.write = pvio_write,
	.poll = pvio_poll_file,
};

int pvio_chardev_register(struct pvio_port *port)
{
	char name[sizeof(port->header->name)], *at;

	/* The host chose it, and it becomes a path. */
	memcpy(name, port->header->name, sizeof(name));
	name[sizeof(name) - 1] = 0;
	for (at = name; *at; at++)
		if (!isalnum(*at) && *at != '-' && (*at != '.' || at == name))
			*at = '_';

	snprintf(port->chardev_name, sizeof(port->chardev_name), "pvio-%s", pci_name(port->pci));
	snprintf(port->chardev_path, sizeof(port->chardev_path), "pvio/%s", name);
	port->chardev = (struct miscdevice){
		.minor = MISC_DYNAMIC_MINOR,
		.name = port->chardev_name,
		.nodename = port->chardev_path,
		.fops = &operations,
		.parent = &port->pci->dev,
	};
	return misc_register(&port->chardev);
}
