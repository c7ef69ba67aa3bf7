// SPDX-License-Identifier: GPL-2.0-only
/* Memory that the NIC may read and write. */

#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/mm.h>

#include "module.h"

struct pin {
	unsigned int pinned, mapped;
	struct page **pages;
	dma_addr_t addresses[];
};

/* By default Linux flushes later, when the pages may be somebody else's. */
static void flush_iotlb(struct pvio_nic *nic)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(&nic->pci->dev);

	if (domain && iommu_is_dma_domain(domain))
		iommu_flush_iotlb_all(domain);
}

static void free_rings(void *context)
{
	struct pvio_nic *nic = context;

	if (!dma_mapping_error(&nic->pci->dev, nic->rings_address))
		dma_unmap_single(&nic->pci->dev, nic->rings_address, PVIO_NIC_RINGS_SIZE,
				 DMA_BIDIRECTIONAL);
	flush_iotlb(nic);
	free_pages_exact(nic->rings, PVIO_NIC_RINGS_SIZE);
}

/* A ring is longer than a page, and pinned pages are not adjacent. They last until it is unbound. */
int pvio_nic_make_rings(struct pvio_nic *nic)
{
	struct device *dev = &nic->pci->dev;

	nic->rings = alloc_pages_exact(PVIO_NIC_RINGS_SIZE, GFP_KERNEL | __GFP_ZERO);
	if (!nic->rings)
		return -ENOMEM;
	nic->rings_address = dma_map_single(dev, nic->rings, PVIO_NIC_RINGS_SIZE,
					    DMA_BIDIRECTIONAL);
	if (devm_add_action_or_reset(dev, free_rings, nic) ||
	    dma_mapping_error(dev, nic->rings_address))
		return -ENOMEM;
	return dma_need_sync(dev, nic->rings_address) ? -ERANGE : 0;
}

static void release(struct pvio_nic *nic, struct pin *pin)
{
	while (pin->mapped--)
		dma_unmap_page(&nic->pci->dev, pin->addresses[pin->mapped], PAGE_SIZE,
			       DMA_BIDIRECTIONAL);
	flush_iotlb(nic);
	unpin_user_pages_dirty_lock(pin->pages, pin->pinned, true);
	kvfree(pin->pages);
	kvfree(pin);
}

static int fill(struct pvio_nic *nic, struct pin *pin, unsigned long start, unsigned int count)
{
	struct device *dev = &nic->pci->dev;
	int pinned;

	pin->pages = kvcalloc(count, sizeof(*pin->pages), GFP_KERNEL_ACCOUNT);
	if (!pin->pages)
		return -ENOMEM;
	pinned = pin_user_pages_fast(start, count, FOLL_WRITE | FOLL_LONGTERM, pin->pages);
	pin->pinned = max(pinned, 0);
	if (pin->pinned != count)
		return pinned < 0 ? pinned : -ENOMEM;
	while (pin->mapped < count) {
		dma_addr_t at = dma_map_page(dev, pin->pages[pin->mapped], 0, PAGE_SIZE,
					     DMA_BIDIRECTIONAL);

		if (dma_mapping_error(dev, at))
			return -ENOMEM;
		pin->addresses[pin->mapped++] = at;
		/* No guest could keep a bounce buffer up to date. */
		if (dma_need_sync(dev, at))
			return -EOPNOTSUPP;
	}
	return 0;
}

long pvio_nic_pin(struct pvio_nic *nic, const struct pvio_nic_pin *request)
{
	unsigned int count = request->size / PAGE_SIZE;
	struct pin *pin;
	u32 handle;
	int err;

	if (!PAGE_ALIGNED(request->start | request->size) || request->size > PVIO_SLAB_SIZE ||
	    !count || request->reserved)
		return -EINVAL;
	pin = kvzalloc(struct_size(pin, addresses, count), GFP_KERNEL_ACCOUNT);
	if (!pin)
		return -ENOMEM;
	err = fill(nic, pin, request->start, count);
	if (!err && copy_to_user(u64_to_user_ptr(request->addresses), pin->addresses,
				 flex_array_size(pin, addresses, count)))
		err = -EFAULT;
	err = err ?: xa_alloc(&nic->pins, &handle, pin, xa_limit_31b, GFP_KERNEL_ACCOUNT);
	if (!err)
		return handle;
	release(nic, pin);
	return err;
}

int pvio_nic_unpin(struct pvio_nic *nic, unsigned long handle)
{
	struct pin *pin = xa_erase(&nic->pins, handle);

	if (!pin)
		return -ENOENT;
	release(nic, pin);
	return 0;
}

void pvio_nic_unpin_all(struct pvio_nic *nic)
{
	unsigned long handle;
	struct pin *pin;

	xa_for_each(&nic->pins, handle, pin)
		pvio_nic_unpin(nic, handle);
}
