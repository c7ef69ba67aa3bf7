// SPDX-License-Identifier: MIT
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define PTCACHE "/sys/kernel/mm/xen_ptcache/"
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Ends the program, naming the step and errno, unless the step worked. */
#define must(step) ((step) ? (void)0 : fail(#step))
_Noreturn void fail(const char *step);

/* main.c */
void measure(const char *name, void (*run)(unsigned int), unsigned int operations);

/* backend.c */
void measure_backend(void);
void obey_backend(void);

/* disk.c */
int disk_open(const char *path);
void disk_write(int disk, off_t at, size_t size, int byte);
void disk_check(int disk, off_t at, size_t size, int byte);
void disk_stream(unsigned int chunks, void (*after_chunk)(void));

/* phase.c */
long read_number(const char *path);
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
int socket_on(const char *device);
long bytes_received_by_nic(void);
void tcp_stream(unsigned int chunks, void (*after_chunk)(void));
