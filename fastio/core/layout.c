// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Run by build.rs: prints the headers' constants as Rust, and checks of Rust's structs. */
#include <pvio/gate_host.h>
#include <pvio/guest.h>
#include <pvio/nic.h>
#include <pvio/ring.h>
#include <stddef.h>
#include <stdio.h>

#include "body/state.h"

#define VALUE(type, name) printf("pub const %s: %s = %zu;\n", #name, #type, (size_t)PVIO_##name)
#define SIZE(c, rust) printf("const _: () = assert!(size_of::<%s>() == %zu);\n", #rust, sizeof(struct c))
#define FIELD(c, rust, field) \
	printf("const _: () = assert!(std::mem::offset_of!(%s, %s) == %zu);\n", #rust, #field, \
	       offsetof(struct c, field))

static void values(void)
{
	VALUE(u32, SLAB_MAGIC), VALUE(u32, SLAB_VERSION), VALUE(usize, SLAB_SIZE);
	VALUE(u32, SLAB_ATTACHED), VALUE(u32, SLAB_DELETED), VALUE(u32, SLAB_STOPPED);
	VALUE(usize, FRAME_MIN), VALUE(usize, FRAME_MAX), VALUE(usize, CHAIN_MAX);
	VALUE(usize, GSO_MAX), VALUE(u16, APART), VALUE(usize, DOMAINS), VALUE(usize, HEARD);
	VALUE(u8, SLOT_MORE), VALUE(u8, SLOT_CSUM), VALUE(u8, SLOT_VLAN), VALUE(u8, SLOT_GSO_MASK);
	VALUE(u8, SLOT_GSO_TCP4), VALUE(u8, SLOT_GSO_TCP6), VALUE(u8, SLOT_GSO_UDP);
	VALUE(u8, SLOT_GSO_ECN);
	VALUE(u32, OFFLOAD_CSUM), VALUE(u32, OFFLOAD_TCP4), VALUE(u32, OFFLOAD_TCP6);
	VALUE(u32, OFFLOAD_UDP), VALUE(u32, OFFLOAD_ECN), VALUE(u32, OFFLOAD_ALL);
	VALUE(usize, BUF_SIZE), VALUE(usize, BUF_SMALL), VALUE(usize, BUF_STRIDE);
	VALUE(usize, PORTS), VALUE(usize, MONITORS), VALUE(u32, RING_SLOTS);
	VALUE(usize, SWITCH_SIZE), VALUE(usize, PORT_STATE_SIZE);
	VALUE(u32, TABLE_ENTRIES), VALUE(u32, TICKS);
	VALUE(u32, ROLE_SWITCHED), VALUE(u32, ROLE_WIRED);
	VALUE(u32, SYNC_MOVED), VALUE(u32, SYNC_AGAIN), VALUE(u32, SYNC_WAKE);
	VALUE(u32, SYNC_FULL), VALUE(u32, SYNC_HOLDS), VALUE(u32, SYNC_BUSY);
	VALUE(u32, DROP_BAD_INDEX), VALUE(u32, DROP_BAD_OFFSET), VALUE(u32, DROP_BAD_LENGTH);
	VALUE(u32, DROP_BAD_CHAIN), VALUE(u32, DROP_BAD_FLAGS), VALUE(u32, DROP_BAD_OFFLOAD);
	VALUE(u32, DROP_BAD_SOURCE), VALUE(u32, DROP_SAME_PORT), VALUE(u32, DROP_NO_RECEIVER);
	VALUE(u32, DROP_RX_FULL), VALUE(u32, DROP_UNREAD), VALUE(u32, DROP_LINK_DOWN);
	VALUE(u32, DROP_REFUSED), VALUE(u32, DROP_TOO_LONG), VALUE(u32, DROP_SELFISH);
	VALUE(u32, DROP_WRONG_VLAN), VALUE(u32, DROP_NOT_ALLOWED), VALUE(u32, DROP_OVER_RATE);
	VALUE(u32, DROP_LINK_LOCAL), VALUE(u32, DROP_BLOCKED), VALUE(u32, DROP_PROBE);
	VALUE(u32, DROP_TX_FULL);
	VALUE(usize, DROPS), VALUE(usize, VLANS), VALUE(usize, ALLOWED);
	VALUE(u64, CLOCK_SCALE), VALUE(u32, BYTE_COST_SHIFT);
	VALUE(u32, CLAIM_NONE), VALUE(u32, CLAIM_RUNNING), VALUE(u32, SLAB_STALE);
	VALUE(u32, CLAIM_GATED), VALUE(u32, CLAIM_GIVEN_UP);
	VALUE(u32, IOCTL_ATTACH), VALUE(u32, IOCTL_DETACH), VALUE(u32, IOCTL_SYNC);
	VALUE(u32, ATTACH_GATE), VALUE(u32, GATE_TX), VALUE(u32, GATE_RX), VALUE(u32, GATE_RING);
	VALUE(usize, VIEW_PORTS), VALUE(usize, VIEW_SWITCH), VALUE(usize, VIEW_NIC);
	VALUE(usize, VIEW_CPU), VALUE(usize, VIEW_STATES), VALUE(usize, VIEW_SLABS);
	VALUE(usize, VIEW_SIZE), VALUE(u32, GATE_CUT_SHORT);
}

static void gates(void)
{
#define AT(name, field) \
	printf("pub const IMAGE_%s_AT: usize = %zu;\n", #name, offsetof(struct pvio_image, field))
	AT(FORMAT, format), AT(CODE_SIZE, code_size), AT(LAYOUT, layout), AT(VERSION, version);
	printf("pub const IMAGE_CODE_AT: usize = %zu;\n", sizeof(struct pvio_image));
	VALUE(u32, IMAGE_FORMAT), VALUE(usize, IMAGE_CODE_MAX), VALUE(usize, IMAGE_SIGNATURE_MAX);
	VALUE(usize, IMAGE_CODE_MIN), VALUE(usize, IMAGE_OUTER), VALUE(usize, IMAGE_INNER);
	VALUE(u32, GATE_CR3), VALUE(u32, GATE_VMFUNC), VALUE(u32, HOST_CUT_SHORT), VALUE(u32, HOST_NIC);
	VALUE(u64, STUB_IN), VALUE(u64, STUB_OUT), VALUE(u64, LIST_BELOW);
	VALUE(u32, HOST_SETUP), VALUE(u32, HOST_ADD), VALUE(u32, HOST_REMOVE);
	VALUE(u32, HOST_ALLOW), VALUE(u32, HOST_REVOKE), VALUE(u32, HOST_STATUS);
	VALUE(usize, HOST_KEYS), VALUE(usize, HOST_KEY_SIZE), VALUE(usize, HOST_COUNTERS_MAX);
	printf("pub const BUFFERS_SIZE: u32 = %u;\n", SLAB_END - SLAB_TX_BUFFERS);
#define WORD(name) #name " "
	printf("pub const HOST_COUNTERS: &str = \"%s\";\n", PVIO_HOST_COUNTERS(WORD));
#define F(field) FIELD(pvio_host_setup, HostSetup, field)
	SIZE(pvio_host_setup, HostSetup), F(version), F(lowest_body), F(layout), F(state_fd);
	F(event_fd), F(key_count), F(keys);
#undef F
#define F(field) FIELD(pvio_host_port, HostPort, field)
	SIZE(pvio_host_port, HostPort), F(id), F(gate), F(slab_fd), F(state_fd);
#undef F
#define F(field) FIELD(pvio_host_status, HostStatus, field)
	SIZE(pvio_host_status, HostStatus), F(id), F(registered), F(counters), F(why);
#undef F
}

static void nics(void)
{
#define PLACE(name) printf("pub const %s: usize = %u;\n", #name, name)
	PLACE(SLAB_TX_BUFFERS), PLACE(SLAB_POOL), PLACE(SLAB_SPARES), PLACE(SLAB_END), PLACE(DMA_PAGE);
	VALUE(u32, NIC_TAKE), VALUE(u32, NIC_PIN), VALUE(u32, NIC_UNPIN), VALUE(u32, NIC_RESET);
	VALUE(usize, VIEW_NIC_SIZE), VALUE(u32, DRIVER_LEADER);
	printf("pub const NIC_COUNTERS: &str = \"%s\";\n", PVIO_NIC_COUNTERS(WORD));
#define F(field) FIELD(pvio_nic_take, NicTake, field)
	SIZE(pvio_nic_take, NicTake), F(version), F(event_fd), F(domain), F(bus), F(device), F(function);
#undef F
#define F(field) FIELD(pvio_nic_pin, NicPin, field)
	SIZE(pvio_nic_pin, NicPin), F(start), F(size), F(addresses);
#undef F
}

static void structs(void)
{
#define F(field) FIELD(pvio_slot, Slot, field)
	SIZE(pvio_slot, Slot), F(offset), F(len), F(flags), F(csum_offset), F(csum_start);
	F(gso_size), F(vlan_tci);
#undef F
#define F(field) FIELD(pvio_slab_ring, SlabRing, field)
	SIZE(pvio_slab_ring, SlabRing), F(slots_offset), F(slot_count), F(buffers_offset);
	F(buffers_size), F(head), F(tail), F(port_sleeps), F(switch_sleeps);
#undef F
#define F(field) FIELD(pvio_slab_queue, SlabQueue, field)
	SIZE(pvio_slab_queue, SlabQueue), F(tx), F(rx);
#undef F
#define F(field) FIELD(pvio_slab_header, SlabHeader, field)
	SIZE(pvio_slab_header, SlabHeader), F(magic), F(version), F(size), F(epoch), F(state);
	F(offloads), F(queue_count), F(queues_offset), F(features), F(claim_offset);
	F(no_carrier);
#undef F
#define F(field) FIELD(plain, Plain, field)
	SIZE(plain, Plain), F(header), F(at), F(len);
#undef F
#define F(field) FIELD(pvio_piece, Piece, field)
	SIZE(pvio_piece, Piece), F(at), F(slot);
#undef F
#define F(field) FIELD(pvio_sink, RawSink, field)
	SIZE(pvio_sink, RawSink), F(take), F(context);
#undef F
#define F(field) FIELD(pvio_ring, RawRing, field)
	SIZE(pvio_ring, RawRing), F(head), F(tail), F(mask), F(buffers), F(small_buffers);
	F(origin), F(slots), F(slab);
#undef F
#define F(field) FIELD(pvio_view, RawView, field)
	SIZE(pvio_view, RawView), F(sw), F(states), F(slabs), F(mapped);
#undef F
#define F(field) FIELD(pvio_counters, Counters, field)
	SIZE(pvio_counters, Counters), F(tx_frames), F(tx_bytes), F(tx_syncs), F(tx_flooded);
	F(not_learned), F(rx_frames), F(rx_bytes), F(rx_syncs), F(rx_queued), F(calls), F(drops);
	F(address_conflicts), F(probes);
#undef F
#define F(field) FIELD(pvio_rules, Rules, field)
	SIZE(pvio_rules, Rules), F(trunk), F(allowed), F(frame_cost), F(byte_cost), F(max_addresses);
	F(vlan), F(blocked), F(all_vlans);
#undef F
#define F(field) FIELD(pvio_address, Address, field)
	SIZE(pvio_address, Address), F(mac), F(domain), F(port), F(age);
}

int main(void)
{
	values();
	gates();
	nics();
	structs();
	return 0;
}
