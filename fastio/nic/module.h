/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Owns a NIC for the switch. A dying process loses its memory before its files
 * close, so the pages that the NIC uses are pinned here, until its DMA has stopped.
 */
#ifndef PVIO_NIC_MODULE_H
#define PVIO_NIC_MODULE_H

#include <linux/completion.h>
#include <linux/pci.h>
#include <linux/xarray.h>
#include <pvio/nic.h>

#define PVIO_NIC_BAR 0
#define PVIO_NIC_SETTLE_MS 20

struct pvio_nic;

struct pvio_card {
	const char *its_driver;
	unsigned int number; /* PVIO_CARD_ */
	/* Registers: any one that never has all bits set, and the three for interrupts. */
	u32 status, causes, unmask, mask;
	/* Lets the DMA that is under way end. The bus-master bit is cleared next. */
	void (*end_dma)(struct pvio_nic *nic);
	/* Resets it, and waits for that. The card may have left the bus. */
	void (*reset)(struct pvio_nic *nic);
	/* May be null. After a reset, does what needs the kernel or a long wait. */
	void (*prepare)(struct pvio_nic *nic);
};

struct pvio_nic {
	const struct pvio_card *card;
	struct pci_dev *pci;
	void __iomem *registers;
	void *rings;
	dma_addr_t rings_address;
	struct eventfd_ctx *event;
	struct xarray pins;
	struct completion closed;
	bool had_driver;
};

static inline void pvio_nic_change(struct pvio_nic *nic, u32 at, u32 clear, u32 set)
{
	writel((readl(nic->registers + at) & ~clear) | set, nic->registers + at);
}

/* gigabit.c and ixgbe.c */
extern const struct pvio_card pvio_e1000, pvio_igb, pvio_x540, pvio_82599;

/* card.c */
extern struct pci_driver pvio_nic_driver;
int pvio_nic_take(struct pvio_nic *nic);
void pvio_nic_give_back(struct pvio_nic *nic);
int pvio_nic_reset(struct pvio_nic *nic);

/* pins.c */
int pvio_nic_make_rings(struct pvio_nic *nic);
long pvio_nic_pin(struct pvio_nic *nic, const struct pvio_nic_pin *request);
int pvio_nic_unpin(struct pvio_nic *nic, unsigned long handle);
void pvio_nic_unpin_all(struct pvio_nic *nic);

#endif
