// SPDX-License-Identifier: GPL-2.0-only
/* Stopping the 82540EM and the 82576, and bringing their links up. */

#include <linux/delay.h>
#include <linux/iopoll.h>
#include <linux/mii.h>
#include <pvio/gigabit.h>

#include "module.h"

enum { IOADDR = 0, IODATA = 4 };
#define CTRL_RESET BIT(26)
#define MDIC_WRITE_TO_PHY_1 (BIT(26) | BIT(21))
#define MDIC_READY BIT(28)
#define MDIC_ERROR BIT(30)

static void end_dma(struct pvio_nic *nic)
{
	writel(0, nic->registers + GIGABIT_RCTL);
	writel(0, nic->registers + GIGABIT_TCTL);
	readl(nic->registers + GIGABIT_STATUS);
	msleep(PVIO_NIC_SETTLE_MS);
}

static void reset_igb(struct pvio_nic *nic)
{
	pvio_nic_change(nic, GIGABIT_CTRL, 0, CTRL_RESET);
	msleep(PVIO_NIC_SETTLE_MS);
}

/* It cannot acknowledge a write to memory that resets it. */
static void reset_e1000(struct pvio_nic *nic)
{
	u32 value = readl(nic->registers + GIGABIT_CTRL) | CTRL_RESET;
	int bars = pci_select_bars(nic->pci, IORESOURCE_IO);

	if (!bars)
		return reset_igb(nic);
	outl(GIGABIT_CTRL, pci_resource_start(nic->pci, __ffs(bars)) + IOADDR);
	outl(value, pci_resource_start(nic->pci, __ffs(bars)) + IODATA);
	msleep(PVIO_NIC_SETTLE_MS);
}

/* Its own driver leaves the PHY off. A link that has lasted is left alone: negotiating is slow. */
static void prepare_igb(struct pvio_nic *nic)
{
	void __iomem *at = nic->registers;
	u32 result;

	pvio_nic_change(nic, GIGABIT_CTRL, 0, GIGABIT_SET_LINK_UP);
	msleep(PVIO_NIC_SETTLE_MS);
	if (readl(at + GIGABIT_STATUS) & GIGABIT_LINK)
		return;
	writel(MDIC_WRITE_TO_PHY_1 | MII_BMCR << 16 | BMCR_ANENABLE | BMCR_ANRESTART,
	       at + GIGABIT_MDIC);
	if (readl_poll_timeout(at + GIGABIT_MDIC, result, result & MDIC_READY, 50, 100000) ||
	    (result & MDIC_ERROR))
		pci_warn(nic->pci, "its PHY does not answer\n");
}

#define GIGABIT_CARD \
	.status = GIGABIT_STATUS, .causes = GIGABIT_ICR, .unmask = GIGABIT_IMS, \
	.mask = GIGABIT_IMC, .end_dma = end_dma

const struct pvio_card pvio_e1000 = {
	GIGABIT_CARD,
	.its_driver = "e1000",
	.number = PVIO_CARD_E1000,
	.reset = reset_e1000,
}, pvio_igb = {
	GIGABIT_CARD,
	.its_driver = "igb",
	.number = PVIO_CARD_IGB,
	.reset = reset_igb,
	.prepare = prepare_igb,
};
