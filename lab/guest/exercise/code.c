// SPDX-License-Identifier: MIT
/* Code that opcode subtraction could break, and must not. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "exercise.h"

#define PAGE 4096
#define RET 0xc3
#define HIDING 0x18220f

static void check(bool holds, const char *what)
{
	printf("@%s %s\n", holds ? "ok" : "failed", what);
}

/* Two fresh pages of nops, as a JIT has them. */
static uint8_t *emit(size_t at, const uint8_t *code, size_t size)
{
	uint8_t *pages = mmap(0, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return memcpy((uint8_t *)memset(pages, 0x90, 2 * PAGE) + at, code, size);
}

#define EMIT(at, ...) emit(at, (uint8_t[]){ __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ }))

static uint32_t run(const uint8_t *code)
{
	return ((uint32_t (*)(void))code)();
}

static bool hides_at_every_place(void)
{
	bool right = true;

	for (size_t at = PAGE - 6; at < PAGE + 3; at++) {
		uint8_t *code = EMIT(at, 0xb8, 0x0f, 0x22, 0x18, 0, RET);

		/* Once by way of the nops, and once straight there. */
		right &= run(code - 40) == HIDING && run(code) == HIDING;
	}
	return right;
}

static volatile sig_atomic_t traps;

static void count_trap(int signal)
{
	(void)signal;
	traps++;
}

/* The kernel patches a jump into its receive path when the first socket asks for timestamps. */
static bool kernel_patches_itself(void)
{
	struct sockaddr_in self = { AF_INET, htons(7999), { htonl(INADDR_LOOPBACK) }, { 0 } };
	char control[CMSG_SPACE(sizeof(struct timeval))];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct timeval sent, stamp;

	if (bind(fd, (void *)&self, sizeof(self)) ||
	    setsockopt(fd, SOL_SOCKET, SO_TIMESTAMP, &(int){ 1 }, sizeof(int)))
		return false;
	usleep(300000);
	sendto(fd, "", 0, 0, (void *)&self, sizeof(self));
	gettimeofday(&sent, 0);
	usleep(10000);
	if (recvmsg(fd, &message, 0) < 0 || !CMSG_FIRSTHDR(&message))
		return false;
	memcpy(&stamp, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(stamp));
	/* Without the patch, it is stamped only when it is read. */
	return !timercmp(&stamp, &sent, >);
}

void check_code(void)
{
	uint8_t *code = EMIT(500, 0xb8, 0x0f, 0x22, 0x18, 0, RET);
	bool right = true;

	check(run(code) == HIDING, "mov $0x18220f, %eax gives the right value");
	check(code[0] == 0xb8 && code[1] == 0x0f, "a program that reads its code sees no patch");
	check(hides_at_every_place(), "it does so across a page border, wherever that falls");
	for (uint8_t value = 0x20; value < 0x25; value++) {
		code[2] = value;
		right &= run(code) == (0x18000fu | value << 8);
	}
	check(right, "code that a JIT rewrites runs anew each time");

	/* mov $0x0f, %ah; and %bl, %bl */
	check(run(EMIT(500, 0x31, 0xc0, 0xb4, 0x0f, 0x22, 0xdb, RET)) == 0x0f00,
	      "the opcode may lie across two instructions");
	/* Each sets a register to all ones and shifts it by 0x0f, which KVM cannot emulate. */
	check(run(EMIT(500, 0x66, 0x0f, 0x76, 0xc0, 0x66, 0x0f, 0x73, 0xd0, 0x0f, 0x22, 0xdb,
		       0x66, 0x0f, 0x7e, 0xc0, RET)) == ~0u,
	      "an SSE instruction may hold its start");
	check(run(EMIT(500, 0xc5, 0xf9, 0x76, 0xc0, 0xc5, 0xf9, 0x72, 0xd0, 0x0f, 0x22, 0xdb,
		       0xc5, 0xf9, 0x7e, 0xc0, RET)) == ~0u >> 15,
	      "an AVX instruction may hold its start");
	check(run(EMIT(500, 0x8b, 0x05, 1, 0, 0, 0, RET, 0x0f, 0x22, 0x18, 0)) == HIDING,
	      "code may read a constant from its own page");
	check(run(EMIT(500, 0xc6, 0x05, 1, 0, 0, 0, 7, 0xb8, 0, 0, 0, 0, RET)) == 7,
	      "code may write its own page");

	signal(SIGTRAP, count_trap);
	check(run(EMIT(500, 0xcc, 0xb8, 0x0f, 0x22, 0x18, 0, 0xcc, RET)) == HIDING && traps == 2,
	      "its own breakpoints trap, beside a patch too");
	check(kernel_patches_itself(), "the kernel's patches to its own code take effect");
}
