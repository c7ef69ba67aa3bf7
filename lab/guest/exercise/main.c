// SPDX-License-Identifier: MIT
/*
 * exercise send|receive pvio|polled|late|packet|udp NAME COUNT WINDOW
 * exercise agent pvio|packet NAME NUMBER
 * exercise loop NAME COUNT
 * exercise forkwait|compute COUNT
 * exercise hog THREAD
 * exercise hang REGISTERS
 * exercise code
 */
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "exercise.h"

/* Of processes that share the frames of a socket run. */
#define PAIRS 8

bool is_sender, polls, starts_late;
int pair;
uint32_t frame_size = FRAME;

static void await_child(void)
{
	int status;

	if (wait(&status) < 0 || status)
		errx(1, "a child failed");
}

static void forkwait(uint32_t count)
{
	while (count--) {
		if (!fork())
			_exit(0);
		await_child();
	}
}

/* Integer work over 64 KiB, with no system call. */
static void compute(uint32_t count)
{
	static volatile uint32_t table[16384];

	for (uint32_t state = 1; count--;)
		for (int i = 0; i < 100000; i++) {
			state = state * 1664525 + 1013904223;
			table[state >> 18] += state;
		}
}

static void set_priority(pid_t thread, int priority)
{
	if (sched_setscheduler(thread, priority ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){ priority }))
		err(1, "priority");
}

/* Takes the CPU from all but that thread, again and again, for 4 ms at a time. */
static void hog(uint32_t thread)
{
	set_priority((pid_t)thread, 2);
	set_priority(0, 1);
	for (useconds_t i = 0; i < 30; i++) {
		usleep(2000 + 37 * i);
		for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 250;)
			;
	}
	set_priority((pid_t)thread, 0);
}

/* Stops an e1000's transmitter, by clearing TCTL. */
static void hang(const char *path)
{
	volatile uint32_t *registers = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);

	if (registers == MAP_FAILED)
		err(1, "%s", path);
	registers[0x400 / sizeof(*registers)] = 0;
}

static void move_frames(const char *way, const char *name, uint32_t count, uint32_t window)
{
	polls = !strcmp(way, "polled");
	starts_late = !strcmp(way, "late");
	if (strcmp(way, "udp")) {
		run_frames(strcmp(way, "packet") ? &pvio_rings : &packet_rings, name, count, window);
		return;
	}
	for (pair = 0; pair < PAIRS; pair++)
		if (!fork()) {
			run_frames(&udp_socket, name, count / PAIRS, window / PAIRS);
			_exit(0);
		}
	for (int i = 0; i < PAIRS; i++)
		await_child();
}

int main(int argc, char **argv)
{
	setvbuf(stdout, 0, _IOLBF, 0);
	is_sender = argc == 6 && !strcmp(argv[1], "send");
	if (argc == 6)
		move_frames(argv[2], argv[3], (uint32_t)atoi(argv[4]), (uint32_t)atoi(argv[5]));
	else if (argc == 5)
		run_agent(strcmp(argv[2], "packet") ? &pvio_rings : &packet_rings, argv[3], (uint8_t)atoi(argv[4]));
	else if (argc == 4)
		run_loop(argv[2], (uint32_t)atoi(argv[3]));
	else if (argc == 3 && !strcmp(argv[1], "hog"))
		hog((uint32_t)atoi(argv[2]));
	else if (argc == 3 && !strcmp(argv[1], "hang"))
		hang(argv[2]);
	else if (argc == 3)
		(strcmp(argv[1], "compute") ? forkwait : compute)((uint32_t)atoi(argv[2]));
	else if (argc == 2)
		check_code();
	else
		errx(2, "see the head of main.c");
	return 0;
}
