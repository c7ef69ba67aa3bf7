/* SPDX-License-Identifier: MIT */
/*
 * netmap's rings and requests, version 14, as pvio provides them. The names and layouts are
 * netmap's, so that its programs compile. docs/netmap.md says which requests pvio refuses.
 */
#ifndef _NET_NETMAP_H_
#define _NET_NETMAP_H_

#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <sys/types.h>

#define NETMAP_API 14
#define NETMAP_MIN_API 14
#define NETMAP_MAX_API 15
#define NM_CACHE_ALIGN 128
#define NM_BDG_NAME "vale"

struct netmap_slot {
	uint32_t buf_idx; /* NETMAP_BUF() gives its address */
	uint16_t len;
	uint16_t flags;
	uint64_t ptr; /* with NS_INDIRECT */
};

#define NS_BUF_CHANGED 0x0001 /* the program has put another buffer in the slot */
#define NS_REPORT 0x0002 /* no effect: tail always shows what has been sent */
#define NS_FORWARD 0x0004 /* no effect without NR_FORWARD */
#define NS_NO_LEARN 0x0008 /* no effect: the switch learns from every frame */
#define NS_INDIRECT 0x0010 /* send the bytes at ptr, and not the buffer */
#define NS_MOREFRAG 0x0020 /* the frame goes on in the next slot */
#define NS_TXMON 0x0040 /* never set: there are no monitors */
#define NS_PORT_SHIFT 8
#define NS_PORT_MASK (0xff << NS_PORT_SHIFT)
/* How many slots a received frame takes, if it takes more than one. */
#define NS_RFRAGS(slot) (((slot)->flags & NS_PORT_MASK) >> NS_PORT_SHIFT)
#define NETMAP_MAX_FRAGS 64

/* The program owns the slots from head up to tail. All three indices wrap at num_slots. */
struct netmap_ring {
	int64_t buf_ofs; /* from this ring to buffer 0 */
	uint32_t num_slots;
	uint32_t nr_buf_size;
	uint16_t ringid;
	uint16_t dir; /* 0 to transmit, 1 to receive */
	uint32_t head; /* the program advances it, to send slots or to give them back */
	uint32_t cur; /* poll() waits while tail is here */
	uint32_t tail; /* a sync advances it */
	uint32_t flags;
	struct timeval ts; /* when a sync last brought frames */
	uint64_t offset_mask; /* 0: a frame starts where its buffer does */
	uint64_t buf_align;
	uint8_t sem[128] __attribute__((__aligned__(NM_CACHE_ALIGN))); /* for the program's own use */
	__extension__ struct netmap_slot slot[0];
};

#define NR_TIMESTAMP 0x0002 /* set ts in every sync */
#define NR_FORWARD 0x0004 /* refused: it needs host rings */

static inline int nm_ring_empty(const struct netmap_ring *ring)
{
	return ring->head == ring->tail;
}

/* What one descriptor is bound to. */
struct netmap_if {
	char ni_name[16];
	uint32_t ni_version;
	uint32_t ni_flags;
	uint32_t ni_tx_rings;
	uint32_t ni_rx_rings;
	uint32_t ni_bufs_head; /* the first extra buffer; each starts with the next one's index, or 0 */
	uint32_t ni_host_tx_rings; /* 1, as on netmap's VALE ports: an entry that is never bound */
	uint32_t ni_host_rx_rings;
	uint32_t ni_spare1[3];
	/* From here to each transmit ring, and then to each receive ring; 0 if it is not bound. */
	__extension__ ssize_t ring_ofs[0];
};

#define NI_PRIV_MEM 0x1

#define NETMAP_REQ_MAXSIZE 4096
#define NETMAP_REQ_IFNAMSIZ 64

/* The argument of NIOCCTRL. */
struct nmreq_header {
	uint16_t nr_version;
	uint16_t nr_reqtype;
	uint32_t nr_reserved;
	char nr_name[NETMAP_REQ_IFNAMSIZ];
	uint64_t nr_options; /* the address of the first option, or 0 */
	uint64_t nr_body; /* the address of the struct that goes with nr_reqtype */
};

#define NIOCTXSYNC _IO('i', 148)
#define NIOCRXSYNC _IO('i', 149)
#define NIOCCTRL _IOWR('i', 151, struct nmreq_header)

enum {
	NETMAP_REQ_REGISTER = 1,
	NETMAP_REQ_PORT_INFO_GET = 2,
	NETMAP_REQ_VALE_ATTACH = 3,
	NETMAP_REQ_VALE_DETACH = 4,
	NETMAP_REQ_VALE_LIST = 5,
	NETMAP_REQ_PORT_HDR_SET = 6,
	NETMAP_REQ_PORT_HDR_GET = 7,
	NETMAP_REQ_VALE_NEWIF = 8,
	NETMAP_REQ_VALE_DELIF = 9,
	NETMAP_REQ_VALE_POLLING_ENABLE = 10,
	NETMAP_REQ_VALE_POLLING_DISABLE = 11,
	NETMAP_REQ_POOLS_INFO_GET = 12,
	NETMAP_REQ_SYNC_KLOOP_START = 13,
	NETMAP_REQ_SYNC_KLOOP_STOP = 14,
	NETMAP_REQ_CSB_ENABLE = 15
};

/* The counts of rings and slots are wishes, which the answer overwrites. */
struct nmreq_register {
	uint64_t nr_offset; /* of the netmap_if, in the descriptor's mapping */
	uint64_t nr_memsize;
	uint32_t nr_tx_slots;
	uint32_t nr_rx_slots;
	uint16_t nr_tx_rings;
	uint16_t nr_rx_rings;
	uint16_t nr_host_tx_rings;
	uint16_t nr_host_rx_rings;
	uint16_t nr_mem_id;
	uint16_t nr_ringid;
	uint32_t nr_mode;
	uint32_t nr_extra_bufs;
	uint64_t nr_flags;
};

/* nr_mode. pvio takes NR_REG_ALL_NIC, and NR_REG_ONE_NIC with ring 0. */
enum {
	NR_REG_DEFAULT = 0,
	NR_REG_ALL_NIC = 1,
	NR_REG_SW = 2,
	NR_REG_NIC_SW = 3,
	NR_REG_ONE_NIC = 4,
	NR_REG_PIPE_MASTER = 5,
	NR_REG_PIPE_SLAVE = 6,
	NR_REG_NULL = 7,
	NR_REG_ONE_SW = 8
};

/* nr_flags. pvio refuses the three for monitors. */
#define NR_MONITOR_TX 0x100
#define NR_MONITOR_RX 0x200
#define NR_ZCOPY_MON 0x400
#define NR_EXCLUSIVE 0x800
#define NR_RX_RINGS_ONLY 0x2000
#define NR_TX_RINGS_ONLY 0x4000
#define NR_ACCEPT_VNET_HDR 0x8000
#define NR_DO_RX_POLL 0x10000 /* poll() syncs the receive ring even without POLLIN */
#define NR_NO_TX_POLL 0x20000 /* poll() syncs the transmit ring only with POLLOUT */

struct nmreq_port_info_get {
	uint64_t nr_memsize;
	uint32_t nr_tx_slots;
	uint32_t nr_rx_slots;
	uint16_t nr_tx_rings;
	uint16_t nr_rx_rings;
	uint16_t nr_host_tx_rings;
	uint16_t nr_host_rx_rings;
	uint16_t nr_mem_id;
	uint16_t pad[3];
};

struct nmreq_port_hdr {
	uint32_t nr_hdr_len; /* of a virtio-net header before each frame: always 0 */
	uint32_t pad1;
};

struct nmreq_pools_info {
	uint64_t nr_memsize;
	uint16_t nr_mem_id;
	uint16_t pad1[3];
	uint64_t nr_if_pool_offset;
	uint32_t nr_if_pool_objtotal;
	uint32_t nr_if_pool_objsize;
	uint64_t nr_ring_pool_offset;
	uint32_t nr_ring_pool_objtotal;
	uint32_t nr_ring_pool_objsize;
	uint64_t nr_buf_pool_offset;
	uint32_t nr_buf_pool_objtotal;
	uint32_t nr_buf_pool_objsize;
};

/* The rest is for requests and options that pvio refuses at run time. */

struct nmreq_vale_attach {
	struct nmreq_register reg;
	uint32_t port_index, pad1;
};

struct nmreq_vale_detach {
	uint32_t port_index, pad1;
};

struct nmreq_vale_list {
	uint16_t nr_bridge_idx, pad1;
	uint32_t nr_port_idx;
};

struct nmreq_vale_newif {
	uint32_t nr_tx_slots, nr_rx_slots;
	uint16_t nr_tx_rings, nr_rx_rings, nr_mem_id, pad1;
};

struct nmreq_vale_polling {
	uint32_t nr_mode, nr_first_cpu_id, nr_num_polling_cpus, pad1;
};

#define NETMAP_POLLING_MODE_SINGLE_CPU 1
#define NETMAP_POLLING_MODE_MULTI_CPU 2

struct nmreq_sync_kloop_start {
	uint32_t sleep_us, pad1;
};

struct nmreq_option {
	uint64_t nro_next;
	uint32_t nro_reqtype;
	uint32_t nro_status; /* an errno, once the request has been made */
	uint64_t nro_size;
};

enum {
	NETMAP_REQ_OPT_EXTMEM = 1,
	NETMAP_REQ_OPT_SYNC_KLOOP_EVENTFDS = 2,
	NETMAP_REQ_OPT_CSB = 3,
	NETMAP_REQ_OPT_SYNC_KLOOP_MODE = 4,
	NETMAP_REQ_OPT_OFFSETS = 5,
	NETMAP_REQ_OPT_MAX = 6
};

struct nmreq_opt_extmem {
	struct nmreq_option nro_opt;
	uint64_t nro_usrptr;
	struct nmreq_pools_info nro_info;
};

struct nmreq_opt_csb {
	struct nmreq_option nro_opt;
	uint64_t csb_atok, csb_ktoa;
};

struct nmreq_opt_offsets {
	struct nmreq_option nro_opt;
	uint64_t nro_max_offset, nro_initial_offset;
	uint32_t nro_offset_bits, nro_tx_align;
	uint64_t nro_min_gap;
};

#include "netmap_legacy.h"

#endif
