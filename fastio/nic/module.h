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

struct pvio_card {
	const char *its_driver;
	unsigned int number; /* PVIO_CARD_ */
	unsigned int irq_types;
	/* It cannot acknowledge a write to memory that resets it. */
	bool resets_by_io;
	/* Its own driver leaves the PHY off, and a reset may take the link down. */
	bool needs_phy_woken;
};

struct pvio_nic {
	const struct pvio_card *card;
	struct pci_dev *pci;
	void __iomem *registers;
	struct eventfd_ctx *event;
	struct xarray pins;
	struct completion closed;
	bool had_driver;
};

/* card.c */
extern struct pci_driver pvio_nic_driver;
int pvio_nic_take(struct pvio_nic *nic);
void pvio_nic_give_back(struct pvio_nic *nic);
int pvio_nic_reset(struct pvio_nic *nic);

/* pins.c */
long pvio_nic_pin(struct pvio_nic *nic, const struct pvio_nic_pin *request);
int pvio_nic_unpin(struct pvio_nic *nic, unsigned long handle);
void pvio_nic_unpin_all(struct pvio_nic *nic);

#endif
