/* SPDX-License-Identifier: MIT */
/*
 * libnetmap's calls, as pvio provides them. A call that fails returns -1 or null, sets errno, and
 * gives a line to the context's error(), which by default prints it on standard error.
 */
#ifndef LIBNETMAP_H_
#define LIBNETMAP_H_

#include <net/netmap_user.h>

#ifdef __cplusplus
extern "C" {
#endif

struct nmctx;
typedef void (*nmctx_error_cb)(struct nmctx *, const char *);
typedef void *(*nmctx_malloc_cb)(struct nmctx *, size_t);
typedef void (*nmctx_free_cb)(struct nmctx *, void *);
typedef void (*nmctx_lock_cb)(struct nmctx *, int);

/* The memory that holds the rings and buffers of all of a process's ports. */
struct nmem_d {
	uint16_t mem_id;
	int refcount;
	void *mem;
	size_t size;
	int is_extmem;
	struct nmem_d *next, *prev;
};

struct nmctx {
	int verbose; /* 0 turns the messages off */
	nmctx_error_cb error;
	nmctx_malloc_cb malloc;
	nmctx_free_cb free;
	nmctx_lock_cb lock; /* may be null; the library has locks of its own */
	struct nmem_d *mem_descs;
};

struct nmctx *nmctx_get(void);
/* Returns the context that it replaces. */
struct nmctx *nmctx_set_default(struct nmctx *context);
void nmctx_set_threadsafe(void);
void nmctx_ferror(struct nmctx *context, const char *format, ...);
void *nmctx_malloc(struct nmctx *context, size_t size);
void nmctx_free(struct nmctx *context, void *memory);
void nmctx_lock(struct nmctx *context);
void nmctx_unlock(struct nmctx *context);

struct nmport_d {
	struct nmreq_header hdr;
	struct nmreq_register reg;
	struct nmem_d *mem;
	struct nmctx *ctx;
	int register_done;
	int mmap_done;
	struct nmreq_opt_extmem *extmem;
	int fd;
	struct netmap_if *nifp;
	/* first is above last for a direction that is not bound. */
	uint16_t first_tx_ring, last_tx_ring;
	uint16_t first_rx_ring, last_rx_ring;
	uint16_t cur_tx_ring, cur_rx_ring;
	struct nmport_cleanup_d *clist;
};

/* Opens netmap:NAME or vale0:NAME. It is nmport_prepare() and then nmport_open_desc(). */
struct nmport_d *nmport_open(const char *name);
void nmport_close(struct nmport_d *d);
/* Queues a copy of a frame for the next sync. Returns len, or 0 if the ring has no room. */
int nmport_inject(struct nmport_d *d, const void *frame, size_t len);

/* nmport_new() and then nmport_parse(). The program may then change d->reg. */
struct nmport_d *nmport_prepare(const char *name);
struct nmport_d *nmport_new(void);
int nmport_parse(struct nmport_d *d, const char *name);
/* Returns a prepared copy, for another descriptor on the same port. */
struct nmport_d *nmport_clone(struct nmport_d *d);

/* nmport_register() and then nmport_mmap(). */
int nmport_open_desc(struct nmport_d *d);
int nmport_register(struct nmport_d *d);
int nmport_mmap(struct nmport_d *d);

void nmport_undo_prepare(struct nmport_d *d);
void nmport_delete(struct nmport_d *d);
void nmport_undo_parse(struct nmport_d *d);
void nmport_undo_open_desc(struct nmport_d *d);
void nmport_undo_register(struct nmport_d *d);
void nmport_undo_mmap(struct nmport_d *d);

/* pvio has neither external memory nor offsets, so these fail with EOPNOTSUPP. */
int nmport_extmem(struct nmport_d *d, void *memory, size_t size);
int nmport_extmem_from_file(struct nmport_d *d, const char *path);
int nmport_offset(struct nmport_d *d, uint64_t initial, uint64_t most, uint64_t bits, uint64_t gap);
struct nmreq_pools_info *nmport_extmem_getinfo(struct nmport_d *d);

/* Whether a name may have that option after an '@'. */
int nmport_enable_option(const char *option);
void nmport_disable_option(const char *option);

/* Each of these reads one part of a name, and moves *text past it. */
int nmreq_header_decode(const char **text, struct nmreq_header *header, struct nmctx *context);
int nmreq_register_decode(const char **text, struct nmreq_register *request, struct nmctx *context);
int32_t nmreq_get_mem_id(const char **text, struct nmctx *context);

#define NMREQ_OPT_MAXKEYS 16

struct nmreq_parse_ctx {
	struct nmctx *ctx;
	void *token;
	const char *keys[NMREQ_OPT_MAXKEYS]; /* the values, by each key's id; null if not given */
};

typedef int (*nmreq_opt_parser_cb)(struct nmreq_parse_ctx *);

struct nmreq_opt_key {
	const char *key;
	int id;
	unsigned int flags;
};

#define NMREQ_OPTK_ALLOWEMPTY 1u
#define NMREQ_OPTK_MUSTSET 2u
#define NMREQ_OPTK_DEFAULT 4u

struct nmreq_opt_parser {
	const char *prefix;
	nmreq_opt_parser_cb parse;
	int default_key; /* the key that @OPTION=VALUE sets, or -1 */
	int nr_keys;
	unsigned int flags;
	struct nmreq_opt_parser *next;
	struct nmreq_opt_key keys[NMREQ_OPT_MAXKEYS];
} __attribute__((__aligned__(16)));

#define NMREQ_OPTF_DISABLED 1u
#define NMREQ_OPTF_ALLOWEMPTY 2u

/* Calls a parser of the list for each @OPTION, @OPTION=VALUE or @OPTION:KEY=VALUE,... in text. */
int nmreq_options_decode(const char *text, struct nmreq_opt_parser *parsers, void *token,
			 struct nmctx *context);

void nmreq_header_init(struct nmreq_header *header, uint16_t type, void *body);
void nmreq_push_option(struct nmreq_header *header, struct nmreq_option *option);
void nmreq_remove_option(struct nmreq_header *header, struct nmreq_option *option);
struct nmreq_option *nmreq_find_option(struct nmreq_header *header, uint32_t type);
/* Gives each option to free(). */
void nmreq_free_options(struct nmreq_header *header);
const char *nmreq_option_name(uint32_t type);

#define nmreq_foreach_option(header, option)                                              \
	for ((option) = (struct nmreq_option *)(uintptr_t)(header)->nr_options; (option); \
	     (option) = (struct nmreq_option *)(uintptr_t)(option)->nro_next)

#ifdef __cplusplus
}
#endif

#endif
