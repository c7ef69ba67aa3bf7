// SPDX-License-Identifier: MIT
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define PTCACHE "/sys/kernel/mm/xen_ptcache/"
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Ends the program, naming the step and errno, unless the step worked. */
#define must(step) ((step) ? (void)0 : fail(#step))
_Noreturn void fail(const char *step);

/* phase.c */
void write_file(const char *path, const char *text);
void begin_phase(const char *name, unsigned int operations);
void sample_pool(void);
void print_phases(void);

/* processes.c */
void await_child(pid_t child);
void fork_exit(void);
void fork_exec(void);
void fork_sh(void);
void burst(unsigned int children, void (*at_peak)(void));

/* tcp.c */
void tcp_stream(unsigned int chunks, void (*after_chunk)(void));
