/* Where on their disk the small files among some inodes lie, and whether that matters. */
#pragma once

#include "pack/origins.h"

struct surveyed_file {
	uint64_t position; /* on the disk; the inode number where the file system does not tell */
	uint32_t rank;     /* among the inodes */
	uint32_t inode;
};

struct survey {
	const struct origins *origins;
	struct surveyed_file *files; /* by rank, until survey_sort(); the caller frees them */
	size_t count;
};

/* Times a few reads. What a disk says of itself is no guide: virtual ones claim to rotate. */
bool survey_finds_seeks(const struct origins *origins, const uint32_t *inodes, size_t count);

int survey_take(struct survey *survey, const struct origins *origins, const uint32_t *inodes,
                size_t count, struct error *error);

/* Whether reading the files by rank would lose much time to seeks. */
bool survey_is_scattered(const struct survey *survey);

void survey_sort(struct survey *survey);
