// SPDX-License-Identifier: GPL-2.0-only
/* Taking the card from its driver, stopping it, and giving it back. The daemon does the rest. */

#include <linux/delay.h>
#include <linux/eventfd.h>
#include <linux/interrupt.h>
#include <linux/netdevice.h>

#include "module.h"

/* The 82540EM, by section 13.2 of Intel's manual. */
static const struct pci_device_id cards[] = { { PCI_VDEVICE(INTEL, 0x100e) }, {} };
#define ITS_DRIVER "e1000"
enum { CTRL = 0x00, STATUS = 0x08, ICR = 0xc0, IMS = 0xd0, IMC = 0xd8, RCTL = 0x100, TCTL = 0x400 };
enum { IOADDR = 0, IODATA = 4 };
#define CTRL_RESET BIT(26)
#define SETTLE_MS 20

static DEFINE_MUTEX(taking_lock);
static struct pvio_nic *taking;

static irqreturn_t interrupted(int irq, void *context)
{
	struct pvio_nic *nic = context;

	/* The line may be shared. Reading the causes clears them. */
	if (!readl(nic->registers + IMS) || !readl(nic->registers + ICR))
		return IRQ_NONE;
	writel(~0, nic->registers + IMC);
	eventfd_signal(nic->event);
	return IRQ_HANDLED;
}

/* By its I/O window if it has one: it cannot acknowledge a write to memory that resets it. */
static void start_reset(struct pvio_nic *nic)
{
	u32 value = readl(nic->registers + CTRL) | CTRL_RESET;
	int bars = pci_select_bars(nic->pci, IORESOURCE_IO);

	if (!bars) {
		writel(value, nic->registers + CTRL);
		return;
	}
	outl(CTRL, pci_resource_start(nic->pci, __ffs(bars)) + IOADDR);
	outl(value, pci_resource_start(nic->pci, __ffs(bars)) + IODATA);
}

/* Either the reset or the bus-master bit would end its DMA. */
static int stop(struct pvio_nic *nic)
{
	writel(~0, nic->registers + IMC);
	writel(0, nic->registers + RCTL);
	writel(0, nic->registers + TCTL);
	readl(nic->registers + STATUS);
	msleep(SETTLE_MS);
	pci_clear_master(nic->pci);
	start_reset(nic);
	msleep(SETTLE_MS);
	writel(~0, nic->registers + IMC);
	return readl(nic->registers + STATUS) == ~0u ? -EIO : 0;
}

int pvio_nic_reset(struct pvio_nic *nic)
{
	int err = stop(nic);

	if (!err)
		pci_set_master(nic->pci);
	return err;
}

static int start(struct pvio_nic *nic)
{
	struct pci_dev *pci = nic->pci;
	int err;

	err = pcim_enable_device(pci) ?:
	      pcim_iomap_regions(pci, BIT(PVIO_NIC_BAR), KBUILD_MODNAME) ?:
	      dma_set_mask(&pci->dev, DMA_BIT_MASK(64));
	if (err)
		return err;
	nic->registers = pcim_iomap_table(pci)[PVIO_NIC_BAR];
	pci_set_drvdata(pci, nic);
	return pvio_nic_reset(nic) ?:
	       devm_request_irq(&pci->dev, pci->irq, interrupted, IRQF_SHARED, KBUILD_MODNAME, nic);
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
	struct device_driver *driver;

	if (!pci_match_id(cards, pci))
		return -EOPNOTSUPP;
	guard(device)(&pci->dev);
	driver = pci->dev.driver;
	if (driver == &pvio_nic_driver.driver)
		return -EALREADY;
	if (driver && (strcmp(driver->name, ITS_DRIVER) || netif_running(pci_get_drvdata(pci))))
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
