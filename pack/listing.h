/* The first half of a pack: an index of loose files, which stay where they are. */
#pragma once

#include "store/file_set.h"

struct listing_options {
	struct file_set *files;
	uint64_t memory_bytes;
	const atomic_int *abandoned; /* or NULL */

	void *context;
	/* Lends an empty file for an index of about @bytes, or gives a negative errno. */
	int (*open_output)(void *context, uint64_t bytes, struct error *error);
};

/* Shows its progress on a terminal, and logs what it leaves out. */
int listing_write(const struct listing_options *options, struct error *error);
