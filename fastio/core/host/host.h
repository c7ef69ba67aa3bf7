/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What the daemon does to switch state around the body. No guest runs this code, and the proof
 * does not cover it. Direct programs use only the functions that find words to watch.
 */
#ifndef PVIO_HOST_H
#define PVIO_HOST_H

#include "../body/body.h"

struct pvio_address {
	u8 mac[6];
	u16 domain;
	u16 port;
	u16 age; /* in ticks */
};

/* For a leader's devices. */
void fastio_chain_describe(const struct chain *chain, struct pvio_slot *out);
void fastio_chain_copy(const struct chain *chain, u8 *to, u32 at, u32 len);
const u8 *fastio_chain_span(const struct chain *chain, u32 at, u32 *len);
u32 fastio_frame_finish(const struct pvio_piece *frame, u32 n, u8 *out);
bool fastio_port_has_queued(const struct pvio_view *view, u32 id);
void fastio_port_bypass(const struct pvio_view *view, u32 id, bool on);
void fastio_port_accept(const struct pvio_view *view, u32 id, u32 offloads);

/* For a port with PVIO_FEATURE_CLAIM. All after the first three are for its leader. */
void fastio_claim_offer(const struct pvio_view *view, u32 id, const u8 *name, u32 name_len,
			const u8 mac[6]);
enum pvio_claim fastio_claim_state(const struct pvio_view *view, u32 id);
bool fastio_claim_mark_stale(const struct pvio_view *view, u32 id);
u32 fastio_claim_request(const struct pvio_view *view, u32 id);
void fastio_claim_set(const struct pvio_view *view, u32 id, enum pvio_claim claim);
enum pvio_claim fastio_claim_restart(const struct pvio_view *view, u32 id, u32 offloads_allowed);
void fastio_claim_grant(const struct pvio_view *view, u32 id, u32 request, const u8 *image,
			u32 image_size);
bool fastio_port_relay(const struct pvio_view *view, u32 id, u64 wake[PVIO_PORTS / 64]);
bool fastio_port_discard(const struct pvio_view *view, u32 id, enum pvio_drop why);

/* Words that a caller of the body watches or sleeps on. */
u32 *fastio_topology(struct pvio_switch *sw);
u32 *fastio_generations(struct pvio_switch *sw);
u32 *fastio_sleeps(const struct pvio_view *view, u32 id);
struct pvio_slab_queue *fastio_queue(const struct pvio_view *view, u32 id);

/* Upkeep, by the daemon alone. */
void fastio_switch_init(struct pvio_switch *sw, u64 seed);
void fastio_port_init(const struct pvio_view *view, u32 id, u32 epoch, u32 offloads);
void fastio_port_route(struct pvio_switch *sw, u32 id, enum pvio_role role, u32 peer);
void fastio_port_link(struct pvio_switch *sw, u32 id, bool up);
bool fastio_port_is_link_up(const struct pvio_view *view, u32 id);
void fastio_port_carrier(const struct pvio_view *view, u32 id, bool on);
void fastio_port_rule(const struct pvio_view *view, u32 id, const struct pvio_rules *rules);
void fastio_port_publish(struct pvio_switch *sw, u32 id, u32 generation);
void fastio_port_recover(const struct pvio_view *view, u32 id);
void fastio_port_resume(const struct pvio_view *view, u32 id);
void fastio_port_count(const struct pvio_view *view, u32 id, struct pvio_counters *out);
void fastio_port_drop(const struct pvio_view *view, u32 id, enum pvio_drop why, u64 frames);
void fastio_port_unsent(const struct pvio_view *view, u32 id, enum pvio_drop why, u64 frames);
void fastio_port_tags(const struct pvio_view *view, u32 id, u64 out[PVIO_VLANS / 64]);
void fastio_table_tick(const struct pvio_view *view, u32 oldest);
void fastio_table_flush(const struct pvio_view *view, u32 id, const u64 domains[PVIO_DOMAINS / 64]);
void fastio_table_reserve(const struct pvio_view *view);
bool fastio_table_read(const struct pvio_switch *sw, u32 index, struct pvio_address *out);

/* Mirrors, dumps, and what is known of drops. */
void fastio_monitor_set(struct pvio_switch *sw, u32 index, const struct pvio_monitor *next, bool of_drops);
bool fastio_port_is_mirror(const struct pvio_view *view, u32 id);
u64 fastio_port_last_drop(const struct pvio_view *view, u32 id, enum pvio_drop why, struct pvio_offender *out);
bool fastio_port_drop_frame(const struct pvio_view *view, u32 id, enum pvio_drop why,
			    const u8 head[PVIO_OFFENDER_HEAD], u32 len);
void fastio_port_dump_drop(const struct pvio_view *view, u32 id, enum pvio_drop why, const u8 *frame, u32 len,
			   u64 wake[PVIO_PORTS / 64]);

/* The daemon's part in rate limits: see body/tx/shape.h. */
bool fastio_port_needs_clock(const struct pvio_view *view, u32 id);
u64 fastio_port_due(const struct pvio_view *view, u32 id);
void fastio_port_stop_delaying(const struct pvio_view *view, u32 id, bool stop);
void fastio_port_reset_rate(struct pvio_switch *sw, u32 id);
void fastio_clock_set(struct pvio_switch *sw, u64 nanoseconds);

/* The daemon's search for loops: see body/table/loop.h. */
u32 *fastio_alert(struct pvio_switch *sw);
void fastio_probe_source(struct pvio_switch *sw, u64 mac);
void fastio_probe_send(const struct pvio_view *view, u32 id, const u8 frame[60]);
u32 fastio_probes_take(const struct pvio_view *view, u32 id, u64 out[PVIO_HEARD]);
u32 fastio_moves_take(const struct pvio_view *view, u32 id, u64 domains[PVIO_DOMAINS / 64]);
u32 fastio_moved_take(const struct pvio_view *view, u32 id, struct pvio_address out[PVIO_MOVES]);
bool fastio_port_has_blocks(const struct pvio_view *view, u32 id);
bool fastio_port_withhold(const struct pvio_view *view, u32 id, const u8 header[16]);
void fastio_bpdus_allow(const struct pvio_view *view, u32 id, u32 frames);

/* Giving a slab's memory back to the kernel. */
u32 fastio_reclaim_head(const struct pvio_view *view, u32 id);
u32 fastio_reclaim_tail(const struct pvio_view *view, u32 id);
u32 fastio_chunk_offset(u32 chunk);
u32 fastio_chunk_size(u32 chunk);
u64 fastio_chunk_last_use(const struct pvio_view *view, u32 id, u32 chunk);
u32 fastio_chunk_filled(const struct pvio_view *view, u32 id, u32 chunk);
bool fastio_chunk_hold(const struct pvio_view *view, u32 id, u32 chunk, bool from_lanes);
void fastio_chunks_release(const struct pvio_view *view, u32 id);

/* The daemon's upkeep of a NIC. */
u64 *fastio_port_dma(const struct pvio_view *view, u32 id);
void fastio_port_pinned(const struct pvio_view *view, u32 id, u32 generation);
bool fastio_port_has_returns(const struct pvio_view *view, u32 id);
void fastio_nic_init(const struct pvio_view *view, u32 id, u32 generation, u32 card, u64 rings,
		     bool borrows);
u64 fastio_nic_lock(const struct pvio_view *view, u32 id);
bool fastio_nic_seize(const struct pvio_view *view, u32 id, u64 seen);
void fastio_nic_release(const struct pvio_view *view, u32 id);
void fastio_nic_want_interrupt(const struct pvio_view *view, u32 id);
bool fastio_nic_is_leader_wanted(const struct pvio_view *view, u32 id);
bool fastio_nic_review(const struct pvio_view *view, u32 id);
bool fastio_nic_is_sending(const struct pvio_view *view, u32 id, u32 *slot);
bool fastio_nic_is_missing(const struct pvio_view *view, u32 id, u32 *index);
const u64 *fastio_nic_counters(const struct pvio_view *view, u32 id);
void fastio_nic_start(const struct pvio_view *view, u32 id, bool again);
bool fastio_nic_has_borrowed(const struct pvio_view *view, u32 id, u32 lender);
u64 fastio_nic_lane_end(const struct pvio_view *view, u32 id, u32 sender);
bool fastio_nic_has_taken(const struct pvio_view *view, u32 id, u32 sender, u64 lane_end, u32 *slot);
bool fastio_nic_has_passed(const struct pvio_view *view, u32 id, u32 slot);

#endif
