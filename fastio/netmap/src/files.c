// SPDX-License-Identifier: MIT
#include "files.h"

#define FILES_MAX (PORTS_MAX * BINDINGS_MAX)

struct file *_Atomic files_by_fd[DESCRIPTORS_MAX];
atomic_uint files_end;

static struct file files[FILES_MAX];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t last_serial;
/* The process whose descriptors these are. The child of a vfork() shares the table but not them. */
static pid_t owner;

bool files_lock(void)
{
	return library_enter() && !pthread_mutex_lock(&lock);
}

void files_unlock(void)
{
	pthread_mutex_unlock(&lock);
	library_leave();
}

static void after_fork(void)
{
	owner = getpid();
	pthread_mutex_init(&lock, NULL);
	region_start_anew();
	ports_after_fork();
}

static int assign(unsigned int fd, struct file *file)
{
	struct file *old;

	if (fd >= DESCRIPTORS_MAX)
		return fail(EMFILE, "descriptor %u is too high for netmap; use one below %u", fd,
			    DESCRIPTORS_MAX);
	if (file)
		file->descriptors++;
	old = atomic_exchange(&files_by_fd[fd], file);
	if (fd >= files_end)
		files_end = fd + 1;
	if (old && !--old->descriptors)
		old->release(old);
	return 0;
}

struct file *file_add(int fd, void (*release)(struct file *file))
{
	struct file *file = files;

	if (!owner) {
		owner = getpid();
		pthread_atfork(NULL, NULL, after_fork);
	}
	while (file < files + FILES_MAX && file->descriptors)
		file++;
	if (file == files + FILES_MAX) {
		fail(EMFILE, "%s is open %u times; close some", NETMAP_DEVICE_NAME, FILES_MAX);
		return NULL;
	}
	*file = (struct file){ .serial = ++last_serial, .release = release };
	return assign(fd, file) ? NULL : file;
}

/* Has the descriptor `to` stand for what `from` does. */
static void follow(int from, int to)
{
	int error = errno;

	if (getpid() != owner)
		return;
	if (files_lock()) {
		assign(to, file_of(from));
		files_unlock();
	} else if (file_of(to)) {
		/* A signal handler cannot wait for the lock, so the port stays open. */
		files_by_fd[to] = NULL;
	}
	errno = error;
}

void files_closing(unsigned int first, unsigned int last)
{
	for (unsigned int fd = first; fd <= last && fd < files_end; fd++) {
		if (files_by_fd[fd])
			follow(-1, fd);
	}
}

void file_copied(int from, int to)
{
	if (to >= 0 && file_of(from) != file_of(to))
		follow(from, to);
}
