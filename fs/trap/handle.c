#include "fs/trap/handle.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/io.h"

#define NAME_PREFIX "stridefs:"
#define NEITHER_READ_NOR_WRITE O_ACCMODE
/* A process's table of descriptors reaches up to its highest, and every fork copies it. */
#define HIGHEST_END 16384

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

struct number_range handle_numbers(void)
{
	static int end;
	struct rlimit limit;

	if (!end && getrlimit(RLIMIT_NOFILE, &limit) == 0)
		end = (int)MIN(limit.rlim_cur, HIGHEST_END);
	return (struct number_range){end / 2, end};
}

static bool is_free(struct call *call, int fd)
{
	return readlink(call_descriptor(call, fd).text, &(char){0}, 1) < 0 && errno == ENOENT;
}

/*
 * Our threads take turns through the range, so that they do not pick the same number. The caller's
 * own get the lowest that is free, which is another as long as the one before ours is free too.
 */
static int64_t give(struct call *call, int source, bool closes_on_exec)
{
	static atomic_uint turn;
	struct number_range range = handle_numbers();
	int count = range.end - range.first;

	for (int i = 0; i < count; i++) {
		int number = range.first + (int)(turn++ % (unsigned)count);

		if (is_free(call, number) &&
		    (is_free(call, range.first - 1) || is_free(call, number - 1)))
			return call_give(call, source, number, closes_on_exec);
	}
	return -EMFILE;
}

static int create(struct trap_mount *mount, const struct node *node, int64_t position)
{
	AUTO_CLOSE int fd =
		descriptor_create((struct descriptor_name){mount, DESCRIPTOR_HANDLE, node->number});

	if (fd >= 0 && position && ftruncate(fd, position) < 0)
		return -errno;
	return fd < 0 ? fd : io_reopen(fd, NEITHER_READ_NOR_WRITE);
}

int64_t handle_give(struct call *call, struct trap_mount *mount, const struct node *node,
                    bool closes_on_exec)
{
	AUTO_CLOSE int handle = create(mount, node, 0);

	if (handle < 0)
		return handle;
	/* A program closes its standard input in order to open a file there. */
	if (!closes_on_exec && S_ISREG(node->mode) && is_free(call, STDIN_FILENO))
		return call_give(call, handle, -1, false);
	return give(call, handle, closes_on_exec);
}

int64_t handle_duplicate(struct call *call, int fd, bool closes_on_exec)
{
	AUTO_CLOSE int handle =
		open(call_descriptor(call, fd).text, NEITHER_READ_NOR_WRITE | O_CLOEXEC);

	return handle < 0 ? -errno : give(call, handle, closes_on_exec);
}

int handle_lock(struct call *call, int fd, uint64_t *position)
{
	AUTO_CLOSE int locked = open(call_descriptor(call, fd).text, O_WRONLY | O_CLOEXEC);

	if (locked >= 0 && flock(locked, LOCK_EX | LOCK_NB) < 0) {
		call_may_wait(call);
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
