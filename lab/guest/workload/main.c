// SPDX-License-Identifier: MIT
/*
 * The lab's workloads, in one small static program.
 *
 *   workload SET [dynamic]         measure all, quick, forks or io; dynamic switches the cache on under load
 *   workload backend|frontend      measure what a domU's I/O costs dom0; and that domU's side
 *   workload burst CHILDREN        one burst
 *   workload churn                 bursts, until /tmp/stop exists
 *   workload spread TABLES COMMAND run the command while holding that many more PTE tables
 *   workload hog                   take memory until it is killed
 *   workload exit                  nothing
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

#define OPERATIONS 200
#define WARM_UP 50
#define MIX_SECONDS 30
#define IDLE_SECONDS 20
#define SWITCH_ON_AT 6
#define MIX_WARM_AT 15

/* How many children each second of the mix has. */
static const unsigned int bursts[] = { 3, 12, 0, 0, 7 };

_Noreturn void fail(const char *step)
{
	fprintf(stderr, "@failed workload: %s: %m\n", step);
	_exit(1);
}

static void switch_on(void)
{
	write_file(PTCACHE "enabled", "1");
}

/* Lets RCU callbacks run in the phase that caused them. */
static void settle(void)
{
	usleep(100 * 1000);
}

void measure(const char *name, void (*run)(unsigned int), unsigned int operations)
{
	run(operations * WARM_UP / OPERATIONS);
	settle();
	begin_phase(name, operations);
	run(operations);
	settle();
	begin_phase("between", 0);
	sample_pool();
}

#define REPEATED(one) \
	static void one##_times(unsigned int times) { while (times--) one(); }

/* A chain of dependent loads and multiplications over a megabyte. */
static void compute(void)
{
	static volatile uint32_t cells[1 << 18];
	static uint32_t state = 1;

	for (unsigned int i = 0; i < 20000; i++)
		state = cells[state >> 14] += state * 2654435761u + i;
}

REPEATED(fork_exit)
REPEATED(fork_exec)
REPEATED(fork_sh)
REPEATED(compute)

static void tcp_alone(unsigned int chunks)
{
	tcp_stream(chunks, NULL);
}

static void tcp_while_forking(unsigned int chunks)
{
	tcp_stream(chunks, fork_exit);
}

static void disk_alone(unsigned int chunks)
{
	disk_stream(chunks, NULL);
}

static void disk_while_forking(unsigned int chunks)
{
	disk_stream(chunks, fork_exit);
}

/* One phase for each second of guest time. Addresses are random here, as on a real host. */
static void timeline(bool dynamic)
{
	struct timespec next;

	write_file("/proc/sys/kernel/randomize_va_space", "2");
	must(!clock_gettime(CLOCK_MONOTONIC, &next));
	for (unsigned int second = 0; second < MIX_SECONDS + IDLE_SECONDS; second++) {
		bool mix = second < MIX_SECONDS;
		unsigned int children = mix ? bursts[second % COUNT_OF(bursts)] : 0;

		begin_phase(!mix ? "idle" : second < MIX_WARM_AT ? "warming" : "bursty", children);
		burst(children, dynamic && second == SWITCH_ON_AT ? switch_on : NULL);
		next.tv_sec++;
		must(!clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL));
		begin_phase("sample", 0);
		sample_pool();
	}
	begin_phase("between", 0);
	write_file("/proc/sys/kernel/randomize_va_space", "0");
}

static void measure_set(const char *set, bool dynamic)
{
	bool all = !strcmp(set, "all");

	if (all)
		timeline(dynamic);
	else
		burst(WARM_UP / 10, dynamic ? switch_on : NULL);
	measure("fork+exit", fork_exit_times, OPERATIONS);
	if (all || !strcmp(set, "forks")) {
		measure("fork+exec", fork_exec_times, OPERATIONS);
		measure("fork+sh", fork_sh_times, OPERATIONS);
	}
	if (all)
		measure("compute", compute_times, OPERATIONS);
	if (all || !strcmp(set, "io")) {
		measure("tcp", tcp_alone, 2 * OPERATIONS);
		measure("tcp+fork", tcp_while_forking, OPERATIONS);
	}
	if (!strcmp(set, "io")) {
		measure("disk", disk_alone, OPERATIONS);
		measure("disk+fork", disk_while_forking, OPERATIONS);
	}
}

static void spread(size_t tables, const char *command)
{
	const size_t covered = 2 << 20;
	volatile char *memory = mmap(NULL, tables * covered, PROT_READ,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	must(memory != MAP_FAILED);
	/* Reading maps the zero page, so the tables are all that it costs. */
	for (size_t i = 0; i < tables; i++)
		must(memory[i * covered] == 0);
	must(system(command) == 0);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	bool dynamic = argc > 2 && !strcmp(argv[2], "dynamic");

	if (!strcmp(mode, "all") || !strcmp(mode, "quick") || !strcmp(mode, "forks") || !strcmp(mode, "io")) {
		begin_phase("between", 0);
		measure_set(mode, dynamic);
		print_phases();
	} else if (!strcmp(mode, "backend")) {
		begin_phase("between", 0);
		measure_backend();
		print_phases();
	} else if (!strcmp(mode, "frontend")) {
		obey_backend();
	} else if (!strcmp(mode, "burst") && argc == 3) {
		burst((unsigned int)atoi(argv[2]), NULL);
	} else if (!strcmp(mode, "churn")) {
		unsigned int round = 0;

		while (access("/tmp/stop", F_OK))
			burst(1 + round++ % 6, NULL);
	} else if (!strcmp(mode, "spread") && argc == 4) {
		spread((size_t)atoi(argv[2]), argv[3]);
	} else if (!strcmp(mode, "hog")) {
		while (mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED)
			;
	} else {
		must(!strcmp(mode, "exit"));
	}
	return 0;
}
