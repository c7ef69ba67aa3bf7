// SPDX-License-Identifier: MIT
/* Names, requests and descriptors. */
#include <sys/stat.h>
#include <sys/wait.h>

#include "cases.h"

static struct nmreq legacy_request(const char *name)
{
	struct nmreq request;

	memset(&request, 0, sizeof(request));
	snprintf(request.nr_name, sizeof(request.nr_name), "%s", name);
	request.nr_version = NETMAP_API;
	return request;
}

static struct netmap_if *map(int fd, size_t size, size_t offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(memory != MAP_FAILED);
	return NETMAP_IF(memory, offset);
}

CASE(the_device_is_opened_registered_and_mapped_by_hand)
{
	/* With flags that the compiler does not know, _FORTIFY_SOURCE calls __open_2(). */
	volatile int flags = O_RDWR;
	int a = open("/dev/netmap", flags), b = openat(AT_FDCWD, NETMAP_DEVICE_NAME, O_RDWR | O_CLOEXEC);
	struct nmreq legacy = legacy_request("");
	struct nmreq_register request;
	struct nmreq_header header;
	struct netmap_ring *out, *in;

	CHECK(fcntl(a, F_GETFD) == 0 && fcntl(b, F_GETFD) == FD_CLOEXEC && write(a, "x", 1) < 0);
	CHECK(!ioctl(a, NIOCGINFO, &legacy) && legacy.nr_tx_rings == 1 && legacy.nr_memsize);
	legacy = legacy_request("vale:a");
	CHECK(!ioctl(a, NIOCREGIF, &legacy) && legacy.nr_flags == NR_REG_ALL_NIC);
	out = NETMAP_TXRING(map(a, legacy.nr_memsize, legacy.nr_offset), 0);
	memset(&request, 0, sizeof(request));
	request.nr_mode = NR_REG_ONE_NIC;
	nmreq_header_init(&header, NETMAP_REQ_REGISTER, &request);
	strcpy(header.nr_name, "b");
	CHECK(!ioctl(b, NIOCCTRL, &header) && request.nr_mem_id == legacy.nr_arg2);
	struct netmap_if *nifp = map(b, request.nr_memsize, request.nr_offset);
	in = NETMAP_RXRING(nifp, 0);
	CHECK(!strcmp(nifp->ni_name, "b") && in->num_slots == request.nr_rx_slots && in->dir == 1);

	memcpy(NETMAP_BUF(out, out->slot[0].buf_idx), frame_of(0, 100), out->slot[0].len = 100);
	advance(out);
	CHECK(!ioctl(a, NIOCTXSYNC));
	while (nm_ring_empty(in))
		CHECK(!ioctl(b, NIOCRXSYNC));
	CHECK(in->slot[0].len == 100 && !memcmp(NETMAP_BUF(in, in->slot[0].buf_idx), frame_of(0, 100), 100));
}

CASE(the_receive_ring_is_where_netmaps_older_headers_look)
{
	struct nm_desc *a = open_port("netmap:a");
	struct netmap_if *nifp = a->nifp;

	CHECK((char *)nifp + nifp->ring_ofs[nifp->ni_tx_rings + 1] == (char *)RX(a) && RX(a)->dir == 1);
	CHECK(!nifp->ring_ofs[nifp->ni_tx_rings]);
}

CASE(a_program_may_unmap_and_close_what_nm_open_gave_it)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	void *own = mmap(NULL, a->memsize, PROT_READ, MAP_SHARED, a->fd, 0);
	pid_t child;
	int status;

	CHECK(!munmap(own, a->memsize) && msync(own, 1, MS_ASYNC) && errno == ENOMEM);
	CHECK(nm_inject(a, frame_of(0, 60), 60) && !munmap(a->mem, a->req.nr_memsize) && !close(a->fd));
	expect_frame(b, 0, 60);
	child = fork();
	if (!child)
		_exit(open_port("netmap:c")->mem == b->mem || munmap(b->mem, b->memsize) ||
		      ioctl(b->fd, NIOCRXSYNC, NULL));
	CHECK(waitpid(child, &status, 0) == child && !status);
}

CASE(a_port_opens_after_the_program_has_closed_every_descriptor)
{
	for (int is_reused = 0; is_reused < 2; is_reused++) {
		struct nmreq request = legacy_request("a");
		int fd;

		CHECK(!close(open("/dev/netmap", O_RDWR)));
		closefrom(3);
		while (is_reused && open("/dev/zero", O_RDWR) < 30)
			;
		fd = open("/dev/netmap", O_RDWR);
		CHECK(!ioctl(fd, NIOCREGIF, &request));
		CHECK(!strcmp(map(fd, request.nr_memsize, request.nr_offset)->ni_name, "a") && !close(fd));
	}
}

CASE(a_request_that_pvio_lacks_is_refused)
{
	int fd = open("/dev/netmap", O_RDWR);
	struct nmreq legacy = legacy_request("a");
	struct nmreq_header header;
	struct nmreq_option option = { 0, NETMAP_REQ_OPT_CSB, 0, 0 };
	union {
		struct nmreq_port_hdr hdr;
		struct nmreq_pools_info pools;
		struct nmreq_port_info_get info;
		struct nmreq_register reg;
	} body;

	REFUSED(ioctl(fd, NIOCTXSYNC, NULL), ENXIO, "has no port");
	CHECK(poll_one(fd, POLLIN, PATIENCE_MS) == POLLERR);
	REFUSED(ioctl(fd, NIOCREGIF, NULL), EFAULT, "needs a request");
	REFUSED(ioctl(fd, NIOCCONFIG, &body), EOPNOTSUPP, "ioctl 150");
	legacy.nr_version = 4;
	REFUSED(ioctl(fd, NIOCREGIF, &legacy), EINVAL, "NETMAP_API");
	legacy.nr_cmd = NETMAP_BDG_ATTACH;
	REFUSED(ioctl(fd, NIOCREGIF, &legacy), EOPNOTSUPP, "pvio port");
	legacy.nr_cmd = 0;
	legacy.nr_ringid = NETMAP_SW_RING;
	REFUSED(ioctl(fd, NIOCREGIF, &legacy), EOPNOTSUPP, "host rings");

	nmreq_header_init(&header, NETMAP_REQ_PORT_INFO_GET, NULL);
	REFUSED(ioctl(fd, NIOCCTRL, &header), EINVAL, "nr_body");
	header.nr_body = (uintptr_t)&body;
	CHECK(!ioctl(fd, NIOCCTRL, &header) && body.info.nr_rx_slots == 1024 && !body.info.nr_host_rx_rings);
	header.nr_reqtype = NETMAP_REQ_POOLS_INFO_GET;
	CHECK(!ioctl(fd, NIOCCTRL, &header) && body.pools.nr_buf_pool_objsize >= 2048);
	header.nr_reqtype = NETMAP_REQ_PORT_HDR_GET;
	CHECK(!ioctl(fd, NIOCCTRL, &header) && !body.hdr.nr_hdr_len);
	header.nr_reqtype = NETMAP_REQ_PORT_HDR_SET;
	body.hdr.nr_hdr_len = 12;
	REFUSED(ioctl(fd, NIOCCTRL, &header), EOPNOTSUPP, "virtio-net header");
	header.nr_reqtype = NETMAP_REQ_VALE_NEWIF;
	REFUSED(ioctl(fd, NIOCCTRL, &header), EOPNOTSUPP, "pvio port");

	memset(&body, 0, sizeof(body));
	header.nr_reqtype = NETMAP_REQ_REGISTER;
	memset(header.nr_name, 'a', sizeof(header.nr_name));
	REFUSED(ioctl(fd, NIOCCTRL, &header), EINVAL, "does not end");
	strcpy(header.nr_name, "./a");
	REFUSED(ioctl(fd, NIOCCTRL, &header), EINVAL, "is a path");
	strcpy(header.nr_name, "a");
	nmreq_push_option(&header, &option);
	REFUSED(ioctl(fd, NIOCCTRL, &header), EOPNOTSUPP, "option csb");
	CHECK(nmreq_find_option(&header, NETMAP_REQ_OPT_CSB)->nro_status == EOPNOTSUPP);
	nmreq_remove_option(&header, &option);
	body.reg.nr_mode = NR_REG_NULL;
	REFUSED(ioctl(fd, NIOCCTRL, &header), EOPNOTSUPP, "nr_mode 7");
	body.reg.nr_mode = NR_REG_ALL_NIC;
	body.reg.nr_flags = 0x1000;
	REFUSED(ioctl(fd, NIOCCTRL, &header), EINVAL, "0x1000");
	body.reg.nr_flags = 0;
	CHECK(!ioctl(fd, NIOCCTRL, &header));
	REFUSED(ioctl(fd, NIOCCTRL, &header), EBUSY, "has port a already");
}

CASE(a_name_that_pvio_cannot_open_is_refused)
{
	static const struct {
		const char *name;
		int error;
		const char *words;
	} refusals[] = {
		{ "netmap:a^", EOPNOTSUPP, "tap:" },
		{ "netmap:a^0", EOPNOTSUPP, "host rings" },
		{ "netmap:a*", EOPNOTSUPP, "host rings" },
		{ "netmap:a{1", EOPNOTSUPP, "peer=" },
		{ "vale0:a}1/x", EOPNOTSUPP, "pipes" },
		{ "netmap:a/r", EOPNOTSUPP, "pvio dump" },
		{ "netmap:a/z", EOPNOTSUPP, "monitors" },
		{ "netmap:a-1", EINVAL, "write a-1-0" },
		{ "netmap:a-99999999999", EINVAL, "cannot read" },
		{ "netmap:a/RT", EINVAL, "no ring" },
		{ "netmap:a/q", EINVAL, "cannot read" },
		{ "netmap:a@nothing", EOPNOTSUPP, "@nothing" },
		{ "netmap:misspelt", ENXIO, "pvio port add app:misspelt" },
		{ "netmap:", EINVAL, "names no port" },
		{ "vale0:", EINVAL, "names no port" },
		{ "vale0", EINVAL, "no netmap port" },
		{ "vale1:a", EOPNOTSUPP, "write vale0:a" },
		{ "vale0:a b\n", EINVAL, "cannot be a port's name" },
		{ "vale1:\033", EOPNOTSUPP, "vale1:?" },
		{ "netmap:a123456789b123456789c123456789d123456789e123456789f123456789g1234", ENAMETOOLONG,
		  "63" },
	};

	for (size_t i = 0; i < sizeof(refusals) / sizeof(*refusals); i++) {
		REFUSED(!nm_open(refusals[i].name, NULL, 0, NULL), refusals[i].error, refusals[i].words);
		REFUSED(!nmport_open(refusals[i].name), refusals[i].error, refusals[i].words);
	}
	CHECK(!nm_open("eth0", NULL, 0, NULL) && !errno);
	REFUSED(!nmport_open("netmap:a@extmem=file"), EOPNOTSUPP, "NS_INDIRECT");
	REFUSED(!nmport_open("netmap:a@conf:slots=many"), EINVAL, "no count");
	REFUSED(!nmport_open("netmap:a@conf:colour=1"), EINVAL, "no key");
	CHECK(!nmport_enable_option("offset"));
	REFUSED(!nmport_open("netmap:a@offset=16"), EOPNOTSUPP, "no offsets");
	CHECK(!setenv("PVIO_NETMAP_MODE", "fast", 1));
	REFUSED(!nmport_open("netmap:a"), EINVAL, "served or direct");
	CHECK(!unsetenv("PVIO_NETMAP_MODE") && !setenv("PVIO_DIR", "/nonexistent", 1));
	REFUSED(!nmport_open("netmap:a"), ECONNREFUSED, "no switch");
}

CASE(a_vale_name_makes_its_port_and_any_of_pvios_names_can_be_written)
{
	struct nm_desc *made = open_port("vale0:a-name.that-is_long-1-0"), *again, parsed;
	struct nmport_d *same =
		nmport_open("netmap:a-name.that-is_long-1-0@1@conf:tx-slots=64,rings=2@share=netmap:a");
	char error[MAXERRMSG];

	again = nm_open("netmap:ignored", NULL, NM_OPEN_IFNAME, made);
	CHECK(again && same && TX(again) == TX(made) && TX(same) == TX(made) &&
	      same->reg.nr_tx_slots == 1024);
	memset(&parsed, 0, sizeof(parsed));
	CHECK(!nm_parse("netmap:web-app/R", &parsed, error) && !strcmp(parsed.req.nr_name, "web-app"));
	CHECK(parsed.req.nr_flags == (NR_REG_ALL_NIC | NR_RX_RINGS_ONLY));
	CHECK(nm_parse("netmap:a-name.that-is_long", &parsed, error) && strstr(error, "too long"));
}

CASE(descriptors_share_a_port_until_the_last_is_closed)
{
	struct nmport_d *sender = nmport_open("netmap:a/Tx"), *clone;
	struct nm_desc *receiver = open_port("netmap:a/R"), *b = open_port("netmap:b");
	int copy;

	CHECK(sender && sender->first_rx_ring > sender->last_rx_ring &&
	      !nm_inject(receiver, frame_of(0, 60), 60));
	clone = nmport_clone(sender);
	REFUSED(nmport_open_desc(clone), EBUSY, "/x");
	nmport_close(clone);
	CHECK(nmport_inject(sender, frame_of(1, 60), 60) == 60 &&
	      poll_one(sender->fd, POLLOUT | POLLIN, 0) == POLLOUT);
	expect_frame(b, 1, 60);
	nmport_close(sender);
	copy = fcntl(receiver->fd, F_DUPFD, 100);
	CHECK(!close(receiver->fd) && (receiver->fd = dup(copy)) >= 0 && !close(copy));
	send_frame(b, 2, 60);
	expect_frame(receiver, 2, 60);
	for (int i = 1; i < 16; i++)
		open_port("netmap:b");
	REFUSED(!nm_open("netmap:b", NULL, 0, NULL), EBUSY, "16 times");
}

CASE(a_descriptor_that_was_netmaps_behaves_as_any_other)
{
	const char *const names[] = { "netmap:a", "netmap:b", "netmap:c" };
	int ends[2], waiting;

	CHECK(!pipe(ends) && write(ends[1], "abc", 3) == 3);
	for (int way = 0; way < 3; way++) {
		int fd = open_port(names[way])->fd;

		CHECK(way != 0 || dup2(ends[0], fd) == fd);
		CHECK(way != 1 || !close(fd));
		CHECK(way != 2 || !close_range(fd, fd, 0));
		CHECK(way == 0 || (poll_one(fd, POLLIN, 0) == POLLNVAL && fcntl(ends[0], F_DUPFD, fd) == fd));
		CHECK(poll_one(fd, POLLIN, 0) == POLLIN && !ioctl(fd, FIONREAD, &waiting) && waiting == 3);
		CHECK(ioctl(fd, NIOCTXSYNC, NULL) && errno == ENOTTY);
	}
}

CASE(other_files_are_opened_as_before)
{
	int fd = open("/tmp", O_TMPFILE | O_RDWR, 0400);
	struct stat about;

	CHECK(!fstat(fd, &about) && (about.st_mode & 0777) == 0400);
	CHECK(open("/dev/netmap0", O_RDWR) < 0 && errno == ENOENT && close(-1) && errno == EBADF);
}

CASE(a_line_of_the_log_may_be_empty)
{
	char text[256] = "";
	int ends[2], saved = dup(STDERR_FILENO);

	CHECK(!pipe(ends) && dup2(ends[1], STDERR_FILENO) >= 0);
	D("");
	RD(1, "%d frames", 7);
	CHECK(dup2(saved, STDERR_FILENO) >= 0 && read(ends[0], text, sizeof(text) - 1) > 0);
	CHECK(strstr(text, "] \n") && strstr(text, "] 7 frames\n"));
}

static void await_success(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && !status);
}

CASE(a_child_opens_ports_of_its_own_and_leaves_its_parents_alone)
{
	struct nm_desc *a = open_port("netmap:a");
	int early = open("/dev/netmap", O_RDWR);
	pid_t child = fork();

	if (!child) {
		struct nmreq request = legacy_request("c");
		struct nm_desc *b = open_port("netmap:b");

		CHECK(!ioctl(early, NIOCREGIF, &request) &&
		      !strcmp(map(early, request.nr_memsize, request.nr_offset)->ni_name, "c"));
		CHECK(request.nr_arg2 == b->req.nr_arg2 && request.nr_arg2 != a->req.nr_arg2);
		REFUSED(!nm_open("netmap:a", NULL, 0, NULL), EBUSY, "in use");
		CHECK(!nm_close(a));
		send_frame(b, 1, 60);
		expect_frame(b, 2, 60);
		_exit(0);
	}
	expect_frame(a, 1, 60);
	/* The child of a vfork() shares our memory, but not our descriptors. */
	pid_t borrower = vfork();
	if (!borrower)
		_exit(close(a->fd));
	await_success(borrower);
	send_frame(a, 2, 60);
	await_success(child);
}

CASE(after_a_fork_the_first_process_that_uses_a_port_keeps_it)
{
	struct nm_desc *a = open_port("netmap:a"), *b = open_port("netmap:b");
	pid_t child = fork();

	if (!child) {
		send_frame(a, 1, 60);
		_exit(0);
	}
	await_success(child);
	expect_frame(b, 1, 60);
	REFUSED(ioctl(a->fd, NIOCTXSYNC, NULL), EBUSY, "since a fork");
}
