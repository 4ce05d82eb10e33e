#include "pack/origins.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"

/* Places that no file's entry can be. */
#define PLACE_HELD ROOT_ENTRY
#define PLACE_FIRST_TAR (UINT32_C(1) << 31)

void origins_release(struct origins *origins)
{
	for (size_t i = 0; i < origins->tars.count; i++)
		free(origins->tars.items[i]);
	free(origins->tars.items);
	free(origins->folders.items);
	free(origins->by_inode.items);
	spool_release(&origins->held);
	*origins = (struct origins){0};
}

char *origins_path(const struct origins *origins, uint32_t entry, char path[SOURCE_PATH_BYTES])
{
	const struct entry *entries = origins->tree->entries.items;
	uint32_t top = origins->folder_is_root ? ROOT_ENTRY : entry;

	while (entries[top].parent != ROOT_ENTRY)
		top = entries[top].parent;

	char *end = stpcpy(path, origins->folders.items[top ? top - 1 : 0]);

	if (entry != top && end[-1] != '/')
		*end++ = '/';
	tree_path(origins->tree, top, entry, end);
	return path;
}

static uint32_t stamp_of(const struct stat *status)
{
	int64_t fields[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec};

	return XXH3_64bits(fields, sizeof(fields));
}

static int note(struct origins *origins, uint32_t inode, struct origin origin, struct error *error)
{
	if (array_reserve(&origins->by_inode, inode + (size_t)1) < 0)
		return error_no_memory(error);
	origins->by_inode.items[inode] = origin;
	return 0;
}

int origins_note_file(struct origins *origins, uint32_t entry, const struct stat *status,
                      struct error *error)
{
	return note(origins, origins->tree->entries.items[entry].inode,
	            (struct origin){status->st_ino, entry, stamp_of(status)}, error);
}

int origins_note_in_tar(struct origins *origins, uint32_t inode, const char *tar,
                        const struct stat *status, uint64_t offset, struct error *error)
{
	size_t count = origins->tars.count;

	if (count == 0 || strcmp(origins->tars.items[count - 1], tar) != 0) {
		AUTO_FREE char *copy = strdup(tar);

		if (!copy || array_push(&origins->tars, copy) < 0)
			return error_no_memory(error);
		copy = NULL;
	}

	uint32_t place = PLACE_FIRST_TAR + origins->tars.count - 1;

	return note(origins, inode, (struct origin){offset, place, stamp_of(status)}, error);
}

int origins_hold(struct origins *origins, uint32_t inode, const struct data_reader *reader,
                 struct error *error)
{
	uint64_t size = origins->tree->inodes.items[inode].size;
	struct origin origin = {spool_bytes(&origins->held), PLACE_HELD, 0};
	uint8_t buffer[64 * KIB];
	int result = note(origins, inode, origin, error);

	for (uint64_t offset = 0; offset < size && result == 0; offset += sizeof(buffer)) {
		size_t bytes = MIN(size - offset, sizeof(buffer));

		result = reader->read(reader->context, offset, buffer, bytes, error);
		if (result == 0)
			result = spool_append(&origins->held, buffer, bytes, error);
	}
	return result;
}

static const struct origin *origin_of(const struct origin_file *file)
{
	return &file->origins->by_inode.items[file->inode];
}

static const char *path_of(const struct origin_file *file, char buffer[SOURCE_PATH_BYTES])
{
	uint32_t place = origin_of(file)->place;

	if (place == PLACE_HELD)
		return "a temporary file";
	if (place >= PLACE_FIRST_TAR)
		return file->origins->tars.items[place - PLACE_FIRST_TAR];
	return origins_path(file->origins, place, buffer);
}

int origin_open(const struct origins *origins, uint32_t inode, struct origin_file *file,
                struct error *error)
{
	const struct origin *origin = &origins->by_inode.items[inode];
	char buffer[SOURCE_PATH_BYTES];

	*file = (struct origin_file){
		.origins = origins,
		.inode = inode,
		.offset = origin->place == PLACE_HELD || origin->place >= PLACE_FIRST_TAR
	                          ? origin->position
	                          : 0,
		.size = origins->tree->inodes.items[inode].size,
	};
	if (origin->place == PLACE_HELD) {
		file->fd = origins->held.fd;
		return 0;
	}

	const char *path = path_of(file, buffer);

	file->fd = interrupt_check(origins->interrupted, path, error);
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

int origin_check_unchanged(int fd, const struct stat *before, const char *path, struct error *error)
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

int origin_read(void *context, uint64_t offset, void *buffer, size_t length, struct error *error)
{
	const struct origin_file *file = context;
	const struct origin *origin = origin_of(file);
	char path[SOURCE_PATH_BYTES];

	if (*file->origins->interrupted)
		return interrupt_check(file->origins->interrupted, path_of(file, path), error);

	int result = read_or_clear(file->fd, buffer, length, file->offset + offset);
	bool is_last = result < 0 || offset + length == file->size;

	if (is_last && origin->place != PLACE_HELD && !has_stamp(file->fd, origin->stamp))
		return changed(path_of(file, path), error);
	if (result == -ENODATA)
		return error_say(error, result, "%s is shorter than its size says",
		                 path_of(file, path));
	return result < 0 ? error_set(error, result, "cannot read %s", path_of(file, path)) : 0;
}

void origin_close(struct origin_file *file)
{
	if (origin_of(file)->place != PLACE_HELD)
		cleanup_descriptor(&file->fd);
	file->fd = -1;
}
