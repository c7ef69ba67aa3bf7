// SPDX-License-Identifier: MIT
/* What we use of version 4 of QEMU's plugin interface. Debian 12 ships no header for it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define UNUSED __attribute__((unused))

struct qemu_plugin_tb;
struct qemu_plugin_insn;

enum callback_flags { NO_REGS };

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv);

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
					   void (*callback)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *insn,
					    void (*callback)(unsigned int, void *),
					    enum callback_flags flags, void *data);

size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *block, size_t index);
size_t qemu_plugin_insn_data(const struct qemu_plugin_insn *insn, void *to, size_t room);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *insn);
