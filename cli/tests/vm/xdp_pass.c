// SPDX-License-Identifier: MIT
/* Attaches an XDP program that passes every frame to an interface's driver, says so, and stays. */
#include <linux/bpf.h>
#include <linux/if_link.h>
#include <net/if.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static const struct bpf_insn code[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0, .imm = XDP_PASS },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	static union bpf_attr load, link;
	long program;

	load.prog_type = BPF_PROG_TYPE_XDP;
	load.insns = (uintptr_t)code;
	load.insn_cnt = sizeof(code) / sizeof(*code);
	load.license = (uintptr_t)"MIT";
	program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	if (program < 0) {
		perror("cannot load");
		return 1;
	}
	link.link_create.prog_fd = (uint32_t)program;
	link.link_create.target_ifindex = argc > 1 ? if_nametoindex(argv[1]) : 0;
	link.link_create.attach_type = BPF_XDP;
	link.link_create.flags = XDP_FLAGS_DRV_MODE;
	if (syscall(SYS_bpf, BPF_LINK_CREATE, &link, sizeof(link)) < 0) {
		perror("refused");
		return 1;
	}
	fputs("attached\n", stderr);
	return pause();
}
