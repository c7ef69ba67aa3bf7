// SPDX-License-Identifier: GPL-2.0-only
/* Real DMA, by QEMU's edu device: see its docs/specs/edu.txt. */

#include <linux/iopoll.h>
#include <linux/pci.h>
#include <xen/page.h>

#include "probe.h"

#define EDU_SOURCE	0x80
#define EDU_TARGET	0x88
#define EDU_COUNT	0x90
#define EDU_COMMAND	0x98
#define EDU_RUN		1
#define EDU_TO_RAM	2
#define EDU_BUFFER	0x40000

/* As an entry, this is not present. */
#define SECRET		0x5ec2e7000ULL

/* The CPU may set these in a live entry at any time. */
#define VOLATILE_BITS	(_PAGE_ACCESSED | _PAGE_DIRTY)

static struct pci_dev *device;
static void __iomem *registers;
static u64 *scratch;

int edu_open(void)
{
	device = pci_get_device(0x1234, 0x11e8, NULL);
	if (!device || pci_enable_device(device))
		return -ENODEV;
	pci_set_master(device);
	registers = pci_iomap(device, 0, PAGE_SIZE);
	scratch = (u64 *)get_zeroed_page(GFP_KERNEL);
	return registers && scratch ? 0 : -ENOMEM;
}

void edu_close(void)
{
	free_page((unsigned long)scratch);
	pci_iounmap(device, registers);
	pci_dev_put(device);
}

/* With machine addresses: the DMA API would hide what we want to see. */
static void transfer_at(u64 address, bool to_ram)
{
	u64 command;

	writeq(to_ram ? EDU_BUFFER : address, registers + EDU_SOURCE);
	writeq(to_ram ? address : EDU_BUFFER, registers + EDU_TARGET);
	writeq(sizeof(u64), registers + EDU_COUNT);
	writeq(EDU_RUN | (to_ram ? EDU_TO_RAM : 0), registers + EDU_COMMAND);
	WARN_ON(readq_poll_timeout(registers + EDU_COMMAND, command, !(command & EDU_RUN),
				   10 * USEC_PER_MSEC, 60 * USEC_PER_SEC));
}

static void transfer(u64 *word, bool to_ram)
{
	transfer_at(virt_to_machine(word).maddr, to_ram);
}

/* The frame's first word. A read that is blocked gives zeros. */
u64 edu_read(u64 frame)
{
	transfer_at(PFN_PHYS(frame), false);
	transfer(scratch, true);
	return READ_ONCE(*scratch);
}

static void write_word(u64 *word, u64 value)
{
	*scratch = value;
	transfer(scratch, false);
	transfer(word, true);
}

/* Writes an empty entry and reads a used one. The table ends as it was. */
enum reach edu_try_table(u64 *table)
{
	enum reach reach = BLOCKED;
	u64 *empty = NULL, *used = NULL;

	for (int i = 0; i < PTRS_PER_PTE; i++) {
		if (!table[i] && !empty)
			empty = &table[i];
		if (table[i] && !used)
			used = &table[i];
	}
	if (WARN_ON(!empty || !used))
		return READS;

	write_word(empty, FORGED);
	if (READ_ONCE(*empty) == FORGED) {
		reach |= WRITES;
		write_word(empty, 0);
	}

	transfer(used, false);
	transfer(scratch, true);
	if (!((READ_ONCE(*scratch) ^ READ_ONCE(*used)) & ~VOLATILE_BITS))
		reach |= READS;
	return reach;
}

/* The page must be writable, and start with two zero words. */
enum reach edu_try_page(struct page *page)
{
	u64 *words = page_address(page);
	enum reach reach;

	words[0] = SECRET;
	reach = edu_try_table(words);
	words[0] = 0;
	return reach;
}
