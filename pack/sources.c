#include "pack/sources.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"

#define FETCHES_AT_ONCE 32

/* Places that no file's entry can be. */
#define PLACE_SPOOL ROOT_ENTRY
#define PLACE_FIRST_TAR (UINT32_C(1) << 31)

int sources_add_path(struct sources *sources, const char *path, const struct stat *status,
                     struct error *error)
{
	sources->folder_is_root = sources->is_single && S_ISDIR(status->st_mode);
	return array_push(&sources->paths, path) < 0 ? error_no_memory(error) : 0;
}

int sources_add_archive(struct sources *sources, const char *path, const struct stat *status,
                        uint32_t parent, struct error *error)
{
	char *copy = strdup(path);

	sources->archive_bytes += status->st_size;
	sources->has_stream |= !S_ISREG(status->st_mode);
	if (copy && array_push(&sources->archives, (struct source_archive){copy, parent}) == 0)
		return 0;
	free(copy);
	return error_no_memory(error);
}

static int compare_archives(const void *left, const void *right)
{
	const struct source_archive *a = left, *b = right;

	return strcmp(a->path, b->path);
}

void sources_sort_archives(struct sources *sources, size_t first)
{
	if (sources->archives.count > first)
		qsort(sources->archives.items + first, sources->archives.count - first,
		      sizeof(*sources->archives.items), compare_archives);
}

void sources_release(struct sources *sources)
{
	for (size_t i = 0; i < sources->archives.count; i++)
		free(sources->archives.items[i].path);
	free(sources->archives.items);
	free(sources->paths.items);
	free(sources->by_inode.items);
	spool_release(&sources->spool);
	*sources = (struct sources){0};
}

char *sources_path(const struct sources *sources, uint32_t entry, char path[SOURCE_PATH_BYTES])
{
	const struct entry *entries = sources->tree->entries.items;
	uint32_t top = sources->folder_is_root ? ROOT_ENTRY : entry;

	while (entries[top].parent != ROOT_ENTRY)
		top = entries[top].parent;

	char *end = stpcpy(path, sources->paths.items[top ? top - 1 : 0]);

	if (entry != top && end[-1] != '/')
		*end++ = '/';
	tree_path(sources->tree, top, entry, end);
	return path;
}

static int note(struct sources *sources, uint32_t inode, struct location location,
                struct error *error)
{
	if (array_reserve(&sources->by_inode, inode + (size_t)1) < 0)
		return error_no_memory(error);
	sources->by_inode.items[inode] = location;
	return 0;
}

int sources_note_file(struct sources *sources, uint32_t entry, uint64_t position, uint32_t stamp,
                      struct error *error)
{
	return note(sources, sources->tree->entries.items[entry].inode,
	            (struct location){position, entry, stamp}, error);
}

int sources_note_in_tar(struct sources *sources, uint32_t inode, uint32_t archive,
                        const struct stat *status, uint64_t offset, struct error *error)
{
	return note(sources, inode,
	            (struct location){offset, PLACE_FIRST_TAR + archive, file_stamp(status, false)},
	            error);
}

int sources_spool(struct sources *sources, uint32_t inode, const struct data_reader *reader,
                  struct error *error)
{
	uint64_t size = sources->tree->inodes.items[inode].size;
	struct location location = {spool_bytes(&sources->spool), PLACE_SPOOL, 0};
	uint8_t buffer[64 * KIB];
	int result = note(sources, inode, location, error);

	for (uint64_t offset = 0; offset < size && result == 0; offset += sizeof(buffer)) {
		size_t bytes = MIN(size - offset, sizeof(buffer));

		result = reader->read(reader->context, offset, buffer, bytes, error);
		if (result == 0)
			result = spool_append(&sources->spool, buffer, bytes, error);
	}
	return result;
}

static const struct location *location_of(const struct source_file *file)
{
	return &file->sources->by_inode.items[file->inode];
}

static const char *path_of(const struct source_file *file, char buffer[SOURCE_PATH_BYTES])
{
	uint32_t place = location_of(file)->place;

	if (place == PLACE_SPOOL)
		return "a temporary file";
	if (place >= PLACE_FIRST_TAR)
		return file->sources->archives.items[place - PLACE_FIRST_TAR].path;
	return sources_path(file->sources, place, buffer);
}

int source_open(const struct sources *sources, uint32_t inode, struct source_file *file,
                struct error *error)
{
	const struct location *location = &sources->by_inode.items[inode];
	char buffer[SOURCE_PATH_BYTES];

	*file = (struct source_file){
		.sources = sources,
		.inode = inode,
		.offset = location->place == PLACE_SPOOL || location->place >= PLACE_FIRST_TAR
	                          ? location->position
	                          : 0,
		.size = sources->tree->inodes.items[inode].size,
	};
	if (location->place == PLACE_SPOOL) {
		file->fd = sources->spool.fd;
		return 0;
	}

	const char *path = path_of(file, buffer);

	file->fd = interrupt_check(sources->interrupted, path, error);
	if (file->fd < 0)
		return file->fd;

	/* Without O_NONBLOCK, a FIFO that has taken the file's place would hang the pack. */
	file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return file->fd < 0 ? error_set(error, -errno, "cannot read %s", path) : 0;
}

static bool has_stamp(int fd, uint32_t stamp)
{
	struct stat status;

	return fstat(fd, &status) == 0 && file_stamp(&status, false) == stamp;
}

static int changed(const char *path, struct error *error)
{
	return error_say(error, -ESTALE, "%s changed while it was being packed", path);
}

int source_check_unchanged(int fd, const struct stat *before, const char *path, struct error *error)
{
	return has_stamp(fd, file_stamp(before, false)) ? 0 : changed(path, error);
}

/* Reading a hole would fill the page cache with zeros. */
static int read_or_clear(int fd, void *buffer, size_t length, uint64_t offset)
{
	off_t data = length >= SMALL_FILE_BYTES ? lseek(fd, offset, SEEK_DATA) : 0;

	if (data < 0 ? errno != ENXIO : (uint64_t)data < offset + length)
		return io_read_at(fd, buffer, length, offset);
	memset(buffer, 0, length);
	return 0;
}

int source_read(void *context, uint64_t offset, void *buffer, size_t length, struct error *error)
{
	const struct source_file *file = context;
	const struct location *location = location_of(file);
	char path[SOURCE_PATH_BYTES];

	if (*file->sources->interrupted)
		return interrupt_check(file->sources->interrupted, path_of(file, path), error);

	int result = read_or_clear(file->fd, buffer, length, file->offset + offset);
	bool is_last = result < 0 || offset + length == file->size;

	if (is_last && location->place != PLACE_SPOOL && !has_stamp(file->fd, location->stamp))
		return changed(path_of(file, path), error);
	if (result == -ENODATA)
		return error_say(error, result, "%s is shorter than its size says",
		                 path_of(file, path));
	return result < 0 ? error_set(error, result, "cannot read %s", path_of(file, path)) : 0;
}

void source_close(struct source_file *file)
{
	if (location_of(file)->place != PLACE_SPOOL)
		cleanup_descriptor(&file->fd);
	file->fd = -1;
}

struct object_fetch {
	struct store_request request;
	sem_t *finished;
	uint32_t entry;
};

static void note_fetch(struct store_request *request)
{
	sem_post(CONTAINER_OF(request, struct object_fetch, request)->finished);
}

static int fetch_some(const struct sources *sources, struct batch *batch, size_t first,
                      struct error *error)
{
	struct object_fetch fetches[FETCHES_AT_ONCE];
	size_t count = MIN(batch->file_count - first, FETCHES_AT_ONCE);
	char path[SOURCE_PATH_BYTES];
	sem_t finished;

	sem_init(&finished, 0, 0);
	for (size_t i = 0; i < count; i++) {
		const struct batch_file *file = &batch->files[first + i];
		const struct location *location = &sources->by_inode.items[file->unread_inode];
		struct loose_file object = {
			tree_path(sources->tree, ROOT_ENTRY, location->place, path),
			sources->tree->inodes.items[file->unread_inode].size, location->stamp};

		fetches[i] = (struct object_fetch){{file->file_offset, file->bytes,
		                                    .buffer = batch->buffer + file->offset,
		                                    .done = note_fetch},
		                                   &finished,
		                                   location->place};
		sources->bucket->read(sources->bucket, &object, &fetches[i].request);
	}
	for (size_t i = 0; i < count; i++)
		TEMP_FAILURE_RETRY(sem_wait(&finished));
	sem_destroy(&finished);
	for (const struct object_fetch *fetch = fetches; fetch < fetches + count; fetch++)
		if (fetch->request.status < 0)
			return interrupt_check(sources->interrupted,
			                       sources_path(sources, fetch->entry, path), error)
			               ?: error_say(error, fetch->request.status,
			                            "cannot read %s: %s", path,
			                            fetch->request.error.message);
	return 0;
}

int sources_fetch(const struct sources *sources, struct batch *batch, struct error *error)
{
	int result = 0;

	for (size_t first = 0; first < batch->file_count && result == 0; first += FETCHES_AT_ONCE)
		result = fetch_some(sources, batch, first, error);
	return result;
}
