// SPDX-License-Identifier: MIT
/* Preloaded, this makes every NIC one whose driver accepts a change of features and ignores it. */
#define _GNU_SOURCE
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long number, struct ifreq *request)
{
	if (number == SIOCETHTOOL && *(__u32 *)request->ifr_data == ETHTOOL_SFEATURES)
		return 0;
	return (int)syscall(SYS_ioctl, fd, number, request);
}
