/* SPDX-License-Identifier: MIT */
/*
 * Finding netmap's rings and buffers; and with NETMAP_WITH_LIBS, nm_open() and its kin.
 * Programs rely on the system headers that this includes.
 */
#ifndef _NET_NETMAP_USER_H_
#define _NET_NETMAP_USER_H_

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <net/if.h>
#include <net/netmap.h>

/* No such file is needed: the library answers an open() of this path. */
#define NETMAP_DEVICE_NAME "/dev/netmap"

#ifndef likely
#define likely(test) __builtin_expect(!!(test), 1)
#define unlikely(test) __builtin_expect(!!(test), 0)
#endif

#define _NETMAP_OFFSET(type, from, bytes) ((type)(void *)((char *)(from) + (bytes)))
#define NETMAP_IF(memory, offset) _NETMAP_OFFSET(struct netmap_if *, memory, offset)
#define NETMAP_TXRING(nifp, number) \
	_NETMAP_OFFSET(struct netmap_ring *, nifp, *((nifp)->ring_ofs + (number)))
#define NETMAP_RXRING(nifp, number) \
	NETMAP_TXRING(nifp, (nifp)->ni_tx_rings + (nifp)->ni_host_tx_rings + (number))
#define NETMAP_BUF(ring, index) \
	_NETMAP_OFFSET(char *, ring, (ring)->buf_ofs + (int64_t)(index) * (ring)->nr_buf_size)
#define NETMAP_BUF_IDX(ring, buffer) (((char *)(buffer) - NETMAP_BUF(ring, 0)) / (ring)->nr_buf_size)

#define NETMAP_ROFFSET(ring, slot) ((ring)->offset_mask & (slot)->ptr)
#define NETMAP_WOFFSET(ring, slot, offset) \
	((void)((slot)->ptr ^= (ring)->offset_mask & ((slot)->ptr ^ (offset))))
#define NETMAP_BUF_OFFSET(ring, slot) (NETMAP_BUF(ring, (slot)->buf_idx) + NETMAP_ROFFSET(ring, slot))

/* A ring's size is a power of two. */
static inline uint32_t nm_ring_next(const struct netmap_ring *ring, uint32_t index)
{
	return (index + 1) & (ring->num_slots - 1);
}

/* Empty slots on a transmit ring; full ones on a receive ring. */
static inline uint32_t nm_ring_space(const struct netmap_ring *ring)
{
	return (ring->tail - ring->head) & (ring->num_slots - 1);
}

/* Whether some slot had not been sent at the last sync, or has been filled since. */
static inline int nm_tx_pending(const struct netmap_ring *ring)
{
	return nm_ring_space(ring) != ring->num_slots - 1;
}

static inline void nm_pkt_copy(const void *from, void *to, int len)
{
	memcpy(to, from, (size_t)len);
}

/* D() logs a line, RD() does so at most that many times a second, and ND() does nothing. */
#ifndef ND
#define ND(...) ((void)0)
#define D(...)                                                                             \
	do {                                                                               \
		struct timeval pvio_now_;                                                  \
		gettimeofday(&pvio_now_, NULL);                                            \
		fprintf(stderr, "%03ld.%06ld %s [%d]", (long)pvio_now_.tv_sec % 1000,      \
			(long)pvio_now_.tv_usec, __func__, __LINE__);                      \
		fprintf(stderr, " " __VA_ARGS__);                                          \
		fputc('\n', stderr);                                                       \
	} while (0)
#define RD(most, ...)                                                                      \
	do {                                                                               \
		static long pvio_second_, pvio_lines_;                                     \
		struct timeval pvio_time_;                                                 \
		gettimeofday(&pvio_time_, NULL);                                           \
		pvio_lines_ = pvio_time_.tv_sec == pvio_second_ ? pvio_lines_ + 1 : 1;     \
		pvio_second_ = pvio_time_.tv_sec;                                          \
		if (pvio_lines_ <= (long)(most))                                           \
			D(__VA_ARGS__);                                                    \
	} while (0)
#endif

#endif

/* This has a guard of its own, for a program that asks for it only at a second #include. */
#if defined(NETMAP_WITH_LIBS) && !defined(HAVE_NETMAP_WITH_LIBS)
#define HAVE_NETMAP_WITH_LIBS

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It starts as libpcap's struct pcap_pkthdr does. */
struct nm_pkthdr {
	struct timeval ts;
	uint32_t caplen;
	uint32_t len;
	uint64_t flags;
	struct nm_desc *d;
	struct netmap_slot *slot; /* the frame's first */
	uint8_t *buf;
};

#define NM_MORE_PKTS 1 /* this call of nm_dispatch() has another frame */

struct nm_stat {
	unsigned int ps_recv, ps_drop, ps_ifdrop;
};

#define NM_ERRBUF_SIZE 512
#define MAXERRMSG 80

struct nm_desc {
	struct nm_desc *self;
	int fd;
	void *mem; /* the same for all ports, so any two can swap buffers */
	size_t memsize;
	int done_mmap;
	struct netmap_if *nifp;
	uint16_t first_tx_ring, last_tx_ring, cur_tx_ring;
	uint16_t first_rx_ring, last_rx_ring, cur_rx_ring;
	struct nmreq req;
	struct nm_pkthdr hdr;
	struct netmap_ring *some_ring;
	void *buf_start, *buf_end;
	/* The library does not use the rest. */
	int snaplen, promisc, to_ms;
	char *errbuf;
	uint32_t if_flags, if_reqcap, if_curcap;
	struct nm_stat st;
	char msg[NM_ERRBUF_SIZE];
};

#define P2NMD(pointer) ((struct nm_desc *)(pointer))
#define IS_NETMAP_DESC(d) ((d) && P2NMD(d)->self == P2NMD(d))
#define NETMAP_FD(d) (P2NMD(d)->fd)

/* nm_open()'s flags, beside NETMAP_NO_TX_POLL and NETMAP_DO_RX_POLL: what to take from parent. */
enum {
	NM_OPEN_NO_MMAP = 0x040000,
	NM_OPEN_IFNAME = 0x080000,
	NM_OPEN_ARG1 = 0x100000,
	NM_OPEN_ARG2 = 0x200000,
	NM_OPEN_ARG3 = 0x400000,
	NM_OPEN_RING_CFG = 0x800000
};

typedef void (*nm_cb_t)(unsigned char *argument, const struct nm_pkthdr *header,
			const unsigned char *frame);

/*
 * Opens netmap:NAME or vale0:NAME. request and parent may be null. It returns null and sets errno
 * if it fails; errno is 0 if the name has neither prefix.
 */
struct nm_desc *nm_open(const char *name, const struct nmreq *request, uint64_t flags,
			const struct nm_desc *parent);
/* These two return 0 or an errno. */
int nm_close(struct nm_desc *d);
int nm_mmap(struct nm_desc *d, const struct nm_desc *parent);
/* Fills d->req from a name, or returns -1 with up to MAXERRMSG bytes in error, which may be null. */
int nm_parse(const char *name, struct nm_desc *d, char *error);

/* Queues a copy of a frame for the next sync. Returns len, or 0 if the ring has no room. */
int nm_inject(struct nm_desc *d, const void *frame, size_t len);

/*
 * These take frames that a sync has brought, and do not sync. A frame of several slots is joined
 * in a copy, which lasts until the next frame is taken. A count of 0 or less means all.
 */
int nm_dispatch(struct nm_desc *d, int count, nm_cb_t callback, unsigned char *argument);
unsigned char *nm_nextpkt(struct nm_desc *d, struct nm_pkthdr *header);

#ifdef __cplusplus
}
#endif

#endif
