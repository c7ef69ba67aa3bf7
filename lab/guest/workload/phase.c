// SPDX-License-Identifier: MIT
/* Phases: markers that the emulator sees, and what the guest knew at the end of each. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <unistd.h>

#include "workload.h"

/* Selecting this key of QEMU's fw_cfg device shows in the same trace as the IOMMU's events. */
#define FW_CFG_PORT 0x510
#define MARKER_KEY 0x3f00

static const char *const levels[] = { "pgd", "user_pgd", "pud", "pmd", "pte" };

/* They are printed at the end, since the console's interrupts would be counted. */
static struct phase {
	const char *name;
	unsigned int operations;
	long pool[COUNT_OF(levels)], in_use, held_peak, xen_flushes;
} phases[128];
static size_t phase_count;

void write_file(const char *path, const char *text)
{
	int file = open(path, O_WRONLY);

	must(file >= 0 && write(file, text, strlen(text)) > 0 && !close(file));
}

/* Zero if there is no such file. */
long read_number(const char *path)
{
	int file = open(path, O_RDONLY);
	char text[24] = "";

	if (file >= 0)
		must(read(file, text, sizeof(text) - 1) > 0 && !close(file));
	return atol(text);
}

static long counter(const char *dir, const char *name)
{
	char path[96];

	snprintf(path, sizeof(path), PTCACHE "%s/%s", dir, name);
	return read_number(path);
}

void begin_phase(const char *name, unsigned int operations)
{
	must(phase_count < COUNT_OF(phases));
	phases[phase_count++] = (struct phase){ .name = name, .operations = operations };

	/* Only for now: children would inherit the I/O bitmap, at a cost. */
	must(!ioperm(FW_CFG_PORT, 2, 1));
	outw(MARKER_KEY, FW_CFG_PORT);
	/* A no-op that qemu/count.c knows. */
	__asm__ volatile(".byte 0x0f, 0x1f, 0x80; .ascii \"pvio\"");
	must(!ioperm(FW_CFG_PORT, 2, 0));
}

/* Completes the phase before this one. Call it with no child alive. */
void sample_pool(void)
{
	struct phase *last = &phases[phase_count - 2];

	for (size_t i = 0; i < COUNT_OF(levels); i++) {
		last->pool[i] = counter(levels[i], "pool") + counter(levels[i], "waiting") +
				counter(levels[i], "leaving");
		last->in_use += counter(levels[i], "in_use");
	}
	last->xen_flushes = counter("xen", "flushes");
	last->held_peak = counter(".", "held_peak");
	if (last->held_peak)
		write_file(PTCACHE "held_peak", "0");
}

void print_phases(void)
{
	for (const struct phase *it = phases; it < phases + phase_count; it++)
		printf("@phase {\"name\":\"%s\",\"operations\":%u,\"pool\":[%ld,%ld,%ld,%ld,%ld],"
		       "\"in_use\":%ld,\"held_peak\":%ld,\"xen_flushes\":%ld}\n",
		       it->name, it->operations, it->pool[0], it->pool[1], it->pool[2], it->pool[3],
		       it->pool[4], it->in_use, it->held_peak, it->xen_flushes);
}
