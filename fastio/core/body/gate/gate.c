// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What the gate calls: a port's syncs, for a guest that may call from all its vCPUs at once. */
#include <pvio/gate_host.h>

#include "../nic/nic.h"
#include "../takeover.h"

#define EBUSY 16
#define ENODEV 19

PVIO_ASSERT(PVIO_VIEW_IDS == PVIO_PORTS && PVIO_VIEW_SWITCH_SIZE == PVIO_SWITCH_SIZE);
PVIO_ASSERT(PVIO_VIEW_STATE_SIZE == PVIO_PORT_STATE_SIZE);
PVIO_ASSERT(PVIO_VIEW_SIZE - PVIO_VIEW_SLABS == (u64)PVIO_PORTS * PVIO_SLAB_SIZE);
PVIO_ASSERT(PVIO_VIEW_NIC == PVIO_VIEW_SWITCH + PVIO_SWITCH_SIZE);
PVIO_ASSERT(PVIO_VIEW_NIC_RINGS == PVIO_VIEW_NIC + PVIO_NIC_REGISTERS_SIZE);
PVIO_ASSERT(PVIO_VIEW_NIC_SIZE == PVIO_NIC_REGISTERS_SIZE + PVIO_NIC_RINGS_SIZE);
PVIO_ASSERT(PVIO_GATE_AGAIN == PVIO_SYNC_AGAIN);
PVIO_ASSERT(!(PVIO_GATE_PORTS & (PVIO_GATE_PORTS - 1)));

/* Changes whenever a sleeper may need another report. */
INLINE u32 sleep_of(const struct pvio_view *view, u32 id)
{
	const struct pvio_slab_ring *tx = &queue_of(slab_of(view, id))->tx;
	const struct pvio_port_state *port = state_of(view, id);

	return load_once(&port->sleeps) ^ load_once(&tx->port_sleeps) * 0x85ebca6bu ^
	       load_once(&tx->switch_sleeps) * 0xc2b2ae35u ^
	       /* A lender sleeps on with the same ticket while too few slots have come back. */
	       load_once(&port->returned) * 0x27d4eb2fu ^
	       /* Another attachment of that port may use the same tickets. */
	       load_once(&view->sw->generation[id]) * 0x9e3779b9u;
}

/* A body cannot ring, so it leaves the sleepers that it has not yet reported for the leader. */
OUTLINE u32 relay(const struct pvio_view *view, struct pvio_port_state *port, const u64 *wake)
{
	u32 result = 0;

	for (u32 id = next_bit(wake, PVIO_PORTS, 0); id < PVIO_PORTS;
	     id = next_bit(wake, PVIO_PORTS, id + 1)) {
		u32 sleep = sleep_of(view, id);

		if (port->relayed[id] != sleep) {
			/* Pairs with the leader's fence: it sees the bit, or the guest sees it sleep. */
			set_shared(port->relay, id);
			port->relayed[id] = sleep;
			result = PVIO_GATE_RING;
		}
	}
	return result;
}

/* A call must end, and a NIC may always have more. What is left goes to the leader. */
#define DRIVES 8u

/* Each call does its share of the NIC's work, for all ports. */
OUTLINE u32 drive(const struct pvio_view *view, u32 id, u32 nic, u64 *wake)
{
	struct pvio_port_state *port = state_of(view, id);
	/* A second turn would find the ports' spare buffers still full. */
	u32 turns = load_once(&nic_of(view, nic)->borrows) ? 1 : DRIVES, result = PVIO_SYNC_AGAIN;

	store_once(&port->nic_frames_seen, load_once(&lane_of(port, nic)->frames));
	for (u32 i = 0; i < turns && (result & PVIO_SYNC_AGAIN); i++)
		result = fastio_nic_drive(view, nic, id, wake) | (result & PVIO_SYNC_WAKE);
	wake[nic / 64] &= ~BIT(nic);
	/* Only a leader advances the clock for which delayed frames wait. */
	if (((result & (PVIO_SYNC_AGAIN | PVIO_SYNC_BUSY)) || load_once(&state_of(view, nic)->tx.due)) &&
	    load_ordered(&state_of(view, nic)->sleeps)) {
		wake[nic / 64] |= BIT(nic);
		result |= PVIO_SYNC_WAKE;
	}
	return result & PVIO_SYNC_WAKE;
}

INLINE u32 transmit(const struct pvio_view *view, u32 id, bool taking_over)
{
	struct pvio_port_state *port = state_of(view, id);
	u64 wake[PVIO_PORTS / 64] = { 0 };
	u32 nic = nic_attachment(view).id, result;
	/* While a due time lies ahead, the leader has an alarm for it. */
	bool has_alarm = load_once(&port->tx.due) > load_once(&view->sw->clock);

	if (unlikely(taking_over))
		recover_lanes(view, id);
	result = fastio_txsync_plain(view, id, wake);
	if (nic) {
		if (load_once(&queue_of(slab_of(view, id))->tx.port_sleeps))
			ask_for_interrupt(view, nic);
		result |= drive(view, id, nic, wake);
		show_tail(&queue_of(slab_of(view, id))->tx,
			  first_lent(view, port, port->tx.progress.slot) + PVIO_RING_SLOTS, &port->tx_shown);
	}
	return (result & PVIO_SYNC_AGAIN) | (result & PVIO_SYNC_WAKE ? relay(view, port, wake) : 0) |
	       /* The leader interrupts the guest when its delayed frames are due. */
	       ((result & PVIO_SYNC_DELAYED) && !has_alarm ? PVIO_GATE_RING : 0);
}

INLINE u32 receive(const struct pvio_view *view, u32 id, bool taking_over)
{
	struct pvio_port_state *port = state_of(view, id);
	u32 ticket = load_once(&queue_of(slab_of(view, id))->rx.port_sleeps);
	u32 nic = nic_attachment(view).id, result = 0;

	if (unlikely(taking_over))
		resume_lanes(port);
	/* Pairs with the exchange() in writer_close(): we see its frames, or it sees the ticket. */
	if (ticket != load_once(&port->sleeps)) {
		(void)exchange(&port->sleeps, ticket);
		if (nic && ticket)
			ask_for_interrupt(view, nic);
	}
	if (nic) {
		u64 wake[PVIO_PORTS / 64] = { 0 };

		/* It frees the spare buffers that the guest has read, for this turn to borrow. */
		if (load_once(&nic_of(view, nic)->borrows))
			fastio_rxsync(view, id);
		if (drive(view, id, nic, wake)) {
			/* It is about to see its frames. */
			if (!load_once(&queue_of(slab_of(view, id))->tx.port_sleeps))
				wake[id % PVIO_PORTS / 64] &= ~BIT(id);
			result = relay(view, port, wake);
		}
	}
	fastio_rxsync(view, id);
	return result;
}

/* Only the port's own vCPUs ever meet this lock, and none waits for it. */
INLINE long sync_alone(const struct pvio_view *view, u32 id, u32 *caller, u32 me, bool tx)
{
	u32 last = load_once(caller), result;
	bool taking_over = last == PVIO_GATE_CUT_SHORT;

	if ((last && !taking_over) || !replace(caller, last, me))
		return -EBUSY;
	add_own(&state_of(view, id)->calls, 1);
	result = tx ? transmit(view, id, taking_over) : receive(view, id, taking_over);
	/* Either sync may have been cut short between moving frames and reporting their sleepers. */
	if (unlikely(taking_over)) {
		for (u32 i = 0; i < PVIO_PORTS / 64; i++)
			(void)exchange(&state_of(view, id)->relay[i], ~0ull);
		result |= PVIO_GATE_RING;
	}
	/* Pairs with the next caller's replace(). */
	store_release(caller, 0);
	return result;
}

long fastio_gate(u8 *base, u64 handle, u64 wanted)
{
	struct pvio_gate_cpu *cpu = (void *)(base + PVIO_VIEW_CPU);
	struct pvio_gate_port *port =
		(struct pvio_gate_port *)(base + PVIO_VIEW_PORTS) + masked(handle, PVIO_GATE_PORTS - 1);
	struct pvio_switch *sw = (void *)(base + PVIO_VIEW_SWITCH);
	/* KVM has a port's memory from before it is published, until all calls that saw it have ended. */
	const struct pvio_view view = { sw, base + PVIO_VIEW_STATES, base + PVIO_VIEW_SLABS,
					sw->generation };
	long result;
	u32 id;

	/* Pairs with the barrier in KVM's __fastio_end_calls(). */
	add_shared(&cpu->calls, 1);
	id = load_ordered(&port->id);
	result = id ? 0 : -ENODEV;
	if (result >= 0 && (wanted & PVIO_GATE_RX))
		result = sync_alone(&view, id, &port->caller[1].number, cpu->number, false);
	if (result >= 0 && (wanted & PVIO_GATE_TX)) {
		long sent = sync_alone(&view, id, &port->caller[0].number, cpu->number, true);

		/* A doorbell that is due must not be lost in an error. */
		result = sent < 0 && result ? result | PVIO_GATE_AGAIN : result | sent;
	}
	store_release(&cpu->calls, cpu->calls + 1);
	return result;
}
