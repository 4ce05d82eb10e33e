/*
 * Where the bytes are of files that are in the tree but not yet stored: in a source folder, in a
 * plain tar, or held in a temporary file. Once all are noted, any thread may read.
 */
#pragma once

#include "pack/data.h"
#include "pack/interrupt.h"
#include "pack/tree.h"

#define SOURCE_PATH_BYTES (2 * PATH_MAX)

struct origin {
	uint64_t position; /* the inode number of a file in a folder, and else an offset */
	uint32_t place;    /* the entry of a file in a folder; see origins.c for the others */
	uint32_t stamp;    /* of the size and time that the file or its tar had when it was met */
};

/* Set the first three, and leave the rest zero. */
struct origins {
	const struct tree *tree;
	const atomic_int *interrupted;
	struct spool held;

	/* One folder that is the image's root, or those of entries 1, 2 and so on. */
	ARRAY(const char *) folders;
	bool folder_is_root;
	ARRAY(char *) tars;
	ARRAY(struct origin) by_inode;
};

void origins_release(struct origins *origins);

/* The path by which an entry from a source folder is reached there. Returns @path. */
char *origins_path(const struct origins *origins, uint32_t entry, char path[SOURCE_PATH_BYTES]);

int origins_note_file(struct origins *origins, uint32_t entry, const struct stat *status,
                      struct error *error);
int origins_note_in_tar(struct origins *origins, uint32_t inode, const char *tar,
                        const struct stat *status, uint64_t offset, struct error *error);

/* Copies the bytes aside now. Flush @held before the first read. */
int origins_hold(struct origins *origins, uint32_t inode, const struct data_reader *reader,
                 struct error *error);

/* A file whose bytes start at @offset of @fd. */
struct origin_file {
	const struct origins *origins;
	uint32_t inode;
	int fd;
	uint64_t offset;
	uint64_t size;
};

int origin_open(const struct origins *origins, uint32_t inode, struct origin_file *file,
                struct error *error);

/* A data_reader for the origin_file @context. Reading the last byte checks that it is unchanged. */
int origin_read(void *context, uint64_t offset, void *buffer, size_t length, struct error *error);

/* Harmless after a failed origin_open(). */
void origin_close(struct origin_file *file);

/* Fails if a file that had status @before no longer has that size and time. */
int origin_check_unchanged(int fd, const struct stat *before, const char *path,
                           struct error *error);
