/*
 * A FUSE file system that does no work, to show what FUSE itself costs. It has folders of 1,000
 * files, each of which is one sample from memory, and asks of the kernel what stridefs asks.
 */
#define FUSE_USE_VERSION 35

#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define USAGE                                                    \
	"usage: idle-fs cached|uncached SAMPLE FILES FOLDER\n\n" \
	"Cached files have no opens, and stay in the kernel. Uncached ones do not.\n"
#define FILES_PER_FOLDER 1000
#define FOREVER_S 1e9

/* The root is inode 1. The folders follow it, and then the files. */
static struct {
	bool is_cached;
	uint64_t folders;
	ssize_t bytes;
	char data[MIB];
} tree;

static struct stat describe(fuse_ino_t inode)
{
	bool is_folder = inode < 2 + tree.folders;

	return (struct stat){.st_ino = inode,
	                     .st_nlink = 1,
	                     .st_mode = is_folder ? S_IFDIR | 0555 : S_IFREG | 0444,
	                     .st_size = is_folder ? 0 : tree.bytes};
}

static fuse_ino_t child_of(fuse_ino_t folder, uint64_t number)
{
	return 2 + number + (folder == 1 ? 0 : tree.folders + (folder - 2) * FILES_PER_FOLDER);
}

static void on_init(UNUSED void *context, struct fuse_conn_info *connection)
{
	connection->want = connection->capable & FUSE_CAP_ASYNC_READ;
}

static void on_lookup(fuse_req_t request, fuse_ino_t folder, const char *name)
{
	fuse_ino_t inode = child_of(folder, strtoull(name, NULL, 10));

	fuse_reply_entry(request, &(struct fuse_entry_param){.ino = inode,
	                                                     .attr = describe(inode),
	                                                     .attr_timeout = FOREVER_S,
	                                                     .entry_timeout = FOREVER_S});
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, UNUSED struct fuse_file_info *file)
{
	struct stat attributes = describe(inode);

	fuse_reply_attr(request, &attributes, FOREVER_S);
}

static void on_readdir(fuse_req_t request, fuse_ino_t folder, size_t capacity, off_t offset,
                       UNUSED struct fuse_file_info *file)
{
	uint64_t count = folder == 1 ? tree.folders : FILES_PER_FOLDER;
	char buffer[32 * KIB], name[] = "00000000.jpg";
	size_t used = 0, length = 0;

	capacity = MIN(capacity, sizeof(buffer));
	for (uint64_t i = offset; i < count && used + length <= capacity; i++, used += length) {
		struct stat attributes = describe(child_of(folder, i));

		for (uint64_t digit = 8, rest = i; digit-- > 0; rest /= 10)
			name[digit] = (char)('0' + rest % 10);
		length = fuse_add_direntry(request, buffer + used, capacity - used, name,
		                           &attributes, (off_t)i + 1);
	}
	fuse_reply_buf(request, buffer, used);
}

static void on_open(fuse_req_t request, UNUSED fuse_ino_t inode, struct fuse_file_info *file)
{
	if (tree.is_cached)
		fuse_reply_err(request, ENOSYS);
	else
		fuse_reply_open(request, file);
}

static void on_read(fuse_req_t request, UNUSED fuse_ino_t inode, size_t length, off_t offset,
                    UNUSED struct fuse_file_info *file)
{
	offset = MIN(offset, tree.bytes);
	fuse_reply_buf(request, tree.data + offset, MIN(length, (size_t)(tree.bytes - offset)));
}

int main(int count, char **arguments)
{
	static const struct fuse_lowlevel_ops operations = {.init = on_init,
	                                                    .lookup = on_lookup,
	                                                    .getattr = on_getattr,
	                                                    .readdir = on_readdir,
	                                                    .open = on_open,
	                                                    .read = on_read};
	struct fuse_args options = FUSE_ARGS_INIT(2, ((char *[]){"idle-fs", "-oro", NULL}));

	if (count != 5) {
		fputs(USAGE, stderr);
		return 2;
	}

	AUTO_CLOSE int sample = open(arguments[2], O_RDONLY | O_CLOEXEC);

	tree.is_cached = strcmp(arguments[1], "cached") == 0;
	tree.folders = strtoull(arguments[3], NULL, 10) / FILES_PER_FOLDER;
	if (sample < 0 || (tree.bytes = read(sample, tree.data, sizeof(tree.data))) < 0) {
		perror(arguments[2]);
		return 1;
	}

	struct fuse_session *session =
		fuse_session_new(&options, &operations, sizeof(operations), NULL);

	return !session || fuse_session_mount(session, arguments[4]) < 0 || fuse_daemonize(0) < 0 ||
	       fuse_session_loop(session) < 0;
}
