// SPDX-License-Identifier: GPL-2.0-only
/* Where instructions start, and which ones KVM's emulator gets right. Safety rests on neither. */
#include "fastio.h"

#include "inat.c"
#include "insn.c"
#include "opcode.h"

/* How far before a match the sweeps start. Decoding falls into step within a few instructions. */
#define RUN_UP 128
/* Nearer than this, bytes that look like data make a sweep doubtful. */
#define NEAR 24

static bool ends_flow(const struct insn *insn)
{
	u8 opcode = insn->opcode.bytes[0], group = X86_MODRM_REG(insn->modrm.value);

	return opcode == 0xc3 || opcode == 0xc2 || opcode == 0xe9 || opcode == 0xeb ||
	       opcode == 0xcf || (opcode == 0xff && (group == 4 || group == 5));
}

/*
 * Decodes from at, and returns the start of the instruction that holds offset, or
 * a negative number. With straight, it gives up where the flow cannot go on.
 */
static int sweep(const u8 *page, int at, int offset, enum insn_mode mode, bool straight)
{
	/* So that an instruction which goes on in the next page is still found. */
	u8 bytes[MAX_INSN_SIZE];
	struct insn insn;

	while (at < offset) {
		memcpy_and_pad(bytes, sizeof(bytes), page + at, PAGE_SIZE - at, 0);
		if (insn_decode(&insn, bytes, sizeof(bytes), mode))
			return -EILSEQ;
		if (at + insn.length > offset)
			break;
		if (straight ? ends_flow(&insn) : !bytes[0] && offset - at < NEAR)
			return -EDOM;
		at += insn.length;
	}
	return at;
}

/*
 * The start of the instruction that holds that offset, or -1. It is known if the
 * flow leads straight there from known_start. Otherwise, one of any 15 bytes in a
 * row starts an instruction, so it is known if the sweeps from all of them agree.
 */
int fastio_find_start(const u8 *page, int offset, int known_start, bool long_mode)
{
	enum insn_mode mode = long_mode ? INSN_MODE_64 : INSN_MODE_32;
	int first = max(offset - RUN_UP, 0), start = -1;

	if (known_start >= 0 && known_start <= offset)
		start = sweep(page, known_start, offset, mode, true);
	if (start >= 0 || first + MAX_INSN_SIZE > offset)
		return max(start, -1);

	start = -1;
	for (int at = first; at < first + MAX_INSN_SIZE; at++) {
		int found = sweep(page, at, offset, mode, false);

		if (found == -EILSEQ)
			continue;
		if (found < 0 || (start >= 0 && found != start))
			return -1;
		start = found;
	}
	return start;
}

/* Plain integer instructions only: the emulator takes a VEX prefix for an invalid opcode. */
bool fastio_can_emulate(const u8 *bytes, int size, bool *loads_cr3)
{
	*loads_cr3 = false;
	for (; size >= OPCODE_SIZE; bytes++, size--) {
		if (inat_is_legacy_prefix(inat_get_opcode_attribute(*bytes)) ||
		    (*bytes & 0xf0) == 0x40)
			continue;
		switch (*bytes) {
		case OPCODE_ESCAPE:
			break;
		case 0x62: case 0x9b: case 0xc4: case 0xc5: case 0xcc ... 0xcf: case 0xd4 ... 0xdf:
		case 0xf1:
			return false;
		case 0xc6: case 0xc7:
			/* Not xabort and xbegin. */
			return !X86_MODRM_REG(bytes[1]);
		default:
			return true;
		}
		*loads_cr3 = opcode_ends(OPCODE_MOV_TO_CR3, bytes + 1);
		switch (bytes[1]) {
		case 0x1f ... 0x23: case 0x40 ... 0x4f: case 0x80 ... 0x9f: case 0xaf:
		case 0xb6: case 0xb7: case 0xbe: case 0xbf:
			return true;
		default:
			return false;
		}
	}
	return false;
}

/* Leaves it as it is, unless the instruction is one of those that have a shortcut. */
void fastio_decode_shortcut(const u8 *bytes, int size, struct fastio_shortcut *it)
{
	struct insn insn;
	u8 rex, reg, rm;

	if (!size || insn_decode(&insn, bytes, size, INSN_MODE_64) || insn.vex_prefix.nbytes ||
	    insn.rex_prefix.nbytes > 1)
		return;
	/* Linux on one CPU turns LOCK into DS. */
	if (insn.prefixes.nbytes > 1 || (insn.prefixes.nbytes && *bytes != 0xf0 && *bytes != 0x3e))
		return;
	rex = insn.rex_prefix.bytes[0];
	reg = X86_MODRM_REG(insn.modrm.value) | (X86_REX_R(rex) ? 8 : 0);
	rm = X86_MODRM_RM(insn.modrm.value) | (X86_REX_B(rex) ? 8 : 0);
	it->base = insn.sib.nbytes || insn.displacement.nbytes ? -1 : rm;
	it->length = insn.length;
	it->reg = reg;
	it->constant = insn.immediate.value;
	if (insn.opcode.value == 0x220f && reg == 3 && !insn.prefixes.nbytes) {
		it->reg = rm;
		it->operation = SHORTCUT_LOAD_CR3;
	} else if (X86_REX_W(rex) && X86_MODRM_MOD(insn.modrm.value) != 3) {
		it->operation = insn.opcode.value == 0x89	 ? SHORTCUT_STORE :
				insn.opcode.value == 0xc7	 ? SHORTCUT_STORE_CONSTANT :
				insn.opcode.value == 0x87	 ? SHORTCUT_EXCHANGE :
				insn.opcode.value == 0xb10f	 ? SHORTCUT_COMPARE_EXCHANGE :
								   SHORTCUT_NONE;
	}
}
