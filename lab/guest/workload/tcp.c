// SPDX-License-Identifier: MIT
/* A TCP stream out of one emulated NIC and into the other, with each byte checked. */
#include <arpa/inet.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "workload.h"

/* It fits in the socket buffers, so one process can be both ends. */
#define CHUNK 8192

/* Bound to its device, a socket does not take the short cut through loopback. */
int socket_on(const char *device)
{
	int it = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	must(it >= 0 && !setsockopt(it, SOL_SOCKET, SO_BINDTODEVICE, device, strlen(device)));
	return it;
}

long bytes_received_by_nic(void)
{
	return read_number("/sys/class/net/eth1/statistics/rx_bytes");
}

void tcp_stream(unsigned int chunks, void (*after_chunk)(void))
{
	static unsigned char sent[CHUNK], received[CHUNK];
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { inet_addr("192.0.2.2") } };
	int listener = socket_on("eth1"), sender = socket_on("eth0"), receiver;
	long before = bytes_received_by_nic();
	socklen_t size = sizeof(address);

	must(!bind(listener, (void *)&address, size) && !listen(listener, 1));
	must(!getsockname(listener, (void *)&address, &size));
	must(!connect(sender, (void *)&address, size));
	must((receiver = accept(listener, NULL, NULL)) >= 0);

	for (unsigned int i = 0; i < chunks; i++) {
		memset(sent, (int)i, CHUNK);
		must(write(sender, sent, CHUNK) == CHUNK);
		if (after_chunk)
			after_chunk();
		must(recv(receiver, received, CHUNK, MSG_WAITALL) == CHUNK);
		must(!memcmp(sent, received, CHUNK));
	}
	must(bytes_received_by_nic() - before >= (long)chunks * CHUNK);
	must(!close(sender) && !close(receiver) && !close(listener));
}
