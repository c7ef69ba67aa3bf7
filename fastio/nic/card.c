// SPDX-License-Identifier: GPL-2.0-only
/* Taking the card from its driver, stopping it, and giving it back. The daemon does the rest. */

#include <linux/eventfd.h>
#include <linux/interrupt.h>
#include <linux/netdevice.h>

#include "module.h"

static const struct pci_device_id cards[] = {
	{ PCI_VDEVICE(INTEL, 0x100e), (kernel_ulong_t)&pvio_e1000 }, /* 82540EM */
	{ PCI_VDEVICE(INTEL, 0x10c9), (kernel_ulong_t)&pvio_igb }, /* 82576, for copper */
	{ PCI_VDEVICE(INTEL, 0x10fb), (kernel_ulong_t)&pvio_82599 }, /* 82599ES, for SFP+ */
	{ PCI_VDEVICE(INTEL, 0x1528), (kernel_ulong_t)&pvio_x540 }, /* X540-T2 */
	{ PCI_VDEVICE(INTEL, 0x1560), (kernel_ulong_t)&pvio_x540 }, /* X540-T1 */
	{}
};

static DEFINE_MUTEX(taking_lock);
static struct pvio_nic *taking;

static irqreturn_t interrupted(int irq, void *context)
{
	struct pvio_nic *nic = context;

	/* Reading the causes clears them. A line may be shared, and a message is always ours. */
	if (!(readl(nic->registers + nic->card->unmask) &&
	      readl(nic->registers + nic->card->causes)) && !pci_dev_msi_enabled(nic->pci))
		return IRQ_NONE;
	writel(~0, nic->registers + nic->card->mask);
	eventfd_signal(nic->event);
	return IRQ_HANDLED;
}

/* Either the reset or the bus-master bit would end its DMA. */
static int stop(struct pvio_nic *nic)
{
	writel(~0, nic->registers + nic->card->mask);
	if (pci_dev_msi_enabled(nic->pci))
		synchronize_irq(pci_irq_vector(nic->pci, 0));
	nic->card->end_dma(nic);
	pci_clear_master(nic->pci);
	pci_wait_for_pending_transaction(nic->pci);
	nic->card->reset(nic);
	writel(~0, nic->registers + nic->card->mask);
	return readl(nic->registers + nic->card->status) == PVIO_CARD_GONE ? -EIO : 0;
}

int pvio_nic_reset(struct pvio_nic *nic)
{
	int err = stop(nic);

	if (err)
		return err;
	if (nic->card->prepare)
		nic->card->prepare(nic);
	pci_set_master(nic->pci);
	return 0;
}

static int start(struct pvio_nic *nic)
{
	struct pci_dev *pci = nic->pci;
	int err;

	if (pci_resource_len(pci, PVIO_NIC_BAR) < PVIO_NIC_REGISTERS_SIZE)
		return -EOPNOTSUPP;
	err = pcim_enable_device(pci) ?:
	      pcim_iomap_regions(pci, BIT(PVIO_NIC_BAR), KBUILD_MODNAME) ?:
	      dma_set_mask(&pci->dev, DMA_BIT_MASK(64)) ?:
	      pvio_nic_make_rings(nic) ?:
	      pci_alloc_irq_vectors(pci, 1, 1, PCI_IRQ_ALL_TYPES);
	if (err < 0)
		return err;
	nic->registers = pcim_iomap_table(pci)[PVIO_NIC_BAR];
	pci_set_drvdata(pci, nic);
	err = pvio_nic_reset(nic) ?:
	      devm_request_irq(&pci->dev, pci_irq_vector(pci, 0), interrupted, IRQF_SHARED,
			       KBUILD_MODNAME, nic);
	if (err)
		pci_clear_master(pci);
	return err;
}

static int probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	struct pvio_nic *nic = READ_ONCE(taking);

	/* It takes only the card that it is asked for. */
	return nic && nic->pci == pci ? start(nic) : -ENODEV;
}

static void shutdown(struct pci_dev *pci)
{
	stop(pci_get_drvdata(pci));
}

/* Guests may have its registers mapped, so unplugging it waits for the switch, as with VFIO. */
static void remove(struct pci_dev *pci)
{
	struct pvio_nic *nic = pci_get_drvdata(pci);

	if (!completion_done(&nic->closed))
		pci_warn(pci, "waiting for its port to be deleted\n");
	wait_for_completion(&nic->closed);
	stop(nic);
	pvio_nic_unpin_all(nic);
}

static int is_up(struct device *child, void *unused)
{
	return child->class && !strcmp(child->class->name, "net") && netif_running(to_net_dev(child));
}

struct pci_driver pvio_nic_driver = {
	.name = KBUILD_MODNAME,
	.id_table = cards,
	.probe = probe,
	.remove = remove,
	.shutdown = shutdown,
	.driver.suppress_bind_attrs = true,
};

static int check_is_free(struct pvio_nic *nic)
{
	struct pci_dev *pci = nic->pci;
	const struct pci_device_id *id = pci_match_id(cards, pci);
	struct device_driver *driver;

	if (!id)
		return -EOPNOTSUPP;
	nic->card = (const struct pvio_card *)id->driver_data;
	guard(device)(&pci->dev);
	driver = pci->dev.driver;
	if (driver == &pvio_nic_driver.driver)
		return -EALREADY;
	/* Unbinding its driver would take its virtual functions from their users. */
	if (driver && (strcmp(driver->name, nic->card->its_driver) ||
		       device_for_each_child(&pci->dev, NULL, is_up) || pci_num_vf(pci)))
		return -EBUSY;
	nic->had_driver = driver;
	return 0;
}

static void restore(struct pvio_nic *nic)
{
	if (nic->had_driver && device_attach(&nic->pci->dev) <= 0)
		pci_warn(nic->pci, "its own driver has not taken it back\n");
}

int pvio_nic_take(struct pvio_nic *nic)
{
	int err;

	guard(mutex)(&taking_lock);
	err = check_is_free(nic);
	if (err)
		return err;
	device_release_driver(&nic->pci->dev);
	WRITE_ONCE(taking, nic);
	err = device_driver_attach(&pvio_nic_driver.driver, &nic->pci->dev);
	WRITE_ONCE(taking, NULL);
	if (err)
		restore(nic);
	return err;
}

void pvio_nic_give_back(struct pvio_nic *nic)
{
	/* First, since a taker may be waiting for the lock that remove() holds. */
	complete_all(&nic->closed);
	guard(mutex)(&taking_lock);
	device_release_driver(&nic->pci->dev);
	restore(nic);
}
