// SPDX-License-Identifier: MIT
/* The VM. The attempt ends when either vCPU does anything but ask us to run a function. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "hostile.h"

#define LARGE_PAGE (2ul << 20)
#define KICK_EVERY_US 3000
#define CR0_PROTECTED_PAGED 0x80010033
#define CR4_PAE_PGE 0xa0
#define EFER_LONG_NX 0xd00
#define APIC_X2 0xc00

extern char __executable_start[], _end[];

uint64_t root_table[512] PAGE_ALIGNED, upper_table[512] PAGE_ALIGNED;
uint64_t window_directory[512] PAGE_ALIGNED, window_table[512] PAGE_ALIGNED;
static uint64_t directory[512] PAGE_ALIGNED, program_table[512] PAGE_ALIGNED;
static uint64_t stub_tables[3][512] PAGE_ALIGNED, fifth_level[512] PAGE_ALIGNED;
uint8_t stub_page[PAGE] PAGE_ALIGNED;
static uint8_t stacks[2][4 * PAGE] PAGE_ALIGNED;
uint64_t gdt[8] = { 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cf9b000000ffff,
		    0x00cff3000000ffff, 0x00affb000000ffff };

static int kvm, vm, vcpus[2];

static int call(int fd, unsigned long request, const void *argument)
{
	int result = ioctl(fd, request, argument);

	if (result < 0)
		err(1, "ioctl %lx", request);
	return result;
}

static void add_memory(uint64_t address, uint64_t size, volatile void *ours)
{
	static uint32_t slot;
	struct kvm_userspace_memory_region region = { slot++, 0, address, size, (uint64_t)ours };

	call(vm, KVM_SET_USER_MEMORY_REGION, &region);
}

uint64_t machine_cr3(void)
{
	return (uint64_t)(levels == 5 ? fifth_level : root_table);
}

static void build_stub(void)
{
	/* xor %eax, %eax; mov $1, %ecx. And mov %rdx, %rax; ret. */
	const uint8_t in[] = { 0x31, 0xc0, 0xb9, 1, 0, 0, 0, VMFUNC }, out[] = { 0x48, 0x89, 0xd0, 0xc3 };

	memset(stub_page, 0x90, PAGE);
	memcpy(stub_page + PVIO_STUB_IN - sizeof(in), in, sizeof(in));
	memcpy(stub_page + PVIO_STUB_OUT, out, sizeof(out));
	root_table[511] = (uint64_t)stub_tables[0] | TABLE;
	stub_tables[0][511] = (uint64_t)stub_tables[1] | TABLE;
	stub_tables[1][0] = (uint64_t)stub_tables[2] | TABLE;
	stub_tables[2][0] = (uint64_t)stub_page | LEAF | USER;
}

static void build_memory(void)
{
	uint64_t start = (uint64_t)__executable_start, end = ((uint64_t)_end + PAGE - 1) & -PAGE;

	if (start % LARGE_PAGE || end - start > LARGE_PAGE)
		errx(1, "this program must fit one page table");
	add_memory(start, end - start, __executable_start);
	add_memory((uint64_t)SLAB, PVIO_SLAB_SIZE, ports[EVIL].slab);
	add_memory(REPORT, sizeof(*report), report);
	fifth_level[0] = fifth_level[511] = (uint64_t)root_table | TABLE;
	root_table[0] = (uint64_t)upper_table | TABLE;
	upper_table[0] = (uint64_t)directory | TABLE;
	upper_table[WINDOW >> 30] = (uint64_t)window_directory | TABLE;
	window_directory[0] = (uint64_t)window_table | TABLE;
	directory[start / LARGE_PAGE] = (uint64_t)program_table | TABLE;
	for (uint64_t at = start; at < end; at += PAGE)
		program_table[at / PAGE % 512] = at | LEAF;
	for (uint64_t at = REPORT; at < (uint64_t)SLAB + PVIO_SLAB_SIZE; at += LARGE_PAGE)
		directory[at / LARGE_PAGE] = at | LEAF | LARGE;
}

static struct kvm_segment segment(uint16_t selector, uint8_t type, bool long_mode)
{
	return (struct kvm_segment){ .limit = ~0u, .selector = selector, .type = type, .present = 1,
				     .db = !long_mode, .s = 1, .l = long_mode, .g = 1 };
}

static struct { struct kvm_cpuid2 list; struct kvm_cpuid_entry2 room[128]; } cpuid = { .list.nent = 128 };

static struct kvm_cpuid_entry2 *leaf_7(void)
{
	struct kvm_cpuid_entry2 *leaf = cpuid.room;

	while (leaf->function != 7)
		leaf++;
	return leaf;
}

/* Leaf 7 of the CPUID that its vCPUs will get. It must be called first. */
struct kvm_cpuid_entry2 machine_features(void)
{
	kvm = open("/dev/kvm", O_RDWR);
	call(kvm, KVM_GET_SUPPORTED_CPUID, &cpuid);
	return *leaf_7();
}

static void add_vcpu(int index, const void *code, uint64_t cr3, bool long_mode)
{
	struct kvm_regs regs = { .rip = (uint64_t)code, .rflags = 2 | INTERRUPT_FLAG,
				 .rsp = (uint64_t)stacks[index] + sizeof(*stacks) - 8 };
	int fd = vcpus[index] = call(vm, KVM_CREATE_VCPU, (void *)(long)index);
	struct kvm_sregs sregs;

	leaf_7()->edx |= attempt->more_cpuid;
	call(fd, KVM_SET_CPUID2, &cpuid);
	call(fd, KVM_GET_SREGS, &sregs);
	sregs.cs = segment(long_mode ? KERNEL_CS : CS_32, 11, long_mode);
	sregs.ds = sregs.es = sregs.ss = segment(DATA_SEGMENT, 3, false);
	sregs.gdt = (struct kvm_dtable){ .base = (uint64_t)gdt, .limit = sizeof(gdt) - 1 };
	sregs.idt.limit = 0;
	sregs.cr0 = CR0_PROTECTED_PAGED;
	sregs.cr3 = cr3;
	sregs.cr4 = CR4_PAE_PGE | (levels == 5 && long_mode ? CR4_LA57 : 0);
	sregs.efer = long_mode ? EFER_LONG_NX : 0;
	sregs.apic_base |= APIC_X2;
	call(fd, KVM_SET_SREGS, &sregs);
	call(fd, KVM_SET_REGS, &regs);
	call(fd, KVM_SET_MP_STATE, &(struct kvm_mp_state){ KVM_MP_STATE_RUNNABLE });
}

static void *run(void *which)
{
	int fd = vcpus[(long)which];
	struct kvm_run *exit = mmap(0, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	cpu_set_t cpu;

	/* So that two vCPUs really run at once. */
	CPU_ZERO(&cpu);
	CPU_SET((long)which, &cpu);
	sched_setaffinity(0, sizeof(cpu), &cpu);
	for (;;) {
		if (ioctl(fd, KVM_RUN, 0)) {
			if (errno != EINTR || (attempt->on_kick && attempt->on_kick(fd)))
				break;
		} else if (exit->exit_reason == KVM_EXIT_IO) {
			((void (*)(void))(uint64_t)*(uint32_t *)((char *)exit + exit->io.data_offset))();
		} else {
			break;
		}
	}
	_exit(0);
}

static void start_second(void)
{
	pthread_t thread;

	pthread_create(&thread, 0, run, (void *)1);
}

/* With PAE paging, as after it has been switched off and on again. */
void machine_start_in_32_bits(const void *code, uint64_t cr3)
{
	add_vcpu(1, code, cr3, false);
	start_second();
}

/* As QEMU does, whatever the vCPU was doing. */
void machine_reset(int vcpu)
{
	struct kvm_sregs sregs;

	call(vcpu, KVM_GET_SREGS, &sregs);
	sregs.cr0 = 0x11;
	sregs.cr3 = sregs.cr4 = sregs.efer = 0;
	sregs.cs = segment(CS_32, 11, false);
	call(vcpu, KVM_SET_SREGS, &sregs);
	call(vcpu, KVM_SET_REGS, &(struct kvm_regs){ .rflags = 2 });
}

static void ignore(int signal)
{
	(void)signal;
}

void machine_run(void)
{
	struct itimerval kicks = { { 0, KICK_EVERY_US }, { 0, KICK_EVERY_US } };

	vm = call(kvm, KVM_CREATE_VM, 0);
	call(vm, KVM_CREATE_IRQCHIP, 0);
	build_memory();
	build_stub();
	add_vcpu(0, first_vcpu, machine_cr3(), true);
	if (attempt->second_vcpu) {
		add_vcpu(1, second_vcpu, machine_cr3(), true);
		start_second();
	}
	if (attempt->on_kick) {
		signal(SIGALRM, ignore);
		setitimer(ITIMER_REAL, &kicks, 0);
	}
	run(0);
}
