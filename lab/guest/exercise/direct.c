// SPDX-License-Identifier: MIT
/* The body with no gate before it. */
#include <sys/mman.h>

#include "exercise.h"
#include "host/host.h"

static struct pvio_view view;

static void *fresh(size_t size)
{
	void *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "memory");
	return memory;
}

uint8_t *direct_open(uint32_t id)
{
	if (!view.sw) {
		view = (struct pvio_view){ fresh(PVIO_SWITCH_SIZE), fresh(3 * PVIO_PORT_STATE_SIZE),
					   fresh(3 * PVIO_SLAB_SIZE), 0 };
		view.mapped = fastio_generations(view.sw);
	}
	fastio_port_init(&view, id, 1, 0);
	fastio_port_route(view.sw, id, PVIO_ROLE_WIRED, 3 - id);
	fastio_port_publish(view.sw, id, 1);
	return view.slabs + id * PVIO_SLAB_SIZE;
}

void direct_sync(bool tx)
{
	static u64 wake[PVIO_PORTS / 64];

	if (tx)
		fastio_txsync_plain(&view, 1, wake);
	else
		fastio_rxsync(&view, 2);
}
