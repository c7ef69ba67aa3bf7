/* SPDX-License-Identifier: MIT */
/*
 * libpvio: a port on the fastio switch, with netmap-style rings.
 *
 * Calls return a negative errno when they fail, and pvio_error() then says why
 * in words. One thread may use a port at a time, and a child of fork() may not.
 */
#ifndef PVIO_H
#define PVIO_H

#include <pvio/ring.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct pvio_port;

/* Run the body in this process. The switch must have --allow-direct. */
#define PVIO_DIRECT 0x1u
/* Fail if the port does not exist, instead of making it for as long as it is open. */
#define PVIO_EXISTING 0x2u

/* Start from PVIO_OPTIONS_INIT. Zero is the default for every other field. */
struct pvio_options {
	uint32_t size; /* of this struct, which may grow */
	uint32_t flags;
	uint32_t offloads; /* PVIO_OFFLOAD_*: the unfinished frames that you can take */
	uint32_t patience_ms; /* how long the switch may be gone before calls fail; 5000 */
	const char *dir; /* $PVIO_DIR, $XDG_RUNTIME_DIR/pvio or /run/pvio */
};

#define PVIO_OPTIONS_INIT { sizeof(struct pvio_options), 0, 0, 0, NULL }

/*
 * Opens the app port of that name, or the one at that socket if the name has a
 * '/'. options may be null. Fails with ECONNREFUSED (no switch), EACCES (not
 * your socket), ENOENT (no such port), EBUSY (another program has it), EPERM
 * (direct mode is not allowed), ENOSPC, ETIMEDOUT or EINVAL.
 */
int pvio_open(const char *name, const struct pvio_options *options, struct pvio_port **port);

/* Slots that were pushed are still sent; in a guest, it waits up to a second for that. port may be null. */
void pvio_close(struct pvio_port *port);

/* This thread's last failure, as one line. Valid until its next. */
const char *pvio_error(void);

/* The pointers stay valid until the port is closed. Null if there is no such queue. */
uint32_t pvio_queue_count(const struct pvio_port *port);
struct pvio_ring *pvio_tx_ring(struct pvio_port *port, uint32_t queue);
struct pvio_ring *pvio_rx_ring(struct pvio_port *port, uint32_t queue);

/*
 * Hands the slots before head to the switch, and advances tail. A sync fails
 * with ENODEV once the port is deleted, and with ENOTCONN once the switch has
 * been gone for patience_ms; the library still keeps trying to reconnect.
 */
int pvio_txsync(struct pvio_port *port);
int pvio_rxsync(struct pvio_port *port);
int pvio_sync(struct pvio_port *port); /* both */

#define PVIO_READ 0x1 /* the receive ring has a frame */
#define PVIO_WRITE 0x2 /* the transmit ring has room for a frame of any size */
#define PVIO_SENT 0x4 /* the switch has taken every slot that was pushed */

/*
 * Syncs both rings and sleeps until one of events holds. Returns those that do,
 * 0 after timeout_ms (-1 is for ever), or -EINTR.
 */
int pvio_wait(struct pvio_port *port, int events, int timeout_ms);

/*
 * For your own poll loop. pvio_prepare_wait() syncs both rings and returns those
 * of events that hold. If it returns 0, pvio_fd() will poll as readable when one
 * may. Call it before each poll, and never read or close the descriptor.
 */
int pvio_prepare_wait(struct pvio_port *port, int events);
int pvio_fd(const struct pvio_port *port);

/* Sends a copy of one frame, or fails with EAGAIN or EMSGSIZE. Returns len. */
int pvio_send(struct pvio_port *port, const void *frame, size_t len);

/* As pvio_send(), but the frame waits for the next sync, so that many can share one. */
int pvio_push(struct pvio_port *port, const void *frame, size_t len);

/*
 * As pvio_push(), with the flags and offload fields of like, which may be null.
 * To forward a frame, pass the slot that it came in.
 */
int pvio_push_like(struct pvio_port *port, const void *frame, size_t len,
		   const struct pvio_slot *like);

/*
 * Sends up to count frames of len bytes that all start with the 14 bytes of header, and calls fill
 * to write the rest of each. fill may not use the port. Returns how many were sent, which is fewer
 * if the transmit ring fills up, or fails with EMSGSIZE.
 *
 * On a direct port, large frames may be built in the receiver's memory, so that nothing is copied.
 * The receiver can see and change such a frame at any time. So write to it only what is to be sent,
 * and trust nothing that you read from it.
 */
int pvio_send_each(struct pvio_port *port, const void *header, uint32_t count, size_t len,
		   void (*fill)(void *context, void *frame, size_t len), void *context);

/*
 * Copies out one frame and returns its length, or fails with EAGAIN. With
 * EMSGSIZE the frame stays, for a larger buffer.
 */
int pvio_recv(struct pvio_port *port, void *buffer, size_t size);

/* As pvio_recv(), and copies out the slot too. A port with offloads needs its fields. */
int pvio_recv_slot(struct pvio_port *port, void *buffer, size_t size, struct pvio_slot *slot);

/* 0 while the port is wired to a peer whose link is down, and else 1. No wait ends when it changes. */
int pvio_carrier(const struct pvio_port *port);

/* Changes when the port has reconnected to a new switch, and its rings start afresh. */
uint32_t pvio_epoch(const struct pvio_port *port);

/*
 * PVIO_DIRECT if this process runs the body, or PVIO_GATED if its guest does, behind
 * a gate. A library built for another switch is served.
 */
#define PVIO_GATED 0x4u
uint32_t pvio_flags(const struct pvio_port *port);

#ifdef __cplusplus
}
#endif

#endif
