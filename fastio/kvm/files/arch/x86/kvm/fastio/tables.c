// SPDX-License-Identifier: GPL-2.0-only
/*
 * The guest's page tables. Every table that a root leads to is a private,
 * read-only copy, so QEMU's writes, which bypass the EPT, change nothing that the
 * CPU walks. The guest's own writes are emulated on its own page, and we then
 * copy the entry across.
 *
 * What makes an entry safe depends only on its level, so a table may be shared
 * freely within a level, and a stale TLB entry is as safe as it was when new.
 */
#include "fastio.h"

#include <linux/moduleparam.h>

#include "mmu.h"
#include "x86.h"

#define ROOT_LEVEL 4
#define ENTRIES 512
#define MARKS (_PAGE_ACCESSED | _PAGE_DIRTY)

static unsigned int fastio_max_tables = 16384;
module_param(fastio_max_tables, uint, 0644);
MODULE_PARM_DESC(fastio_max_tables, "The most page tables of one gated VM to keep copies of");

static const char *table_get(struct fastio_guest *guest, gfn_t gfn, int level,
			     struct fastio_page **found);
static void table_put(struct fastio_guest *guest, struct fastio_page *table);

static bool is_leaf(u64 entry, int level)
{
	return level == PG_LEVEL_4K || (level < ROOT_LEVEL && (entry & _PAGE_PSE));
}

static bool is_our_slot(const struct fastio_page *table, int index)
{
	return table->level == ROOT_LEVEL && index == FASTIO_ROOT_SLOT;
}

/* Checks an entry that is to replace old, and takes hold of the table that it leads to. */
static const char *admit(struct fastio_guest *guest, struct fastio_page *table, int index,
			 u64 *entry, u64 old)
{
	struct fastio_page *child;
	unsigned long frames;

	if (is_our_slot(table, index)) {
		if ((*entry & _PAGE_PRESENT) && *entry != fastio_view_slot(guest))
			return guarded(GUARD_TABLES) ? "it mapped the gate's own addresses" : NULL;
		*entry = fastio_view_slot(guest);
		return NULL;
	}
	if (!(*entry & _PAGE_PRESENT))
		return NULL;
	/* Privileged memory is aligned, so a large page is wholly in it or wholly outside. */
	if (fastio_is_privileged(guest, fastio_frame_of(*entry)))
		return guarded(GUARD_TABLES) ? "it mapped privileged memory" : NULL;
	if (!is_leaf(*entry, table->level))
		return table_get(guest, fastio_frame_of(*entry), table->level - 1, &child);

	frames = KVM_PAGES_PER_HPAGE(table->level);
	if ((*entry & _PAGE_NX) || !((*entry ^ old) & ~(MARKS | _PAGE_RW)))
		return NULL;
	if (!(*entry & _PAGE_USER))
		guest->code_changes++;
	fastio_code_recheck(guest, round_down(fastio_frame_of(*entry), frames), frames);
	return NULL;
}

/* Undoes admit(). */
static void dismiss(struct fastio_guest *guest, struct fastio_page *table, int index, u64 entry)
{
	if ((entry & _PAGE_PRESENT) && !is_leaf(entry, table->level) &&
	    !is_our_slot(table, index) && !fastio_is_privileged(guest, fastio_frame_of(entry)))
		table_put(guest, fastio_page_find(guest, fastio_frame_of(entry)));
}

/* The first present entry from that one on, or ENTRIES. Most tables are nearly empty. */
static int next_present(const u64 *copy, int index)
{
	for (; index < ENTRIES; index++) {
		for (const u64 *at = copy + index; !(index % 8); at += 8, index += 8) {
			if (index == ENTRIES)
				return index;
			if ((at[0] | at[1] | at[2] | at[3] | at[4] | at[5] | at[6] | at[7]) &
			    _PAGE_PRESENT)
				break;
		}
		if (copy[index] & _PAGE_PRESENT)
			break;
	}
	return index;
}

/* Only its first entries have been admitted. */
static void table_free(struct fastio_guest *guest, struct fastio_page *table, int entries)
{
	u64 *copy = table->copy;

	if (table->level > PG_LEVEL_4K)
		for (int i = next_present(copy, 0); i < entries; i = next_present(copy, i + 1))
			dismiss(guest, table, i, copy[i]);
	fastio_page_forget(guest, table);
	cond_resched();
}

static void table_put(struct fastio_guest *guest, struct fastio_page *table)
{
	if (!--table->users)
		table_free(guest, table, ENTRIES);
}

/* It recurses, through admit(), once for each level. */
static const char *table_get(struct fastio_guest *guest, gfn_t gfn, int level,
			     struct fastio_page **found)
{
	struct fastio_page *table = fastio_page_find(guest, gfn);
	const char *why;
	u64 *copy;

	if (table && table->kind == PAGE_TABLE) {
		if (table->level != level)
			return "it used one page as a table at two levels";
		list_del_init(&table->link);
		goto take;
	}
	if (fastio_counter(guest, tables_held) >= READ_ONCE(fastio_max_tables))
		return "it has too many page tables; raise kvm.fastio_max_tables";
	if (table)
		fastio_page_forget(guest, table);
	else
		fastio_page_unmap(guest, gfn);
	table = fastio_page_add(guest, gfn, PAGE_TABLE);
	if (!table)
		return FASTIO_NO_MEMORY;
	table->level = level;
	copy = table->copy;
	if (kvm_read_guest_page(guest->kvm, gfn, copy, 0, PAGE_SIZE)) {
		table_free(guest, table, 0);
		return "it has a page table outside its memory";
	}
	if (level == ROOT_LEVEL && !(copy[FASTIO_ROOT_SLOT] & _PAGE_PRESENT))
		copy[FASTIO_ROOT_SLOT] = fastio_view_slot(guest);
	for (int i = next_present(copy, 0); i < ENTRIES; i = next_present(copy, i + 1)) {
		why = admit(guest, table, i, &copy[i], 0);
		if (why) {
			table_free(guest, table, i);
			return why;
		}
	}
	if (guarded(GUARD_COPIES))
		fastio_page_map_early(guest, table);
	cond_resched();
take:
	table->users++;
	*found = table;
	return NULL;
}

/* We cannot know that a process has gone, so what looks wrong may be a page that it once had. */
void fastio_drop_idle_roots(struct fastio_guest *guest)
{
	struct fastio_page *root, *next;

	list_for_each_entry_safe(root, next, &guest->idle_roots, link)
		table_free(guest, root, ENTRIES);
}

const char *fastio_root_get(struct fastio_guest *guest, gfn_t gfn, struct fastio_page **root)
{
	if (!table_get(guest, gfn, ROOT_LEVEL, root))
		return NULL;
	fastio_drop_idle_roots(guest);
	return table_get(guest, gfn, ROOT_LEVEL, root);
}

/*
 * A root is kept for its process's next turn. But one that is being taken apart
 * must go: a device may fill its page next, and the guest would read our copy.
 */
void fastio_root_put(struct fastio_guest *guest, struct fastio_page *root)
{
	if (root->dying || root->users > 1) {
		table_put(guest, root);
	} else {
		root->users = 0;
		list_add_tail(&root->link, &guest->idle_roots);
	}
}

static const char *copy_entry(struct fastio_guest *guest, struct fastio_page *table, gpa_t gpa)
{
	int index = offset_in_page(gpa) / sizeof(u64);
	u64 *copy = table->copy, old = copy[index], entry;
	unsigned long hva = gfn_to_hva_prot(guest->kvm, table->gfn, NULL);
	const char *why;

	if (kvm_is_error_hva(hva) || get_user(entry, (u64 __user *)hva + index))
		return "it has a page table outside its memory";
	why = admit(guest, table, index, &entry, old);
	if (why)
		return why;
	WRITE_ONCE(copy[index], entry);
	table->dying |= !!(old & ~entry & _PAGE_PRESENT);
	dismiss(guest, table, index, old);
	return NULL;
}

/* The guest's own entry at that address may have changed. */
const char *fastio_table_sync(struct fastio_guest *guest, struct fastio_page *table, gpa_t gpa)
{
	if (!table->users) {
		table_free(guest, table, ENTRIES);
		return NULL;
	}
	if (!copy_entry(guest, table, gpa))
		return NULL;
	fastio_drop_idle_roots(guest);
	table = fastio_page_find(guest, gpa_to_gfn(gpa));
	return table ? copy_entry(guest, table, gpa) : NULL;
}

/* Sets bits in the guest's own entry, if that is otherwise as our copy has it. */
static const char *set_own_bits(struct fastio_guest *guest, gpa_t gpa, u64 entry, u64 bits)
{
	unsigned long hva = gfn_to_hva(guest->kvm, gpa_to_gfn(gpa));
	u64 __user *own = (u64 __user *)hva + offset_in_page(gpa) / sizeof(u64);
	u64 old;

	if (kvm_is_error_hva(hva))
		return "it has a page table in read-only memory";
	if (get_user(old, own))
		return "it has a page table outside its memory";
	if (!(old & _PAGE_PRESENT) || ((old ^ entry) & ~MARKS) || !(bits & ~old))
		return NULL;
	if (__try_cmpxchg_user(own, &old, old | bits, fault) < 0)
		return "it has a page table outside its memory";
	mark_page_dirty(guest->kvm, gpa_to_gfn(gpa));
	return NULL;
}

static u64 copied_entry(const struct fastio_page *table, gpa_t gpa)
{
	return ((u64 *)table->copy)[offset_in_page(gpa) / sizeof(u64)];
}

/* The CPU wanted to set the entry's accessed bit, or else its dirty bit. */
const char *fastio_table_mark(struct fastio_guest *guest, struct fastio_page *table, gpa_t gpa)
{
	u64 entry = copied_entry(table, gpa), bit = _PAGE_ACCESSED;

	/* If the entry has changed since the fault, the CPU will look again. */
	if (entry & _PAGE_ACCESSED)
		bit = is_leaf(entry, table->level) && (entry & _PAGE_RW) ? _PAGE_DIRTY : 0;
	return set_own_bits(guest, gpa, entry, bit) ?: fastio_table_sync(guest, table, gpa);
}

/* Before the emulator reads the guest's own entry. Bochs marks our copy without an exit. */
const char *fastio_table_keep_marks(struct fastio_guest *guest, struct fastio_page *table,
				    gpa_t gpa)
{
	u64 entry = copied_entry(table, gpa);

	return entry & MARKS ? set_own_bits(guest, gpa, entry, entry & MARKS) : NULL;
}
