// SPDX-License-Identifier: MIT
/* The ways in which the workloads create and end processes. */
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define SELF "/bin/workload"

void await_child(pid_t child)
{
	int status;

	must(waitpid(child, &status, 0) > 0);
	if (status) {
		fprintf(stderr, "@failed workload: a child ended with wait status %#x\n", status);
		_exit(1);
	}
}

static pid_t start(void (*run)(void))
{
	pid_t child = fork();

	must(child >= 0);
	if (!child) {
		run();
		_exit(0);
	}
	return child;
}

static void nothing(void)
{
}

static void run_program(void)
{
	must(execl(SELF, SELF, "exit", NULL) == 0);
}

static void run_shell(void)
{
	must(execl("/bin/sh", "sh", "-c", SELF " exit", NULL) == 0);
}

/* Tables that a living process frees go through RCU. */
static void map_and_unmap(void)
{
	char *far = mmap((void *)((uintptr_t)1 << 44), 4096, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

	must(far != MAP_FAILED);
	*(volatile char *)far = 1;
	must(!munmap(far, 4096));
}

void fork_exit(void)
{
	await_child(start(nothing));
}

void fork_exec(void)
{
	await_child(start(run_program));
}

void fork_sh(void)
{
	await_child(start(run_shell));
}

static int gate[2];
static unsigned int turn;

static void wait_then_work(void)
{
	static void (*const jobs[])(void) = { nothing, run_program, map_and_unmap, run_shell };
	char byte;

	must(!close(gate[1]) && read(gate[0], &byte, 1) == 0);
	jobs[turn % COUNT_OF(jobs)]();
}

/* All children are alive at once, and then each does one of the jobs. */
void burst(unsigned int children, void (*at_peak)(void))
{
	must(!pipe(gate));
	for (turn = 0; turn < children; turn++)
		start(wait_then_work);
	if (at_peak)
		at_peak();
	must(!close(gate[0]) && !close(gate[1]));
	while (children--)
		await_child(-1);
}
