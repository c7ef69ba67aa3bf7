// SPDX-License-Identifier: MIT
/* Reading a port's name, such as netmap:web-0/R@conf:slots=512, with libnetmap's nmreq_ calls. */
#include "context.h"

#define DIGITS "0123456789"

/* pvio's names may hold '-', so only a last '-' with nothing but digits after it starts a ring's number. */
static size_t name_length(const char *name)
{
	size_t length = strcspn(name, "^*/@"), digits = 0;

	while (digits < length && isdigit((unsigned char)name[length - digits - 1]))
		digits++;
	return digits && digits < length && name[length - digits - 1] == '-' ? length - digits - 1 : length;
}

int nmreq_header_decode(const char **text, struct nmreq_header *header, struct nmctx *context)
{
	const char *name = *text;
	size_t length;

	if (!strncmp(name, "netmap:", 7))
		name += 7;
	else if (strncmp(name, NM_BDG_NAME, strlen(NM_BDG_NAME)) || !strchr(name, ':'))
		return fail_in(context, EINVAL, "\"%s\" is no netmap port; write netmap:NAME or vale0:NAME",
			       *text);
	length = name_length(name);
	if (!length || name[length - 1] == ':')
		return fail_in(context, EINVAL, "\"%s\" names no port; write its name after the colon",
			       *text);
	if (length >= sizeof(header->nr_name))
		return fail_in(context, ENAMETOOLONG, "\"%s\" is too long; use at most %zu bytes", *text,
			       sizeof(header->nr_name) - 1);
	memset(header->nr_name, 0, sizeof(header->nr_name));
	memcpy(header->nr_name, name, length);
	*text = name + length;
	return 0;
}

/* Reads the number after the sign at *at, unless there is none or it is too large. */
static bool read_number(const char **at, uint16_t *number)
{
	size_t digits = strspn(*at + 1, DIGITS);
	unsigned long value = strtoul(*at + 1, NULL, 10);

	if (!digits || value > NETMAP_RING_MASK)
		return false;
	*number = value;
	*at += 1 + digits;
	return true;
}

static bool read_flags(const char **at, uint64_t *flags)
{
	static const char letters[] = "xztrRT";
	static const uint64_t values[] = { NR_EXCLUSIVE,  NR_ZCOPY_MON,     NR_MONITOR_TX,
					   NR_MONITOR_RX, NR_RX_RINGS_ONLY, NR_TX_RINGS_ONLY };
	size_t count = strspn(++*at, letters);

	for (size_t i = 0; i < count; i++)
		*flags |= values[strchr(letters, *(*at)++) - letters];
	return count;
}

static bool read_suffix(const char **at, struct nmreq_register *request)
{
	switch (**at) {
	case '-':
		request->nr_mode = NR_REG_ONE_NIC;
		return read_number(at, &request->nr_ringid);
	case '^':
		request->nr_mode = read_number(at, &request->nr_ringid) ? NR_REG_ONE_SW : (++*at, NR_REG_SW);
		return true;
	case '*':
		request->nr_mode = NR_REG_NIC_SW;
		++*at;
		return true;
	case '/':
		return read_flags(at, &request->nr_flags);
	case '@':
		return read_number(at, &request->nr_mem_id);
	default:
		return false;
	}
}

int nmreq_register_decode(const char **text, struct nmreq_register *request, struct nmctx *context)
{
	struct nmreq_register read = *request;
	const char *at = *text;

	read.nr_mode = NR_REG_ALL_NIC;
	read.nr_ringid = 0;
	while (*at && (*at != '@' || isdigit((unsigned char)at[1]))) {
		if (!read_suffix(&at, &read))
			return fail_in(context, EINVAL,
				       "cannot read \"%s\" after a port's name; pvio takes -0, /R, /T and /x",
				       *text);
	}
	*request = read;
	*text = at;
	return 0;
}
