// SPDX-License-Identifier: GPL-2.0-only
/* Taking the card from its driver, stopping it, and giving it back. The daemon does the rest. */

#include <linux/delay.h>
#include <linux/eventfd.h>
#include <linux/interrupt.h>
#include <linux/iopoll.h>
#include <linux/mii.h>
#include <linux/netdevice.h>
#include <pvio/gigabit.h>

#include "module.h"

static const struct pvio_card e1000 = {
	.its_driver = "e1000",
	.number = PVIO_CARD_E1000,
	.irq_types = PCI_IRQ_INTX,
	.resets_by_io = true,
}, igb = {
	.its_driver = "igb",
	.number = PVIO_CARD_IGB,
	.irq_types = PCI_IRQ_MSI | PCI_IRQ_INTX,
	.needs_phy_woken = true,
};

static const struct pci_device_id cards[] = {
	{ PCI_VDEVICE(INTEL, 0x100e), (kernel_ulong_t)&e1000 }, /* 82540EM */
	{ PCI_VDEVICE(INTEL, 0x10c9), (kernel_ulong_t)&igb }, /* 82576, for copper */
	{}
};

enum { IOADDR = 0, IODATA = 4 };
#define CTRL_RESET BIT(26)
#define MDIC_WRITE_TO_PHY_1 (BIT(26) | BIT(21))
#define MDIC_READY BIT(28)
#define MDIC_ERROR BIT(30)
#define SETTLE_MS 20

static DEFINE_MUTEX(taking_lock);
static struct pvio_nic *taking;

static irqreturn_t interrupted(int irq, void *context)
{
	struct pvio_nic *nic = context;

	/* The line may be shared. Reading the causes clears them. */
	if (!readl(nic->registers + GIGABIT_IMS) || !readl(nic->registers + GIGABIT_ICR))
		return IRQ_NONE;
	writel(~0, nic->registers + GIGABIT_IMC);
	eventfd_signal(nic->event);
	return IRQ_HANDLED;
}

static void start_reset(struct pvio_nic *nic)
{
	u32 value = readl(nic->registers + GIGABIT_CTRL) | CTRL_RESET;
	int bars = pci_select_bars(nic->pci, IORESOURCE_IO);

	if (!bars || !nic->card->resets_by_io) {
		writel(value, nic->registers + GIGABIT_CTRL);
		return;
	}
	outl(GIGABIT_CTRL, pci_resource_start(nic->pci, __ffs(bars)) + IOADDR);
	outl(value, pci_resource_start(nic->pci, __ffs(bars)) + IODATA);
}

/* Either the reset or the bus-master bit would end its DMA. */
static int stop(struct pvio_nic *nic)
{
	writel(~0, nic->registers + GIGABIT_IMC);
	writel(0, nic->registers + GIGABIT_RCTL);
	writel(0, nic->registers + GIGABIT_TCTL);
	readl(nic->registers + GIGABIT_STATUS);
	msleep(SETTLE_MS);
	pci_clear_master(nic->pci);
	pci_wait_for_pending_transaction(nic->pci);
	start_reset(nic);
	msleep(SETTLE_MS);
	writel(~0, nic->registers + GIGABIT_IMC);
	return readl(nic->registers + GIGABIT_STATUS) == GIGABIT_GONE ? -EIO : 0;
}

/* A link that has lasted is left alone, since negotiating takes seconds. */
static void wake_phy(struct pvio_nic *nic)
{
	void __iomem *at = nic->registers;
	u32 result;

	writel(readl(at + GIGABIT_CTRL) | GIGABIT_SET_LINK_UP, at + GIGABIT_CTRL);
	msleep(SETTLE_MS);
	if (readl(at + GIGABIT_STATUS) & GIGABIT_LINK)
		return;
	writel(MDIC_WRITE_TO_PHY_1 | MII_BMCR << 16 | BMCR_ANENABLE | BMCR_ANRESTART,
	       at + GIGABIT_MDIC);
	if (readl_poll_timeout(at + GIGABIT_MDIC, result, result & MDIC_READY, 50, 100000) ||
	    (result & MDIC_ERROR))
		pci_warn(nic->pci, "its PHY does not answer\n");
}

int pvio_nic_reset(struct pvio_nic *nic)
{
	int err = stop(nic);

	if (err)
		return err;
	if (nic->card->needs_phy_woken)
		wake_phy(nic);
	pci_set_master(nic->pci);
	return 0;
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
	err = pvio_nic_reset(nic) ?: pci_alloc_irq_vectors(pci, 1, 1, nic->card->irq_types);
	if (err < 0)
		return err;
	return devm_request_irq(&pci->dev, pci_irq_vector(pci, 0), interrupted, IRQF_SHARED,
				KBUILD_MODNAME, nic);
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
		       netif_running(pci_get_drvdata(pci)) || pci_num_vf(pci)))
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
