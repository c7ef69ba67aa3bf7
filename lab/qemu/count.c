// SPDX-License-Identifier: MIT
/*
 * A QEMU plugin that counts instructions by function, for vCPUs that take turns in one thread.
 *
 * in=FILE has a line for each function, by address: the address in hex, and 1
 * if it is to be measured together with all that it calls, or else 0. That needs one vCPU.
 * out=FILE gets, at each marker that the guest runs, a line "INDEX OWN
 * INCLUSIVE CALLS" for each function that ran since the last, and then "-".
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

/* Xen resets its stack instead of returning, so only Linux's calls are paired. */
#define LINUX_TEXT 0xffffffff80000000u
#define NESTING_MAX 16

struct function {
	uint64_t address, own, inclusive, calls;
	int measured;
};

/* A call in progress of a measured function. */
struct frame {
	struct function *function;
	uint64_t start, inner;
	long depth;
};

int qemu_plugin_version = 4;

/* As in guest/workload/phase.c. */
static const uint8_t marker[] = { 0x0f, 0x1f, 0x80, 'p', 'v', 'i', 'o' };

static struct function *functions;
static size_t function_count;
static struct frame frames[NESTING_MAX];
static size_t nesting;
static uint64_t total;
static long depth;
static FILE *out;

static struct function *function_at(uint64_t address)
{
	size_t low = 0, high = function_count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		*(functions[middle].address <= address ? &low : &high) = middle;
	}
	return &functions[low];
}

/* The inline counters of QEMU 10.0 crash it on a second vCPU. */
static void on_instruction(unsigned int vcpu UNUSED, void *function)
{
	((struct function *)function)->own++;
	total++;
}

static void on_entry(unsigned int vcpu UNUSED, void *data)
{
	struct function *function = data;

	function->calls++;
	if (function->measured && nesting < NESTING_MAX)
		frames[nesting++] = (struct frame){ function, total, 0, depth };
}

static void on_call(unsigned int vcpu UNUSED, void *data UNUSED)
{
	depth++;
}

/* One return ends several frames if one function jumped to the next. */
static void on_return(unsigned int vcpu UNUSED, void *data UNUSED)
{
	while (nesting && frames[nesting - 1].depth >= depth) {
		const struct frame *done = &frames[--nesting];

		done->function->inclusive += total - done->start - done->inner;
		if (nesting)
			frames[nesting - 1].inner += total - done->start;
	}
	depth--;
}

static void on_marker(unsigned int vcpu UNUSED, void *data UNUSED)
{
	for (size_t i = 0; i < function_count; i++) {
		struct function *it = &functions[i];

		if (it->own)
			fprintf(out, "%zu %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", i, it->own,
				it->inclusive, it->calls);
		it->own = it->inclusive = it->calls = 0;
	}
	fputs("-\n", out);
	fflush(out);
	nesting = 0;
}

static bool is_call(const uint8_t *code, size_t size)
{
	/* Skips REX, and the CS and address-size prefixes that patching pads with. */
	while (size > 1 && ((*code & 0xf0) == 0x40 || *code == 0x2e || *code == 0x67))
		code++, size--;
	return code[0] == 0xe8 || (size > 1 && code[0] == 0xff && (code[1] & 0x38) == 0x10);
}

static void on_translation(uint64_t id UNUSED, struct qemu_plugin_tb *block)
{
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);
		uint64_t address = qemu_plugin_insn_vaddr(insn);
		uint8_t code[16];
		size_t size = qemu_plugin_insn_data(insn, code, sizeof(code));
		struct function *function = function_at(address);

		if (address == function->address)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_entry, NO_REGS, function);
		if (address >= LINUX_TEXT && size && is_call(code, size))
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_call, NO_REGS, NULL);
		if (address >= LINUX_TEXT && size == 1 && code[0] == 0xc3)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_return, NO_REGS, NULL);
		if (size == sizeof(marker) && !memcmp(code, marker, size))
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_marker, NO_REGS, NULL);
		qemu_plugin_register_vcpu_insn_exec_cb(insn, on_instruction, NO_REGS, function);
	}
}

static bool read_functions(FILE *in)
{
	struct function next = { 0 };
	size_t room = 0;

	while (fscanf(in, "%" SCNx64 " %d", &next.address, &next.measured) == 2) {
		if (function_count == room) {
			room = 2 * room + 1024;
			functions = realloc(functions, room * sizeof(next));
			if (!functions)
				return false;
		}
		functions[function_count++] = next;
	}
	return !fclose(in) && function_count;
}

int qemu_plugin_install(uint64_t id, const void *info UNUSED, int argc, char **argv)
{
	FILE *in = NULL;

	for (int i = 0; i < argc; i++) {
		if (!strncmp(argv[i], "in=", 3))
			in = fopen(argv[i] + 3, "r");
		if (!strncmp(argv[i], "out=", 4))
			out = fopen(argv[i] + 4, "w");
	}
	if (!in || !out || !read_functions(in))
		return -1;
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
	return 0;
}
