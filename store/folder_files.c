/*
 * The files below a folder, each opened for one read. The page cache keeps what it had of them, and
 * nothing that we have brought into it.
 */
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "base/io.h"
#include "base/path_list.h"
#include "store/backend.h"
#include "store/file_set.h"

#define MAX_LINKS 8

struct folder_files {
	struct file_set set;
	int root; /* so that the folder can be mounted over */
	struct workers *workers;
	_Atomic uint64_t requests, bytes, page_cache_bytes;
};

struct file_read {
	struct job job;
	struct folder_files *folder;
	struct store_request *request;
	uint32_t stamp;
	bool has_begun;
	int fd;
	size_t done_bytes;
	bool needs_disk;
	char path[];
};

static struct folder_files *folder_of(struct file_set *set)
{
	return CONTAINER_OF(set, struct folder_files, set);
}

static long blocks_read(void)
{
	struct rusage usage = {0};

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_inblock;
}

static bool is_as_listed(const struct file_read *read, const struct stat *attributes)
{
	return file_stamp(attributes, !read->folder->set.holds_changes) == read->stamp;
}

/*
 * Without O_NONBLOCK, a FIFO that has taken the file's place would hang us. So would a read of our
 * own mount, into which an absolute link leads once that covers the folder.
 */
static int open_listed(const struct file_read *read)
{
	const char *path = read->path;
	char reached[PATH_MAX];

	for (int links = 0; path && links < MAX_LINKS; links++) {
		AUTO_CLOSE int fd =
			openat(read->folder->root, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
		struct stat attributes;

		if (fd < 0 || fstat(fd, &attributes) < 0)
			return errno == ENOTDIR ? -ENOENT : -errno;
		if (is_as_listed(read, &attributes))
			return take_descriptor(&fd);

		ssize_t length = readlink(io_path(fd).text, reached, sizeof(reached) - 1);

		reached[MAX(length, 0)] = '\0';
		path = path_below(read->folder->set.name, reached);
	}
	return -ESTALE;
}

static void begin_read(struct file_read *read)
{
	const struct store_request *request = read->request;

	read->has_begun = true;
	read->fd = open_listed(read);
	if (read->fd < 0)
		return;
	posix_fadvise(read->fd, 0, 0, POSIX_FADV_RANDOM);

	/* This starts the reading of what is missing, and a quick disk has finished it in time. */
	long blocks = blocks_read();
	ssize_t count = preadv2(read->fd, &(struct iovec){request->buffer, request->length}, 1,
	                        (off_t)request->offset, RWF_NOWAIT);

	read->done_bytes = MAX(count, 0);
	read->needs_disk = read->done_bytes < request->length || blocks_read() != blocks;
	if (request->flags & STORE_IN_ORDER)
		io_read_ahead(read->fd, request->length - read->done_bytes,
		              request->offset + read->done_bytes);
}

/* A write changes the file's times before its bytes, so the stamp is checked again. */
static int read_rest(struct file_read *read)
{
	struct store_request *request = read->request;
	uint64_t offset = request->offset + read->done_bytes;
	size_t length = request->length - read->done_bytes;
	int status = io_read_at(read->fd, request->buffer + read->done_bytes, length, offset);
	struct stat attributes;

	request->was_cached = !read->needs_disk;
	if (read->needs_disk) {
		posix_fadvise(read->fd, (off_t)request->offset,
		              (off_t)ROUND_UP(request->length, STORE_ALIGNMENT),
		              POSIX_FADV_DONTNEED);
		read->folder->requests++;
	}
	*(read->needs_disk ? &read->folder->bytes : &read->folder->page_cache_bytes) +=
		request->length;
	if (fstat(read->fd, &attributes) < 0)
		return -errno;
	return is_as_listed(read, &attributes) ? status : -ESTALE;
}

static void run_read(struct job *job)
{
	struct file_read *read = CONTAINER_OF(job, struct file_read, job);
	struct store_request *request = read->request;

	if (!read->has_begun)
		begin_read(read);

	int status = read->fd < 0 ? read->fd : read_rest(read);

	cleanup_descriptor(&read->fd);
	free(read);
	if (status < 0)
		error_format(&request->error, 0, "%s", strerror(-status));
	file_set_finish(request, status);
}

static void folder_read(struct file_set *set, const struct loose_file *file,
                        struct store_request *request)
{
	size_t path_bytes = strlen(file->path) + 1;
	struct file_read *read = malloc(sizeof(*read) + path_bytes);

	if (!read) {
		file_set_finish(request, error_no_memory(&request->error));
		return;
	}
	*read = (struct file_read){
		.folder = folder_of(set), .request = request, .stamp = file->stamp};
	memcpy(read->path, file->path, path_bytes);
	if (request->flags & STORE_IN_ORDER)
		begin_read(read);
	workers_post(read->folder->workers, &read->job, run_read);
}

static void folder_count(struct file_set *set, struct store_counters *counters)
{
	counters->requests = folder_of(set)->requests;
	counters->bytes = folder_of(set)->bytes;
	counters->page_cache_bytes = folder_of(set)->page_cache_bytes;
}

static void folder_close(struct file_set *set)
{
	workers_destroy(folder_of(set)->workers);
	cleanup_descriptor(&folder_of(set)->root);
}

int folder_files_open(const char *path, struct file_set **out, struct error *error)
{
	struct folder_files *folder = calloc(1, sizeof(*folder));
	struct statfs file_system;
	struct stat attributes;

	if (!folder)
		return error_no_memory(error);
	struct file_set *set = *out = &folder->set;

	*set = (struct file_set){folder_read, folder_count, folder_close, .engine = "pread"};
	folder->root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder->root < 0 || fstat(folder->root, &attributes) < 0 ||
	    fstatfs(folder->root, &file_system) < 0 || !(set->name = realpath(path, NULL)))
		return error_set(error, -errno, "cannot open %s", path);

	/* Containers that share a cache_dir may have different folders at one path. */
	set->identity = XXH3_64bits_withSeed(set->name, strlen(set->name),
	                                     XXH3_64bits_withSeed(&file_system.f_fsid,
	                                                          sizeof(file_system.f_fsid),
	                                                          attributes.st_ino));

	int status = workers_create(STORE_MAX_THREADS, &folder->workers);

	return status < 0 ? error_set(error, status, "cannot start a thread") : 0;
}
