// SPDX-License-Identifier: MIT
/* The calls of NETMAP_WITH_LIBS. */
#include "frames.h"
#include "requests.h"

/* Fills request, and header with the whole name, for which nr_name may be too short. */
static int parse(const char *name, struct nmreq *request, struct nmreq_header *header, struct nmctx *context)
{
	struct nmreq_register mode = { .nr_mem_id = request->nr_arg2 };

	if (nmreq_header_decode(&name, header, context) || nmreq_register_decode(&name, &mode, context) ||
	    nmreq_options_decode(name, NULL, NULL, context))
		return -1;
	memcpy(request->nr_name, header->nr_name, sizeof(request->nr_name));
	request->nr_name[sizeof(request->nr_name) - 1] = '\0';
	request->nr_flags = (request->nr_flags & ~NR_REG_MASK) | mode.nr_mode | mode.nr_flags;
	request->nr_ringid = (request->nr_ringid & ~NETMAP_RING_MASK) | mode.nr_ringid;
	request->nr_arg2 = mode.nr_mem_id;
	return 0;
}

struct error_keeper {
	struct nmctx context;
	char *error;
};

static void keep_error(struct nmctx *context, const char *line)
{
	snprintf(((struct error_keeper *)context)->error, MAXERRMSG, "%s", line);
}

int nm_parse(const char *name, struct nm_desc *d, char *error)
{
	struct error_keeper keeper = { { .verbose = error != NULL, .error = keep_error }, error };
	struct nmreq_header header;

	if (parse(name, &d->req, &header, &keeper.context))
		return -1;
	if (strcmp(header.nr_name, d->req.nr_name))
		return fail_in(&keeper.context, ENAMETOOLONG,
			       "the name is too long for nr_name; use nm_open() alone");
	d->self = d;
	return 0;
}

static void take_name(const struct nm_desc *parent, struct nmreq *request, struct nmreq_header *header)
{
	const struct file *file = file_of(parent->fd);
	const struct port *port = file ? file->port : NULL;
	const char *name = parent->req.nr_name;
	size_t length = strnlen(name, sizeof(parent->req.nr_name));

	memcpy(request->nr_name, name, sizeof(request->nr_name));
	request->nr_ringid = parent->req.nr_ringid;
	request->nr_flags = parent->req.nr_flags;
	/* A name that nr_name has cut short would open another port. */
	if (port && length == sizeof(request->nr_name) - 1 &&
	    !strncmp(name, file->interface->ni_name, length))
		memcpy(header->nr_name, port->name, sizeof(port->name));
	else
		memcpy(header->nr_name, name, length);
}

static int open_desc(struct nm_desc *d, const char *name, uint64_t flags, const struct nm_desc *parent)
{
	struct nmreq_header header = { 0 };

	if (parent && flags & NM_OPEN_IFNAME)
		take_name(parent, &d->req, &header);
	else if (parse(name, &d->req, &header, nmctx_get()))
		return -1;
	/* What the other flags would take from the parent is the same for every port. */
	if (parent && flags)
		d->req.nr_arg3 = flags & NM_OPEN_ARG3 ? parent->req.nr_arg3 : 0;
	d->req.nr_version = NETMAP_API;
	d->req.nr_ringid |= flags & (NETMAP_NO_TX_POLL | NETMAP_DO_RX_POLL);
	d->fd = device_open(0);
	if (d->fd < 0 || register_legacy(d->fd, header.nr_name, &d->req))
		return -1;
	d->first_tx_ring = d->cur_tx_ring = !!(d->req.nr_flags & NR_RX_RINGS_ONLY);
	d->first_rx_ring = d->cur_rx_ring = !!(d->req.nr_flags & NR_TX_RINGS_ONLY);
	return nm_mmap(d, parent) ? -1 : 0;
}

struct nm_desc *nm_open(const char *name, const struct nmreq *request, uint64_t flags,
			const struct nm_desc *parent)
{
	struct nm_desc *d;
	int error;

	/* A program may offer any interface's name, and fall back to sockets. */
	if (strncmp(name, "netmap:", 7) && strncmp(name, NM_BDG_NAME, strlen(NM_BDG_NAME))) {
		errno = 0;
		return NULL;
	}
	d = calloc(1, sizeof(*d));
	if (!d)
		return NULL;
	d->self = d;
	d->fd = -1;
	if (request)
		d->req = *request;
	if (!open_desc(d, name, flags, IS_NETMAP_DESC(parent) ? parent : NULL))
		return d;
	error = errno;
	nm_close(d);
	errno = error;
	return NULL;
}

/* All descriptors use the library's own mapping, so the parent has nothing to add. */
int nm_mmap(struct nm_desc *d, const struct nm_desc *parent)
{
	const struct file *file = file_of(d->fd);
	struct port *port = file ? file->port : NULL;

	(void)parent;
	if (!port) {
		fail(EINVAL, "nm_mmap() needs a descriptor with a port; get one from nm_open()");
		return EINVAL;
	}
	d->mem = file->region->layout;
	d->memsize = sizeof(struct layout);
	d->nifp = file->interface;
	d->some_ring = port->sides[file->directions & RX_BIT ? RX : TX].ring;
	d->buf_start = file->region->layout->buffers;
	d->buf_end = (char *)d->mem + d->memsize;
	return 0;
}

int nm_close(struct nm_desc *d)
{
	if (!IS_NETMAP_DESC(d))
		return EINVAL;
	if (d->fd >= 0)
		device_close(d->fd);
	d->self = NULL;
	free(d);
	return 0;
}

int nm_inject(struct nm_desc *d, const void *frame, size_t len)
{
	return d->first_tx_ring ? 0 : ring_put_frame(NETMAP_TXRING(d->nifp, 0), frame, len);
}

unsigned char *nm_nextpkt(struct nm_desc *d, struct nm_pkthdr *header)
{
	return d->first_rx_ring ? NULL : ring_take_frame(NETMAP_RXRING(d->nifp, 0), header);
}

int nm_dispatch(struct nm_desc *d, int count, nm_cb_t callback, unsigned char *argument)
{
	struct netmap_ring *ring = NETMAP_RXRING(d->nifp, 0);
	int done = 0;

	d->hdr.d = d;
	while (!d->first_rx_ring && ring->cur != ring->tail && (count <= 0 || done < count)) {
		d->hdr.slot = &ring->slot[ring->cur];
		d->hdr.buf = nm_nextpkt(d, &d->hdr);
		d->hdr.flags = ++done != count && ring->cur != ring->tail ? NM_MORE_PKTS : 0;
		callback(argument, &d->hdr, d->hdr.buf);
	}
	return done;
}
