// SPDX-License-Identifier: MIT
/* libnetmap's nmport_ calls. */
#include "frames.h"
#include "requests.h"

int32_t nmreq_get_mem_id(const char **text, struct nmctx *context)
{
	struct nmreq_header header;
	struct region *region;

	if (nmreq_header_decode(text, &header, context) || !files_lock())
		return -1;
	region = region_get();
	files_unlock();
	return region ? region->public.mem_id : -1;
}

static int parse_share(struct nmreq_parse_ctx *parsed)
{
	const char *other = parsed->keys[0] ? parsed->keys[0] : "";

	return nmreq_get_mem_id(&other, parsed->ctx) < 0 ? -1 : 0;
}

/* netmap does not promise these counts either: a program must read them from the answer. */
static int parse_conf(struct nmreq_parse_ctx *parsed)
{
	for (int id = 0; id < NMREQ_OPT_MAXKEYS; id++) {
		const char *value = parsed->keys[id];

		if (value && (!*value || value[strspn(value, "0123456789")]))
			return fail_in(parsed->ctx, EINVAL, "\"%s\" in @conf is no count; write digits",
				       value);
	}
	return 0;
}

static int parse_extmem(struct nmreq_parse_ctx *parsed)
{
	return nmport_extmem(parsed->token, NULL, 0);
}

static int parse_offset(struct nmreq_parse_ctx *parsed)
{
	return nmport_offset(parsed->token, 1, 1, 0, 0);
}

static struct nmreq_opt_parser parsers[] = {
	{ .prefix = "share", .parse = parse_share, .next = &parsers[1] },
	{ .prefix = "conf",
	  .parse = parse_conf,
	  .next = &parsers[2],
	  .nr_keys = 9,
	  .keys = { { "rings", 0, NMREQ_OPTK_DEFAULT },
		    { "tx_rings", 1, 0 },
		    { "rx_rings", 2, 0 },
		    { "host_rings", 3, 0 },
		    { "host_tx_rings", 4, 0 },
		    { "host_rx_rings", 5, 0 },
		    { "slots", 6, 0 },
		    { "tx_slots", 7, 0 },
		    { "rx_slots", 8, 0 } } },
	{ .prefix = "extmem",
	  .parse = parse_extmem,
	  .next = &parsers[3],
	  .nr_keys = 1,
	  .keys = { { "file", 0, NMREQ_OPTK_DEFAULT } } },
	{ .prefix = "offset", .parse = parse_offset, .flags = NMREQ_OPTF_DISABLED },
};

static int set_option_flags(const char *option, unsigned int flags)
{
	for (size_t i = 0; i < COUNT_OF(parsers); i++) {
		if (!strcmp(parsers[i].prefix, option)) {
			parsers[i].flags = flags;
			return 0;
		}
	}
	errno = EOPNOTSUPP;
	return -1;
}

int nmport_enable_option(const char *option)
{
	return set_option_flags(option, 0);
}

void nmport_disable_option(const char *option)
{
	set_option_flags(option, NMREQ_OPTF_DISABLED);
}

int nmport_extmem(struct nmport_d *d, void *memory, size_t size)
{
	(void)memory, (void)size;
	return fail_in(d->ctx, EOPNOTSUPP,
		       "%s: pvio has no extmem; use the library's buffers, or send with NS_INDIRECT",
		       d->hdr.nr_name);
}

int nmport_extmem_from_file(struct nmport_d *d, const char *path)
{
	(void)path;
	return nmport_extmem(d, NULL, 0);
}

struct nmreq_pools_info *nmport_extmem_getinfo(struct nmport_d *d)
{
	return d->extmem ? &d->extmem->nro_info : NULL;
}

int nmport_offset(struct nmport_d *d, uint64_t initial, uint64_t most, uint64_t bits, uint64_t gap)
{
	(void)initial, (void)most, (void)bits, (void)gap;
	return fail_in(d->ctx, EOPNOTSUPP, "%s: pvio has no offsets; start each frame where its buffer does",
		       d->hdr.nr_name);
}

static struct nmport_d *new_in(struct nmctx *context)
{
	struct nmport_d *d = nmctx_malloc(context, sizeof(*d));

	if (!d) {
		fail_in(context, ENOMEM, "no memory for a port's descriptor; free some");
		return NULL;
	}
	*d = (struct nmport_d){ .ctx = context, .fd = -1 };
	nmport_undo_parse(d);
	return d;
}

struct nmport_d *nmport_new(void)
{
	return new_in(nmctx_get());
}

void nmport_delete(struct nmport_d *d)
{
	int error = errno;

	nmctx_free(d->ctx, d);
	errno = error;
}

int nmport_parse(struct nmport_d *d, const char *name)
{
	const struct nmport_d before = *d;

	if (!nmreq_header_decode(&name, &d->hdr, d->ctx) && !nmreq_register_decode(&name, &d->reg, d->ctx) &&
	    !nmreq_options_decode(name, parsers, d, d->ctx))
		return 0;
	*d = before;
	return -1;
}

void nmport_undo_parse(struct nmport_d *d)
{
	nmreq_header_init(&d->hdr, NETMAP_REQ_REGISTER, &d->reg);
	d->reg = (struct nmreq_register){ 0 };
}

struct nmport_d *nmport_prepare(const char *name)
{
	struct nmport_d *d = nmport_new();

	if (!d || !nmport_parse(d, name))
		return d;
	nmport_delete(d);
	return NULL;
}

void nmport_undo_prepare(struct nmport_d *d)
{
	if (d)
		nmport_delete(d);
}

struct nmport_d *nmport_clone(struct nmport_d *d)
{
	struct nmport_d *copy = new_in(d->ctx);

	if (copy) {
		memcpy(copy->hdr.nr_name, d->hdr.nr_name, sizeof(d->hdr.nr_name));
		copy->reg = d->reg;
	}
	return copy;
}

int nmport_register(struct nmport_d *d)
{
	if (d->register_done)
		return fail_in(d->ctx, EINVAL,
			       "%s is registered already; use nmport_clone() for another descriptor",
			       d->hdr.nr_name);
	d->fd = device_open(0);
	d->register_done = d->fd >= 0 && !device_ioctl(d->fd, NIOCCTRL, &d->hdr);
	if (d->register_done)
		return 0;
	nmport_undo_register(d);
	return -1;
}

void nmport_undo_register(struct nmport_d *d)
{
	if (d->fd >= 0)
		device_close(d->fd);
	d->fd = -1;
	d->register_done = false;
}

int nmport_mmap(struct nmport_d *d)
{
	const struct file *file = file_of(d->fd);

	if (!file || !file->port || d->mmap_done)
		return fail_in(d->ctx, EINVAL,
			       "%s cannot be mapped now; call nmport_mmap() once, after nmport_register()",
			       d->hdr.nr_name);
	d->mem = &file->region->public;
	d->nifp = file->interface;
	d->first_tx_ring = d->cur_tx_ring = !(file->directions & TX_BIT);
	d->first_rx_ring = d->cur_rx_ring = !(file->directions & RX_BIT);
	d->mmap_done = true;
	return 0;
}

void nmport_undo_mmap(struct nmport_d *d)
{
	d->mem = NULL;
	d->nifp = NULL;
	d->mmap_done = false;
}

int nmport_open_desc(struct nmport_d *d)
{
	return nmport_register(d) || nmport_mmap(d) ? -1 : 0;
}

void nmport_undo_open_desc(struct nmport_d *d)
{
	nmport_undo_mmap(d);
	nmport_undo_register(d);
}

struct nmport_d *nmport_open(const char *name)
{
	struct nmport_d *d = nmport_prepare(name);

	if (!d || !nmport_open_desc(d))
		return d;
	nmport_close(d);
	return NULL;
}

void nmport_close(struct nmport_d *d)
{
	if (d)
		nmport_undo_open_desc(d);
	nmport_undo_prepare(d);
}

int nmport_inject(struct nmport_d *d, const void *frame, size_t len)
{
	return d->first_tx_ring ? 0 : ring_put_frame(NETMAP_TXRING(d->nifp, 0), frame, len);
}
