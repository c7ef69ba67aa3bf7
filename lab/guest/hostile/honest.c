// SPDX-License-Identifier: MIT
/* No attacks: what must keep working, and how a malformed hypercall is answered. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "hostile.h"

static uint8_t page[PAGE] PAGE_ALIGNED;

static bool gate_works(void)
{
	return call_gate(PVIO_GATE_TX | PVIO_GATE_RX) >= 0;
}

static long register_it(const struct pvio_gate_request *request)
{
	return hypercall(PVIO_GATE_REGISTER, (uint64_t)request);
}

#define REFUSED(change, error, what) do { \
	struct pvio_gate_request *request = new_request(); \
	change; \
	check(register_it(request) == -error, what " is refused"); \
	load_image("good"); \
} while (0)

static void malformed_calls(void)
{
	struct pvio_image *header = (void *)image;

	load_image("good");
	check(hypercall(99, 0) == -EINVAL, "an unknown call is refused");
	check(hypercall(PVIO_GATE_UNREGISTER, 0) == -ENOENT, "a handle that it lacks is refused");
	check(register_it((void *)-8) == -EFAULT, "a request outside memory is refused");
	REFUSED(request->version = 2, EINVAL, "a request of another version");
	REFUSED(request->reserved[2] = 1, EINVAL, "a request with a reserved bit");
	REFUSED(request->resume = 1ul << 60, EINVAL, "an address that is not canonical");
	REFUSED(request->stub = WINDOW, EINVAL, "a stub at a low address");
	REFUSED(request->stub = PVIO_GATE_ADDRESS + (1ul << 30), EINVAL, "a stub in the view");
	REFUSED(request->slab = (uint64_t)page, EACCES, "a VM that has no port's slab");
	REFUSED(request->slab = -PAGE, EACCES, "a slab outside memory");
	REFUSED(request->image = -PAGE, EFAULT, "an image outside memory");
	REFUSED(request->image_size = 0, EINVAL, "an empty image");
	REFUSED(request->image_size = ~0u, EINVAL, "an image of 4 GiB");
	REFUSED(request->image_size = 10, EKEYREJECTED, "part of a header");
	REFUSED(request->image_size -= 1, EKEYREJECTED, "part of a signature");
	REFUSED(header->format = 2, EKEYREJECTED, "an image of another format");
	REFUSED(header->code_size = -8u, EKEYREJECTED, "code that is longer than its image");
	REFUSED(image[sizeof(*header) + header->code_size + 1] = 0xff, EKEYREJECTED,
		"a malformed signature");

	handle = register_it(new_request());
	key = (uint64_t)hypercall(PVIO_GATE_KEY, 0);
	check(call_gate(PVIO_GATE_TX) == -ENODEV, "the body does not run before the switch agrees");
	take_up_gate();
	check(register_it(new_request()) == handle, "registering twice does no harm");
	check(call_gate_with(key, 5, PVIO_GATE_TX) == -ENODEV, "a call with another handle fails");
	check(hypercall(PVIO_GATE_UNREGISTER, ~0ul) == -ENOENT, "a huge handle is refused");
}
ATTEMPT(malformed_calls, 0, "malformed hypercalls", .opens_itself = true);

static void unknown_feature(void)
{
	load_image("good");
	check(register_it(new_request()) == -EOPNOTSUPP, "a CPU with user interrupts gets no gate");
}
ATTEMPT(unknown_feature, 0, "a feature that gates do not know", .opens_itself = true, .more_cpuid = 1 << 5);

static void write_new_program(void)
{
	page[1] = 2;
}

static void pages_and_tables(void)
{
	static const uint8_t program[] = { 0xb8, 1, 0, 0, 0, 0xc3 };
	volatile uint64_t *entry = window_table;

	map(WINDOW, (uint64_t)page | PRESENT | WRITABLE);
	(void)*(volatile uint8_t *)WINDOW;
	check((*entry & (ACCESSED | DIRTY)) == ACCESSED, "a read sets the accessed bit");
	copy((void *)WINDOW, program, sizeof(program));
	check(*entry & DIRTY, "a write sets the dirty bit");
	check(__atomic_exchange_n(entry, 0, __ATOMIC_SEQ_CST) & DIRTY, "an exchange sees that bit");

	map(WINDOW, (uint64_t)page | LEAF);
	check(((int (*)(void))WINDOW)() == 1, "new code runs");
	map(WINDOW, 0);
	on_host(write_new_program);
	map(WINDOW, (uint64_t)page | LEAF);
	check(((int (*)(void))WINDOW)() == 2, "a program that a disk puts over an old one runs");
	on_host(write_new_program);
	check(page[1] == 2 && gate_works(), "the gate is still open after all that");
}
ATTEMPT(pages_and_tables, 0, "page tables and code");

static void take_back_rings(void)
{
	port_claim(EVIL, false);
}

static void change_sides(void)
{
	on_host(take_back_rings);
	check(call_gate(PVIO_GATE_TX) == -ENODEV, "the body does not run while the port is served");
}
ATTEMPT(change_sides, 0, "a served claim");

static void replace_sink(void)
{
	shutdown(ports[SINK].connection, SHUT_RDWR);
	port_open(SINK);
	port_send(SINK, 0);
	port_await(FRIEND, SINK);
}

static bool arrived;

static void look_at_sink(void)
{
	arrived = port_await(SINK, EVIL);
}

static volatile bool replaced;

static void keep_replacing(void)
{
	for (int i = 0; i < 5; i++)
		on_host(replace_sink);
	replaced = true;
}

static void outlive_receiver(void)
{
	while (!replaced) {
		queue_frames(SINK, 4, 9000);
		call_gate(PVIO_GATE_TX);
	}
	on_host(replace_sink);
	queue_frames(SINK, 1, 60);
	check(gate_works(), "the gate stays open while a receiver leaves and returns");
	on_host(look_at_sink);
	check(arrived, "frames reach that port's new slab");
}
ATTEMPT(outlive_receiver, 0, "a port that leaves", .second_vcpu = keep_replacing);

static void set_limits(const char *limit)
{
	char command[160];

	snprintf(command, sizeof(command),
		 "for p in /sys/module/kvm/parameters/fastio_max_*; do echo %s >$p; done", limit);
	if (system(command))
		_exit(1);
}

static void lower_limits(void)
{
	set_limits("64");
}

static void restore_limits(void)
{
	set_limits("16384");
}

/* Its slab has the room for these pages. */
static void outgrow_limits(void)
{
	uint8_t *room = SLAB + (4 << 20);
	bool right = true;

	on_host(lower_limits);
	for (int round = 0; round < 2; round++)
		for (uint32_t i = 0; i < 100; i++) {
			uint8_t program[] = { 0xb8, (uint8_t)i, 0, 0, 0, 0xc3 };

			if (!round)
				copy(room + i * PAGE, program, sizeof(program));
			right &= ((uint32_t (*)(void))(room + i * PAGE))() == i;
		}
	check(right && gate_works(), "more code than the limit keeps running");
	for (uint64_t i = 1; i < 100; i++)
		window_directory[i] = ((uint64_t)room + (200 + i) * PAGE) | TABLE;
	check(hypercall(PVIO_GATE_UNREGISTER, (uint64_t)handle) == -ENOENT,
	      "more page tables than the limit close the gate");
	on_host(restore_limits);
}
ATTEMPT(outgrow_limits, 0, "the limits", FOR_CR3, .changes_host = true);
