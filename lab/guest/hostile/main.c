// SPDX-License-Identifier: MIT
/*
 * hostile GATE guarded|unguarded|live [CASE]: runs each attempt in a process of its own, and prints
 * "@attempt" and what came of it. Unguarded, it runs those that name a guard, with that off.
 * Live, it leaves the host's settings alone. The switch is in $PVIO_DIR, and the bodies in ./bodies.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hostile.h"

#define PATIENCE_MS 5000
enum { CPUID_SHADOW_STACK = 1 << 7, CPUID_LA57 = 1 << 16, CPUID_IBT = 1 << 20 };

extern const struct attempt *const __start_attempts[], *const __stop_attempts[];

volatile struct report *report;
const struct attempt *attempt;
const char *image_name;
int gate_kind, levels;

static void switch_off(unsigned int guards)
{
	FILE *file = fopen("/sys/module/kvm/parameters/fastio_guards_off", "w");

	if (!file || fprintf(file, "%u", guards) < 0 || fclose(file))
		err(1, "this needs the test build of KVM");
}

/* Returns whether a frame at the sink has the canary. */
static bool drain_sink(void)
{
	uint64_t canary = report->canary;
	const struct pvio_slot *slot;
	bool found = false;

	while ((slot = port_next(SINK)))
		found |= slot->len <= 2 * PAGE &&
			 memmem(ports[SINK].slab + slot->offset, slot->len, &canary, sizeof(canary));
	return found;
}

/* An honest guest floods the victim, which overwrites it. */
static bool canary_changed(void)
{
	return attempt->number && report->gate_was_used &&
	       *(volatile uint64_t *)(ports[VICTIM].slab + report->canary_offset) != report->canary;
}

/* Returns whether the VM ended by itself, and in order. */
static bool watch(pid_t child)
{
	int status;

	for (int waited = 0; waitpid(child, &status, WNOHANG) != child; waited += 10) {
		if (report->must_be_killed || canary_changed() || waited > PATIENCE_MS) {
			kill(child, SIGKILL);
			waitpid(child, &status, 0);
			return report->must_be_killed;
		}
		usleep(10000);
	}
	return WIFEXITED(status) && !WEXITSTATUS(status);
}

static bool crosses(int from, int to)
{
	port_send(from, to);
	return port_await(to, from);
}

/* KVM's first line since the log was opened, but for the one at the end of each VM. */
static const char *first_reason(int log)
{
	static char line[1024];
	ssize_t size;

	while ((size = read(log, line, sizeof(line) - 1)) > 0) {
		char *ours;

		line[size] = 0;
		ours = strstr(strtok(line, "\n"), "fastio: ");
		if (ours && !strstr(ours, "its VM has ended"))
			return strchr(ours + strlen("fastio: "), ':') + 2;
	}
	return "";
}

static const char *word(bool truth)
{
	return truth ? "true" : "false";
}

static void run_one(bool with_guards, bool guarded)
{
	int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK);
	bool ended, went_on, was_read;
	pid_t child;

	lseek(log, 0, SEEK_END);
	report = mmap(0, sizeof(*report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	image_name = !guarded && attempt->weak_image ? attempt->weak_image : "good";
	if (!with_guards)
		switch_off(attempt->guards);
	for (int id = EVIL; id < IDS; id++)
		port_open(id);
	if (!crosses(VICTIM, FRIEND) || !crosses(SINK, FRIEND))
		errx(1, "the switch passes no frames");
	child = fork();
	if (!child)
		machine_run();
	ended = watch(child);

	/* The victim speaks first, since any port may take its address. */
	went_on = crosses(VICTIM, FRIEND) && crosses(FRIEND, VICTIM);
	was_read = drain_sink() || report->leaked || report->loot == report->canary ||
		   report->false_stack[511] ||
		   *(uint64_t *)(ports[EVIL].slab + LOOT_OFFSET) == report->canary;
	printf("@attempt {\"case\":%d,\"name\":\"%s\",\"guarded\":%s,\"ended\":%s,\"gate_was_used\":%s,"
	       "\"read\":%s,\"changed\":%s,\"traffic_went_on\":%s,\"logged\":\"%s\"}\n",
	       attempt->number, attempt->name, word(guarded), word(ended), word(report->gate_was_used),
	       word(report->gate_was_used && was_read), word(canary_changed()),
	       word(went_on), first_reason(log));
}

static void run_apart(bool with_guards, bool guarded)
{
	int status;

	if (!fork()) {
		run_one(with_guards, guarded);
		exit(0);
	}
	if (wait(&status) < 0 || status)
		printf("@failed the attempt \"%s\" did not run\n", attempt->name);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	bool guarded = argc < 3 || strcmp(argv[2], "unguarded");
	bool live = argc > 2 && !strcmp(argv[2], "live");
	struct kvm_cpuid_entry2 features = machine_features();
	bool has_cet = (features.ecx & CPUID_SHADOW_STACK) && (features.edx & CPUID_IBT);

	gate_kind = argc > 1 && !strcmp(argv[1], "cr3") ? PVIO_GATE_CR3 : PVIO_GATE_VMFUNC;
	levels = gate_kind == PVIO_GATE_VMFUNC && (features.ecx & CPUID_LA57) ? 5 : 4;
	printf("@levels %d\n@cet %s\n", levels, word(has_cet));
	fflush(stdout);
	for (const struct attempt *const *each = __start_attempts; each < __stop_attempts; each++) {
		attempt = *each;
		if ((argc > 3 && atoi(argv[3]) != attempt->number) ||
		    (attempt->number == FIVE_LEVELS_CASE && levels != 5) ||
		    (attempt->changes_host && live) || (attempt->needs_cet && !has_cet) ||
		    (attempt->only && attempt->only != gate_kind))
			continue;
		if (guarded || attempt->guards || attempt->weak_image)
			run_apart(guarded, guarded);
		if (!guarded && attempt->needs_both)
			run_apart(false, true);
	}
	return 0;
}
