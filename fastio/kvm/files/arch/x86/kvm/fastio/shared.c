// SPDX-License-Identifier: GPL-2.0-only
/* The daemon's files in the privileged view. A page is pinned when a body first touches it. */
#include "fastio.h"

#include <linux/eventfd.h>

#include "mmu.h"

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

/* The page at that offset of the view, or NULL. It stays for as long as memory_lock is held. */
struct page *fastio_shared_page(struct fastio_switch *sw, u64 offset)
{
	unsigned long index = PHYS_PFN(offset);
	struct page *page, *other;
	struct folio *folio;
	struct file *file;
	pgoff_t within;

	lockdep_assert_held(&sw->memory_lock);
	page = xa_load(&sw->pins, index);
	if (page)
		return page;
	file = file_at(sw, &offset);
	if (!file || memfd_pin_folios(file, offset, offset + PAGE_SIZE - 1, &folio, 1, &within) != 1)
		return NULL;
	page = folio_page(folio, within / PAGE_SIZE);
	other = xa_cmpxchg(&sw->pins, index, NULL, page, GFP_KERNEL_ACCOUNT);
	if (!other)
		return page;
	unpin_folio(folio);
	return xa_is_err(other) ? NULL : other;
}

/* Takes a part of the view from all guests. Its file must have gone from the switch already. */
void __fastio_withdraw(struct fastio_switch *sw, u64 offset, u64 size)
{
	unsigned long first = PHYS_PFN(offset), end = PHYS_PFN(offset + size), index = first;
	struct fastio_guest *guest;
	struct page *page;

	if (!xa_find(&sw->pins, &index, end - 1, XA_PRESENT))
		return;
	list_for_each_entry(guest, &sw->guests, link)
		kvm_zap_gfn_range(guest->kvm, guest->base + first, guest->base + end);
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
