/* SPDX-License-Identifier: MIT */
/* Whole frames on a netmap ring, for the calls that spare a program the slots. */
#ifndef FRAMES_H
#define FRAMES_H

#include "context.h"

/* Queues a copy at cur, in as many slots as it takes. Returns len, or 0 if they are not free. */
int ring_put_frame(struct netmap_ring *ring, const uint8_t *frame, size_t len);

/*
 * Takes the frame at cur, or returns null if there is none. One of several slots is joined in a copy,
 * which lasts until the port's next such frame. Of the header, it sets only what libpcap's has too.
 */
uint8_t *ring_take_frame(struct netmap_ring *ring, struct nm_pkthdr *header);

#endif
