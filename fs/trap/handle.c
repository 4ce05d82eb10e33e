#include "fs/trap/handle.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/log.h"

#define NUMBERS_TRIED 256
#define NAME_PREFIX "stridefs:"
#define NEITHER_READ_NOR_WRITE O_ACCMODE
#define ALL_SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

int descriptor_create(struct descriptor_name name)
{
	char text[48];

	snprintf(text, sizeof(text), NAME_PREFIX "%u:%u:%u", name.mount->id, name.kind, name.node);

	int fd = memfd_create(text, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	return fd < 0 ? -errno : fd;
}

struct descriptor_name descriptor_parse(const char *link, const struct mount_set *mounts)
{
	static const char prefix[] = "/memfd:" NAME_PREFIX;
	unsigned id, kind, node;

	if (strncmp(link, prefix, strlen(prefix)) == 0 &&
	    sscanf(link + strlen(prefix), "%u:%u:%u", &id, &kind, &node) == 3)
		for (size_t i = 0; i < mounts->count; i++)
			if (mounts->items[i]->id == id)
				return (struct descriptor_name){mounts->items[i], kind, node};
	return (struct descriptor_name){0};
}

/* The first stays within select(). A fork copies a table that reaches up to the highest in use. */
struct number_range handle_numbers(int range)
{
	static int ends[HANDLE_RANGES] = {0, 4096, 16384};
	struct rlimit limit;

	if (!ends[0] && getrlimit(RLIMIT_NOFILE, &limit) == 0)
		ends[0] = (int)MIN(limit.rlim_cur, FD_SETSIZE);
	return (struct number_range){ends[range] / 4 * 3, ends[range]};
}

bool handle_may_have(int number)
{
	for (int range = 0; range < HANDLE_RANGES; range++)
		if (number >= handle_numbers(range).first && number < handle_numbers(range).end)
			return true;
	return false;
}

static bool is_free(struct call *call, int fd)
{
	return readlink(call_descriptor(call, fd).text, &(char){0}, 1) < 0 && errno == ENOENT;
}

/*
 * Our threads take turns through the range, so that they do not pick the same number. The caller's
 * own get the lowest that is free, which is another as long as the one before ours is free too.
 */
static int find_number(struct call *call, int least)
{
	static atomic_uint turn;

	for (int i = 0; i < HANDLE_RANGES; i++) {
		struct number_range range = handle_numbers(i);
		int count = range.end - range.first;

		for (int tried = 0; tried < MIN(count, NUMBERS_TRIED); tried++) {
			int number = range.first + (int)(turn++ % (unsigned)count);

			if (number >= least && is_free(call, number) &&
			    (is_free(call, range.first - 1) || is_free(call, number - 1)))
				return number;
		}
	}
	return -1;
}

static int64_t give(struct call *call, int source, int least, bool closes_on_exec)
{
	static atomic_bool has_warned;

	/* A program closes its standard input in order to get a file there. */
	if (least == 0 && is_free(call, STDIN_FILENO))
		return call_give(call, source, -1, closes_on_exec);

	int number = find_number(call, least);
	int64_t result = number < 0 ? -EMFILE : call_give(call, source, number, closes_on_exec);

	if (result == -EMFILE && !atomic_exchange(&has_warned, true))
		log_error(
			"process %u can open no more folders or large files: raise its limit on descriptors",
			call->stopped.thread);
	return result;
}

static int create(struct trap_mount *mount, const struct node *node, int64_t position)
{
	AUTO_CLOSE int fd =
		descriptor_create((struct descriptor_name){mount, DESCRIPTOR_HANDLE, node->number});

	if (fd >= 0 &&
	    (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) < 0 || (position && ftruncate(fd, position) < 0)))
		return -errno;
	return fd < 0 ? fd : io_reopen(fd, NEITHER_READ_NOR_WRITE);
}

int64_t handle_give(struct call *call, struct trap_mount *mount, const struct node *node,
                    bool closes_on_exec)
{
	AUTO_CLOSE int handle = create(mount, node, 0);

	return handle < 0 ? handle : give(call, handle, 0, closes_on_exec);
}

int64_t handle_duplicate(struct call *call, int fd, int least, bool closes_on_exec)
{
	AUTO_CLOSE int handle =
		open(call_descriptor(call, fd).text, NEITHER_READ_NOR_WRITE | O_CLOEXEC);

	return handle < 0 ? -errno : give(call, handle, least, closes_on_exec);
}

int handle_lock(struct call *call, int fd, uint64_t *position)
{
	AUTO_CLOSE int locked =
		open(call_descriptor(call, fd).text, O_WRONLY | O_NONBLOCK | O_CLOEXEC);

	/* Another thread may have put something else at that number. */
	if (locked >= 0 && (fcntl(locked, F_GET_SEALS) & ALL_SEALS) != F_SEAL_WRITE)
		return -EBADF;
	if (locked >= 0 && flock(locked, LOCK_EX | LOCK_NB) < 0) {
		thread_may_wait();
		flock(locked, LOCK_EX);
	}

	off_t size = locked < 0 ? -1 : lseek(locked, 0, SEEK_END);

	*position = size;
	return size < 0 ? -errno : take_descriptor(&locked);
}

int64_t handle_answer(struct call *call, int locked, int64_t result, uint64_t position)
{
	off_t before = lseek(locked, 0, SEEK_CUR);

	if (result < 0)
		return result;
	if (ftruncate(locked, (off_t)position) < 0)
		return -errno;
	if (!call_answer_surely(call, result) && ftruncate(locked, before) < 0)
		return -errno;
	return CALL_ANSWERED;
}

int handle_replace(struct call *call, int fd, int source)
{
	AUTO_CLOSE int replacement = source;
	uint64_t position;

	if (replacement < 0)
		return replacement;

	AUTO_CLOSE int locked = handle_lock(call, fd, &position);

	if (locked < 0)
		return locked;
	return lseek(replacement, (off_t)position, SEEK_SET) < 0
	               ? -errno
	               : call_replace(call, fd, replacement);
}

int handle_become_real(struct call *call, int fd, struct trap_mount *mount,
                       const struct node *folder)
{
	return handle_replace(call, fd,
	                      skeleton_open_folder(mount->folder, mount->dataset, folder));
}

int handle_stand_in(struct call *call, int fd, struct trap_mount *mount, const struct node *folder)
{
	int64_t position = call_tell(call, fd);
	AUTO_CLOSE int handle = position < 0 ? (int)position : create(mount, folder, position);

	return handle < 0 ? handle : call_replace(call, fd, handle);
}
