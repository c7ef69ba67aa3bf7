// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* How the daemon gives the body a port's rules. */
#include "../body/table/learn.h"
#include "host.h"

/* A gap in a list of addresses. It matches none, and does not end the list as 0 would. */
#define VACANT (~0ull)

static bool is_listed(const u64 *list, u64 mac)
{
	for (u32 i = 0; i < PVIO_ALLOWED; i++)
		if (list[i] == mac)
			return true;
	return false;
}

/* An address that is on both lists keeps its place, so that none of its frames is dropped. */
static void change_allowed(u64 *now, const u64 *next)
{
	for (u32 i = 0; i < PVIO_ALLOWED; i++)
		if (now[i] && !is_listed(next, now[i]))
			store_once(&now[i], VACANT);
	for (u32 i = 0, at = 0; i < PVIO_ALLOWED && next[i]; i++) {
		if (is_listed(now, next[i]))
			continue;
		while (at < PVIO_ALLOWED - 1 && now[at] && now[at] != VACANT)
			at++;
		store_once(&now[at], next[i]);
	}
}

/* The place of a prefix of that many words in a list, or the list's length. */
static u32 find_prefix(const union pvio_prefix *list, u32 count, const union pvio_prefix *prefix, u32 words)
{
	u32 i = 0;

	while (i < count && __builtin_memcmp(&list[i * words], prefix, words * sizeof(*prefix)))
		i++;
	return i;
}

/* As change_allowed(). The body compares a prefix's last word first, so that one makes it a gap. */
static void change_prefixes(union pvio_prefix *now, u32 *count, const union pvio_prefix *next, u32 next_count, u32 words)
{
	const union pvio_prefix gap = { .value = 1, .mask = 0 };

	for (u32 i = 0; i < *count; i++)
		if (find_prefix(next, next_count, &now[i * words], words) == next_count)
			store_once(&now[(i + 1) * words - 1].word, gap.word);
	for (u32 i = 0, at = 0; i < next_count; i++) {
		if (find_prefix(now, *count, &next[i * words], words) < *count)
			continue;
		while (at < *count && now[(at + 1) * words - 1].word != gap.word)
			at++;
		for (u32 word = 0; word < words; word++)
			store_release(&now[at * words + word].word, next[i * words + word].word);
		store_release(count, at < *count ? *count : at + 1);
	}
}

/* Lets is_reserved() find the port by each address on its list, and by no other. */
static void index_allowed(struct pvio_switch *sw, u32 id, const u64 *list)
{
	u64 wanted[LISTED_BUCKETS / 64] = { 0 };

	for (u32 i = 0; i < PVIO_ALLOWED && list[i]; i++)
		wanted[listed_bucket(sw, list[i]) / 64] |= BIT(listed_bucket(sw, list[i]));
	for (u32 i = 0; i < LISTED_BUCKETS; i++)
		if (has_bit(wanted, i) != has_bit(sw->listed_by[i], id))
			store_once(&sw->listed_by[i][id / 64], sw->listed_by[i][id / 64] ^ BIT(id));
}

/* Under traffic too: each word of the rules is then the old one or the new. */
void fastio_port_rule(const struct pvio_view *view, u32 id, const struct pvio_rules *rules)
{
	struct pvio_rules *now = &state_of(view, id)->rules;
	union pvio_ruling *ruling = &view->sw->ruling[id % PVIO_PORTS], next = { .vlan = (u16)rules->vlan };

	for (u32 i = 0; i < PVIO_VLANS / 64; i++)
		next.has |= rules->trunk[i] ? RULE_VLAN | RULE_TRUNK : 0;
	next.has |= (rules->vlan ? RULE_VLAN : 0) | (rules->allowed[0] ? RULE_ALLOWED : 0);
	for (u32 i = 0; i < PVIO_DOMAINS / 64; i++)
		next.has |= rules->blocked[i] ? RULE_BLOCKED : 0;
	next.has |= rules->all_vlans ? RULE_ALL_VLANS : 0;
	next.has |= rules->max_addresses ? RULE_ADDRESSES : 0;
	next.has |= rules->frame_cost || rules->byte_cost ? RULE_RATE : 0;
	next.has |= (rules->isolated ? RULE_ISOLATED : 0) | (rules->mirror ? RULE_MIRROR : 0);
	next.has |= rules->ipv4_count || rules->ipv6_count ? RULE_IP : 0;
	for (u32 i = 0; i < PVIO_NAME_WORDS; i++)
		store_once(&now->name[i], rules->name[i]);
	store_once(&state_of(view, id)->is_mirror, rules->mirror);
	if (!next.word && !ruling->word)
		return;
	for (u32 i = 0; i < PVIO_VLANS / 64; i++)
		store_once(&now->trunk[i], rules->trunk[i]);
	for (u32 i = 0; i < PVIO_DOMAINS / 64; i++)
		store_once(&now->blocked[i], rules->blocked[i]);
	if ((next.has | ruling->has) & RULE_ALLOWED)
		index_allowed(view->sw, id % PVIO_PORTS, rules->allowed);
	/* A call that is under way may still go by a list that has been lifted. */
	if (next.has & RULE_ALLOWED)
		change_allowed(now->allowed, rules->allowed);
	if (next.has & RULE_IP) {
		change_prefixes(now->ipv4, &now->ipv4_count, rules->ipv4, rules->ipv4_count, 1);
		change_prefixes(now->ipv6, &now->ipv6_count, rules->ipv6, rules->ipv6_count, 4);
	}
	store_once(&now->frame_cost, rules->frame_cost);
	store_once(&now->byte_cost, rules->byte_cost);
	store_once(&now->max_addresses, rules->max_addresses);
	/* Pairs with the acquire in ruling_of(). */
	store_release(&ruling->word, next.word);
	/* Frames that the old limit delayed are due now, to be judged by the new one. */
	if (load_once(&state_of(view, id)->tx.due))
		store_once(&state_of(view, id)->tx.due, 1);
}

/* The VLANs whose tags it has sent while it had no VLAN setting. */
void fastio_port_tags(const struct pvio_view *view, u32 id, u64 out[PVIO_VLANS / 64])
{
	for (u32 i = 0; i < PVIO_VLANS / 64; i++)
		out[i] = load_once(&state_of(view, id)->tags[i]);
}
