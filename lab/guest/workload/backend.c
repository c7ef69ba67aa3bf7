// SPDX-License-Identifier: MIT
/*
 * A domU that sends through netback and one NIC to the other, and writes through blkback to the
 * disks. dom0 orders each MiB, and checks each byte.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "workload.h"

#define MIB (1 << 20)
#define MIBS 15
#define MEMORY "/sys/devices/system/xen_memory/xen_memory0/"

/* A disk's number, or SEND; and which MiB, which is also each of its bytes. */
struct order {
	unsigned char what, number;
};

enum { DISKS = 2, SEND = DISKS };

static unsigned char data[MIB];
static int other_side;

static struct sockaddr_in meeting_place(void)
{
	return (struct sockaddr_in){ AF_INET, htons(5000), { inet_addr("192.0.2.2") }, { 0 } };
}

void obey_backend(void)
{
	struct sockaddr_in address = meeting_place();
	int disks[DISKS] = { disk_open("/dev/xvda"), disk_open("/dev/xvdb") };
	struct order order;

	while (connect(other_side = socket_on("eth0"), (void *)&address, sizeof(address)))
		must(!close(other_side) && !sleep(1));
	while (recv(other_side, &order, sizeof(order), MSG_WAITALL) == sizeof(order)) {
		size_t size = order.what == SEND ? MIB : 1;

		if (order.what != SEND)
			disk_write(disks[order.what], (off_t)order.number * MIB, MIB, order.number);
		must(write(other_side, memset(data, order.number, size), size) == (ssize_t)size);
	}
}

static void command(unsigned char what, unsigned int mibs)
{
	for (unsigned char number = 1; number <= mibs; number++) {
		ssize_t size = what == SEND ? MIB : 1;

		must(write(other_side, &(struct order){ what, number }, 2) == 2);
		must(recv(other_side, data, (size_t)size, MSG_WAITALL) == size);
		must(data[0] == number && !memcmp(data, data + 1, (size_t)size - 1));
	}
}

static void netback(unsigned int mibs)
{
	long before = bytes_received_by_nic();

	command(SEND, mibs);
	must(bytes_received_by_nic() - before >= (long)mibs * MIB);
}

static void persistent_blkback(unsigned int mibs)
{
	command(0, mibs);
}

static void blkback(unsigned int mibs)
{
	command(1, mibs);
}

static void balloon(unsigned int mibs)
{
	long target = read_number(MEMORY "info/current_kb") - mibs * 1024;
	char text[24];

	snprintf(text, sizeof(text), "%ld", target);
	write_file(MEMORY "target_kb", text);
	while (read_number(MEMORY "info/current_kb") != target)
		usleep(10 * 1000);
}

void measure_backend(void)
{
	struct sockaddr_in address = meeting_place();
	int listener = socket_on("eth1");

	must(!bind(listener, (void *)&address, sizeof(address)) && !listen(listener, 1));
	must((other_side = accept(listener, NULL, NULL)) >= 0);
	measure("netback", netback, MIBS);
	/* blkback balloons out a page for each grant, until it has enough for the most that it maps at once. */
	for (int i = 0; i < 3; i++)
		blkback(MIBS);
	measure("blkback", blkback, MIBS);
	measure("blkback, persistent", persistent_blkback, MIBS);
	measure("balloon", balloon, MIBS);
	for (int i = 0; i < DISKS; i++) {
		int disk = disk_open(i ? "/dev/nvme1n1" : "/dev/nvme0n1");

		for (int number = 1; number <= MIBS; number++)
			disk_check(disk, (off_t)number * MIB, MIB, number);
	}
}
