// SPDX-License-Identifier: GPL-2.0-only
/* The PCI device: QEMU's ivshmem-doorbell, whose memory is the port's slab. */

#include <linux/etherdevice.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/module.h>

#include "driver.h"

#define IVSHMEM_DEVICE 0x1110
#define REGISTERS_BAR 0

static irqreturn_t interrupt(int irq, void *data)
{
	struct pvio_port *port = data;

	atomic_long_inc(&port->counters[PVIO_INTERRUPTS]);
	WRITE_ONCE(port->unread, true);
	wake_up(&port->interrupted);
	/* This does nothing unless the interface has the rings. */
	napi_schedule(&port->napi);
	return IRQ_HANDLED;
}

/* No interrupt tells of a migration: see reconnect_interrupt(). */
static void watch(struct work_struct *work)
{
	struct pvio_port *port = container_of(work, struct pvio_port, watch.work);

	if (READ_ONCE(port->header->state) == PVIO_SLAB_STALE) {
		local_bh_disable();
		interrupt(0, port);
		local_bh_enable();
	}
	queue_delayed_work(system_power_efficient_wq, &port->watch, round_jiffies_relative(HZ));
}

static void release(struct kref *users)
{
	free_netdev(container_of(users, struct pvio_port, users)->netdev);
}

/* A program may keep its file open after the device has gone. */
void pvio_port_put(struct pvio_port *port)
{
	kref_put(&port->users, release);
}

static int map(struct pvio_port *port)
{
	struct pci_dev *pci = port->pci;
	int err;

	if (pci_resource_len(pci, PVIO_SLAB_BAR) != PVIO_SLAB_SIZE)
		return -ENODEV;
	err = pcim_enable_device(pci) ?:
	      pcim_iomap_regions(pci, BIT(REGISTERS_BAR), KBUILD_MODNAME);
	if (err)
		return err;
	port->registers = pcim_iomap_table(pci)[REGISTERS_BAR];
	/* It is ordinary memory of the host, so it is cached. */
	port->slab = devm_memremap(&pci->dev, pci_resource_start(pci, PVIO_SLAB_BAR),
				   PVIO_SLAB_SIZE, MEMREMAP_WB);
	return PTR_ERR_OR_ZERO(port->slab) ?: pvio_link_check(port);
}

static int probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	struct net_device *netdev = alloc_etherdev(sizeof(struct pvio_port));
	struct pvio_port *port;
	int err;

	if (!netdev)
		return -ENOMEM;
	SET_NETDEV_DEV(netdev, &pci->dev);
	port = netdev_priv(netdev);
	port->netdev = netdev;
	port->pci = pci;
	mutex_init(&port->lock);
	init_waitqueue_head(&port->interrupted);
	kref_init(&port->users);
	pci_set_drvdata(pci, port);

	err = map(port);
	if (err)
		goto put;
	pvio_netdev_setup(port);
	pci_set_master(pci);
	err = pci_alloc_irq_vectors(pci, 1, 1, PCI_IRQ_MSIX);
	if (err < 0) {
		dev_err(&pci->dev, "no MSI-X: use ivshmem-doorbell, and boot without pci=nomsi\n");
		goto put;
	}
	err = request_irq(pci_irq_vector(pci, 0), interrupt, 0, KBUILD_MODNAME, port);
	if (err)
		goto put;
	err = register_netdev(netdev);
	if (err)
		goto free_irq;
	err = pvio_chardev_register(port);
	if (!err) {
		INIT_DELAYED_WORK(&port->watch, watch);
		queue_delayed_work(system_power_efficient_wq, &port->watch, HZ);
		return 0;
	}

	unregister_netdev(netdev);
	cancel_delayed_work_sync(&port->regate);
	cancel_delayed_work_sync(&port->revive);
free_irq:
	free_irq(pci_irq_vector(pci, 0), port);
put:
	pvio_port_put(port);
	return err;
}

static void remove(struct pci_dev *pci)
{
	struct pvio_port *port = pci_get_drvdata(pci);

	misc_deregister(&port->chardev);
	cancel_delayed_work_sync(&port->watch);
	mutex_lock(&port->lock);
	port->gone = true;
	port->up = false;
	pvio_chardev_evict(port);
	pvio_netdev_stop(port);
	mutex_unlock(&port->lock);
	wake_up(&port->interrupted);

	cancel_delayed_work_sync(&port->regate);
	cancel_delayed_work_sync(&port->revive);
	unregister_netdev(port->netdev);
	cancel_delayed_work_sync(&port->revive);
	pvio_link_give_up(port);
	free_irq(pci_irq_vector(pci, 0), port);
	pvio_port_put(port);
}

/* So that the switch does not queue frames all through a reboot. */
static void shutdown(struct pci_dev *pci)
{
	struct pvio_port *port = pci_get_drvdata(pci);

	mutex_lock(&port->lock);
	port->up = false;
	pvio_netdev_stop(port);
	pvio_link_give_up(port);
	mutex_unlock(&port->lock);
}

static const struct pci_device_id ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_REDHAT_QUMRANET, IVSHMEM_DEVICE) },
	{}
};
MODULE_DEVICE_TABLE(pci, ids);

static struct pci_driver pvio_driver = {
	.name = KBUILD_MODNAME,
	.id_table = ids,
	.probe = probe,
	.remove = remove,
	.shutdown = shutdown,
};
module_pci_driver(pvio_driver);

MODULE_DESCRIPTION("A port of the pvio switch");
MODULE_LICENSE("GPL");
