// SPDX-License-Identifier: MIT
/*
 * Preloaded into Bochs, which names the socket of each VDE card after its process ID alone, so
 * that a second card finds the name taken. This adds the descriptor to the name. It does so in
 * place, because Bochs goes on to send that address to the wire.
 */
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

int bind(int fd, const struct sockaddr *address, socklen_t size)
{
	struct sockaddr_un *name = (struct sockaddr_un *)address;

	if (size == sizeof(*name) && name->sun_family == AF_UNIX && !name->sun_path[0])
		memcpy(name->sun_path + sizeof(name->sun_path) - sizeof(fd), &fd, sizeof(fd));
	return (int)syscall(SYS_bind, fd, address, size);
}
