// SPDX-License-Identifier: GPL-2.0-only
/* Stopping the X540 and the 82599, and bringing their links up. */

#include <linux/bitfield.h>
#include <linux/delay.h>
#include <linux/iopoll.h>
#include <linux/mdio.h>
#include <linux/phy.h>
#include <linux/sizes.h>
#include <pvio/ixgbe.h>

#include "module.h"

#define CTRL_MASTER_DISABLE BIT(2)
#define CTRL_RESET BIT(26)
#define STATUS_PORT GENMASK(3, 2)
#define STATUS_IS_MASTER BIT(19)
#define EEC_HAS_LOADED BIT(9)
#define RDRXCTL_IS_READY BIT(3)
#define GPIE_MSIX (BIT(4) | BIT(31))
#define ESDP_LASER_OFF BIT(3)
#define AUTOC_RESTART BIT(12)

/* Reading takes these two, and writing 0 gives them back. */
#define SWSM_TAKEN BIT(0)
#define SYNC_TAKEN BIT(31)
/* Who has a port's PHY. */
#define SYNC_SOFTWARE(port) BIT(1 + (port))
#define SYNC_FIRMWARE(port) BIT(6 + (port))

#define MSCA_DEVICE GENMASK(20, 16)
#define MSCA_PHY GENMASK(25, 21)
#define MSCA_ADDRESS 0
#define MSCA_WRITE BIT(26)
#define MSCA_READ (BIT(26) | BIT(27))
#define MSCA_BUSY BIT(30)

#define POLL_US 100
#define PATIENCE_US 1000000

/* Whether those bits came to have that value. */
static bool await(struct pvio_nic *nic, u32 at, u32 bits, u32 wanted)
{
	u32 value;

	return !readl_poll_timeout(nic->registers + at, value,
				   value == PVIO_CARD_GONE || (value & bits) == wanted, POLL_US,
				   PATIENCE_US) && value != PVIO_CARD_GONE;
}

static u32 port_of(struct pvio_nic *nic)
{
	return FIELD_GET(STATUS_PORT, readl(nic->registers + IXGBE_STATUS)) & 1;
}

/* The X540's firmware, and the driver of its other port, change the same register. */
static bool set_phy_owner(struct pvio_nic *nic, bool ours)
{
	u32 port = port_of(nic), sync;
	bool done = false;

	if (!await(nic, IXGBE_SWSM, SWSM_TAKEN, 0))
		return false;
	if (await(nic, IXGBE_SWFW_SYNC, SYNC_TAKEN, 0)) {
		sync = readl(nic->registers + IXGBE_SWFW_SYNC) & ~SYNC_TAKEN;
		done = !ours || !(sync & (SYNC_SOFTWARE(port) | SYNC_FIRMWARE(port)));
		if (done)
			sync = ours ? sync | SYNC_SOFTWARE(port) : sync & ~SYNC_SOFTWARE(port);
		writel(sync, nic->registers + IXGBE_SWFW_SYNC);
	}
	pvio_nic_change(nic, IXGBE_SWSM, SWSM_TAKEN, 0);
	return done;
}

static bool take_phy(struct pvio_nic *nic)
{
	bool taken;

	return readl(nic->registers + IXGBE_STATUS) != PVIO_CARD_GONE &&
	       !read_poll_timeout(set_phy_owner, taken, taken, 50 * POLL_US, PATIENCE_US, false,
				  nic, true);
}

static void end_dma(struct pvio_nic *nic)
{
	writel(0, nic->registers + IXGBE_RXCTRL);
	pvio_nic_change(nic, IXGBE_CTRL, 0, CTRL_MASTER_DISABLE);
	if (await(nic, IXGBE_STATUS, STATUS_IS_MASTER, 0))
		return;
	/* Its requests are stuck. The datasheet then asks for one more reset. */
	pvio_nic_change(nic, IXGBE_CTRL, 0, CTRL_RESET);
	msleep(PVIO_NIC_SETTLE_MS);
}

static void reset_82599(struct pvio_nic *nic)
{
	pvio_nic_change(nic, IXGBE_CTRL, 0, CTRL_RESET);
	msleep(5 * PVIO_NIC_SETTLE_MS);
	if (!await(nic, IXGBE_CTRL, CTRL_RESET, 0) ||
	    !await(nic, IXGBE_EEC, EEC_HAS_LOADED, EEC_HAS_LOADED) ||
	    !await(nic, IXGBE_RDRXCTL, RDRXCTL_IS_READY, RDRXCTL_IS_READY))
		pci_warn(nic->pci, "its reset has not ended\n");
}

/* The firmware must not be at the PHY meanwhile; but nothing may keep us from ending DMA. */
static void reset_x540(struct pvio_nic *nic)
{
	bool has_phy = take_phy(nic);

	reset_82599(nic);
	/* Its receive buffer is smaller than the 82599's. */
	writel(SZ_256K + SZ_128K, nic->registers + IXGBE_RXPBSIZE);
	if (has_phy)
		set_phy_owner(nic, false);
}

/* An MSI-X message clears its own cause. Otherwise the handler's read does. */
static void prepare_interrupts(struct pvio_nic *nic)
{
	if (!nic->pci->msix_enabled)
		return;
	writel(GPIE_MSIX, nic->registers + IXGBE_GPIE);
	writel(IXGBE_QUEUES, nic->registers + IXGBE_EIAC);
}

/* One cycle of clause 45, for the first register of the PHY's vendor device. */
static bool mdio(struct pvio_nic *nic, u32 phy, u32 operation)
{
	writel(MDIO_CTRL1 | FIELD_PREP(MSCA_DEVICE, MDIO_MMD_VEND1) | FIELD_PREP(MSCA_PHY, phy) |
	       operation | MSCA_BUSY, nic->registers + IXGBE_MSCA);
	return await(nic, IXGBE_MSCA, MSCA_BUSY, 0);
}

static bool wake_phy(struct pvio_nic *nic)
{
	for (u32 phy = 0; phy < PHY_MAX_ADDR; phy++) {
		u32 control;

		if (!mdio(nic, phy, MSCA_ADDRESS) || !mdio(nic, phy, MSCA_READ))
			return false;
		control = readl(nic->registers + IXGBE_MSRWD) >> 16;
		/* Nothing has that address. */
		if (control == U16_MAX)
			continue;
		if (!(control & MDIO_CTRL1_LPOWER))
			return true;
		writel(control & ~MDIO_CTRL1_LPOWER, nic->registers + IXGBE_MSRWD);
		return mdio(nic, phy, MSCA_ADDRESS) && mdio(nic, phy, MSCA_WRITE);
	}
	return false;
}

/* Its own driver leaves the PHY in low power, and a reset of the card does not change that. */
static void prepare_x540(struct pvio_nic *nic)
{
	bool has_phy = take_phy(nic);

	if (!has_phy || !wake_phy(nic))
		pci_warn(nic->pci, "its PHY does not answer\n");
	if (has_phy)
		set_phy_owner(nic, false);
	prepare_interrupts(nic);
}

/* Its own driver has left the laser off. The link's mode stays as the card's flash sets it. */
static void prepare_82599(struct pvio_nic *nic)
{
	if (!(readl(nic->registers + IXGBE_LINKS) & IXGBE_LINK)) {
		pvio_nic_change(nic, IXGBE_ESDP, ESDP_LASER_OFF, 0);
		pvio_nic_change(nic, IXGBE_AUTOC, 0, AUTOC_RESTART);
	}
	prepare_interrupts(nic);
}

#define IXGBE_CARD \
	.its_driver = "ixgbe", .number = PVIO_CARD_IXGBE, .status = IXGBE_STATUS, \
	.causes = IXGBE_EICR, .unmask = IXGBE_EIMS, .mask = IXGBE_EIMC, .end_dma = end_dma

const struct pvio_card pvio_x540 = {
	IXGBE_CARD,
	.reset = reset_x540,
	.prepare = prepare_x540,
}, pvio_82599 = {
	IXGBE_CARD,
	.reset = reset_82599,
	.prepare = prepare_82599,
};
