/*
 * Where the bytes are of files that are in the tree but not yet stored: in a source folder, in a
 * plain tar, or held in a temporary file. Once all are noted, any thread may read.
 */
#pragma once

#include "pack/batch.h"
#include "pack/options.h"
#include "pack/spool.h"
#include "pack/tree.h"
#include "store/file_set.h"

#define SOURCE_PATH_BYTES (2 * PATH_MAX)

/* A larger file is stored in parts, and is known for a copy only if it can be read twice. */
#define SMALL_FILE_BYTES BATCH_BYTES

/* Gives the bytes of one file. */
struct data_reader {
	int (*read)(void *context, uint64_t offset, void *buffer, size_t length,
	            struct error *error);
	void *context;
};

struct location {
	uint64_t position; /* the inode number of a file in a folder, and else an offset */
	uint32_t place;    /* the entry of a file in a folder; see sources.c for the others */
	uint32_t stamp;    /* of the size and time that the file or its tar had when it was met */
};

struct source_archive {
	char *path;
	uint32_t parent; /* the folder in which it was found, or NO_ENTRY if it was an operand */
};

/* Initialize the first five, and leave the rest zero. */
struct sources {
	const struct tree *tree;
	const atomic_int *interrupted;
	struct spool spool;
	bool is_single;          /* there is one operand */
	struct file_set *bucket; /* if that is a prefix. It is borrowed */

	/* The operands that are no archives: the image's root, or entries 1, 2 and so on. */
	ARRAY(const char *) paths;
	bool folder_is_root;
	ARRAY(struct source_archive) archives;
	uint64_t archive_bytes; /* in all, unless @has_stream */
	bool has_stream;
	ARRAY(struct location) by_inode;
};

int sources_add_path(struct sources *sources, const char *path, const struct stat *status,
                     struct error *error);
int sources_add_archive(struct sources *sources, const char *path, const struct stat *status,
                        uint32_t parent, struct error *error);

/* Puts the archives from @first on in the order of their paths. */
void sources_sort_archives(struct sources *sources, size_t first);
void sources_release(struct sources *sources);

/* The path by which an entry from a source folder is reached there. Returns @path. */
char *sources_path(const struct sources *sources, uint32_t entry, char path[SOURCE_PATH_BYTES]);

int sources_note_file(struct sources *sources, uint32_t entry, uint64_t position, uint32_t stamp,
                      struct error *error);
int sources_note_in_tar(struct sources *sources, uint32_t inode, uint32_t archive,
                        const struct stat *status, uint64_t offset, struct error *error);

/* Copies the bytes aside now. Flush the spool before the first read. */
int sources_spool(struct sources *sources, uint32_t inode, const struct data_reader *reader,
                  struct error *error);

/* Fetches the batch's files from the bucket, many at once. */
int sources_fetch(const struct sources *sources, struct batch *batch, struct error *error);

/* A file whose bytes start at @offset of @fd. */
struct source_file {
	const struct sources *sources;
	uint32_t inode;
	int fd;
	uint64_t offset;
	uint64_t size;
};

int source_open(const struct sources *sources, uint32_t inode, struct source_file *file,
                struct error *error);

/* A data_reader for the source_file @context. Reading the last byte checks that it is unchanged. */
int source_read(void *context, uint64_t offset, void *buffer, size_t length, struct error *error);

/* Harmless after a failed source_open(). */
void source_close(struct source_file *file);

/* Fails if a file that had status @before no longer has that size and time. */
int source_check_unchanged(int fd, const struct stat *before, const char *path,
                           struct error *error);
