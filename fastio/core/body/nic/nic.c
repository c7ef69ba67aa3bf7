// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* One turn as the NIC's driver: see nic.h. */
#define PVIO_STAGES 1
#include "receive.h"
#include "transmit.h"

/* These write nothing, so that guests which poll an idle NIC do not disturb each other. */
INLINE bool must_unmask(const struct driving *d)
{
	u32 interrupt = load_ordered(&d->nic->interrupt);

	/* Nobody else may come by before the card has run dry. */
	return interrupt == NIC_INTERRUPT_ASKED || (interrupt == NIC_INTERRUPT_NONE && has_backlog(d));
}

OUTLINE bool has_work(const struct driving *d)
{
	return has_receive_work(d) || has_transmit_work(d) || must_unmask(d);
}

/* The part of a turn that must not be done twice. */
INLINE u32 move_frames(const struct driving *d, u64 *wake)
{
	bool receives = can_receive(d);
	u32 result;

	if (!receives && !can_describe(d))
		return 0;
	keep_driver(d, false);
	stage_begin(d->view, d->id, PVIO_STAGE_DRIVING);
	result = describe_frames(d);
	if (receives)
		result |= take_received(d, wake);
	return result | stage_commit(d->view, d->id, wake);
}

u32 fastio_nic_drive(const struct pvio_view *view, u32 id, u32 driver, u64 wake[PVIO_PORTS / 64])
{
	const struct driving d = driving_of(view, id);
	union nic_lock seen = { .word = load_ordered(&d.nic->lock.word) };
	union nic_lock ours = { { driver, seen.turn + 1 } };
	u32 result = 0;

	if (seen.driver)
		return PVIO_SYNC_BUSY;
	if (!has_work(&d))
		return 0;
	if ((driver < PVIO_PORTS && (load_once(&d.nic->barred[driver / 64]) & BIT(driver))) ||
	    !replace(&d.nic->lock.word, seen.word, ours.word))
		return PVIO_SYNC_BUSY;

	if (has_transmit_work(&d)) {
		result = take_back_sent(&d, false, wake);
		fastio_rxsync(view, id);
	}
	result |= move_frames(&d, wake);
	tell_card_to_send(&d);
	if (has_frames_due(&d))
		result |= fastio_txsync_plain(view, id, wake) | PVIO_SYNC_MOVED;
	post_buffers(&d);
	if (must_unmask(&d)) {
		store_once(&d.nic->interrupt, NIC_INTERRUPT_UNMASKED);
		card_want_interrupt(d.nic->card, d.registers);
	}
	if (result & PVIO_SYNC_MOVED)
		add_own(driver < PVIO_PORTS ? &d.nic->count.guest_drives : &d.nic->count.leader_drives, 1);

	/* Pairs with the next driver's replace(), and with the load of a sender that finds us busy. */
	(void)exchange(&d.nic->lock.word, (union nic_lock){ .turn = ours.turn }.word);
	return result | (has_work(&d) ? PVIO_SYNC_AGAIN : 0);
}
