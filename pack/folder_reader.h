/*
 * Lists folders and looks at their entries, on many threads and ahead of the one that calls. Over a
 * network each look is a round trip. What comes out, and its order, does not depend on the threads.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/cleanup.h"

#define FOLDERS_AHEAD 16

struct folder_reader;

struct folder_entry {
	const char *name;
	uint32_t position; /* in the folder's own listing */
	int status;        /* 0, or why there are no attributes */
	struct stat attributes;
	uint64_t disk_position; /* of a file's data if that was asked for and is known, or else 0 */
};

/* NULL if memory or threads are short. */
struct folder_reader *folder_reader_new(bool finds_disk_positions);
void folder_reader_free(struct folder_reader *reader);
DEFINE_AUTO(folder_reader, folder_reader_free);

/* At most FOLDERS_AHEAD may wait to be read. Returns 0 or -ENOMEM. */
int folder_reader_add(struct folder_reader *reader, const char *path);

/*
 * The next entry of the oldest folder, valid until the next call. Gives 1, or else at that folder's
 * end 0 or the negative errno that kept it from being listed.
 */
int folder_reader_next(struct folder_reader *reader, const struct folder_entry **entry);
