// SPDX-License-Identifier: MIT
/* libnetmap's options: those after an '@' in a name, and the list in a request's header. */
#include "context.h"

/* A '-' may stand for a '_' in a key. */
static bool is_key(const char *key, const char *given)
{
	while (*key && (*key == *given || (*key == '_' && *given == '-')))
		key++, given++;
	return !*key && !*given;
}

static int read_keys(char *text, const struct nmreq_opt_parser *parser, struct nmreq_parse_ctx *parsed)
{
	for (char *value; (value = strsep(&text, ","));) {
		const char *given = strsep(&value, "=");
		const struct nmreq_opt_key *key = parser->keys, *end = key + parser->nr_keys;

		while (key < end && !is_key(key->key, given))
			key++;
		if (key == end || parsed->keys[key->id])
			return fail_in(parsed->ctx, EINVAL,
				       "@%s has no key \"%s\", or has it twice; take it out", parser->prefix,
				       given);
		if (!value && !(key->flags & NMREQ_OPTK_ALLOWEMPTY))
			return fail_in(parsed->ctx, EINVAL, "%s in @%s has no value; write %s=VALUE", given,
				       parser->prefix, given);
		parsed->keys[key->id] = value ? value : given;
	}
	return 0;
}

static int read_option(char *text, const struct nmreq_opt_parser *parser, struct nmreq_parse_ctx parsed)
{
	size_t length = strcspn(text, ":=");
	char sign = text[length];

	text[length] = '\0';
	while (parser && strcmp(parser->prefix, text))
		parser = parser->next;
	if (!parser || parser->flags & NMREQ_OPTF_DISABLED)
		return fail_in(parsed.ctx, EOPNOTSUPP,
			       "the option @%s is not available; take it out of the name", text);
	if (!sign && !(parser->flags & NMREQ_OPTF_ALLOWEMPTY))
		return fail_in(parsed.ctx, EINVAL, "@%s has no value; write @%s=VALUE", text, text);
	if (sign == '=')
		parsed.keys[parser->default_key < 0 ? 0 : parser->default_key] = text + length + 1;
	if (sign == ':' && read_keys(text + length + 1, parser, &parsed))
		return -1;
	for (const struct nmreq_opt_key *key = parser->keys; key < parser->keys + parser->nr_keys; key++) {
		if (key->flags & NMREQ_OPTK_MUSTSET && !parsed.keys[key->id])
			return fail_in(parsed.ctx, EINVAL, "@%s lacks a key; add %s=VALUE", text, key->key);
	}
	return parser->parse(&parsed);
}

int nmreq_options_decode(const char *text, struct nmreq_opt_parser *parsers, void *token,
			 struct nmctx *context)
{
	char *copy, *rest;
	int result = 0;

	if (!*text)
		return 0;
	if (*text != '@')
		return fail_in(context, EINVAL, "\"%s\" is no option; start it with '@'", text);
	rest = copy = strdup(text + 1);
	if (!copy)
		return -1;
	while (rest && !result)
		result = read_option(strsep(&rest, "@"), parsers,
				     (struct nmreq_parse_ctx){ .ctx = context, .token = token });
	free(copy);
	return result;
}

void nmreq_header_init(struct nmreq_header *header, uint16_t type, void *body)
{
	*header = (struct nmreq_header){ .nr_version = NETMAP_API,
					 .nr_reqtype = type,
					 .nr_body = (uintptr_t)body };
}

void nmreq_push_option(struct nmreq_header *header, struct nmreq_option *option)
{
	option->nro_next = header->nr_options;
	header->nr_options = (uintptr_t)option;
}

void nmreq_remove_option(struct nmreq_header *header, struct nmreq_option *option)
{
	uint64_t *link = &header->nr_options;

	while (*link && *link != (uintptr_t)option)
		link = &((struct nmreq_option *)(uintptr_t)*link)->nro_next;
	if (*link) {
		*link = option->nro_next;
		option->nro_next = 0;
	}
}

struct nmreq_option *nmreq_find_option(struct nmreq_header *header, uint32_t type)
{
	struct nmreq_option *option;

	nmreq_foreach_option(header, option) {
		if (option->nro_reqtype == type)
			break;
	}
	return option;
}

void nmreq_free_options(struct nmreq_header *header)
{
	while (header->nr_options) {
		struct nmreq_option *option = (void *)(uintptr_t)header->nr_options;

		header->nr_options = option->nro_next;
		free(option);
	}
}

const char *nmreq_option_name(uint32_t type)
{
	static const char *const names[NETMAP_REQ_OPT_MAX] = {
		"unknown", "extmem", "sync-kloop-eventfds", "csb", "sync-kloop-mode", "offsets",
	};

	return names[type < COUNT_OF(names) ? type : 0];
}
