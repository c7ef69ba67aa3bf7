// SPDX-License-Identifier: GPL-2.0-only
/* The daemon's files in the privileged view. A page is pinned when a body first touches it. */
#include "fastio.h"

#include <linux/eventfd.h>

#include "mmu.h"

#define REGISTERS_SIZE (PVIO_VIEW_NIC_RINGS - PVIO_VIEW_NIC)
#define RINGS_SIZE (PVIO_VIEW_NIC_SIZE - REGISTERS_SIZE)

static struct file *file_at(struct fastio_switch *sw, u64 *offset)
{
	bool slabs = *offset >= PVIO_VIEW_SLABS;
	u64 size = slabs ? PVIO_SLAB_SIZE : PVIO_VIEW_STATE_SIZE;
	struct fastio_port *port;

	if (*offset - PVIO_VIEW_SWITCH < PVIO_VIEW_SWITCH_SIZE) {
		*offset -= PVIO_VIEW_SWITCH;
		return sw->state;
	}
	*offset -= slabs ? PVIO_VIEW_SLABS : PVIO_VIEW_STATES;
	port = xa_load(&sw->ports, *offset / size);
	*offset %= size;
	return !port ? NULL : slabs ? port->slab : port->state;
}

static struct page *pinned_page(struct fastio_switch *sw, u64 offset)
{
	unsigned long index = PHYS_PFN(offset);
	struct page *page, *other;
	struct folio *folio;
	struct file *file;
	pgoff_t within;

	/* First, since the pins of a file that has gone are about to go too. */
	file = file_at(sw, &offset);
	if (!file)
		return NULL;
	page = xa_load(&sw->pins, index);
	if (page)
		return page;
	if (memfd_pin_folios(file, offset, offset + PAGE_SIZE - 1, &folio, 1, &within) != 1)
		return NULL;
	page = folio_page(folio, within / PAGE_SIZE);
	other = xa_cmpxchg(&sw->pins, index, NULL, page, GFP_KERNEL_ACCOUNT);
	if (!other)
		return page;
	unpin_folio(folio);
	return xa_is_err(other) ? NULL : other;
}

/* Returns what is at that offset of the view, or 0. It stays for as long as memory_lock is held. */
u8 fastio_shared_frame(struct fastio_switch *sw, u64 offset, kvm_pfn_t *pfn)
{
	struct page *page;

	lockdep_assert_held(&sw->memory_lock);
	if (offset - PVIO_VIEW_NIC_RINGS < RINGS_SIZE) {
		*pfn = sw->nic_rings + PHYS_PFN(offset - PVIO_VIEW_NIC_RINGS);
		return sw->nic ? FASTIO_OVERLAY_MEMORY : 0;
	}
	if (offset - PVIO_VIEW_NIC < REGISTERS_SIZE) {
		*pfn = sw->nic_registers + PHYS_PFN(offset - PVIO_VIEW_NIC);
		return sw->nic ? FASTIO_OVERLAY_DEVICE : 0;
	}
	page = pinned_page(sw, offset);
	if (!page)
		return 0;
	*pfn = page_to_pfn(page);
	return FASTIO_OVERLAY_MEMORY;
}

static void unmap_everywhere(struct fastio_switch *sw, u64 offset, u64 size)
{
	struct fastio_guest *guest;

	list_for_each_entry(guest, &sw->guests, link) {
		if (fastio_is_open(guest) && guest->gate == PVIO_GATE_VMFUNC)
			__fastio_ept_withdraw(guest, offset, size);
		kvm_zap_gfn_range(guest->kvm, guest->base + PHYS_PFN(offset),
				  guest->base + PHYS_PFN(offset + size));
	}
}

/* Whether the frames are in one piece, and all memory or all a device's. */
static bool find_frames(struct vm_area_struct *vma, unsigned long address, unsigned long size,
			bool is_memory, kvm_pfn_t *first)
{
	for (int i = 0; i < PHYS_PFN(size); i++) {
		struct follow_pfnmap_args at = { .vma = vma, .address = address + PFN_PHYS(i) };
		bool fits;

		if (follow_pfnmap_start(&at))
			return false;
		*first = i ? *first : at.pfn;
		fits = at.writable && at.pfn == *first + i &&
		       is_memory == (pfn_valid(at.pfn) && !PageReserved(pfn_to_page(at.pfn)));
		follow_pfnmap_end(&at);
		if (!fits)
			return false;
	}
	return true;
}

/* Returns the file of the driver that has mapped them, which keeps them while it is open. */
static struct file *get_nic(unsigned long address, kvm_pfn_t *registers, kvm_pfn_t *rings)
{
	struct vm_area_struct *vma = vma_lookup(current->mm, address);

	if (!vma || !vma->vm_file || !(vma->vm_flags & VM_IO) || !(vma->vm_flags & VM_SHARED) ||
	    vma->vm_end - address < PVIO_VIEW_NIC_SIZE ||
	    !find_frames(vma, address, REGISTERS_SIZE, false, registers) ||
	    !find_frames(vma, address + REGISTERS_SIZE, RINGS_SIZE, true, rings))
		return NULL;
	return get_file(vma->vm_file);
}

/* See PVIO_HOST_NIC. */
int __fastio_set_nic(struct fastio_switch *sw, unsigned long address)
{
	kvm_pfn_t registers = 0, rings = 0;
	struct file *file = NULL;

	if (address) {
		mmap_read_lock(current->mm);
		file = get_nic(address, &registers, &rings);
		mmap_read_unlock(current->mm);
		if (!file)
			return -EINVAL;
	}
	scoped_guard(rwsem_write, &sw->memory_lock) {
		swap(sw->nic, file);
		sw->nic_registers = registers;
		sw->nic_rings = rings;
	}
	if (file) {
		unmap_everywhere(sw, PVIO_VIEW_NIC, PVIO_VIEW_NIC_SIZE);
		fput(file);
	}
	return 0;
}

/* Takes a part of the view from all guests. Its file must have gone from the switch already. */
void __fastio_withdraw(struct fastio_switch *sw, u64 offset, u64 size)
{
	unsigned long first = PHYS_PFN(offset), end = PHYS_PFN(offset + size), index = first;
	struct page *page;

	if (!xa_find(&sw->pins, &index, end - 1, XA_PRESENT))
		return;
	unmap_everywhere(sw, offset, size);
	xa_for_each_range(&sw->pins, index, page, first, end - 1) {
		xa_erase(&sw->pins, index);
		unpin_user_pages_dirty_lock(&page, 1, true);
		cond_resched();
	}
}

static void release(struct kref *users)
{
	struct fastio_switch *sw = container_of(users, struct fastio_switch, users);

	if (sw->event)
		eventfd_ctx_put(sw->event);
	kfree(sw);
}

void fastio_switch_put(struct fastio_switch *sw)
{
	kref_put(&sw->users, release);
}
