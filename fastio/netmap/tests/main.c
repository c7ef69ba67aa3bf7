// SPDX-License-Identifier: MIT
/* Runs the case that its argument names, or with none lists them. */
#include "cases.h"

static struct {
	const char *name;
	void (*run)(void);
} cases[64];
static size_t case_count;
static char heard[NM_ERRBUF_SIZE];
static unsigned int lines_heard;

void add_case(const char *name, void (*run)(void))
{
	CHECK(case_count < sizeof(cases) / sizeof(*cases));
	cases[case_count].name = name;
	cases[case_count++].run = run;
}

void fail_check(const char *file, int line, const char *test)
{
	fprintf(stderr, "%s:%d: not %s; errno is %d, and the last error was: %s\n", file, line, test, errno,
		heard);
	_exit(1);
}

static void hear(struct nmctx *context, const char *line)
{
	(void)context;
	snprintf(heard, sizeof(heard), "%s", line);
	lines_heard++;
}

void listen_for_errors(void)
{
	nmctx_get()->error = hear;
	lines_heard = 0;
}

bool has_heard(int error, const char *words)
{
	return (!error || errno == error) &&
	       (words ? lines_heard == 1 && strstr(heard, words) : !lines_heard);
}

struct nm_desc *open_port(const char *name)
{
	struct nm_desc *port = nm_open(name, NULL, 0, NULL);

	CHECK(port);
	return port;
}

short poll_one(int fd, short events, int timeout_ms)
{
	/* With a count that the compiler does not know, _FORTIFY_SOURCE calls __poll_chk(). */
	volatile nfds_t count = 1;
	struct pollfd entry = { fd, events, 0 };
	int ready = poll(&entry, count, timeout_ms);

	CHECK(ready == (entry.revents != 0));
	return entry.revents;
}

void advance(struct netmap_ring *ring)
{
	ring->head = ring->cur = nm_ring_next(ring, ring->head);
}

const uint8_t *frame_of(unsigned int number, size_t len)
{
	static const uint8_t header[] = { 2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb6 };
	static __thread uint8_t frame[LONGEST];

	for (size_t at = 0; at < len; at++)
		frame[at] = (uint8_t)(at * 7 + at / 251 + number);
	memcpy(frame, header, sizeof(header));
	memcpy(frame + sizeof(header), &number, sizeof(number));
	return frame;
}

void send_frame(struct nm_desc *port, unsigned int number, size_t len)
{
	CHECK(nm_inject(port, frame_of(number, len), len) == (int)len);
	CHECK(!ioctl(port->fd, NIOCTXSYNC, NULL));
}

void expect_frame(struct nm_desc *port, unsigned int number, size_t len)
{
	struct nm_pkthdr header;
	const uint8_t *frame;

	while (!(frame = nm_nextpkt(port, &header)))
		CHECK(poll_one(port->fd, POLLIN, PATIENCE_MS) == POLLIN);
	CHECK(header.len == len && header.caplen == len && !memcmp(frame, frame_of(number, len), len));
}

void await_slots(struct nm_desc *port, uint32_t count)
{
	struct netmap_ring *ring = RX(port);

	while (nm_ring_space(ring) < count) {
		ring->cur = ring->tail;
		CHECK(poll_one(port->fd, POLLIN, PATIENCE_MS) == POLLIN);
	}
	ring->cur = ring->head;
}

void await_sleep(const volatile pid_t *thread)
{
	for (char line[256] = ""; !strstr(line, ") S ");) {
		FILE *file;

		usleep(1000);
		snprintf(line, sizeof(line), "/proc/self/task/%d/stat", *thread);
		file = fopen(line, "r");
		CHECK(!file || (fgets(line, sizeof(line), file) && !fclose(file)));
	}
}

int main(int argc, char **argv)
{
	for (size_t i = 0; i < case_count; i++) {
		if (argc < 2) {
			puts(cases[i].name);
		} else if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			return 0;
		}
	}
	return argc >= 2;
}
