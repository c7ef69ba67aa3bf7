/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The guest's driver for a vm port. The rings belong either to a network
 * interface, or to one program that has mapped them.
 */
#ifndef PVIO_DRIVER_H
#define PVIO_DRIVER_H

#include <linux/kref.h>
#include <linux/miscdevice.h>
#include <linux/mutex.h>
#include <linux/netdevice.h>
#include <linux/pci.h>
#include <linux/wait.h>
#include <linux/workqueue.h>
#include <pvio/gate.h>
#include <pvio/ring.h>

#define PVIO_SLAB_BAR 2

/* Our side of one ring. */
struct pvio_side {
	struct pvio_ring ring;
	struct pvio_slab_ring *shared;
	u32 rung; /* the switch's last ticket that we rang for */
	u32 ticket; /* our last */
};

enum pvio_counter {
	PVIO_DOORBELLS,
	PVIO_INTERRUPTS,
	PVIO_CLAIMS,
	PVIO_TX_STOPS,
	PVIO_COUNTERS
};

struct pvio_port {
	struct net_device *netdev;
	struct pci_dev *pci;
	void __iomem *registers;
	u8 *slab;
	struct pvio_slab_header *header;
	struct pvio_slab_claim *claim;
	struct pvio_side tx, rx;
	u32 epoch;
	bool gated; /* we run the syncs, and not the leader */
	bool gate_lost;
	bool has_moved; /* the interface may be on a switch that does not know it */
	bool unfinished; /* the gate has left slots for the next poll to send */
	long handle; /* KVM's for this port, or negative */
	unsigned long gate_after, gate_pause; /* when to try the gate again, in jiffies */
	atomic_long_t counters[PVIO_COUNTERS];

	struct mutex lock; /* for who has the rings, which is the next four */
	struct file *program;
	bool up; /* the interface is */
	bool running; /* and has the rings */
	bool gone;
	struct napi_struct napi;
	struct delayed_work revive, regate, watch;

	wait_queue_head_t interrupted;
	bool unread; /* an interrupt, for the program */
	struct miscdevice chardev;
	char chardev_name[24], chardev_path[80];
	struct kref users;
};

/* link.c: all that talks with the switch. */
int pvio_link_check(struct pvio_port *port);
int pvio_link_claim(struct pvio_port *port, u32 offloads, bool gate);
void pvio_link_give_up(struct pvio_port *port);
void pvio_link_ring(struct pvio_port *port);
void pvio_link_wake(struct pvio_port *port, struct pvio_side *side);
bool pvio_link_is_stale(const struct pvio_port *port);
void pvio_sync(struct pvio_port *port, struct pvio_side *side);
void pvio_want_interrupt(struct pvio_side *side, bool wanted);

/* gate.c, of which all but the last need the lock; and call.S. */
bool pvio_gate_is_offered(const struct pvio_port *port);
void pvio_gate_put_off(struct pvio_port *port);
bool pvio_gate_register(struct pvio_port *port);
void pvio_gate_unregister(struct pvio_port *port);
bool pvio_gate_sync(struct pvio_port *port, unsigned int wanted);
long pvio_gate_call(u64 key, long handle, unsigned long wanted);
extern const char pvio_gate_resume[], pvio_gate_stub[];

/* netdev.c. The last two need the lock. */
void pvio_netdev_setup(struct pvio_port *port);
void pvio_follow_carrier(struct pvio_port *port);
void pvio_netdev_start(struct pvio_port *port);
void pvio_netdev_stop(struct pvio_port *port);

/* rx.c and tx.c */
int pvio_poll(struct napi_struct *napi, int budget);
netdev_tx_t pvio_transmit(struct sk_buff *skb, struct net_device *netdev);
void pvio_tx_resume(struct pvio_port *port);

/* chardev.c. The second needs the lock. */
int pvio_chardev_register(struct pvio_port *port);
void pvio_chardev_evict(struct pvio_port *port);

/* main.c */
void pvio_port_put(struct pvio_port *port);

#endif
