// SPDX-License-Identifier: MIT
/* Slots, buffers and syncs. */
#include "cases.h"

CASE(frames_of_each_size_cross_as_the_rings_wrap)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("vale0:b");

	CHECK(!nm_tx_pending(TX(a)) && nm_ring_space(TX(a)) == TX(a)->num_slots - 1 && nm_ring_empty(RX(b)));
	for (unsigned int first = 18; first < 4500; first += 50) {
		for (unsigned int len = first; len < first + 50; len++)
			send_frame(a, len, len);
		for (unsigned int len = first; len < first + 50; len++)
			expect_frame(b, len, len);
	}
	while (nm_tx_pending(TX(a)))
		CHECK(!ioctl(a->fd, NIOCTXSYNC, NULL));
	CHECK(!nm_close(a) && !nm_close(b));
}

CASE(a_full_ring_is_sent_and_a_full_ring_loses_nothing)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	unsigned int sent = 0, slots = TX(a)->num_slots;

	while (nm_inject(a, frame_of(sent, 60), 60))
		sent++;
	CHECK(sent == slots - 1 && poll_one(a->fd, POLLOUT, PATIENCE_MS) == POLLOUT);
	await_slots(b, sent);
	send_frame(a, sent++, 60);
	send_frame(a, sent, 9000);
	RX(b)->cur = RX(b)->tail;
	CHECK(!poll_one(b->fd, POLLIN, 50));
	RX(b)->cur = RX(b)->head;
	/* The long frame must wait, although some of its slots are free. */
	for (unsigned int number = 0; number < sent; number++) {
		expect_frame(b, number, 60);
		CHECK(!ioctl(b->fd, NIOCRXSYNC, NULL));
	}
	expect_frame(b, sent, 9000);
}

static void swap(struct netmap_ring *in, struct netmap_ring *out)
{
	struct netmap_slot *from = &in->slot[in->head], *to = &out->slot[out->head], spare = *to;

	*to = *from;
	*from = spare;
	to->flags |= NS_BUF_CHANGED;
	from->flags = NS_BUF_CHANGED;
	advance(in);
	advance(out);
}

CASE(buffers_are_swapped_within_a_port_and_between_ports)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	struct nm_desc *c = nm_open("netmap:c", NULL, NM_OPEN_NO_MMAP, b), *d = open_port("netmap:d");

	CHECK(c && c->mem == b->mem && c->req.nr_arg2 == b->req.nr_arg2);
	for (unsigned int number = 0; number < 3000; number += 100) {
		for (unsigned int i = number; i < number + 100; i++)
			send_frame(a, i, 60 + i % 1400);
		await_slots(b, 100);
		for (unsigned int i = number; i < number + 100; i++)
			swap(RX(b), i % 2 ? TX(b) : TX(c));
		CHECK(!ioctl(b->fd, NIOCTXSYNC, NULL) && !ioctl(c->fd, NIOCTXSYNC, NULL));
		for (unsigned int i = number; i < number + 100; i++)
			expect_frame(i % 2 ? a : d, i, 60 + i % 1400);
	}
	CHECK(!TX(b)->slot[0].flags);
}

CASE(an_extra_buffer_keeps_its_frame_for_as_long_as_it_is_held)
{
	struct nmport_d *b = nmport_prepare("netmap:b");
	struct nm_desc *a = open_port("netmap:a");
	uint32_t held, count = 0;

	b->reg.nr_extra_bufs = 5;
	CHECK(!nmport_open_desc(b) && b->reg.nr_extra_bufs == 5);
	for (uint32_t index = b->nifp->ni_bufs_head; index; count++)
		memcpy(&index, NETMAP_BUF(RX(b), index), sizeof(index));
	CHECK(count == 5);
	for (unsigned int number = 0; number < 2100; number++) {
		send_frame(a, number, 1500);
		CHECK(poll_one(b->fd, POLLIN, PATIENCE_MS) == POLLIN);
		if (!number) {
			held = RX(b)->slot[0].buf_idx;
			RX(b)->slot[0].buf_idx = b->nifp->ni_bufs_head;
			CHECK(NETMAP_BUF_IDX(RX(b), NETMAP_BUF(RX(b), held)) == held);
		}
		advance(RX(b));
	}
	TX(b)->slot[0].buf_idx = held;
	TX(b)->slot[0].len = 1500;
	advance(TX(b));
	/* Closing sends what is queued. */
	nmport_close(b);
	expect_frame(a, 0, 1500);
}

CASE(closed_ports_give_their_buffers_back)
{
	struct nm_desc *kept = open_port("netmap:a");
	struct nmreq request;

	memset(&request, 0, sizeof(request));
	request.nr_arg3 = 1000000;
	for (int round = 0; round < 4; round++) {
		struct nm_desc *port = nm_open("netmap:b", &request, 0, NULL);

		CHECK(port && port->req.nr_arg3 == 65536 &&
		      TX(port)->slot[0].buf_idx < 3 * TX(port)->num_slots);
		CHECK(!nm_close(port));
	}
	CHECK(!nm_close(kept));
}

CASE(fragments_make_one_frame_and_wait_for_their_last)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	const uint8_t *frame = frame_of(1, 5000);
	const uint16_t cuts[] = { 0, 10, 2010, 4000, 5000 };
	size_t got = 0;

	for (int i = 0; i < 4; i++) {
		struct netmap_slot *slot = &TX(a)->slot[i];

		slot->len = cuts[i + 1] - cuts[i];
		slot->flags = (i < 3 ? NS_MOREFRAG : 0) | (i == 1 ? NS_INDIRECT : 0);
		slot->ptr = (uintptr_t)(frame + cuts[i]);
		if (i != 1)
			nm_pkt_copy(frame + cuts[i], NETMAP_BUF(TX(a), slot->buf_idx), slot->len);
		advance(TX(a));
		CHECK(!ioctl(a->fd, NIOCTXSYNC, NULL) && (i == 3 || !poll_one(b->fd, POLLIN, 10)));
	}
	await_slots(b, 3);
	for (int i = 0; i < 3; i++, advance(RX(b))) {
		const struct netmap_slot *slot = &RX(b)->slot[i];

		CHECK(!(slot->flags & NS_MOREFRAG) == (i == 2) && NS_RFRAGS(slot) == 3 && slot->len <= 2048);
		CHECK(!memcmp(NETMAP_BUF_OFFSET(RX(b), slot), frame + got, slot->len));
		got += slot->len;
	}
	CHECK(got == 5000);
	send_frame(a, 2, LONGEST);
	expect_frame(b, 2, LONGEST);
}

static void count_frame(unsigned char *count, const struct nm_pkthdr *header, const unsigned char *frame)
{
	CHECK(!memcmp(frame, frame_of(*count, 3000), header->caplen) && header->len == 3000);
	CHECK(header->flags == (*count == 1 || *count == 4 ? 0 : NM_MORE_PKTS) &&
	      header->slot->flags & NS_MOREFRAG);
	++*count;
}

CASE(dispatch_takes_as_many_as_it_is_asked_to)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	unsigned char count = 0;

	for (unsigned int number = 0; number < 5; number++)
		send_frame(a, number, 3000);
	await_slots(b, 10);
	CHECK(nm_dispatch(b, 2, count_frame, &count) == 2 && nm_dispatch(b, -1, count_frame, &count) == 3);
	CHECK(!nm_dispatch(b, 0, count_frame, &count) && count == 5);
}

CASE(a_ring_has_the_time_of_its_last_frames_or_of_each_sync)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	struct timeval before, after;

	gettimeofday(&before, NULL);
	send_frame(a, 0, 60);
	expect_frame(b, 0, 60);
	gettimeofday(&after, NULL);
	CHECK(!timercmp(&RX(b)->ts, &before, <) && !timercmp(&RX(b)->ts, &after, >));
	RX(a)->flags = TX(a)->flags = NR_TIMESTAMP;
	CHECK(!poll_one(a->fd, POLLIN, 0) && !timercmp(&RX(a)->ts, &after, <) &&
	      !timercmp(&TX(a)->ts, &after, <));
}

CASE(a_bad_slot_loses_only_its_own_frame)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	struct netmap_slot *slots = TX(a)->slot;
	uint32_t index = RX(b)->slot[0].buf_idx;

	CHECK(nm_inject(a, frame_of(0, 60), 60) && nm_inject(a, frame_of(1, 60), 60));
	slots[0].len = 9000;
	REFUSED(ioctl(a->fd, NIOCTXSYNC, NULL), EMSGSIZE, "NS_MOREFRAG");
	CHECK(nm_inject(a, frame_of(0, 5000), 5000) && nm_inject(a, frame_of(2, 60), 60));
	slots[3].buf_idx = 0x7fffffff;
	REFUSED(poll_one(a->fd, 0, 0) == POLLERR, 0, "buf_idx 2147483647");
	/* Each kind of fault is reported once. */
	CHECK(nm_inject(a, frame_of(0, 60), 60));
	slots[6].flags = NS_INDIRECT;
	REFUSED(ioctl(a->fd, NIOCTXSYNC, NULL), EINVAL, NULL);
	CHECK(nm_inject(a, frame_of(0, 60), 60));
	slots[7].buf_idx = 1;
	REFUSED(ioctl(a->fd, NIOCTXSYNC, NULL), EINVAL, NULL);
	RX(b)->slot[0].buf_idx = 0x7fffffff;
	REFUSED(poll_one(b->fd, POLLIN, PATIENCE_MS) == POLLERR, 0, "no buffer");
	RX(b)->slot[0].buf_idx = index;
	expect_frame(b, 1, 60);
	expect_frame(b, 2, 60);
	REFUSED(!nm_inject(a, frame_of(0, 60), 5), EMSGSIZE, "5 bytes");
}

CASE(a_broken_rule_of_the_rings_is_reported)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");

	TX(a)->head = TX(a)->num_slots + 5;
	REFUSED(ioctl(a->fd, NIOCTXSYNC, NULL), EINVAL, "head is 1029");
	RX(b)->head = 1;
	REFUSED(ioctl(b->fd, NIOCRXSYNC, NULL), EINVAL, "head is 1,");
	send_frame(a, 0, 60);
	expect_frame(b, 0, 60);
	RX(b)->flags = NR_FORWARD;
	REFUSED(ioctl(b->fd, NIOCRXSYNC, NULL), EOPNOTSUPP, "host rings");
	for (int i = 0; i < NETMAP_MAX_FRAGS; i++, advance(TX(a)))
		TX(a)->slot[TX(a)->head].flags = NS_MOREFRAG;
	REFUSED(ioctl(a->fd, NIOCTXSYNC, NULL), EMSGSIZE, "over 64 slots");
}

CASE(a_whole_frame_of_too_many_slots_is_reported)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");

	for (int count = NETMAP_MAX_FRAGS; count <= NETMAP_MAX_FRAGS + 1; count++) {
		const uint8_t *frame = frame_of(count, count * 20);

		for (int i = 0; i < count; i++, advance(TX(a))) {
			struct netmap_slot *slot = &TX(a)->slot[TX(a)->head];

			memcpy(NETMAP_BUF(TX(a), slot->buf_idx), frame + i * 20, slot->len = 20);
			slot->flags = i + 1 < count ? NS_MOREFRAG : 0;
		}
		if (count == NETMAP_MAX_FRAGS)
			CHECK(!ioctl(a->fd, NIOCTXSYNC, NULL));
	}
	REFUSED(ioctl(a->fd, NIOCTXSYNC, NULL), EMSGSIZE, "over 64 slots");
	send_frame(a, 0, 60);
	expect_frame(b, NETMAP_MAX_FRAGS, NETMAP_MAX_FRAGS * 20);
	expect_frame(b, 0, 60);
}
