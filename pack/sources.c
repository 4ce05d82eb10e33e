#include "pack/sources.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"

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

static uint32_t stamp_of(const struct stat *status)
{
	int64_t fields[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec};

	return XXH3_64bits(fields, sizeof(fields));
}

static int note(struct sources *sources, uint32_t inode, struct location location,
                struct error *error)
{
	if (array_reserve(&sources->by_inode, inode + (size_t)1) < 0)
		return error_no_memory(error);
	sources->by_inode.items[inode] = location;
	return 0;
}

int sources_note_file(struct sources *sources, uint32_t entry, const struct stat *status,
                      struct error *error)
{
	return note(sources, sources->tree->entries.items[entry].inode,
	            (struct location){status->st_ino, entry, stamp_of(status)}, error);
}

int sources_note_in_tar(struct sources *sources, uint32_t inode, uint32_t archive,
                        const struct stat *status, uint64_t offset, struct error *error)
{
	return note(sources, inode,
	            (struct location){offset, PLACE_FIRST_TAR + archive, stamp_of(status)}, error);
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

	return fstat(fd, &status) == 0 && stamp_of(&status) == stamp;
}

static int changed(const char *path, struct error *error)
{
	return error_say(error, -ESTALE, "%s changed while it was being packed", path);
}

int source_check_unchanged(int fd, const struct stat *before, const char *path, struct error *error)
{
	return has_stamp(fd, stamp_of(before)) ? 0 : changed(path, error);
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
