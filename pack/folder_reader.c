#include "pack/folder_reader.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "base/array.h"
#include "base/io.h"
#include "base/workers.h"

#define THREADS 32
#define CHUNK_ENTRIES 32
#define CHUNKS_AHEAD 32

struct child {
	uint64_t inode;
	uint32_t name_offset;
	uint32_t position;
};

struct chunk {
	struct job job;
	struct folder *folder;
	size_t first;
	sem_t is_ready;
	struct folder_entry entries[CHUNK_ENTRIES];
};

/* A worker lists it and looks at its first chunk. The others are posted once it is the oldest. */
struct folder {
	struct folder_reader *reader;
	char *path;
	DIR *stream;
	int status;
	ARRAY(struct child) children;
	ARRAY(char) names;
	struct chunk first_chunk;
};

struct folder_reader {
	struct workers *workers;
	atomic_bool finds_disk_positions;

	struct folder folders[FOLDERS_AHEAD];
	uint64_t added_count, ended_count;

	/* Of the oldest folder. */
	size_t next_entry, posted_chunks;
	struct chunk chunks[CHUNKS_AHEAD];
};

static void find_disk_position(struct folder_reader *reader, int folder, struct folder_entry *entry)
{
	AUTO_CLOSE int fd =
		openat(folder, entry->name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);

	/* Where the file system does not tell, each open would be a round trip for nothing. */
	if (fd >= 0 && !io_find_on_disk(fd, 1, 0, &entry->disk_position))
		reader->finds_disk_positions = false;
}

static void look_at_chunk(struct job *job)
{
	struct chunk *chunk = CONTAINER_OF(job, struct chunk, job);
	const struct folder *folder = chunk->folder;

	for (size_t i = 0; i < MIN(folder->children.count - chunk->first, CHUNK_ENTRIES); i++) {
		const struct child *child = &folder->children.items[chunk->first + i];
		struct folder_entry *entry = &chunk->entries[i];
		int fd = dirfd(folder->stream);

		*entry = (struct folder_entry){folder->names.items + child->name_offset,
		                               .position = child->position};
		if (fstatat(fd, entry->name, &entry->attributes, AT_SYMLINK_NOFOLLOW) < 0)
			entry->status = -errno;
		else if (folder->reader->finds_disk_positions && S_ISREG(entry->attributes.st_mode))
			find_disk_position(folder->reader, fd, entry);
	}
	sem_post(&chunk->is_ready);
}

static int read_names(struct folder *folder)
{
	folder->stream = opendir(folder->path);
	for (const struct dirent *found;
	     folder->stream && (errno = 0, found = readdir(folder->stream));) {
		struct child child = {found->d_ino, folder->names.count, folder->children.count};
		size_t bytes = strlen(found->d_name) + 1;

		if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0)
			continue;
		if (folder->names.count + bytes > UINT32_MAX)
			return -EFBIG;
		if (array_reserve(&folder->names, folder->names.count + bytes) < 0 ||
		    array_push(&folder->children, child) < 0)
			return -ENOMEM;
		memcpy(folder->names.items + child.name_offset, found->d_name, bytes);
		folder->names.count += bytes;
	}
	return -errno;
}

static int compare_inodes(const void *left, const void *right)
{
	const struct child *a = left, *b = right;

	return a->inode == b->inode ? (a->position > b->position) - (a->position < b->position)
	                            : (a->inode > b->inode) - (a->inode < b->inode);
}

/* Names come in the order of their hashes. In the order of their inodes, a disk need not seek. */
static void list_folder(struct job *job)
{
	struct folder *folder = CONTAINER_OF(job, struct folder, first_chunk.job);

	folder->status = read_names(folder);
	if (folder->status < 0)
		folder->children.count = 0;
	if (folder->children.count > 0)
		qsort(folder->children.items, folder->children.count, sizeof(struct child),
		      compare_inodes);
	look_at_chunk(job);
}

static void post(struct folder *folder, struct chunk *chunk, size_t first,
                 void (*run)(struct job *))
{
	chunk->folder = folder;
	chunk->first = first;
	sem_init(&chunk->is_ready, 0, 0);
	workers_post(folder->reader->workers, &chunk->job, run);
}

struct folder_reader *folder_reader_new(bool finds_disk_positions)
{
	AUTO_FREE struct folder_reader *reader = calloc(1, sizeof(*reader));

	if (!reader || workers_create(THREADS, &reader->workers) < 0)
		return NULL;
	reader->finds_disk_positions = finds_disk_positions;
	return TAKE(reader);
}

static struct folder *oldest(struct folder_reader *reader)
{
	assert(reader->ended_count < reader->added_count);
	return &reader->folders[reader->ended_count % FOLDERS_AHEAD];
}

static void end_oldest(struct folder_reader *reader)
{
	struct folder *folder = oldest(reader);

	if (folder->stream)
		closedir(folder->stream);
	free(folder->path);
	free(folder->children.items);
	free(folder->names.items);
	reader->ended_count++;
	reader->next_entry = reader->posted_chunks = 0;
}

void folder_reader_free(struct folder_reader *reader)
{
	if (!reader)
		return;
	workers_destroy(reader->workers);
	while (reader->ended_count < reader->added_count)
		end_oldest(reader);
	free(reader);
}

int folder_reader_add(struct folder_reader *reader, const char *path)
{
	struct folder *folder = &reader->folders[reader->added_count % FOLDERS_AHEAD];

	assert(reader->added_count - reader->ended_count < FOLDERS_AHEAD);
	*folder = (struct folder){reader, .path = strdup(path)};
	if (!folder->path)
		return -ENOMEM;
	reader->added_count++;
	post(folder, &folder->first_chunk, 0, list_folder);
	return 0;
}

int folder_reader_next(struct folder_reader *reader, const struct folder_entry **entry)
{
	struct folder *folder = oldest(reader);
	size_t at = reader->next_entry++, number = at / CHUNK_ENTRIES;
	struct chunk *chunk =
		number ? &reader->chunks[number % CHUNKS_AHEAD] : &folder->first_chunk;

	if (at == 0 || (at % CHUNK_ENTRIES == 0 && at < folder->children.count))
		TEMP_FAILURE_RETRY(sem_wait(&chunk->is_ready));
	if (at == folder->children.count) {
		int status = folder->status;

		end_oldest(reader);
		return status;
	}
	for (size_t next; (next = reader->posted_chunks + 1) < number + CHUNKS_AHEAD &&
	                  next * CHUNK_ENTRIES < folder->children.count;
	     reader->posted_chunks++)
		post(folder, &reader->chunks[next % CHUNKS_AHEAD], next * CHUNK_ENTRIES,
		     look_at_chunk);
	*entry = &chunk->entries[at % CHUNK_ENTRIES];
	return 1;
}
