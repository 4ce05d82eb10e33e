/* Loose files as one store: each has a range of made-up addresses, and the rest is zeros. */
#pragma once

#include <limits.h>

#include "store/file_set.h"
#include "store/store.h"

struct placed_loose_file {
	uint64_t start; /* a multiple of STORE_ALIGNMENT */
	struct loose_file file;
	char path[PATH_MAX]; /* for the file to point to */
};

struct loose_layout {
	uint64_t size;
	int held_fd; /* stays open as long as the store does; or -1 */
	void *context;
	/* The first file that ends after @offset, which is below the size. It may block. */
	int (*find)(void *context, uint64_t offset, struct placed_loose_file *found);
};

/* Takes @files and the layout's descriptor over, whatever the outcome. */
int loose_store_open(struct file_set *files, struct loose_layout layout,
                     const struct store_options *options, struct store **out, struct error *error);
