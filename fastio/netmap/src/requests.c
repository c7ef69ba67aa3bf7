// SPDX-License-Identifier: MIT
#include "requests.h"

#include <stddef.h>

/* The oldest version whose rings have head and tail where they are now. */
#define OLDEST_LEGACY_API 11

/* Every port has the same shape, so it is described without asking the switch. */
#define DESCRIBE(answer)                                                    \
	((answer)->nr_memsize = sizeof(struct layout),                      \
	 (answer)->nr_tx_slots = (answer)->nr_rx_slots = RING_SLOTS,        \
	 (answer)->nr_tx_rings = (answer)->nr_rx_rings = 1)

static int check_version(unsigned int version, unsigned int oldest)
{
	if (version >= oldest && version <= NETMAP_MAX_API)
		return 0;
	return fail(EINVAL, "nr_version is %u, and pvio has %u to %u; set it to NETMAP_API", version, oldest,
		    NETMAP_MAX_API);
}

static int refuse_command(const char *field, unsigned int command)
{
	return fail(EOPNOTSUPP,
		    "%s %u manages netmap's kernel module, which pvio does not have; use `pvio port`", field,
		    command);
}

static int set_header_length(uint32_t length)
{
	if (!length)
		return 0;
	return fail(EOPNOTSUPP, "pvio has no virtio-net header here; leave its length 0, or use libpvio");
}

static int bind_to(int fd, const char *name, struct nmreq_register *request)
{
	int result;

	if (!files_lock())
		return -1;
	result = file_of(fd) ? device_bind(fd, name, request) : (errno = EBADF, -1);
	files_unlock();
	return result;
}

static void describe_pools(struct nmreq_pools_info *pools, uint16_t id)
{
	const struct layout *layout = NULL;

	*pools = (struct nmreq_pools_info){
		.nr_memsize = sizeof(*layout),
		.nr_mem_id = id,
		.nr_if_pool_offset = offsetof(struct layout, interfaces),
		.nr_if_pool_objtotal = PORTS_MAX * BINDINGS_MAX,
		.nr_if_pool_objsize = sizeof(layout->interfaces[0][0]),
		.nr_ring_pool_offset = offsetof(struct layout, rings),
		.nr_ring_pool_objtotal = PORTS_MAX * DIRECTIONS,
		.nr_ring_pool_objsize = sizeof(layout->rings[0][0]),
		.nr_buf_pool_offset = offsetof(struct layout, buffers),
		.nr_buf_pool_objtotal = BUFFERS,
		.nr_buf_pool_objsize = BUFFER_SIZE,
	};
}

static int check_header(struct nmreq_header *header)
{
	struct nmreq_option *option = (void *)(uintptr_t)header->nr_options;
	unsigned int version = header->nr_version;

	header->nr_version = NETMAP_API;
	if (check_version(version, NETMAP_MIN_API))
		return -1;
	if (!memchr(header->nr_name, '\0', sizeof(header->nr_name)))
		return fail(EINVAL, "nr_name does not end; use at most %zu bytes",
			    sizeof(header->nr_name) - 1);
	if (!option)
		return 0;
	option->nro_status = EOPNOTSUPP;
	return fail(EOPNOTSUPP, "%s: pvio does not have the option %s; leave it out", header->nr_name,
		    nmreq_option_name(option->nro_reqtype));
}

static int control(int fd, const struct file *file, struct nmreq_header *header)
{
	void *body = (void *)(uintptr_t)header->nr_body;
	struct nmreq_register *registered = body;
	struct nmreq_port_info_get *info = body;
	struct nmreq_port_hdr *port_header = body;

	if (check_header(header))
		return -1;
	if (!body)
		return fail(EINVAL, "request %u has no body; set nr_body", header->nr_reqtype);
	switch (header->nr_reqtype) {
	case NETMAP_REQ_REGISTER:
		if (bind_to(fd, header->nr_name, registered))
			return -1;
		DESCRIBE(registered);
		registered->nr_host_tx_rings = registered->nr_host_rx_rings = 0;
		registered->nr_mem_id = file->region->public.mem_id;
		return 0;
	case NETMAP_REQ_PORT_INFO_GET:
		*info = (struct nmreq_port_info_get){ .nr_mem_id = file->region->public.mem_id };
		DESCRIBE(info);
		return 0;
	case NETMAP_REQ_POOLS_INFO_GET:
		describe_pools(body, file->region->public.mem_id);
		return 0;
	case NETMAP_REQ_PORT_HDR_GET:
		port_header->nr_hdr_len = 0;
		return 0;
	case NETMAP_REQ_PORT_HDR_SET:
		return set_header_length(port_header->nr_hdr_len);
	default:
		return refuse_command("nr_reqtype", header->nr_reqtype);
	}
}

static void describe_legacy(const struct file *file, struct nmreq *request)
{
	DESCRIBE(request);
	request->nr_arg2 = file->region->public.mem_id;
}

int register_legacy(int fd, const char *name, struct nmreq *request)
{
	const struct file *file = file_of(fd);
	uint16_t id = request->nr_ringid;
	struct nmreq_register modern = {
		.nr_mode = request->nr_flags & NR_REG_MASK,
		.nr_ringid = id & NETMAP_RING_MASK,
		.nr_extra_bufs = request->nr_arg3,
		.nr_flags = (request->nr_flags & ~NR_REG_MASK) |
			    (id & NETMAP_NO_TX_POLL ? NR_NO_TX_POLL : 0) |
			    (id & NETMAP_DO_RX_POLL ? NR_DO_RX_POLL : 0),
	};

	if (modern.nr_mode == NR_REG_DEFAULT)
		modern.nr_mode = id & NETMAP_SW_RING ? NR_REG_SW :
				 id & NETMAP_HW_RING ? NR_REG_ONE_NIC :
						       NR_REG_ALL_NIC;
	if (bind_to(fd, name, &modern))
		return -1;
	describe_legacy(file, request);
	request->nr_offset = modern.nr_offset;
	request->nr_arg3 = modern.nr_extra_bufs;
	request->nr_flags = (request->nr_flags & ~NR_REG_MASK) | modern.nr_mode;
	return 0;
}

static int control_legacy(int fd, const struct file *file, bool registers, struct nmreq *request)
{
	char name[sizeof(request->nr_name) + 1] = "";
	unsigned int version = request->nr_version;

	request->nr_version = NETMAP_API;
	if (check_version(version, OLDEST_LEGACY_API))
		return -1;
	switch (request->nr_cmd) {
	case 0:
		if (registers)
			return register_legacy(fd, memcpy(name, request->nr_name, sizeof(request->nr_name)),
					       request);
		describe_legacy(file, request);
		return 0;
	case NETMAP_BDG_VNET_HDR:
		return set_header_length(request->nr_arg1);
	case NETMAP_VNET_HDR_GET:
		request->nr_arg1 = 0;
		return 0;
	default:
		return refuse_command("nr_cmd", request->nr_cmd);
	}
}

int device_ioctl(int fd, unsigned int request, void *argument)
{
	struct file *file = file_of(fd);

	if (!file || file->watches) {
		errno = file ? ENOTTY : EBADF;
		return -1;
	}
	if (request == NIOCTXSYNC || request == NIOCRXSYNC)
		return device_sync(file, request == NIOCTXSYNC ? TX : RX);
	if (request != NIOCCTRL && request != NIOCREGIF && request != NIOCGINFO)
		return fail(EOPNOTSUPP,
			    "pvio does not have netmap's ioctl %u; use NIOCCTRL, NIOCREGIF or NIOCGINFO",
			    _IOC_NR(request));
	if (!argument)
		return fail(EFAULT, "ioctl %u needs a request; pass its address", _IOC_NR(request));
	return request == NIOCCTRL ? control(fd, file, argument) :
				     control_legacy(fd, file, request == NIOCREGIF, argument);
}
