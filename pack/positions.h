/* Where on their disk the small files among some inodes lie, and whether that matters. */
#pragma once

#include "pack/sources.h"

struct file_position {
	uint64_t position; /* on the disk; the inode number where the file system does not tell */
	uint32_t rank;     /* among the inodes */
	uint32_t inode;
};

struct positions {
	const struct sources *sources;
	struct file_position *files; /* by rank, until positions_sort(); the caller frees them */
	size_t count;
};

/* Times a few reads. What a disk says of itself is no guide: virtual ones claim to rotate. */
bool positions_matter(const struct sources *sources, const uint32_t *inodes, size_t count);

int positions_find(struct positions *positions, const struct sources *sources,
                   const uint32_t *inodes, size_t count, struct error *error);

/* Whether reading the files by rank would lose much time to seeks. */
bool positions_are_scattered(const struct positions *positions);

void positions_sort(struct positions *positions);
