/* A new image in a file that has no name, or a temporary one, until all of it is on the disk. */
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <linux/limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "store/backend.h"

#define BUFFER_BYTES (64 * KIB)
#define WRITE_BACK_BYTES (8 * MIB)
#define POSIX_ACL "system.posix_acl_access"
#define NFS4_ACL "system.nfs4_acl"

struct file_sink {
	struct sink sink;
	char *path;
	char *temporary_path;
	bool has_temporary_name;
	bool replace;
	int fd;
	FILE *stream; /* owns fd */
	_Atomic uint64_t appended_bytes;
	/* Write-back runs beside the packing, so that little is left for the final sync. */
	struct background flusher;
	char buffer[BUFFER_BYTES];
};

static struct file_sink *file_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct file_sink, sink);
}

static uint64_t start_write_back(void *context)
{
	const struct file_sink *file = context;

	sync_file_range(file->fd, 0, ROUND_DOWN(file->appended_bytes, WRITE_BACK_BYTES),
	                SYNC_FILE_RANGE_WRITE);
	return NEVER_NS;
}

static int file_append(struct sink *sink, const void *data, size_t length, struct error *error)
{
	struct file_sink *file = file_of(sink);

	if (length > 0 && fwrite(data, length, 1, file->stream) != 1)
		return error_set(error, -errno, "cannot write %s", file->path);
	if ((file->appended_bytes += length) % WRITE_BACK_BYTES < length)
		background_wake(&file->flusher, 0);
	return 0;
}

static int link_as(const struct file_sink *file, const char *path)
{
	char source[32];

	snprintf(source, sizeof(source), "/proc/self/fd/%d", file->fd);
	return linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

/* Returns 1 if @path has this kind of ACL and @fd now has it too, 0 if it has none, or -1. */
static int copy_acl(const char *path, int fd, const char *kind)
{
	char acl[XATTR_SIZE_MAX];
	ssize_t bytes = getxattr(path, kind, acl, sizeof(acl));

	if (bytes < 0)
		return errno == ENODATA || errno == ENOTSUP ? 0 : -1;
	return fd >= 0 && fsetxattr(fd, kind, acl, bytes, 0) == 0 ? 1 : -1;
}

/*
 * Lets those read the new file who could read the one that it replaces. It starts out private, so
 * a step that fails leaves less access and never more.
 */
static void inherit_access(const struct file_sink *file)
{
	struct stat old;

	if (!file->replace || stat(file->path, &old) < 0)
		return;

	/* What was granted or denied to one group must not pass to another. */
	bool has_group = fchown(file->fd, -1, old.st_gid) == 0;
	mode_t everyone = old.st_mode & old.st_mode >> 3 & S_IRWXO;
	mode_t mode = has_group ? old.st_mode : (old.st_mode & S_IRWXU) | everyone << 3 | everyone;
	int fd = has_group ? file->fd : -1;

	/* The folder may have handed down an ACL of its own. Setting one sets the mode too. */
	fremovexattr(file->fd, POSIX_ACL);
	if (copy_acl(file->path, fd, POSIX_ACL) == 0 && copy_acl(file->path, fd, NFS4_ACL) == 0)
		fchmod(file->fd, mode & ACCESSPERMS);
	if (fchown(file->fd, old.st_uid, -1) < 0 || !has_group)
		log_warning("%s cannot keep its owner and group, so some users may lose access",
		            file->path);
}

/* Returns as a system call does. */
static int give_name(struct file_sink *file)
{
	if (!file->has_temporary_name) {
		if (!file->replace)
			return link_as(file, file->path);
		if (link_as(file, file->temporary_path) < 0)
			return -1;
		file->has_temporary_name = true;
	}
	if (!file->replace) {
		/* Linking refuses a name that is taken even on NFS, but some have no links. */
		if (link(file->temporary_path, file->path) == 0)
			return 0;
		if (errno == EEXIST)
			return -1;
	}
	return rename(file->temporary_path, file->path);
}

static int file_commit(struct sink *sink, const void *head, size_t length, struct error *error)
{
	struct file_sink *file = file_of(sink);
	int status = fflush(file->stream) != 0 ? -errno : io_write_at(file->fd, head, length, 0);

	if (status == 0 && fdatasync(file->fd) < 0)
		status = -errno;
	if (status < 0)
		return error_set(error, status, "cannot write %s", file->path);
	inherit_access(file);
	if (give_name(file) == 0)
		return 0;
	if (errno == EEXIST && !file->replace)
		return sink_refuse_existing(file->path, error);
	return error_set(error, -errno, "cannot create %s", file->path);
}

static void file_close(struct sink *sink)
{
	struct file_sink *file = file_of(sink);

	background_stop(&file->flusher);
	if (file->stream)
		fclose(file->stream);
	else
		cleanup_descriptor(&file->fd);
	if (file->has_temporary_name)
		unlink(file->temporary_path);
	free(file->temporary_path);
	free(file->path);
	free(file);
}

static int check_target(const char *path, bool replace, struct error *error)
{
	struct stat status;

	if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
		return error_say(error, -EINVAL, "cannot write an image to %s: it is %s", path,
		                 S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
	if (lstat(path, &status) == 0)
		return replace ? 0 : sink_refuse_existing(path, error);
	if (errno != ENOENT || !*path || path[strlen(path) - 1] == '/')
		return error_set(error, -errno, "cannot create %s", path);
	return 0;
}

/* A link stays a link: the file behind it is replaced. */
static char *follow_link(const char *path)
{
	struct stat status;
	char *target = NULL;

	if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
		target = realpath(path, NULL);
	return target ? target : strdup(path);
}

static int create_file(struct file_sink *file, struct error *error)
{
	AUTO_FREE char *copy = strdup(file->path);
	const char *folder = copy ? dirname(copy) : NULL;
	mode_t mode = access(file->path, F_OK) == 0 ? 0600 : 0666;

	if (folder)
		file->temporary_path = text_format("%s/.stridefs-%d-%" PRIx64 ".part", folder,
		                                   getpid(), clock_now_ns());
	if (!folder || !file->temporary_path)
		return error_no_memory(error);

	if (access("/proc/self/fd", X_OK) == 0)
		file->fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
	if (file->fd < 0) {
		file->fd =
			open(file->temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		file->has_temporary_name = file->fd >= 0;
	}
	if (file->fd < 0 || !(file->stream = fdopen(file->fd, "w")))
		return error_set(error, -errno, "cannot create %s", file->path);
	setbuffer(file->stream, file->buffer, sizeof(file->buffer));
	return 0;
}

int file_sink_open(const char *path, const struct sink_options *options, struct sink **out,
                   struct error *error)
{
	int status = check_target(path, options->replace, error);

	if (status < 0)
		return status;
	struct file_sink *file = calloc(1, sizeof(*file));

	if (!file)
		return error_no_memory(error);
	AUTO(sink) sink = &file->sink;

	*sink = (struct sink){.append = file_append, .commit = file_commit, .close = file_close};
	file->fd = -1;
	file->replace = options->replace;
	file->path = follow_link(path);
	if (!file->path)
		return error_no_memory(error);
	status = background_start(&file->flusher, "write-back", start_write_back, file);
	if (status < 0)
		return error_set(error, status, "cannot start a thread");
	status = create_file(file, error);
	if (status == 0)
		*out = TAKE(sink);
	return status;
}
