// SPDX-License-Identifier: GPL-2.0-only
/* /dev/pvio-nic: see pvio/nic.h. */

#include <linux/eventfd.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>

#include "module.h"

static DEFINE_MUTEX(files_lock);

static void free_nic(struct pvio_nic *nic)
{
	if (!IS_ERR(nic->event))
		eventfd_ctx_put(nic->event);
	pci_dev_put(nic->pci);
	kfree(nic);
}

static long take(struct file *file, const void __user *argument)
{
	struct pvio_nic_take request;
	struct pvio_nic *nic;
	int err;

	/* Whoever drives a NIC can have it read and write any memory. */
	if (!capable(CAP_SYS_RAWIO))
		return -EPERM;
	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	guard(mutex)(&files_lock);
	if (file->private_data || request.version != PVIO_NIC_VERSION ||
	    memchr_inv(request.reserved, 0, sizeof(request.reserved)))
		return -EINVAL;
	nic = kzalloc(sizeof(*nic), GFP_KERNEL);
	if (!nic)
		return -ENOMEM;
	xa_init_flags(&nic->pins, XA_FLAGS_ALLOC);
	init_completion(&nic->closed);
	nic->event = eventfd_ctx_fdget(request.event_fd);
	nic->pci = pci_get_domain_bus_and_slot(request.domain, request.bus,
					       PCI_DEVFN(request.device, request.function));
	err = PTR_ERR_OR_ZERO(nic->event) ?: nic->pci ? pvio_nic_take(nic) : -ENODEV;
	if (err) {
		free_nic(nic);
		return err;
	}
	/* Pairs with the acquire in nic_of(). */
	smp_store_release(&file->private_data, nic);
	return nic->card->number;
}

static struct pvio_nic *nic_of(struct file *file)
{
	/* Pairs with the release in take(). */
	return smp_load_acquire(&file->private_data);
}

static long nic_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct pvio_nic *nic = nic_of(file);
	struct pvio_nic_pin request;

	if (command == PVIO_NIC_TAKE)
		return take(file, (void __user *)argument);
	if (!nic)
		return -ENXIO;
	switch (command) {
	case PVIO_NIC_PIN:
		if (copy_from_user(&request, (void __user *)argument, sizeof(request)))
			return -EFAULT;
		return pvio_nic_pin(nic, &request);
	case PVIO_NIC_UNPIN:
		return pvio_nic_unpin(nic, argument);
	case PVIO_NIC_RESET:
		return pvio_nic_reset(nic);
	case PVIO_NIC_RINGS:
		return put_user((u64)nic->rings_address, (u64 __user *)argument);
	default:
		return -ENOTTY;
	}
}

static int nic_mmap(struct file *file, struct vm_area_struct *vma)
{
	unsigned long rings = vma->vm_start + PVIO_NIC_REGISTERS_SIZE;
	struct pvio_nic *nic = nic_of(file);

	if (!nic)
		return -ENXIO;
	if (vma->vm_pgoff || !(vma->vm_flags & VM_SHARED) ||
	    vma->vm_end - rings != PVIO_NIC_RINGS_SIZE)
		return -EINVAL;
	/* A child must not keep the NIC from being given back. */
	vm_flags_set(vma, VM_DONTCOPY);
	return io_remap_pfn_range(vma, vma->vm_start,
				  PHYS_PFN(pci_resource_start(nic->pci, PVIO_NIC_BAR)),
				  PVIO_NIC_REGISTERS_SIZE, pgprot_noncached(vma->vm_page_prot)) ?:
	       remap_pfn_range(vma, rings, PHYS_PFN(virt_to_phys(nic->rings)), PVIO_NIC_RINGS_SIZE,
			       vma->vm_page_prot);
}

static int nic_open(struct inode *inode, struct file *file)
{
	file->private_data = NULL;
	return 0;
}

static int nic_release(struct inode *inode, struct file *file)
{
	if (file->private_data) {
		pvio_nic_give_back(file->private_data);
		free_nic(file->private_data);
	}
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = nic_open,
	.release = nic_release,
	.unlocked_ioctl = nic_ioctl,
	.mmap = nic_mmap,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "pvio-nic",
	.fops = &operations,
	.mode = 0600,
};

static int __init nic_init(void)
{
	int err = pci_register_driver(&pvio_nic_driver);

	if (err)
		return err;
	err = misc_register(&device);
	if (err)
		pci_unregister_driver(&pvio_nic_driver);
	return err;
}
module_init(nic_init);

static void __exit nic_exit(void)
{
	misc_deregister(&device);
	pci_unregister_driver(&pvio_nic_driver);
}
module_exit(nic_exit);

MODULE_DESCRIPTION("Owns a NIC for the pvio switch");
MODULE_LICENSE("GPL");
